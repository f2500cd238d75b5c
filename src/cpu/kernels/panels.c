// REPACK: moving blocks between GGML's layout and panels.
#include "cpu/kernels/panels.h"

enum { WORD = 4, HALF = 2, QUAD = 4, BYTES_PER_CYCLE = 4 };

typedef uint32_t quad __attribute__((vector_size(QUAD * WORD)));

// Where a block's words lie. Its lone f16, if it has one, is before or after them.
typedef struct word_span {
    int64_t begin;
    int64_t end;
    int64_t half; // -1 for none
    int64_t high; // the word whose bits are reordered, or -1
} word_span;

INLINE word_span words_of(wk_dtype dtype) {
    const int64_t bytes = block_bytes(dtype);
    const int64_t high = dtype == WK_Q5_0   ? (int64_t)offsetof(wk_q5_0, high)
                         : dtype == WK_Q5_1 ? (int64_t)offsetof(wk_q5_1, high)
                                            : -1;
    if (bytes % WORD == 0) return (word_span){0, bytes, -1, high};
    return dtype < WK_Q2_K ? (word_span){HALF, bytes, 0, high} : (word_span){0, bytes - HALF, bytes - HALF, high};
}

// Moving bit 4 i + j to 8 j + i rotates the five bits of its number, which these four exchanges of two of them do.
// Each has the bits that move up, and how far.
static const struct {
    uint32_t mask;
    int distance;
} exchanges[] = {{0x22222222, 1}, {0x0a0a0a0a, 3}, {0x00cc00cc, 6}, {0x0000f0f0, 12}};

enum { EXCHANGES = sizeof exchanges / sizeof *exchanges };

INLINE words spread_bits(words bits) {
    UNROLLED for (int i = 0; i < EXCHANGES; i++) {
        const words differing = (bits >> exchanges[i].distance ^ bits) & exchanges[i].mask;
        bits ^= differing | differing << exchanges[i].distance;
    }
    return bits;
}

static uint32_t gather_bits(uint32_t bits) {
    for (int i = EXCHANGES - 1; i >= 0; i--) {
        const uint32_t differing = (bits >> exchanges[i].distance ^ bits) & exchanges[i].mask;
        bits ^= differing | differing << exchanges[i].distance;
    }
    return bits;
}

// Four words from each of four rows, as four lanes of four vectors.
INLINE void turn_quads(char *to, const char *const *rows, int64_t at) {
    quad in[QUAD];
    UNROLLED for (int i = 0; i < QUAD; i++) memcpy(&in[i], rows[i] + at, sizeof(quad));

    UNROLLED for (int round = 0; round < 2; round++) {
        const quad a = in[0];
        const quad b = in[1];
        const quad c = in[2];
        const quad d = in[3];
        in[0] = (quad){a[0], c[0], a[1], c[1]};
        in[1] = (quad){a[2], c[2], a[3], c[3]};
        in[2] = (quad){b[0], d[0], b[1], d[1]};
        in[3] = (quad){b[2], d[2], b[3], d[3]};
    }
    UNROLLED for (int64_t i = 0; i < QUAD; i++) memcpy(to + i * VECTOR_BYTES, &in[i], sizeof(quad));
}

// `count` values from each of LANES rows. What lies `ahead` bytes further on is fetched meanwhile.
INLINE void interleave_as(wk_dtype dtype, char *panel, const char *const *rows, int64_t count, int64_t ahead) {
    const word_span span = words_of(dtype);
    const int64_t bytes = block_bytes(dtype);
    const int64_t end = bytes_of_values(dtype, count);
    const int64_t last_quad = span.end - (int64_t)sizeof(quad);

    for (int64_t lane = 0; lane < LANES; lane += QUAD) {
        const char *const four[QUAD] = {rows[lane], rows[lane + 1], rows[lane + 2], rows[lane + 3]};
        for (int64_t start = 0; start < end; start += bytes) {
            for (int64_t line = 0; line < bytes; line += CACHE_LINE)
                UNROLLED for (int i = 0; i < QUAD; i++) __builtin_prefetch(four[i] + start + line + ahead, 0, 2);

            for (int64_t at = span.begin; at < last_quad; at += sizeof(quad))
                turn_quads(panel + (start + at) * LANES + lane * WORD, four, start + at);
            turn_quads(panel + (start + last_quad) * LANES + lane * WORD, four, start + last_quad);
            if (span.half < 0) continue;

            const int64_t half = start + span.half;
            UNROLLED for (int i = 0; i < QUAD; i++)
                memcpy(panel + half * LANES + (lane + i) * HALF, four[i] + half, HALF);
        }
    }
    for (int64_t at = span.high; span.high >= 0 && at < end; at += bytes)
        store(panel + at * LANES, (floats)spread_bits((words)load(panel + at * LANES)));
}

