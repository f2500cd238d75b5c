// Device memory is host memory here, and one GPU is reported.
#include "gpu/fake_cuda.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "gpu/cuda/libraries.h"

enum { HEADER_BYTES = 256, DEFAULT_SCRATCH_LIMIT = 48 << 10, MAX_MODULES = 4096 };

struct CUctx_st {
    char unused;
};
struct CUstream_st {
    bool capturing;
};
struct CUevent_st {
    CUstream recorded_on;
    bool timed;
    int launches; // that were queued before it
    int number;   // among the recorded events
};
struct CUfunc_st {
    unsigned scratch_limit;
};

fake_cuda_state fake_cuda = {.architecture = 90, .capacity = (size_t)1 << 30};

static struct CUctx_st context;
static struct CUstream_st streams[2];
static int stream_count;
static int recorded_events;
static int finished_events;
static struct CUfunc_st functions[MAX_MODULES];

bool fake_cuda_is_recording(const void *stream) {
    return ((const struct CUstream_st *)stream)->capturing;
}

static CUresult in_context(void) {
    return fake_cuda.context_depth > 0 ? CUDA_SUCCESS : CUDA_ERROR_INVALID_CONTEXT;
}

static bool refuses(bool is_allocation) {
    return fake_cuda.refuses && fake_cuda.refuses(is_allocation);
}

static bool refuses_work(void) {
    const bool refused = refuses(false);
    fake_cuda.refused_work += refused;
    return refused;
}

static char *host_address(CUdeviceptr address) {
    char *pointer;
    memcpy(&pointer, &address, sizeof pointer);
    return pointer;
}

// NOLINTBEGIN(readability-inconsistent-declaration-parameter-name): the declarations are NVIDIA's.

CUresult cuInit(unsigned flags) {
    return flags == 0 ? CUDA_SUCCESS : CUDA_ERROR_INVALID_VALUE;
}

CUresult cuDriverGetVersion(int *version) {
    *version = CUDA_VERSION;
    return CUDA_SUCCESS;
}

// NVRTC asks the driver for its own cache through this, and calls it without checking that it exists.
CUresult cuGetExportTable(const void **table, const CUuuid *id) {
    (void)id;
    *table = NULL;
    return CUDA_ERROR_NOT_SUPPORTED;
}

CUresult cuGetErrorString(CUresult error, const char **text) {
    *text = error == CUDA_ERROR_LAUNCH_FAILED ? "unspecified launch failure" : "the stand-in refused a call";
    return CUDA_SUCCESS;
}

CUresult cuDeviceGetCount(int *count) {
    *count = 1;
    return CUDA_SUCCESS;
}

CUresult cuDeviceGet(CUdevice *device, int ordinal) {
    *device = ordinal;
    return CUDA_SUCCESS;
}

CUresult cuDeviceGetName(char *name, int size, CUdevice device) {
    snprintf(name, (size_t)size, "Stand-in %d", device);
    return CUDA_SUCCESS;
}

static int most_scratch(void) {
    return fake_cuda.architecture == 90 ? 227 << 10 : 64 << 10;
}

CUresult cuDeviceGetAttribute(int *value, CUdevice_attribute which, CUdevice device) {
    *value = which == CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR            ? fake_cuda.architecture / 10
             : which == CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR          ? fake_cuda.architecture % 10
             : which == CU_DEVICE_ATTRIBUTE_PCI_BUS_ID                        ? fake_cuda.bus
             : which == CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT              ? 132
             : which == CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN ? most_scratch()
                                                                              : 1024;
    return device == 0 ? CUDA_SUCCESS : CUDA_ERROR_INVALID_DEVICE;
}

CUresult cuDevicePrimaryCtxRetain(CUcontext *retained, CUdevice device) {
    *retained = &context;
    return device == 0 ? CUDA_SUCCESS : CUDA_ERROR_INVALID_DEVICE;
}

CUresult cuDevicePrimaryCtxRelease(CUdevice device) {
    return device == 0 ? CUDA_SUCCESS : CUDA_ERROR_INVALID_DEVICE;
}

CUresult cuCtxGetCurrent(CUcontext *current) {
    *current = fake_cuda.context_depth > 0 ? &context : NULL;
    return CUDA_SUCCESS;
}

CUresult cuCtxPushCurrent(CUcontext pushed) {
    fake_cuda.context_depth++;
    return pushed == &context ? CUDA_SUCCESS : CUDA_ERROR_INVALID_CONTEXT;
}

CUresult cuCtxPopCurrent(CUcontext *popped) {
    if (popped) *popped = &context;
    fake_cuda.context_depth--;
    return CUDA_SUCCESS;
}

CUresult cuMemGetInfo(size_t *available, size_t *total) {
    *available = fake_cuda.capacity - fake_cuda.allocated;
    *total = fake_cuda.capacity;
    return in_context();
}

