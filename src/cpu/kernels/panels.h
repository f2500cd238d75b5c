// The CPU's own layout of quantized matrices.
//
// A panel is LANES rows, with one row in each lane: the blocks of a column follow one another, and within them each
// 32-bit word of the block becomes a vector, and an f16 that has no partner half a vector. So a field at byte n of a
// block is at byte n * LANES of the panel's block, and a product needs no shuffle and no sum across lanes. The one
// change to the bits is in `high` of Q5_0 and Q5_1, where value 4 i + j gets bit 8 j + i.
//
// A repacked storage is a matrix's panels in order. Any other weight is made into panels as it is used.
#ifndef WICK_CPU_KERNELS_PANELS_H
#define WICK_CPU_KERNELS_PANELS_H

#include "cpu/kernels/kernels.h"
#include "gpu/kernels/blocks.h"

INLINE int64_t block_values(wk_dtype dtype) {
    return dtype >= WK_Q2_K ? WK_LONG_BLOCK : WK_SHORT_BLOCK;
}

INLINE int64_t block_bytes(wk_dtype dtype) {
#define BLOCK_BYTES(id, name, values) sizeof(wk_##name),
    static const int64_t bytes[] = {WK_BLOCK_TYPES(BLOCK_BYTES)};
#undef BLOCK_BYTES
    return bytes[dtype - WK_Q4_0];
}

// The bytes of `count` values in whole blocks. Q8_0 takes the most.
INLINE int64_t bytes_of_values(wk_dtype dtype, int64_t count) {
    return (dtype >= WK_Q2_K ? count / WK_LONG_BLOCK : count / WK_SHORT_BLOCK) * block_bytes(dtype);
}

// The blocks, in GGML's layout, of `count` values that start `index` past a view's first: in place, or copied to
// `room`.
const char *ISA(blocks_at)(const wk_view *view, int64_t index, int64_t count, void *room);

// Whether a matrix's panels are there to be read in place.
static inline bool lies_in_panels(const wk_view *matrix) {
    const int64_t width = matrix->storage->repacked_width;
    return width == matrix->sizes[1] && matrix->strides[0] == width && matrix->offset % (width * LANES) == 0;
}

// The panel of the rows from `row`, a multiple of LANES, and of `count` columns from `column`: in place, or made in
// `room`. Its lanes past the last row hold anything.
const char *ISA(panel_at)(const wk_view *matrix, int64_t row, int64_t column, int64_t count, char *room);

#endif
