// What Metal offers to a trace: the times of whole command buffers, so that each timed stretch gets buffers of its own;
// and a capture for Xcode.
#include <string.h>

#include "gpu/metal/driver.h"

enum { GPU_TRACE_DOCUMENT = 2 };

wk_status wk_metal_start_mark(wk_gpu *gpu, int slot) {
    wk_metal *metal = wk_metal_of(gpu);
    wk_metal_commit(metal);
    metal->marks[slot] = (wk_stretch){0};
    metal->queue.stretch = &metal->marks[slot];
    return WK_OK;
}

void wk_metal_end_mark(wk_gpu *gpu, int slot) {
    (void)slot;
    wk_metal_commit(wk_metal_of(gpu));
    wk_metal_of(gpu)->queue.stretch = NULL;
}

bool wk_metal_read_marks(wk_gpu *gpu, int count, wk_stretch *stretches) {
    wk_metal *metal = wk_metal_of(gpu);
    wk_metal_finish(metal, UINT64_MAX);
    memcpy(stretches, metal->marks, (size_t)count * sizeof *stretches);
    return true;
}

static wk_status start_capture(wk_metal *metal, wk_id manager, const char *path) {
    const wk_metal_runtime *runtime = metal->runtime;
    if (WK_SEND(runtime, manager, is_capturing))
        return wk_fail(WK_INVALID, "wk_metal_capture_begin: Metal is already capturing");
    if (!WK_SEND(runtime, manager, supports_destination, GPU_TRACE_DOCUMENT))
        return wk_fail(WK_UNSUPPORTED, "Metal captures only in a process that was started with MTL_CAPTURE_ENABLED=1");

    wk_id text = WK_SEND(runtime, runtime->string_class, string_with, path);
    if (!text) return wk_fail(WK_INVALID, "the path of a Metal capture must be UTF-8");

    wk_id error = NULL;
    wk_id url = WK_SEND(runtime, runtime->url_class, file_url, text);
    wk_id wishes = WK_SEND(runtime, runtime->capture_descriptor_class, new_object);
    WK_SEND(runtime, wishes, set_capture_object, metal->device);
    WK_SEND(runtime, wishes, set_destination, GPU_TRACE_DOCUMENT);
    WK_SEND(runtime, wishes, set_output, url);
    metal->captures = WK_SEND(runtime, manager, start_capture, wishes, &error);
    WK_SEND(runtime, wishes, release);
    return metal->captures
               ? WK_OK
               : wk_fail(WK_IO, "Metal cannot capture to %s: %s", path, wk_metal_error_text(runtime, error));
}

// A capture holds the command buffers that were both made and committed inside it, so the open one goes first.
wk_status wk_metal_capture(wk_gpu *gpu, const char *path) {
    wk_metal *metal = wk_metal_of(gpu);
    const wk_metal_runtime *runtime = metal->runtime;
    wk_id manager = WK_SEND(runtime, runtime->capture_manager_class, shared_manager);
    wk_metal_finish(metal, UINT64_MAX);
    if (path) return start_capture(metal, manager, path);

    if (!metal->captures) return wk_fail(WK_INVALID, "wk_metal_capture_end: %s is not capturing", gpu->device->name);
    WK_SEND(runtime, manager, stop_capture);
    metal->captures = false;
    return WK_OK;
}