CUresult cuMemAlloc(CUdeviceptr *address, size_t bytes) {
    if (refuses(true)) return CUDA_ERROR_OUT_OF_MEMORY;
    size_t *block = bytes <= fake_cuda.capacity - fake_cuda.allocated ? calloc(HEADER_BYTES + bytes, 1) : NULL;
    if (!block) return CUDA_ERROR_OUT_OF_MEMORY;

    *block = bytes;
    *address = (CUdeviceptr)(uintptr_t)block + HEADER_BYTES;
    fake_cuda.allocated += bytes;
    fake_cuda.allocations++;
    return in_context();
}

CUresult cuMemFree(CUdeviceptr address) {
    size_t *block = (size_t *)host_address(address - HEADER_BYTES);
    fake_cuda.allocated -= *block;
    free(block);
    return in_context();
}

CUresult cuMemHostAlloc(void **memory, size_t bytes, unsigned flags) {
    if (refuses(true)) return CUDA_ERROR_OUT_OF_MEMORY;
    static uint64_t mapped[(256 << 10) / 8 + 8];
    *memory = mapped;
    return bytes <= sizeof mapped && flags == CU_MEMHOSTALLOC_DEVICEMAP ? in_context() : CUDA_ERROR_INVALID_VALUE;
}

// NOLINTNEXTLINE(readability-non-const-parameter): the declaration is NVIDIA's.
CUresult cuPointerGetAttributes(unsigned count, CUpointer_attribute *which, void **values, CUdeviceptr address) {
    *(unsigned *)values[0] = 0;
    return count == 1 && *which == CU_POINTER_ATTRIBUTE_MEMORY_TYPE && address ? CUDA_SUCCESS
                                                                               : CUDA_ERROR_INVALID_VALUE;
}

CUresult cuMemcpyHtoDAsync(CUdeviceptr destination, const void *source, size_t bytes, CUstream stream) {
    if (refuses_work()) return CUDA_ERROR_LAUNCH_FAILED;
    memcpy(host_address(destination), source, bytes);
    return stream->capturing ? CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED : in_context();
}

CUresult cuMemcpyDtoHAsync(void *destination, CUdeviceptr source, size_t bytes, CUstream stream) {
    if (refuses_work()) return CUDA_ERROR_LAUNCH_FAILED;
    memcpy(destination, host_address(source), bytes);
    if (fake_cuda.reads_zeros) memset(destination, 0, bytes);
    return stream->capturing ? CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED : in_context();
}

CUresult cuStreamCreate(CUstream *stream, unsigned flags) {
    if (refuses(false)) return CUDA_ERROR_UNKNOWN;
    *stream = &streams[stream_count++ % 2];
    return flags == CU_STREAM_NON_BLOCKING ? in_context() : CUDA_ERROR_INVALID_VALUE;
}

CUresult cuStreamDestroy(CUstream stream) {
    return stream ? in_context() : CUDA_ERROR_INVALID_VALUE;
}

CUresult cuStreamSynchronize(CUstream stream) {
    const bool fails = fake_cuda.fail_next_wait || refuses(false);
    fake_cuda.fail_next_wait = false;
    fake_cuda.stream_waits++;
    return fails ? CUDA_ERROR_LAUNCH_FAILED : stream->capturing ? CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED : in_context();
}

CUresult cuCtxSynchronize(void) {
    fake_cuda.context_waits++;
    return in_context();
}

CUresult cuEventCreate(CUevent *event, unsigned flags) {
    if (refuses(false)) return CUDA_ERROR_UNKNOWN;
    *event = calloc(1, sizeof **event);
    fake_cuda.live_events++;
    if (*event) (*event)->timed = flags == CU_EVENT_DEFAULT;
    return flags == CU_EVENT_DISABLE_TIMING || flags == CU_EVENT_DEFAULT ? in_context() : CUDA_ERROR_INVALID_VALUE;
}

CUresult cuEventRecord(CUevent event, CUstream stream) {
    if (refuses(false)) return CUDA_ERROR_UNKNOWN;
    event->recorded_on = stream;
    event->launches = fake_cuda.launches;
    event->number = ++recorded_events;
    return stream->capturing ? CUDA_ERROR_CAPTURED_EVENT : in_context();
}

CUresult cuEventSynchronize(CUevent event) {
    if (refuses(false)) return CUDA_ERROR_UNKNOWN;
    finished_events = event->number;
    return in_context();
}

CUresult cuEventElapsedTime(float *milliseconds, CUevent start, CUevent end) {
    if (!start->timed || !end->timed || !start->number || !end->number) return CUDA_ERROR_INVALID_HANDLE;
    if (start->number > finished_events || end->number > finished_events) return CUDA_ERROR_NOT_READY;

    *milliseconds = (float)(end->launches - start->launches) * FAKE_CUDA_LAUNCH_MICROSECONDS / 1000;
    return in_context();
}

CUresult cuStreamWaitEvent(CUstream stream, CUevent event, unsigned flags) {
    fake_cuda.follower = stream;
    fake_cuda.leader = event->recorded_on;
    return flags == 0 ? in_context() : CUDA_ERROR_INVALID_VALUE;
}

CUresult cuEventDestroy(CUevent event) {
    free(event);
    fake_cuda.live_events--;
    return in_context();
}

