// Products of a large matrix with a few vectors. Memory bounds them: the matrix streams past once, and the vectors stay
// in the cache. The rows that are read together lie far apart, so that each starts a long, steady stream. Neighbouring
// rows would share pages, which confuses the CPU's prefetcher and can halve the speed. A CPU that prefers one stream
// does take neighbours if they are short, and meanwhile prefetches those that follow, in order.
#include "cpu/kernels/tiles.h"

enum { DOT_LINES = 4, DOT_TOKENS = REGISTERS / 8, MIX_ROWS = 8, LONGEST_SHORT_STREAM = 8 * STREAM_AHEAD };

// How far ahead of its reads a stream prefetches. With several tokens the reads come in bursts, a row at a time.
static int64_t distance_ahead(int64_t row_bytes, int64_t stride_bytes, int64_t tokens) {
    if (tokens == 1 && row_bytes == stride_bytes) return STREAM_AHEAD;
    return divide_up(tokens == 1 ? STREAM_AHEAD : 2 * STREAM_AHEAD, row_bytes) * stride_bytes;
}

// bf16 is multiplied in pairs on every CPU, since splitting a pair costs less than widening.
INLINE int64_t elements_per_vector(wk_dtype dtype) {
    return dtype == WK_BF16 ? 2 * LANES : LANES;
}

INLINE floats load_factors(wk_dtype dtype, const char *line, int64_t index, int64_t depth, bool whole) {
    if (dtype != WK_BF16) return whole ? load_as(dtype, line, index) : load_until(dtype, line, index, depth);
    return whole ? load(line + 2 * index) : load_bytes(line + 2 * index, 2 * (depth - index));
}

typedef struct dot_tile {
    const char *lines[DOT_LINES];
    const char *tokens[DOT_TOKENS];
    int64_t depth;
    int64_t ahead;
    int64_t spacing;
    bool is_one_stream;
} dot_tile;

INLINE void dot_step(wk_dtype dtype, bool native, int tokens, floats sums[DOT_TOKENS][DOT_LINES], const dot_tile *tile,
                     int64_t index, bool whole) {
    floats x[DOT_TOKENS];
    UNROLLED for (int t = 0; t < tokens; t++) x[t] = load_factors(dtype, tile->tokens[t], index, tile->depth, whole);

    UNROLLED for (int i = 0; i < DOT_LINES; i++) {
        const int64_t in_order = index * DOT_LINES + i * elements_per_vector(dtype);
        if (MAY_READ_ONE_STREAM && tile->is_one_stream)
            __builtin_prefetch(tile->lines[0] + in_order * float_bytes(dtype) + tile->ahead);
        else
            __builtin_prefetch(tile->lines[i] + index * float_bytes(dtype) + tile->ahead, 0, 2);

        const floats weight = load_factors(dtype, tile->lines[i], index, tile->depth, whole);
        UNROLLED for (int t = 0; t < tokens; t++) {
            sums[t][i] =
                dtype == WK_BF16 ? dot_pairs(native, weight, x[t], sums[t][i]) : multiply_add(weight, x[t], sums[t][i]);
        }
    }
}

INLINE void dot_tile_of(wk_dtype dtype, bool native, int tokens, float *out, int64_t stride, const dot_tile *tile) {
    const int64_t step = elements_per_vector(dtype);
    floats sums[DOT_TOKENS][DOT_LINES] = {0};

    int64_t index = 0;
    for (; index + step <= tile->depth; index += step) dot_step(dtype, native, tokens, sums, tile, index, true);
    if (index < tile->depth) dot_step(dtype, native, tokens, sums, tile, index, false);

    UNROLLED for (int t = 0; t < tokens; t++) {
        const floats totals = sum_lanes_of_four(sums[t][0], sums[t][1], sums[t][2], sums[t][3]);
        UNROLLED for (int i = 0; i < DOT_LINES; i++) out[t * stride + i * tile->spacing] = totals[i];
    }
}

