// The CUDA driver: one stream on the device's primary context, with CUDA graphs for replay.
#include "gpu/cuda/driver.h"

#include <stdio.h>

#include "core/array.h"
#include "gpu/cuda/compile.h"

enum { OLDEST_ARCHITECTURE = 70, DEFAULT_SCRATCH_LIMIT = 48 << 10 };

static wk_status check(const wk_gpu *gpu, CUresult result, const char *doing) {
    if (result == CUDA_SUCCESS) return WK_OK;

    const char *reason = NULL;
    wk_cu.cuGetErrorString(result, &reason);
    return wk_fail(result == CUDA_ERROR_OUT_OF_MEMORY ? WK_NO_MEMORY : WK_DEVICE, "%s failed while %s: %s",
                   gpu->device->name, doing, reason ? reason : "unknown error");
}

static CUdeviceptr device_address(wk_gpu_pointer pointer) {
    return (CUdeviceptr)(uintptr_t)wk_cuda_address(pointer);
}

// Unless it is current already, the context is pushed and popped, so that a program's own CUDA calls find theirs
// unchanged.
static wk_status enter(wk_gpu *gpu) {
    wk_cuda *cuda = wk_cuda_of(gpu);
    CUcontext current = NULL;
    wk_cu.cuCtxGetCurrent(&current);

    const bool pushes = current != cuda->context;
    const CUresult result = pushes ? wk_cu.cuCtxPushCurrent(cuda->context) : CUDA_SUCCESS;
    if (result == CUDA_SUCCESS) cuda->pushes = cuda->pushes << 1 | pushes;
    return check(gpu, result, "entering its context");
}

static void leave(wk_gpu *gpu) {
    wk_cuda *cuda = wk_cuda_of(gpu);
    if (cuda->pushes & 1) wk_cu.cuCtxPopCurrent(NULL);
    cuda->pushes >>= 1;
}

static wk_status allocate(wk_gpu *gpu, size_t bytes, void **handle) {
    CUdeviceptr address = 0;
    const CUresult result = wk_cu.cuMemAlloc(&address, bytes);
    memcpy(handle, &address, sizeof *handle);
    return result == CUDA_ERROR_OUT_OF_MEMORY ? WK_NO_MEMORY : check(gpu, result, "allocating");
}

static void free_buffer(wk_gpu *gpu, void *handle) {
    wk_cu.cuStreamSynchronize(wk_cuda_of(gpu)->queue);
    wk_cu.cuMemFree((CUdeviceptr)(uintptr_t)handle);
}

static void memory(wk_gpu *gpu, size_t *total, size_t *available) {
    (void)gpu;
    wk_cu.cuMemGetInfo(available, total);
}

static wk_status wait_for_queue(wk_gpu *gpu) {
    return check(gpu, wk_cu.cuStreamSynchronize(wk_cuda_of(gpu)->queue), "running queued work");
}

static wk_status wait_for_all(wk_gpu *gpu) {
    return check(gpu, wk_cu.cuCtxSynchronize(), "running queued work");
}

static wk_status put_fence(wk_gpu *gpu) {
    wk_cuda *cuda = wk_cuda_of(gpu);
    cuda->fence = NULL;
    CUresult result = wk_cu.cuEventCreate(&cuda->fence, CU_EVENT_DISABLE_TIMING);
    if (result == CUDA_SUCCESS) result = wk_cu.cuEventRecord(cuda->fence, cuda->queue);
    if (result != CUDA_SUCCESS && cuda->fence) wk_cu.cuEventDestroy(cuda->fence);
    return check(gpu, result, "copying to the host");
}

static wk_status await_fence(wk_gpu *gpu) {
    const CUresult result = wk_cu.cuEventSynchronize(wk_cuda_of(gpu)->fence);
    wk_cu.cuEventDestroy(wk_cuda_of(gpu)->fence);
    return check(gpu, result, "running queued work");
}

// CUDA keeps an event for as long as a stream waits for it.
static wk_status lead(wk_gpu *gpu, void *stream) {
    if (stream == gpu->stream) return WK_OK;

    CUevent event = NULL;
    CUresult result = wk_cu.cuEventCreate(&event, CU_EVENT_DISABLE_TIMING);
    if (result == CUDA_SUCCESS) result = wk_cu.cuEventRecord(event, wk_cuda_of(gpu)->queue);
    if (result == CUDA_SUCCESS) result = wk_cu.cuStreamWaitEvent(stream, event, 0);
    if (event) wk_cu.cuEventDestroy(event);
    return check(gpu, result, "ordering another stream after its own");
}