CUresult cuModuleLoadData(CUmodule *module, const void *image) {
    if (refuses(true)) return CUDA_ERROR_OUT_OF_MEMORY;
    if (refuses(false)) return CUDA_ERROR_UNKNOWN;
    if (fake_cuda.allocated == fake_cuda.capacity) return CUDA_ERROR_OUT_OF_MEMORY;
    if (memcmp(image, "\177ELF", 4) != 0 || fake_cuda.modules == MAX_MODULES) return CUDA_ERROR_INVALID_IMAGE;

    functions[fake_cuda.modules].scratch_limit = DEFAULT_SCRATCH_LIMIT;
    *module = (CUmodule)&functions[fake_cuda.modules++];
    return in_context();
}

CUresult cuModuleUnload(CUmodule module) {
    return module ? in_context() : CUDA_ERROR_INVALID_VALUE;
}

CUresult cuModuleGetFunction(CUfunction *function, CUmodule module, const char *name) {
    if (refuses(false)) return CUDA_ERROR_UNKNOWN;
    *function = (CUfunction)module;
    return name ? in_context() : CUDA_ERROR_NOT_FOUND;
}

CUresult cuFuncSetAttribute(CUfunction function, CUfunction_attribute which, int value) {
    function->scratch_limit = (unsigned)value;
    const bool valid = which == CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES && value <= most_scratch();
    return valid ? in_context() : CUDA_ERROR_INVALID_VALUE;
}

CUresult cuLaunchKernelEx(const CUlaunchConfig *config, CUfunction function, void **arguments, void **extra) {
    if (refuses_work()) return CUDA_ERROR_LAUNCH_FAILED;
    if (config->gridDimX == 0 || config->blockDimX == 0 || config->blockDimX > 1024 ||
        config->sharedMemBytes > function->scratch_limit || (config->numAttrs > 0 && fake_cuda.architecture < 90) ||
        !arguments || extra)
        return CUDA_ERROR_INVALID_VALUE;

    *(config->hStream->capturing ? &fake_cuda.recorded_launches : &fake_cuda.launches) += 1;
    return in_context();
}

CUresult cuTensorMapEncodeTiled(CUtensorMap *map, CUtensorMapDataType type, cuuint32_t rank, void *address,
                                const cuuint64_t *sizes, const cuuint64_t *strides, const cuuint32_t *box,
                                const cuuint32_t *steps, CUtensorMapInterleave interleave, CUtensorMapSwizzle swizzle,
                                CUtensorMapL2promotion promotion, CUtensorMapFloatOOBfill fill) {
    (void)promotion;
    (void)fill;
    bool valid = (uintptr_t)map % 64 == 0 && (uintptr_t)address % 16 == 0 && type == CU_TENSOR_MAP_DATA_TYPE_UINT16 &&
                 interleave == CU_TENSOR_MAP_INTERLEAVE_NONE && (swizzle != CU_TENSOR_MAP_SWIZZLE_128B || box[0] <= 64);
    for (cuuint32_t axis = 0; axis < rank; axis++)
        valid = valid && sizes[axis] > 0 && box[axis] <= 256 && steps[axis] == 1 &&
                (axis == 0 || strides[axis - 1] % 16 == 0);
    return valid ? CUDA_SUCCESS : CUDA_ERROR_INVALID_VALUE;
}

CUresult cuStreamBeginCapture(CUstream stream, CUstreamCaptureMode mode) {
    if (refuses(false)) return CUDA_ERROR_UNKNOWN;
    if (stream->capturing || mode != CU_STREAM_CAPTURE_MODE_RELAXED) return CUDA_ERROR_ILLEGAL_STATE;
    stream->capturing = true;
    return in_context();
}

CUresult cuStreamEndCapture(CUstream stream, CUgraph *graph) {
    if (!stream->capturing) return CUDA_ERROR_ILLEGAL_STATE;
    stream->capturing = false;
    if (refuses(false)) return CUDA_ERROR_STREAM_CAPTURE_INVALIDATED;

    *graph = (CUgraph)stream;
    fake_cuda.live_graphs++;
    return in_context();
}

CUresult cuGraphInstantiateWithFlags(CUgraphExec *executable, CUgraph graph, unsigned long long flags) {
    if (refuses(true)) return CUDA_ERROR_OUT_OF_MEMORY;
    if (refuses(false)) return CUDA_ERROR_UNKNOWN;
    *executable = (CUgraphExec)graph;
    fake_cuda.live_graphs++;
    return flags == 0 ? in_context() : CUDA_ERROR_INVALID_VALUE;
}

CUresult cuGraphLaunch(CUgraphExec executable, CUstream stream) {
    if (refuses_work()) return CUDA_ERROR_LAUNCH_FAILED;
    fake_cuda.graph_launches++;
    return executable && !stream->capturing ? in_context() : CUDA_ERROR_INVALID_VALUE;
}

CUresult cuGraphDestroy(CUgraph graph) {
    fake_cuda.live_graphs -= graph != NULL;
    return in_context();
}

CUresult cuGraphExecDestroy(CUgraphExec executable) {
    fake_cuda.live_graphs -= executable != NULL;
    return in_context();
}

// NOLINTEND(readability-inconsistent-declaration-parameter-name)
