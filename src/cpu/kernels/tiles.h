// The register-level parts of matrix products, which LINEAR, MATMUL and ATTENTION share.
#ifndef WICK_CPU_KERNELS_TILES_H
#define WICK_CPU_KERNELS_TILES_H

#include "cpu/kernels/runs.h"

// An operand of a product, which sums over the depth. One of the two strides is 1.
typedef struct matrix {
    const char *data;
    wk_dtype dtype;
    int64_t lines;
    int64_t depth;
    int64_t line_stride;
    int64_t depth_stride;
} matrix;

// Up to `count` lines from `first` on.
static inline matrix some_lines(matrix whole, int64_t first, int64_t count) {
    whole.data += first * whole.line_stride * float_bytes(whole.dtype);
    whole.lines = least(count, whole.lines - first);
    return whole;
}

static inline matrix some_depth(matrix whole, int64_t first, int64_t count) {
    whole.data += first * whole.depth_stride * float_bytes(whole.dtype);
    whole.depth = least(count, whole.depth - first);
    return whole;
}

static inline matrix transposed(matrix m) {
    return (matrix){m.data, m.dtype, m.depth, m.lines, m.depth_stride, m.line_stride};
}

// The first element of matrix number `index` in a view whose last two axes are matrices.
static inline char *matrix_at(const wk_view *batch, int64_t index) {
    int64_t offset = 0;
    for (int axis = batch->rank - 3; axis > 0; axis--) {
        offset += index % batch->sizes[axis] * batch->strides[axis];
        index /= batch->sizes[axis];
    }
    return element_at(batch, offset + index * batch->strides[0]);
}

// Products with many lines on both sides (tiles.c). They go through the depth in steps of one 32-bit word: an f32, or
// a pair of bf16 where the CPU multiplies pairs. One side's words are broadcast, and can be read where they lie. The
// other side is packed into panels.

enum { TILE_ROWS = 6, PANEL_VECTORS = REGISTERS / 8, PANEL = PANEL_VECTORS * LANES };

static inline bool is_paired(wk_dtype dtype) {
    return MAY_DOT_PAIRS && dtype == WK_BF16 && wk_cpu_dots_pairs;
}

static inline int64_t steps_of(matrix m) {
    return is_paired(m.dtype) ? divide_up(m.depth, 2) : m.depth;
}

// Writes panels of [steps][width] words, one after another. The last is only as wide as its lines, padded with zeros
// to whole vectors.
void ISA(pack)(float *panels, matrix m, int64_t width);

// Turns LANES columns of sums into rows. It reads and writes `rows` rounded up to LANES.
void ISA(transpose_columns)(float *out, int64_t out_stride, const float *sums, int64_t stride, int64_t rows);

typedef struct scalars {
    const char *data;
    int64_t rows;
    int64_t steps;
    int64_t row_bytes;
    int64_t step_bytes;
    bool paired;
    matrix upcoming;            // what will be read after each row, and is prefetched while that row is multiplied
    const int64_t *row_offsets; // if not NULL, where each row starts, in words; not for pairs
} scalars;

// The matrix's lines as rows of words: in place if they are that already, else copied to `room`, which holds
// steps_of(m) words for each line, with the lines rounded up to whole vectors.
scalars ISA(as_scalars)(matrix m, float *room);

// Sets, or adds to, sums[row * stride + column], for `columns` lines packed PANEL wide. It writes whole tiles: rows are
// rounded up to TILE_ROWS, and columns to LANES.
void ISA(multiply_panels)(float *sums, int64_t stride, bool add, scalars rows, const float *panels, int64_t columns);

// Products with few lines in x, which read `weight` once, in place (streams.c). Both fill sums[x's line * stride +
// weight's line], and may write up to the next whole vector.

// For a weight and an x of one dtype, both packed along the depth.
void ISA(dot_lines)(float *sums, int64_t stride, matrix weight, matrix x);

// For a weight packed across its lines, and an f32 x packed along the depth.
void ISA(mix_lines)(float *sums, int64_t stride, matrix weight, matrix x);

// For one line on each side, of one real dtype and packed along a depth of at least LONG_DOT (long_dot.c).
enum { LONG_DOT = 8192 };
wk_status ISA(long_dot)(double *result, matrix a, matrix b);

#endif
