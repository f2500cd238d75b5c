// What the files of CUDA's convolution offer one another. The views have the axes from WK_BY_ITEM on.
#ifndef WICK_GPU_CUDA_CONVOLUTION_H
#define WICK_GPU_CUDA_CONVOLUTION_H

#include "gpu/cuda/driver.h"
#include "gpu/ops/gemm.h"
#include "gpu/ops/windows.h"

enum { WK_CHUNK_CHANNELS = 8 };

// An f32 reaches the tensor cores as three bf16.
static inline int wk_cuda_parts(wk_dtype dtype) {
    return dtype == WK_F32 ? 3 : 1;
}

// Whether each channel's pixels are one run of whole, aligned pieces of `width`.
bool wk_cuda_has_packed_planes(const wk_view *view, int width);

// The elements of a copy, or of each part of it.
int64_t wk_cuda_reordered_size(const wk_view *view);

// Leaves x and the factor with packed channels in whole, aligned chunks, in `copies` if they were not so already. The
// strides then count 16-bit elements, and the parts of an f32 follow the last group.
wk_status wk_cuda_put_channels_last(wk_gpu *gpu, wk_gpu_windows *work, wk_storage copies[2]);

#endif
