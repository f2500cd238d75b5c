// How a quantized matrix looks to a kernel.
#ifndef WICK_GPU_OPS_QUANTIZED_H
#define WICK_GPU_OPS_QUANTIZED_H

#include "gpu/ops.h"

enum { WK_GROUP_VALUES = 16, WK_PIECE_VALUES = 2 * WK_GROUP_VALUES };

// Its block's struct.
const char *wk_gpu_block_type(wk_dtype dtype);

// The pointer is the last place before the matrix that is aligned to a chunk.
wk_gemv_matrix wk_gpu_place_blocks(const wk_view *matrix, wk_gpu_pointer *pointer);

// Whether each block is as aligned as its size lets it be. Otherwise they are aligned to two bytes.
bool wk_gpu_blocks_aligned(const wk_view *matrix);

#endif
