// Copying and casting runs of elements.
#include "cpu/kernels/runs.h"

#include "core/convert.h"

enum { BATCH = 512 };

// Strided rows no longer than this are copied down their columns.
enum { SHORT_ROW = 8 };

INLINE void move_sized(run to, run from, int64_t count, int64_t bytes) {
    if (from.stride == 0 && to.stride == 1) {
        uint64_t element;
        memcpy(&element, from.data, (size_t)bytes);
        for (int64_t i = 0; i < count; i++) memcpy(to.data + i * bytes, &element, (size_t)bytes);
        return;
    }
    if (from.stride == -1 && to.stride == 1) {
        for (int64_t i = 0; i < count; i++) memcpy(to.data + i * bytes, from.data - i * bytes, (size_t)bytes);
        return;
    }

    // The last element is left to the plain loop, since nothing may follow it.
    int64_t done = 0;
    for (; bytes == 4 && from.stride == 2 && to.stride == 1 && done + LANES < count; done += LANES) {
        const char *pairs = from.data + 2 * done * bytes;
        store(to.data + done * bytes, evens(load(pairs), load(pairs + VECTOR_BYTES)));
    }
    for (int64_t i = done; i < count; i++)
        memcpy(to.data + i * to.stride * bytes, from.data + i * from.stride * bytes, (size_t)bytes);
}

static void move(run to, run from, int64_t count) {
    const int64_t bytes = element_bytes(to.dtype);
    if (to.stride == 1 && from.stride == 1)
        memcpy(to.data, from.data, (size_t)(count * bytes));
    else if (bytes == 1)
        move_sized(to, from, count, 1);
    else if (bytes == 2)
        move_sized(to, from, count, 2);
    else if (bytes == 4)
        move_sized(to, from, count, 4);
    else
        move_sized(to, from, count, 8);
}

INLINE void cast_floats(void *to, wk_dtype to_dtype, const void *from, wk_dtype from_dtype, int64_t count) {
    int64_t i = 0;
    for (; i + LANES <= count; i += LANES) store_as(to_dtype, to, i, load_as(from_dtype, from, i));
    if (i < count) store_until(to_dtype, to, i, count, load_until(from_dtype, from, i, count));
}

// The casts that elementwise ops make on the way to their loops and back, and other common ones: the two dtypes, their
// C types, and what follows the value.
#define VECTORIZED_CASTS(X)                                                                                            \
    X(BOOL, F32, uint8_t, float, != 0)                                                                                 \
    X(BOOL, F64, uint8_t, double, != 0)                                                                                \
    X(BOOL, U8, uint8_t, uint8_t, != 0)                                                                                \
    X(BOOL, I32, uint8_t, int32_t, != 0)                                                                               \
    X(BOOL, I64, uint8_t, int64_t, != 0)                                                                               \
    X(F32, BOOL, float, uint8_t, != 0)                                                                                 \
    X(F64, BOOL, double, uint8_t, != 0)                                                                                \
    X(U8, BOOL, uint8_t, uint8_t, != 0)                                                                                \
    X(I32, BOOL, int32_t, uint8_t, != 0)                                                                               \
    X(I64, BOOL, int64_t, uint8_t, != 0)                                                                               \
    X(I8, I32, uint8_t, int32_t, )                                                                                     \
    X(I16, I32, uint16_t, int32_t, )                                                                                   \
    X(I32, I8, int32_t, int8_t, )                                                                                      \
    X(I32, I16, int32_t, int16_t, )                                                                                    \
    X(I32, I64, uint32_t, int64_t, )                                                                                   \
    X(U32, I64, uint32_t, int64_t, )                                                                                   \
    X(I64, I32, int64_t, int32_t, )                                                                                    \
    X(I64, U32, int64_t, uint32_t, )                                                                                   \
    X(F32, U8, float, uint8_t, )                                                                                       \
    X(F32, I32, float, int32_t, )                                                                                      \
    X(F32, I64, float, int64_t, )                                                                                      \
    X(F32, F64, float, double, )                                                                                       \
    X(F64, F32, double, float, )