static void interleave(wk_dtype dtype, char *panel, const char *const *rows, int64_t count, int64_t ahead) {
    switch (dtype) {
    case WK_Q4_0:
        interleave_as(WK_Q4_0, panel, rows, count, ahead);
        break;
    case WK_Q5_0:
        interleave_as(WK_Q5_0, panel, rows, count, ahead);
        break;
    case WK_Q8_0:
        interleave_as(WK_Q8_0, panel, rows, count, ahead);
        break;
    default:
        interleave_as(dtype, panel, rows, count, ahead);
    }
}

// `count` values of one lane of a panel.
static void extract(wk_dtype dtype, char *to, const char *from, int64_t lane, int64_t count) {
    const word_span span = words_of(dtype);
    const int64_t bytes = block_bytes(dtype);
    for (const char *end = to + bytes_of_values(dtype, count); to < end; to += bytes, from += bytes * LANES) {
        for (int64_t at = span.begin; at < span.end; at += WORD) memcpy(to + at, from + at * LANES + lane * WORD, WORD);
        if (span.half >= 0) memcpy(to + span.half, from + span.half * LANES + lane * HALF, HALF);
        if (span.high < 0) continue;

        uint32_t bits;
        memcpy(&bits, to + span.high, WORD);
        bits = gather_bits(bits);
        memcpy(to + span.high, &bits, WORD);
    }
}

const char *ISA(blocks_at)(const wk_view *view, int64_t index, int64_t count, void *room) {
    const wk_dtype dtype = view->dtype;
    const char *start = view->storage->buffer.handle;
    const int64_t width = view->storage->repacked_width;
    if (width == 0) return start + bytes_of_values(dtype, view->offset + index);

    // A row of a reshaped view may run through several of the storage's.
    for (int64_t done = 0; done < count;) {
        const int64_t row = (view->offset + index + done) / width;
        const int64_t column = (view->offset + index + done) % width;
        const int64_t lane = row % LANES;
        const int64_t part = least(count - done, width - column);
        extract(dtype, (char *)room + bytes_of_values(dtype, done),
                start + bytes_of_values(dtype, (row - lane) * width + column * LANES), lane, part);
        done += part;
    }
    return room;
}

const char *ISA(panel_at)(const wk_view *matrix, int64_t row, int64_t column, int64_t count, char *room) {
    const wk_dtype dtype = matrix->dtype;
    const int64_t stride = matrix->sizes[0] > 1 ? matrix->strides[0] : 0;
    if (lies_in_panels(matrix))
        return (const char *)matrix->storage->buffer.handle +
               bytes_of_values(dtype, matrix->offset + row * stride + column * LANES);

    // A view that cuts across a repacked storage's panels goes through GGML's layout, a little at a time.
    const int64_t step = matrix->storage->repacked_width ? WK_LONG_BLOCK : count;
    for (int64_t done = 0; done < count; done += step) {
        const int64_t part = least(step, count - done);
        wk_q8_0 blocks[LANES][WK_LONG_BLOCK / WK_SHORT_BLOCK];
        const char *rows[LANES];
        for (int lane = 0; lane < LANES; lane++) {
            const int64_t index = least(row + lane, matrix->sizes[0] - 1) * stride + column + done;
            rows[lane] = ISA(blocks_at)(matrix, index, part, blocks[lane]);
        }
        interleave(dtype, room + bytes_of_values(dtype, done) * LANES, rows, part,
                   bytes_of_values(dtype, stride) * LANES);
    }
    return room;
}

// An item is a panel.
static bool pack_task(const void *context, int64_t begin, int64_t end) {
    const wk_call *call = context;
    const wk_view *x = call->inputs[0];
    char *out = call->outputs[0]->storage->buffer.handle;

    for (int64_t row = begin * LANES; row < end * LANES; row += LANES)
        ISA(panel_at)(x, row, 0, x->sizes[1], out + bytes_of_values(x->dtype, row * x->sizes[1]));
    return true;
}

// An item is a row.
static bool unpack_task(const void *context, int64_t begin, int64_t end) {
    const wk_call *call = context;
    const wk_view *x = call->inputs[0];
    const int64_t width = x->sizes[x->rank - 1];
    char *out = (char *)call->outputs[0]->storage->buffer.handle + wk_view_byte_offset(call->outputs[0]);

    for (int64_t row = begin; row < end; row++) {
        int64_t index = 0;
        for (int64_t axis = x->rank - 2, rest = row; axis >= 0; rest /= x->sizes[axis--])
            index += rest % x->sizes[axis] * x->strides[axis];

        ISA(blocks_at)(x, index, width, out + bytes_of_values(x->dtype, row * width));
    }
    return true;
}

wk_status ISA(repack)(const wk_call *call) {
    const wk_view *x = call->inputs[0];
    const int64_t width = x->sizes[x->rank - 1];
    const int64_t rows = wk_view_numel(x) / width;
    const int64_t row_bytes = bytes_of_values(x->dtype, width);

    if (x->storage->repacked_width) return wk_parallel(unpack_task, call, rows, row_bytes);
    return wk_parallel(pack_task, call, divide_up(rows, LANES), LANES * row_bytes / BYTES_PER_CYCLE);
}
