// Buffers and a queue that the rest of the program uses too.
//
// Kernels must not get one object as two arguments, so each object that the program knows has a single handle.
#include "core/array.h"
#include "gpu/metal/driver.h"

enum { STORAGE_MODE = 0xf0, SHARED_STORAGE = 0, PRIVATE_STORAGE = 0x20, UNTRACKED = 0x100 };

// A queue runs its command buffers in order. Only a wait orders two queues.
wk_status wk_metal_lead(wk_gpu *gpu, void *queue) {
    wk_metal *metal = wk_metal_of(gpu);
    if (queue == metal->queue.object)
        wk_metal_commit(metal);
    else
        wk_metal_finish(metal, UINT64_MAX);
    return WK_OK;
}

wk_status wk_metal_wait_for_all(wk_gpu *gpu) {
    wk_metal_finish(wk_metal_of(gpu), wk_metal_fence(wk_metal_of(gpu)));
    return WK_OK;
}

static void add_holder(wk_metal *metal, wk_metal_buffer *buffer) {
    if (buffer->holders++ > 0) return;

    buffer->next_known = metal->known_buffers;
    metal->known_buffers = buffer;
}

bool wk_metal_drops_known(wk_metal *metal, wk_metal_buffer *buffer) {
    if (--buffer->holders > 0) return false;

    wk_metal_buffer **link = &metal->known_buffers;
    while (*link != buffer) link = &(*link)->next_known;
    *link = buffer->next_known;
    return true;
}

void *wk_metal_object_of(wk_gpu *gpu, void *handle, size_t *offset) {
    wk_metal_buffer *buffer = handle;
    if (buffer->holders == 0) add_holder(wk_metal_of(gpu), buffer);
    *offset += buffer->lead;
    return buffer->object;
}

// Wick relies on Metal to order the work of one encoder after another's.
static wk_status check_object(const wk_metal *metal, wk_id object, size_t offset, size_t bytes) {
    const size_t length = WK_SEND(metal->runtime, object, length);
    const uint64_t options = WK_SEND(metal->runtime, object, resource_options);
    const uint64_t storage = options & STORAGE_MODE;
    if (WK_SEND(metal->runtime, WK_SEND(metal->runtime, object, device_of), registry_id) !=
        WK_SEND(metal->runtime, metal->device, registry_id))
        return wk_fail(WK_INVALID, "wk_borrow_buffer: the buffer does not belong to %s", metal->gpu.device->name);
    if (offset > length || bytes > length - offset)
        return wk_fail(WK_INVALID, "wk_borrow_buffer: %zu bytes from offset %zu do not fit in a buffer of %zu", bytes,
                       offset, length);
    if (storage != SHARED_STORAGE && storage != PRIVATE_STORAGE)
        return wk_fail(WK_UNSUPPORTED, "wk_borrow_buffer: the buffer must be in shared or private storage");
    if (options & UNTRACKED) return wk_fail(WK_UNSUPPORTED, "wk_borrow_buffer: the buffer's hazards must be tracked");
    return WK_OK;
}

wk_status wk_metal_handle_of(wk_gpu *gpu, void *object, size_t *offset, size_t bytes, void **handle) {
    wk_metal *metal = wk_metal_of(gpu);
    const wk_status status = check_object(metal, object, *offset, bytes);
    if (status != WK_OK) return status;

    wk_metal_buffer *buffer = metal->known_buffers;
    while (buffer && buffer->object != object) buffer = buffer->next_known;
    if (buffer && *offset < buffer->lead)
        return wk_fail(WK_INVALID, "wk_borrow_buffer: the offset lies before the tensor that the buffer was made for");

    if (!buffer) {
        buffer = calloc(1, sizeof *buffer);
        if (!buffer) return wk_fail_host_memory();

        buffer->object = WK_SEND(metal->runtime, object, retain);
        if ((WK_SEND(metal->runtime, object, resource_options) & STORAGE_MODE) == SHARED_STORAGE)
            buffer->contents = WK_SEND(metal->runtime, object, contents);
    }
    add_holder(metal, buffer);
    *offset -= buffer->lead;
    *handle = buffer;
    return WK_OK;
}