static void *launch_stream(wk_gpu *gpu) {
    return wk_cuda_of(gpu)->stream;
}

static wk_status upload(wk_gpu *gpu, wk_gpu_pointer destination, const void *data, size_t bytes) {
    const CUresult result = wk_cu.cuMemcpyHtoDAsync(device_address(destination), data, bytes, wk_cuda_of(gpu)->queue);
    if (result != CUDA_SUCCESS) return check(gpu, result, "copying from the host");

    // CUDA has staged ordinary memory by now, but reads memory that the program pinned only when the copy runs.
    CUpointer_attribute question = CU_POINTER_ATTRIBUTE_MEMORY_TYPE;
    unsigned type = 0;
    wk_cu.cuPointerGetAttributes(1, &question, (void *[]){&type}, (CUdeviceptr)(uintptr_t)data);
    return type != 0 ? wait_for_queue(gpu) : WK_OK;
}

static wk_status download(wk_gpu *gpu, wk_gpu_pointer source, void *data, size_t bytes) {
    const CUresult result = wk_cu.cuMemcpyDtoHAsync(data, device_address(source), bytes, wk_cuda_of(gpu)->queue);
    return result == CUDA_SUCCESS ? wait_for_queue(gpu) : check(gpu, result, "copying to the host");
}

static wk_status compile(wk_gpu *gpu, const wk_gpu_launch *first_launch, void **pipeline) {
    void *cubin;
    const wk_gpu_instance instance = wk_gpu_instance_of(first_launch);
    const wk_status status = wk_cuda_compile(&instance, wk_cuda_of(gpu)->architecture, &cubin);
    if (status != WK_OK) return status;

    char name[sizeof "wick_" + sizeof instance.call];
    snprintf(name, sizeof name, "wick_%s", first_launch->variant.kernel->name);

    CUmodule module = NULL;
    CUfunction function = NULL;
    CUresult result = wk_cu.cuModuleLoadData(&module, cubin);
    if (result == CUDA_SUCCESS) result = wk_cu.cuModuleGetFunction(&function, module, name);
    if (result == CUDA_SUCCESS && first_launch->scratch_bytes > DEFAULT_SCRATCH_LIMIT)
        result = wk_cu.cuFuncSetAttribute(function, CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES,
                                          (int)first_launch->scratch_bytes);
    if (result != CUDA_SUCCESS && module) wk_cu.cuModuleUnload(module);
    free(cubin);

    *pipeline = function;
    return check(gpu, result, "loading a kernel");
}

// From Hopper on, a kernel is started as soon as the one ahead of it has started all its blocks, and waits in
// await_inputs for that one to finish. This hides the cost of the launch, which is most of a small kernel's time.
static wk_status launch(wk_gpu *gpu, void *pipeline, const wk_gpu_launch *work) {
    const wk_cuda *cuda = wk_cuda_of(gpu);
    const int buffer_count = work->variant.kernel->buffers;

    void *addresses[WK_GPU_MAX_BUFFERS];
    void *arguments[WK_GPU_MAX_BUFFERS + 1];
    for (int i = 0; i < buffer_count; i++) {
        addresses[i] = wk_cuda_address(work->buffers[i]);
        arguments[i] = &addresses[i];
    }
    arguments[buffer_count] = (void *)work->parameters;

    const unsigned cluster = (unsigned)work->variant.kernel->cluster;
    CUlaunchAttribute attributes[] = {
        {.id = CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION,
         .value.programmaticStreamSerializationAllowed = 1},
        {.id = CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION, .value.clusterDim = {cluster, 1, 1}},
    };
    const CUlaunchConfig config = {
        .gridDimX = (unsigned)work->groups,
        .gridDimY = 1,
        .gridDimZ = 1,
        .blockDimX = (unsigned)work->variant.threads,
        .blockDimY = 1,
        .blockDimZ = 1,
        .sharedMemBytes = (unsigned)work->scratch_bytes,
        .hStream = cuda->stream,
        .attrs = attributes,
        .numAttrs = cuda->architecture >= WK_HOPPER && !cuda->portable ? 1 + (cluster > 0) : 0,
    };
    return check(gpu, wk_cu.cuLaunchKernelEx(&config, pipeline, arguments, NULL), "launching a kernel");
}

