// A stand-in for NVRTC that compiles nothing, so that a sweep can meet each kernel for the first time in every run.
#include <string.h>

#include "gpu/cuda/libraries.h"

static const char machine_code[] = "\177ELF";

// NOLINTBEGIN(readability-inconsistent-declaration-parameter-name): the declarations are NVIDIA's.

nvrtcResult nvrtcVersion(int *major, int *minor) {
    *major = CUDA_VERSION / 1000;
    *minor = 0;
    return NVRTC_SUCCESS;
}

nvrtcResult nvrtcGetNumSupportedArchs(int *count) {
    *count = 1;
    return NVRTC_SUCCESS;
}

nvrtcResult nvrtcGetSupportedArchs(int *architectures) {
    *architectures = 90;
    return NVRTC_SUCCESS;
}

nvrtcResult nvrtcCreateProgram(nvrtcProgram *program, const char *source, const char *name, int count,
                               const char *const *headers, const char *const *names) {
    *program = (nvrtcProgram)machine_code;
    return source && name && count && headers && names ? NVRTC_SUCCESS : NVRTC_ERROR_INVALID_INPUT;
}

nvrtcResult nvrtcCompileProgram(nvrtcProgram program, int count, const char *const *options) {
    return program && count && options ? NVRTC_SUCCESS : NVRTC_ERROR_INVALID_INPUT;
}

nvrtcResult nvrtcDestroyProgram(nvrtcProgram *program) {
    *program = NULL;
    return NVRTC_SUCCESS;
}

nvrtcResult nvrtcGetCUBINSize(nvrtcProgram program, size_t *bytes) {
    *bytes = sizeof machine_code;
    return program ? NVRTC_SUCCESS : NVRTC_ERROR_INVALID_PROGRAM;
}

nvrtcResult nvrtcGetCUBIN(nvrtcProgram program, char *out) {
    memcpy(out, machine_code, sizeof machine_code);
    return program ? NVRTC_SUCCESS : NVRTC_ERROR_INVALID_PROGRAM;
}

nvrtcResult nvrtcGetProgramLogSize(nvrtcProgram program, size_t *bytes) {
    *bytes = 1;
    return program ? NVRTC_SUCCESS : NVRTC_ERROR_INVALID_PROGRAM;
}

nvrtcResult nvrtcGetProgramLog(nvrtcProgram program, char *out) {
    *out = '\0';
    return program ? NVRTC_SUCCESS : NVRTC_ERROR_INVALID_PROGRAM;
}

const char *nvrtcGetErrorString(nvrtcResult result) {
    return result == NVRTC_SUCCESS ? "success" : "the stand-in refused a call";
}

// NOLINTEND(readability-inconsistent-declaration-parameter-name)
