// From a kernel variant to machine code. This needs NVRTC, but no GPU.
#ifndef WICK_GPU_CUDA_COMPILE_H
#define WICK_GPU_CUDA_COMPILE_H

#include "gpu/instance.h"

// A cubin whose one function is called as the kernel is, with "wick_" in front. The caller frees it.
wk_status wk_cuda_compile(const wk_gpu_instance *instance, int architecture, void **cubin);

// Whether NVRTC, which must be loaded, compiles for this architecture.
bool wk_cuda_can_target(int architecture);

#endif
