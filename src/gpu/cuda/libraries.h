// NVIDIA's libraries, opened at run time so that one binary runs with and without them.
#ifndef WICK_GPU_CUDA_LIBRARIES_H
#define WICK_GPU_CUDA_LIBRARIES_H

#include <cublasLt.h>
#include <cuda.h>
#include <nvrtc.h>

#include <wick/base.h>

// CUDA 13's header names a second version of this, which drivers before 12.8 lack. All have the first.
#ifdef cuEventElapsedTime
#undef cuEventElapsedTime
CUresult cuEventElapsedTime(float *milliseconds, CUevent start, CUevent end);
#endif

// Architectures, as in sm_80.
enum { WK_AMPERE = 80, WK_HOPPER = 90 };

// clang-format off
#define WK_CUDA_FUNCTIONS(X)                                                                                           \
    X(cuCtxPopCurrent) X(cuCtxPushCurrent) X(cuDeviceGet) X(cuDeviceGetAttribute) X(cuDeviceGetCount)                  \
    X(cuDeviceGetName) X(cuDevicePrimaryCtxRelease) X(cuDevicePrimaryCtxRetain) X(cuDriverGetVersion)                  \
    X(cuFuncSetAttribute) X(cuGetErrorString) X(cuGraphDestroy) X(cuGraphExecDestroy) X(cuGraphInstantiateWithFlags)   \
    X(cuGraphLaunch) X(cuInit) X(cuLaunchKernelEx) X(cuMemAlloc) X(cuMemFree) X(cuMemGetInfo) X(cuMemHostAlloc)        \
    X(cuMemcpyDtoHAsync) X(cuMemcpyHtoDAsync) X(cuModuleGetFunction) X(cuModuleLoadData) X(cuModuleUnload)             \
    X(cuPointerGetAttributes) X(cuStreamBeginCapture) X(cuStreamCreate) X(cuStreamDestroy) X(cuStreamEndCapture)       \
    X(cuStreamSynchronize) X(cuTensorMapEncodeTiled) X(cuCtxSynchronize) X(cuEventCreate) X(cuEventDestroy)            \
    X(cuCtxGetCurrent)                                                                                                 \
    X(cuEventRecord) X(cuStreamWaitEvent) X(cuEventSynchronize) X(cuEventElapsedTime)

#define WK_NVRTC_FUNCTIONS(X)                                                                                          \
    X(nvrtcCompileProgram) X(nvrtcCreateProgram) X(nvrtcDestroyProgram) X(nvrtcGetCUBIN) X(nvrtcGetCUBINSize)          \
    X(nvrtcGetErrorString) X(nvrtcGetProgramLog) X(nvrtcGetNumSupportedArchs) X(nvrtcGetProgramLogSize)           \
    X(nvrtcGetSupportedArchs) X(nvrtcVersion)

#define WK_CUBLAS_FUNCTIONS(X)                                                                                         \
    X(cublasLtCreate) X(cublasLtGetStatusString) X(cublasLtMatmul) X(cublasLtMatmulAlgoGetHeuristic)                   \
    X(cublasLtMatmulDescInit_internal) X(cublasLtMatmulDescSetAttribute) X(cublasLtMatmulPreferenceInit_internal)      \
    X(cublasLtMatmulPreferenceSetAttribute) X(cublasLtMatrixLayoutInit_internal) X(cublasLtMatrixLayoutSetAttribute)
// clang-format on

#define WK_FUNCTION_FIELD(name) __typeof__(name) *name;

typedef struct wk_cuda_library {
    WK_CUDA_FUNCTIONS(WK_FUNCTION_FIELD)
} wk_cuda_library;

typedef struct wk_nvrtc_library {
    WK_NVRTC_FUNCTIONS(WK_FUNCTION_FIELD)
} wk_nvrtc_library;

typedef struct wk_cublas_library {
    WK_CUBLAS_FUNCTIONS(WK_FUNCTION_FIELD)
} wk_cublas_library;

// Each is filled by its loader, which does its work once and returns NULL, or why the library cannot be used.
extern wk_cuda_library wk_cu;
extern wk_nvrtc_library wk_nvrtc;
extern wk_cublas_library wk_cublas;

const char *wk_load_cuda(void);
const char *wk_load_nvrtc(void);
const char *wk_load_cublas(void);

// The one reason that may pass.
extern const char wk_no_memory_to_load[];

#endif