INLINE void dot_lines_as(wk_dtype dtype, bool native, float *sums, int64_t stride, matrix weight, matrix x) {
    const int64_t line_bytes = weight.line_stride * float_bytes(dtype);
    const int64_t tiles = divide_up(weight.lines, DOT_LINES);
    dot_tile tile = {.depth = weight.depth};
    tile.is_one_stream = reads_one_stream() && weight.line_stride == weight.depth && line_bytes <= LONE_STREAM_AHEAD;
    tile.spacing = tile.is_one_stream ? 1 : tiles;
    tile.ahead = tile.is_one_stream ? most(LONE_STREAM_AHEAD, DOT_LINES * line_bytes + STREAM_AHEAD)
                                    : distance_ahead(weight.depth * float_bytes(dtype), line_bytes, x.lines);

    for (int64_t index = 0; index < tiles; index++) {
        const int64_t line = tile.is_one_stream ? index * DOT_LINES : index;
        UNROLLED for (int i = 0; i < DOT_LINES; i++) {
            tile.lines[i] = weight.data + least(line + i * tile.spacing, weight.lines - 1) * line_bytes;
        }

        for (int64_t token = 0; token < x.lines; token += DOT_TOKENS) {
            UNROLLED for (int t = 0; t < DOT_TOKENS; t++) {
                tile.tokens[t] = x.data + (token + t) * x.line_stride * float_bytes(dtype);
            }

            float *out = sums + token * stride + line;
            const int64_t left = x.lines - token;
            if (left == 1)
                dot_tile_of(dtype, native, 1, out, stride, &tile);
            else if (left >= DOT_TOKENS)
                dot_tile_of(dtype, native, DOT_TOKENS, out, stride, &tile);
            else if (left == DOT_TOKENS / 2)
                dot_tile_of(dtype, native, DOT_TOKENS / 2, out, stride, &tile);
            else
                dot_tile_of(dtype, native, DOT_TOKENS - 1, out, stride, &tile);
        }
    }
}

void ISA(dot_lines)(float *sums, int64_t stride, matrix weight, matrix x) {
    if (weight.dtype == WK_F32)
        dot_lines_as(WK_F32, false, sums, stride, weight, x);
    else if (is_paired(weight.dtype))
        dot_lines_as(WK_BF16, true, sums, stride, weight, x);
    else if (weight.dtype == WK_BF16)
        dot_lines_as(WK_BF16, false, sums, stride, weight, x);
    else
        dot_lines_as(WK_F16, false, sums, stride, weight, x);
}

typedef struct mix_pass {
    matrix weight;
    matrix x;
    float *sums;
    int64_t stride;
    int64_t spacing; // between the places of the depth that are read together
    int64_t ahead;
} mix_pass;

// Adds `rows` places of the depth, from `first` on. The pass that starts at 0 sets the sums.
INLINE void mix_rows(wk_dtype dtype, int rows, mix_pass pass, int64_t first) {
    const int64_t row_bytes = pass.weight.depth_stride * float_bytes(dtype);
    const char *data = pass.weight.data + first * row_bytes;

    for (int64_t line = 0; line < pass.weight.lines; line += LANES) {
        floats values[MIX_ROWS];
        UNROLLED for (int i = 0; i < rows; i++) {
            const char *row = data + i * pass.spacing * row_bytes;
            __builtin_prefetch(row + line * float_bytes(dtype) + pass.ahead, 0, 2);
            values[i] = load_until(dtype, row, line, pass.weight.lines);
        }

        for (int64_t token = 0; token < pass.x.lines; token++) {
            const float *factors = (const float *)pass.x.data + token * pass.x.line_stride + first;
            floats sum = values[0] * factors[0];
            UNROLLED for (int i = 1; i < rows; i++) sum =
                multiply_add(values[i], splat(factors[i * pass.spacing]), sum);

            float *to = pass.sums + token * pass.stride + line;
            store(to, first ? load(to) + sum : sum);
        }
    }
}

INLINE void mix_lines_as(wk_dtype dtype, float *sums, int64_t stride, matrix weight, matrix x) {
    mix_pass pass = {weight, x, sums, stride, .spacing = weight.depth / MIX_ROWS};
    const int64_t stride_bytes = weight.depth_stride * float_bytes(dtype);

    // A short stream would mostly prefetch the next, which is being read already. Such a matrix is one of many, as a
    // span of a KV cache is, so the same place in the one that follows is fetched.
    const bool is_short = pass.spacing * weight.lines * float_bytes(dtype) <= LONGEST_SHORT_STREAM;
    pass.ahead =
        is_short ? weight.depth * stride_bytes : distance_ahead(weight.lines * float_bytes(dtype), stride_bytes, 1);

    for (int64_t first = 0; first < pass.spacing; first++) mix_rows(dtype, MIX_ROWS, pass, first);
    for (int64_t first = pass.spacing * MIX_ROWS; first < weight.depth; first++) mix_rows(dtype, 1, pass, first);
}

void ISA(mix_lines)(float *sums, int64_t stride, matrix weight, matrix x) {
    if (weight.dtype == WK_F32)
        mix_lines_as(WK_F32, sums, stride, weight, x);
    else if (weight.dtype == WK_BF16)
        mix_lines_as(WK_BF16, sums, stride, weight, x);
    else
        mix_lines_as(WK_F16, sums, stride, weight, x);
}