// The relaxed mode lets kernels be loaded and temporaries allocated meanwhile, and leaves other threads alone.
static wk_status begin_recording(wk_gpu *gpu) {
    wk_cuda *cuda = wk_cuda_of(gpu);
    const CUresult result = wk_cu.cuStreamBeginCapture(cuda->recorder, CU_STREAM_CAPTURE_MODE_RELAXED);
    if (result == CUDA_SUCCESS) cuda->stream = cuda->recorder;
    return check(gpu, result, "recording a graph");
}

static wk_status end_recording(wk_gpu *gpu, bool keep, void **recording) {
    wk_cuda *cuda = wk_cuda_of(gpu);
    cuda->stream = cuda->queue;

    CUgraph graph = NULL;
    CUgraphExec executable = NULL;
    CUresult result = wk_cu.cuStreamEndCapture(cuda->recorder, &graph);
    if (result == CUDA_SUCCESS && keep) result = wk_cu.cuGraphInstantiateWithFlags(&executable, graph, 0);
    if (graph) wk_cu.cuGraphDestroy(graph);

    *recording = executable;
    return keep ? check(gpu, result, "recording a graph") : WK_OK;
}

static wk_status replay(wk_gpu *gpu, void *recording) {
    return check(gpu, wk_cu.cuGraphLaunch(recording, wk_cuda_of(gpu)->queue), "launching a graph");
}

static void discard(wk_gpu *gpu, void *recording) {
    (void)gpu;
    wk_cu.cuGraphExecDestroy(recording);
}

static wk_status multiply(wk_gpu *gpu, const wk_gpu_gemm *gemm, bool *done) {
    const wk_status status = wk_cuda_small_gemm(gpu, gemm, done);
    return *done ? status : wk_cuda_gemm(gpu, gemm, done);
}

static const wk_gpu_driver driver = {
    .enter = enter,
    .leave = leave,
    .allocate = allocate,
    .free = free_buffer,
    .memory = memory,
    .upload = upload,
    .download = download,
    .compile = compile,
    .launch = launch,
    .wait = wait_for_queue,
    .put_fence = put_fence,
    .await_fence = await_fence,
    .begin_recording = begin_recording,
    .end_recording = end_recording,
    .replay = replay,
    .discard = discard,
    .start_mark = wk_cuda_start_mark,
    .end_mark = wk_cuda_end_mark,
    .read_marks = wk_cuda_read_marks,
    .lead = lead,
    .wait_for_all = wait_for_all,
    .launch_stream = launch_stream,
    .gemm = multiply,
    .takes_product = wk_cuda_takes_product,
    .product = wk_cuda_product,
    .takes_convolution = wk_cuda_takes_convolution,
    .convolution = wk_cuda_convolution,
    .attention = wk_cuda_attention,
    .attention_backward = wk_cuda_attention_backward,
    .choose_attention_pass = wk_cuda_choose_attention_pass,
};

int wk_cuda_count(void) {
    int count = 0;
    return !wk_load_cuda() && wk_cu.cuDeviceGetCount(&count) == CUDA_SUCCESS ? count : 0;
}

static int attribute(CUdevice handle, CUdevice_attribute which) {
    int value = 0;
    wk_cu.cuDeviceGetAttribute(&value, which, handle);
    return value;
}

static uint64_t bus_place(CUdevice handle) {
    const uint64_t domain = (uint32_t)attribute(handle, CU_DEVICE_ATTRIBUTE_PCI_DOMAIN_ID);
    const uint64_t bus = (uint32_t)attribute(handle, CU_DEVICE_ATTRIBUTE_PCI_BUS_ID);
    const uint64_t slot = (uint32_t)attribute(handle, CU_DEVICE_ATTRIBUTE_PCI_DEVICE_ID);
    return 1 + (domain << 32 | bus << 16 | slot);
}

