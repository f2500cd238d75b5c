// The CUDA driver's state, and what its files offer one another.
#ifndef WICK_GPU_CUDA_DRIVER_H
#define WICK_GPU_CUDA_DRIVER_H

#include "gpu/cuda/libraries.h"
#include "gpu/driver.h"

typedef struct wk_cuda {
    wk_gpu gpu;
    CUcontext context;
    uint64_t pushes;   // a bit for each open `enter`, the latest lowest: whether it pushed the context
    CUstream queue;    // all of the device's work, in order
    CUstream recorder; // never runs anything
    CUstream stream;   // whichever of the two launches go to
    int architecture;  // 90 for sm_90
    int most_scratch;  // the bytes of shared memory that a block can have
    bool portable;     // WICK_CUDA_PORTABLE: only the kernels that Metal would run
    struct wk_cuda_blas *blas;
    CUevent marks[WK_GPU_STRETCHES][2]; // each made when a trace first needs it
    CUevent anchor;
    CUevent fence; // while one is open
} wk_cuda;

static inline wk_cuda *wk_cuda_of(wk_gpu *gpu) {
    return (wk_cuda *)gpu;
}

static inline void *wk_cuda_address(wk_gpu_pointer pointer) {
    return pointer.handle ? (char *)pointer.handle + pointer.offset : NULL;
}

wk_status wk_cuda_start_mark(wk_gpu *gpu, int slot);
void wk_cuda_end_mark(wk_gpu *gpu, int slot);
bool wk_cuda_read_marks(wk_gpu *gpu, int count, wk_stretch *stretches);

// For boxes of `rows` by 64 from a view of f16 or bf16 with four axes. False for a layout that the engine cannot
// follow.
bool wk_cuda_map_tensor(CUtensorMap *map, const wk_view *view, int rows);

bool wk_cuda_takes_product(wk_gpu *gpu, const wk_call *call);
wk_status wk_cuda_product(wk_gpu *gpu, const wk_call *call);
bool wk_cuda_takes_quantized(wk_gpu *gpu, const wk_call *call);
wk_status wk_cuda_quantized_linear(wk_gpu *gpu, const wk_call *call);
bool wk_cuda_takes_product_then(wk_gpu *gpu, const wk_call *call);
wk_status wk_cuda_product_then(wk_gpu *gpu, const wk_call *call);
bool wk_cuda_takes_convolution(wk_gpu *gpu, const wk_gpu_windows *work);
wk_status wk_cuda_convolution(wk_gpu *gpu, const wk_gpu_windows *given);
wk_status wk_cuda_small_gemm(wk_gpu *gpu, const wk_gpu_gemm *gemm, bool *done);
bool wk_cuda_takes_small_gemm_then(wk_gpu *gpu, const wk_call *call);
wk_status wk_cuda_small_gemm_then(wk_gpu *gpu, const wk_call *call);
wk_status wk_cuda_gemm(wk_gpu *gpu, const wk_gpu_gemm *gemm, bool *done);
wk_status wk_cuda_attention(wk_gpu *gpu, wk_gpu_attention_plan *plan, bool *done);
wk_status wk_cuda_attention_backward(wk_gpu *gpu, const wk_gpu_attention_plan *plan, bool *done);
bool wk_cuda_choose_attention_pass(wk_gpu *gpu, const wk_gpu_attention_plan *plan, wk_gpu_attention_pass *pass);

#endif
