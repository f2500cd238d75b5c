// Copying and casting one run of elements.
#include "cpu/kernels/runs.h"

#include "cpu/convert.h"

enum { BATCH = 512 };

INLINE void move_sized(run to, run from, int64_t count, int64_t bytes) {
    if (from.stride == 0 && to.stride == 1) {
        uint64_t element;
        memcpy(&element, from.data, (size_t)bytes);
        for (int64_t i = 0; i < count; i++) memcpy(to.data + i * bytes, &element, (size_t)bytes);
        return;
    }

    for (int64_t i = 0; i < count; i++)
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

static void cast(void *to, wk_dtype to_dtype, const void *from, wk_dtype from_dtype, int64_t count) {
    if (!is_float(to_dtype) || !is_float(from_dtype))
        wk_convert(to, to_dtype, from, from_dtype, count);
    else if (from_dtype == WK_BF16 && to_dtype == WK_F32)
        cast_floats(to, WK_F32, from, WK_BF16, count);
    else if (from_dtype == WK_F32 && to_dtype == WK_BF16)
        cast_floats(to, WK_BF16, from, WK_F32, count);
    else
        cast_floats(to, to_dtype, from, from_dtype, count);
}

static run skip(run whole, int64_t count) {
    whole.data += count * whole.stride * element_bytes(whole.dtype);
    return whole;
}

void ISA(copy_run)(run to, run from, int64_t count) {
    if (to.dtype == from.dtype) {
        move(to, from, count);
        return;
    }
    if (to.stride == 1 && from.stride == 1) {
        cast(to.data, to.dtype, from.data, from.dtype, count);
        return;
    }

    _Alignas(CACHE_LINE) char gathered[BATCH * sizeof(int64_t)];
    _Alignas(CACHE_LINE) char converted[BATCH * sizeof(int64_t)];
    for (int64_t done = 0; done < count; done += BATCH) {
        const int64_t batch = least(BATCH, count - done);
        move((run){gathered, from.dtype, 1}, skip(from, done), batch);
        cast(converted, to.dtype, gathered, from.dtype, batch);
        move(skip(to, done), (run){converted, to.dtype, 1}, batch);
    }
}