// Makes the streams, the mailbox and the fault record, inside the context. On failure none is left.
static CUresult create_resources(wk_cuda *cuda) {
    void *mapped = NULL;
    CUresult result = wk_cu.cuStreamCreate(&cuda->queue, CU_STREAM_NON_BLOCKING);
    if (result == CUDA_SUCCESS) result = wk_cu.cuStreamCreate(&cuda->recorder, CU_STREAM_NON_BLOCKING);
    if (result == CUDA_SUCCESS)
        result = wk_cu.cuMemHostAlloc(&mapped, WK_MOST_READ_AHEAD + sizeof(wk_fault), CU_MEMHOSTALLOC_DEVICEMAP);
    if (result != CUDA_SUCCESS) {
        if (cuda->queue) wk_cu.cuStreamDestroy(cuda->queue);
        if (cuda->recorder) wk_cu.cuStreamDestroy(cuda->recorder);
        return result;
    }

    cuda->stream = cuda->queue;
    cuda->gpu.stream = cuda->queue;
    cuda->gpu.device->native = cuda->context;

    // Mapped memory has one address on both sides.
    cuda->gpu.mailbox_on_host = cuda->gpu.mailbox.handle = mapped;
    cuda->gpu.fault_on_host = cuda->gpu.fault.handle = memset((char *)mapped + WK_MOST_READ_AHEAD, 0, sizeof(wk_fault));
    return CUDA_SUCCESS;
}

static wk_status start(wk_cuda *cuda, int ordinal) {
    wk_gpu *gpu = &cuda->gpu;
    CUdevice handle;
    CUresult result = wk_cu.cuDeviceGet(&handle, ordinal);
    if (result == CUDA_SUCCESS)
        result = wk_cu.cuDeviceGetName(gpu->device->description, sizeof gpu->device->description, handle);
    if (result != CUDA_SUCCESS) return check(gpu, result, "opening");

    gpu->device->bus_place = bus_place(handle);
    gpu->cores = attribute(handle, CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT);
    gpu->has_fast_gemm = !cuda->portable;
    gpu->has_f64 = true;
    gpu->gemv_steps = cuda->portable ? WK_GPU_APPLE_GEMV_STEPS : 1;
    gpu->max_threads = attribute(handle, CU_DEVICE_ATTRIBUTE_MAX_THREADS_PER_BLOCK);
    cuda->most_scratch = attribute(handle, CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN);
    cuda->architecture = 10 * attribute(handle, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR) +
                         attribute(handle, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR);
    gpu->has_tensor_cores = !cuda->portable && cuda->architecture >= WK_AMPERE;
    if (cuda->architecture < OLDEST_ARCHITECTURE)
        return wk_fail(WK_DEVICE, "cannot open %s: the %s is sm_%d, and Wick needs sm_%d or later", gpu->device->name,
                       gpu->device->description, cuda->architecture, OLDEST_ARCHITECTURE);
    if (!wk_cuda_can_target(cuda->architecture))
        return wk_fail(WK_DEVICE, "cannot open %s: the %s is sm_%d, which this release of NVRTC does not compile for",
                       gpu->device->name, gpu->device->description, cuda->architecture);

    result = wk_cu.cuDevicePrimaryCtxRetain(&cuda->context, handle);
    if (result != CUDA_SUCCESS) return check(gpu, result, "opening");

    wk_status status = enter(gpu);
    if (status == WK_OK) {
        status = check(gpu, create_resources(cuda), "opening");
        leave(gpu);
    }
    if (status != WK_OK) wk_cu.cuDevicePrimaryCtxRelease(handle);
    return status;
}

wk_status wk_cuda_open(wk_device *device, int ordinal) {
    const char *portable_setting = getenv("WICK_CUDA_PORTABLE");
    const bool portable = portable_setting && *portable_setting && strcmp(portable_setting, "0") != 0;

    const char *problem = wk_load_cuda();
    if (!problem) problem = wk_load_nvrtc();
    if (problem)
        return wk_fail(problem == wk_no_memory_to_load ? WK_NO_MEMORY : WK_DEVICE, "cannot open %s: %s", device->name,
                       problem);
    if (ordinal >= wk_cuda_count())
        return wk_fail(WK_DEVICE, "cannot open %s: this machine has %d NVIDIA GPUs", device->name, wk_cuda_count());

    wk_cuda *cuda = malloc(sizeof *cuda);
    if (!cuda) return wk_fail_host_memory();
    *cuda = (wk_cuda){.gpu = {.driver = &driver, .device = device}, .portable = portable};

    // It is emulated, and so good only for checking the kernels that use it.
    cuda->gpu.has_matrix_unit = portable && strcmp(portable_setting, "2") != 0;

    const wk_status status = start(cuda, ordinal);
    if (status == WK_OK)
        wk_gpu_attach(device, &cuda->gpu);
    else
        free(cuda);
    return status;
}