// NOLINTBEGIN(bugprone-macro-parentheses, bugprone-signed-char-misuse): the arguments are types, and i8 is signed.
#define DEFINE_CAST(to_id, from_id, To, From, test)                                                                    \
    static void cast_##from_id##_to_##to_id(void *to, const void *from, int64_t count) {                               \
        for (int64_t i = 0; i < count; i++) ((To *)to)[i] = (To)(((const From *)from)[i] test);                        \
    }
VECTORIZED_CASTS(DEFINE_CAST)
// NOLINTEND(bugprone-macro-parentheses, bugprone-signed-char-misuse)

// Nearly all values fit the conversion that vectors have.
static void truncate_floats(void *to, const float *from, int64_t count) {
    for (int64_t i = 0; i < count; i += LANES) {
        const floats values = load_until(WK_F32, from, i, count);
        if (i + LANES > count || any(~(magnitude(values) < 0x1p31f))) {
            wk_convert((int64_t *)to + i, WK_I64, from + i, WK_F32, least(LANES, count - i));
            continue;
        }

        const ints whole = __builtin_convertvector(values, ints);
        store((int64_t *)to + i, zip_low((floats)whole, (floats)(whole >> 31)));
        store((int64_t *)to + i + LANES / 2, zip_high((floats)whole, (floats)(whole >> 31)));
    }
}

#define CAST_ROW(to_id, from_id, ...) [WK_##to_id][WK_##from_id] = cast_##from_id##_to_##to_id,
static void (*const casts[WK_F64 + 1][WK_F64 + 1])(void *, const void *, int64_t) = {VECTORIZED_CASTS(CAST_ROW)};

static void cast(void *to, wk_dtype to_dtype, const void *from, wk_dtype from_dtype, int64_t count) {
    if (casts[to_dtype][from_dtype])
        casts[to_dtype][from_dtype](to, from, count);
    else if (to_dtype == WK_I64 && from_dtype == WK_F32)
        truncate_floats(to, from, count);
    else if (!is_float(to_dtype) || !is_float(from_dtype))
        wk_convert(to, to_dtype, from, from_dtype, count);
    else if (from_dtype == WK_BF16 && to_dtype == WK_F32)
        cast_floats(to, WK_F32, from, WK_BF16, count);
    else if (from_dtype == WK_F32 && to_dtype == WK_BF16)
        cast_floats(to, WK_BF16, from, WK_F32, count);
    else
        cast_floats(to, to_dtype, from, from_dtype, count);
}

__attribute__((noinline)) static void cast_spaced(run to, run from, int64_t count) {
    _Alignas(CACHE_LINE) char gathered[BATCH * sizeof(int64_t)];
    _Alignas(CACHE_LINE) char converted[BATCH * sizeof(int64_t)];
    if (from.stride == 0) {
        cast(converted, to.dtype, from.data, from.dtype, 1);
        move(to, (run){converted, to.dtype, 0}, count);
        return;
    }

    for (int64_t done = 0; done < count; done += BATCH) {
        const int64_t batch = least(BATCH, count - done);
        move((run){gathered, from.dtype, 1}, skip(from, done), batch);
        cast(converted, to.dtype, gathered, from.dtype, batch);
        move(skip(to, done), (run){converted, to.dtype, 1}, batch);
    }
}

void ISA(copy_spaced)(char *to, wk_dtype to_dtype, int64_t to_stride, char *from, wk_dtype from_dtype,
                      int64_t from_stride, int64_t count) {
    if (to_dtype == from_dtype)
        move((run){to, to_dtype, to_stride}, (run){from, from_dtype, from_stride}, count);
    else if (to_stride == 1 && from_stride == 1)
        cast(to, to_dtype, from, from_dtype, count);
    else
        cast_spaced((run){to, to_dtype, to_stride}, (run){from, from_dtype, from_stride}, count);
}

// Rows of packed bytes. Where `spread` is not 0, a row of the source is one element of that size, which fills it.
typedef struct byte_rows {
    char *to;
    const char *from;
    int64_t to_stride;
    int64_t from_stride;
    int64_t rows;
    int64_t length;
    int64_t spread;
} byte_rows;

