// The general matrix product, for the ops that come down to it.
#ifndef WICK_GPU_OPS_GEMM_H
#define WICK_GPU_OPS_GEMM_H

#include "gpu/ops.h"

wk_status wk_gpu_multiply(wk_gpu *gpu, const wk_gpu_gemm *gemm);

// Keeps `count` entries of a batch axis, in every operand.
void wk_gpu_narrow_batch(wk_gpu_gemm *gemm, int axis, int64_t first, int64_t count);

// Makes `view` a packed temporary of its dtype and sizes, which `storage` then stands for.
wk_status wk_gpu_temporary_view(wk_gpu *gpu, wk_storage *storage, wk_view *view);

// A view's last two axes, or their transpose, as the only matrix in a batch of this rank.
static inline wk_view wk_gpu_lone_matrix(const wk_view *view, int rank, bool transposed) {
    wk_view batch = {.storage = view->storage, .dtype = view->dtype, .rank = rank, .offset = view->offset};
    for (int axis = 0; axis < rank - 2; axis++) batch.sizes[axis] = 1;
    for (int axis = 0; axis < 2; axis++) {
        batch.sizes[rank - 2 + axis] = view->sizes[view->rank - 2 + (axis ^ transposed)];
        batch.strides[rank - 2 + axis] = view->strides[view->rank - 2 + (axis ^ transposed)];
    }
    return batch;
}

static inline wk_status wk_gpu_copy_view(wk_gpu *gpu, const wk_view *to, const wk_view *from) {
    return wk_gpu_copy(gpu, &(wk_call){.op = WK_OP_COPY, .inputs = {from}, .outputs = {to}});
}

// The type that products of this dtype are summed in.
static inline const char *wk_gpu_product_type(wk_dtype dtype) {
    if (WK_FLOATS >> dtype & 1) return wk_gpu_type(WK_F32);
    return dtype == WK_F64 ? wk_gpu_type(WK_F64) : wk_gpu_bits_type(dtype == WK_I64 ? WK_I64 : WK_U32);
}

#endif
