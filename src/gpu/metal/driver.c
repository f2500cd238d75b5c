// The Metal driver: opening a device, of Apple's or of the simulator's, and its function table.
#include "gpu/metal/driver.h"

#include <stdio.h>

#include "core/array.h"

enum { APPLE_FAMILY = 1000, FIRST_M_SERIES = 7, LAST_KNOWN_FAMILY = 10, MAC_2 = 2002 };

// A pipeline's limit falls with the registers that it uses, to 384 at the lowest that is known.
enum { SAFE_THREADS = 256 };

// What every kernel may use.
enum { SCRATCH_BYTES = 32 << 10 };

// Every entry has an autorelease pool, without which Metal's temporary objects would pile up.
static wk_status enter(wk_gpu *gpu) {
    wk_metal *metal = wk_metal_of(gpu);
    if (metal->depth++ == 0) metal->pool = metal->runtime->push_pool();
    return WK_OK;
}

static void leave(wk_gpu *gpu) {
    wk_metal *metal = wk_metal_of(gpu);
    if (--metal->depth == 0) metal->runtime->pop_pool(metal->pool);
}

static double busy_seconds(wk_gpu *gpu) {
    return wk_metal_of(gpu)->queue.busy_seconds;
}

static const wk_gpu_driver driver = {
    .enter = enter,
    .leave = leave,
    .allocate = wk_metal_allocate,
    .free = wk_metal_free,
    .memory = wk_metal_memory,
    .upload = wk_metal_upload,
    .download = wk_metal_download,
    .compile = wk_metal_compile,
    .launch = wk_metal_launch,
    .wait = wk_metal_wait,
    .put_fence = wk_metal_put_fence,
    .await_fence = wk_metal_await_fence,
    .begin_recording = wk_metal_begin_recording,
    .end_recording = wk_metal_end_recording,
    .replay = wk_metal_replay,
    .discard = wk_metal_discard,
    .start_mark = wk_metal_start_mark,
    .end_mark = wk_metal_end_mark,
    .read_marks = wk_metal_read_marks,
    .capture = wk_metal_capture,
    .borrow = wk_metal_borrow,
    .busy_seconds = busy_seconds,
    .lead = wk_metal_lead,
    .wait_for_all = wk_metal_wait_for_all,
    .object_of = wk_metal_object_of,
    .handle_of = wk_metal_handle_of,
};

// The N of AppleN, or 0.
static int apple_family(const wk_metal *metal) {
    int family = LAST_KNOWN_FAMILY;
    while (family > 0 && !WK_SEND(metal->runtime, metal->device, supports_family, APPLE_FAMILY + family)) family--;
    return family;
}

// Metal does not say. The count only steers how work is cut up, so each chip's smallest will do.
static int estimate_cores(const char *name) {
    return strstr(name, " Ultra") ? 48 : strstr(name, " Max") ? 24 : strstr(name, " Pro") ? 14 : 8;
}

static void describe(wk_metal *metal) {
    const wk_metal_runtime *runtime = metal->runtime;
    wk_gpu *gpu = &metal->gpu;
    char *description = gpu->device->description;
    const size_t room = sizeof gpu->device->description;
    const char *name = WK_SEND(runtime, WK_SEND(runtime, metal->device, name), utf8);
    if (!name) name = "GPU";

    const int family = apple_family(metal);
    if (family)
        snprintf(description, room, "%s (Apple%d)", name, family);
    else
        snprintf(description, room, "%s%s", name,
                 WK_SEND(runtime, metal->device, supports_family, MAC_2) ? " (Mac2)" : "");

    gpu->cores = estimate_cores(name);
    gpu->max_threads = SAFE_THREADS;
    gpu->gemv_steps = WK_GPU_APPLE_GEMV_STEPS;

    // A virtual machine's GPU, which claims an older family, has been seen to read stale data from mapped files.
    metal->borrows_memory = family >= FIRST_M_SERIES && WK_SEND(runtime, metal->device, has_unified_memory);
}

static wk_status start(wk_metal *metal) {
    wk_gpu *gpu = &metal->gpu;
    describe(metal);
    if (WK_SEND(metal->runtime, metal->device, max_scratch) < SCRATCH_BYTES)
        return wk_fail(WK_DEVICE, "cannot open %s: the %s has less than 32 KiB of threadgroup memory",
                       gpu->device->name, gpu->device->description);

    metal->queue.object = WK_SEND(metal->runtime, metal->device, new_queue);
    if (!metal->queue.object)
        return wk_fail(WK_DEVICE, "cannot open %s: Metal gave no command queue", gpu->device->name);

    gpu->stream = metal->queue.object;
    gpu->device->native = metal->device;
    gpu->device->has_buffer_objects = true;

    wk_metal_load_precompiled(metal);
    const wk_status status = wk_metal_probe(metal, apple_family(metal) >= FIRST_M_SERIES);
    if (status != WK_OK) return status;

    if (wk_metal_allocate(gpu, WK_MOST_READ_AHEAD, &gpu->mailbox.handle) != WK_OK ||
        wk_metal_allocate(gpu, sizeof(wk_fault), &gpu->fault.handle) != WK_OK)
        return wk_fail(WK_NO_MEMORY, "cannot open %s: it is out of memory", gpu->device->name);
    gpu->mailbox_on_host = ((wk_metal_buffer *)gpu->mailbox.handle)->contents;
    gpu->fault_on_host = (wk_fault *)((wk_metal_buffer *)gpu->fault.handle)->contents;
    return WK_OK;
}

static wk_status open_in(const wk_metal_runtime *runtime, wk_device *device, int ordinal) {
    if (!runtime) return wk_fail_host_memory();
    if (*runtime->problem) return wk_fail(WK_DEVICE, "cannot open %s: %s", device->name, runtime->problem);
    if (ordinal >= runtime->device_count)
        return wk_fail(WK_DEVICE, "cannot open %s: Metal lists %d GPUs", device->name, runtime->device_count);

    wk_metal *metal = malloc(sizeof *metal);
    if (!metal) return wk_fail_host_memory();
    *metal = (wk_metal){
        .gpu = {.driver = &driver, .device = device}, .runtime = runtime, .device = runtime->devices[ordinal]};

    enter(&metal->gpu);
    const wk_status status = start(metal);
    if (status != WK_OK) {
        wk_metal_finish(metal, UINT64_MAX);
        if (metal->gpu.mailbox.handle) wk_metal_free(&metal->gpu, metal->gpu.mailbox.handle);
        WK_SEND(runtime, metal->precompiled, release);
        WK_SEND(runtime, metal->queue.object, release);
    }
    leave(&metal->gpu);

    if (status == WK_OK)
        wk_gpu_attach(device, &metal->gpu);
    else
        free(metal);
    return status;
}

int wk_metal_count(void) {
    const wk_metal_runtime *runtime = wk_apple_runtime();
    return runtime ? runtime->device_count : 0;
}

wk_status wk_metal_open(wk_device *device, int ordinal) {
    return open_in(wk_apple_runtime(), device, ordinal);
}

wk_status wk_metal_sim_open(wk_device *device, int ordinal) {
    return open_in(wk_simulated_runtime(), device, ordinal);
}