INLINE uint64_t repeated_sized(const char *element, int64_t bytes) {
    uint64_t bits = 0;
    memcpy(&bits, element, (size_t)bytes);
    return bits * (UINT64_MAX / (UINT64_MAX >> (64 - 8 * bytes)));
}

// Eight bytes of copies of an element.
INLINE uint64_t repeated(const char *element, int64_t bytes) {
    if (bytes == 4) return repeated_sized(element, 4);
    if (bytes == 2) return repeated_sized(element, 2);
    return bytes == 1 ? repeated_sized(element, 1) : repeated_sized(element, 8);
}

// Moves `piece` bytes at a time, which a row has at least. The last piece may overlap the one before it. One
// memcpy for a long row is several times slower on some CPUs when the two sides are a few bytes out of step.
INLINE void move_in_pieces(byte_rows area, int64_t piece) {
    const int64_t last = area.length - piece;
    for (int64_t row = 0; row < area.rows; row++) {
        char *to = area.to + row * area.to_stride;
        const char *from = area.from + row * area.from_stride;
        if (area.spread) {
            const word_pairs pattern = (word_pairs){0} + repeated(from, area.spread);
            for (int64_t i = 0; i < last; i += piece) memcpy(to + i, &pattern, (size_t)piece);
            memcpy(to + last, &pattern, (size_t)piece);
        } else {
            for (int64_t i = 0; i < last; i += piece) memcpy(to + i, from + i, (size_t)piece);
            memcpy(to + last, from + last, (size_t)piece);
        }
    }
}

static void move_rows(byte_rows area) {
    if (area.length >= VECTOR_BYTES)
        move_in_pieces(area, VECTOR_BYTES);
    else if (area.length >= 16)
        move_in_pieces(area, 16);
    else if (area.length >= 8)
        move_in_pieces(area, 8);
    else
        move_in_pieces(area, 4);
}

// With `bytes` above 0 the two have one dtype, of that size. That needs no call for each row, which would stall: its
// writes to the stack queue behind those that missed the cache.
INLINE void copy_rows_sized(grid to, grid from, int64_t rows, int64_t columns, int64_t bytes) {
    const int64_t to_bytes = to.row_stride * element_bytes(to.first.dtype);
    const int64_t from_bytes = from.row_stride * element_bytes(from.first.dtype);
    for (int64_t i = 0; i < rows; i++) {
        const run to_row = {to.first.data + i * to_bytes, to.first.dtype, to.first.stride};
        const run from_row = {from.first.data + i * from_bytes, from.first.dtype, from.first.stride};
        if (bytes)
            move_sized(to_row, from_row, columns, bytes);
        else
            copy_run(to_row, from_row, columns);
    }
}

static void copy_rows(grid to, grid from, int64_t rows, int64_t columns) {
    const bool packed = to.first.stride == 1 && from.first.stride == 1;
    const int64_t bytes = to.first.dtype == from.first.dtype && !packed ? element_bytes(to.first.dtype) : 0;
    if (bytes == 2)
        copy_rows_sized(to, from, rows, columns, 2);
    else if (bytes == 4)
        copy_rows_sized(to, from, rows, columns, 4);
    else
        copy_rows_sized(to, from, rows, columns, 0);
}

static grid transposed(grid whole) {
    return (grid){{whole.first.data, whole.first.dtype, whole.row_stride}, whole.first.stride};
}

void ISA(copy_grid)(grid to, grid from, int64_t rows, int64_t columns) {
    const int64_t bytes = element_bytes(to.first.dtype);
    const bool fills = from.first.stride == 0;
    const bool packed = to.first.stride == 1 && (from.first.stride == 1 || fills);
    if (packed && to.first.dtype == from.first.dtype && columns > 1 && columns * bytes >= 4) {
        move_rows((byte_rows){to.first.data, from.first.data, to.row_stride * bytes, from.row_stride * bytes, rows,
                              columns * bytes, fills ? bytes : 0});
        return;
    }

    if (columns <= SHORT_ROW && columns < rows)
        copy_rows(transposed(to), transposed(from), columns, rows);
    else
        copy_rows(to, from, rows, columns);
}
