// What LINEAR's launchers share, for dense and for quantized weights.
#ifndef WICK_GPU_OPS_GEMV_H
#define WICK_GPU_OPS_GEMV_H

#include "gpu/ops.h"

enum { WK_GEMV_BUFFERS = 16 };

// After x, the norm and the residual, each matrix has its weight, its bias and its output. RoPE's buffers come last.
static inline int wk_gemv_weight_buffer(int matrix) {
    return 3 + 3 * matrix;
}

static inline int wk_gemv_ending(const wk_call *call) {
    return call->attributes.linear.gated ? WK_GEMV_GATED : wk_turns_heads(call) ? WK_GEMV_TURNED : WK_GEMV_PLAIN;
}

// How many threadgroups make all the results, if each reads `outputs` weight rows.
int64_t wk_gpu_gemv_groups(const wk_call *call, int outputs);

// A launch whose threadgroups read `outputs` weight rows each. It lacks its kernel and its first value, the width.
wk_gpu_launch wk_gpu_plan_gemv(const wk_gpu *gpu, const wk_call *call, int outputs, int threads,
                               wk_gemv_parameters *parameters);

// The same for quantized weights, with their block types.
wk_gpu_launch wk_gpu_plan_quantized_gemv(const wk_gpu *gpu, const wk_call *call, int outputs, int threads,
                                         wk_gemv_parameters *parameters);

// The threadgroup memory of such a launch: a slot for each row's norm, and each SIMD-group's sums.
static inline size_t wk_gpu_gemv_scratch(int rows, int outputs, int threads) {
    return (size_t)rows * (WK_SIMD_WIDTH + threads / WK_SIMD_WIDTH * outputs) * sizeof(float);
}

// How many elements a thread can load at once from x, the norm and dense weights.
int wk_gpu_gemv_width(const wk_call *call);

// `bias` may be NULL, and the rows of `out` may have any stride.
wk_status wk_gpu_linear_by_gemm(wk_gpu *gpu, const wk_view *x, const wk_view *weight, const wk_view *bias,
                                const wk_view *out);

#endif
