// Buffers in shared storage, which the host reads and writes directly while no queued work uses them.
#include <unistd.h>

#include "core/array.h"
#include "gpu/metal/driver.h"

enum { SHARED_STORAGE = 0, BLIT_ALIGNMENT = 4, LARGEST_STAGED_BYTES = 16 << 20 };

void wk_metal_memory(wk_gpu *gpu, size_t *total, size_t *available) {
    const wk_metal *metal = wk_metal_of(gpu);
    const size_t used = WK_SEND(metal->runtime, metal->device, allocated);
    *total = WK_SEND(metal->runtime, metal->device, working_set);
    *available = used < *total ? *total - used : 0;
}

// Past the working set Metal still makes buffers, and then pages or fails the work that uses them.
static bool has_room(wk_metal *metal, size_t bytes) {
    size_t total;
    size_t available;
    wk_metal_memory(&metal->gpu, &total, &available);
    if (bytes <= available) return true;

    // Queued work keeps freed buffers alive.
    wk_metal_finish(metal, UINT64_MAX);
    wk_metal_memory(&metal->gpu, &total, &available);
    return bytes <= available;
}

// Takes the reference to `object`, which may be NULL.
static wk_metal_buffer *adopt(const wk_metal *metal, wk_id object, bool borrowed) {
    wk_metal_buffer *buffer = object ? malloc(sizeof *buffer) : NULL;
    if (buffer)
        *buffer = (wk_metal_buffer){object, WK_SEND(metal->runtime, object, contents), .borrowed = borrowed};
    else
        WK_SEND(metal->runtime, object, release);
    return buffer;
}

wk_status wk_metal_allocate(wk_gpu *gpu, size_t bytes, void **handle) {
    wk_metal *metal = wk_metal_of(gpu);
    if (!has_room(metal, bytes)) return WK_NO_MEMORY;

    const size_t largest = WK_SEND(metal->runtime, metal->device, max_buffer);
    if (bytes > largest)
        return wk_fail(WK_UNSUPPORTED, "a buffer of %zu MiB is past the limit of %zu MiB on %s", bytes >> 20,
                       largest >> 20, gpu->device->name);

    *handle = adopt(metal, WK_SEND(metal->runtime, metal->device, new_buffer, bytes, SHARED_STORAGE), false);
    return *handle ? WK_OK : WK_NO_MEMORY;
}

// Metal takes only whole pages.
void *wk_metal_borrow(wk_gpu *gpu, void *start, size_t bytes) {
    wk_metal *metal = wk_metal_of(gpu);
    const size_t page = (size_t)sysconf(_SC_PAGESIZE);
    const size_t lead = (uintptr_t)start % page;
    void *pages = (char *)start - lead;
    bytes = (lead + bytes + page - 1) / page * page;
    if (!metal->borrows_memory || bytes > WK_SEND(metal->runtime, metal->device, max_buffer) || !has_room(metal, bytes))
        return NULL;

    wk_id object = WK_SEND(metal->runtime, metal->device, new_buffer_over, pages, bytes, SHARED_STORAGE, NULL);
    wk_metal_buffer *buffer = adopt(metal, object, true);
    if (!buffer) return NULL;

    buffer->contents += lead;
    buffer->lead = lead;
    return buffer;
}

void wk_metal_free(wk_gpu *gpu, void *handle) {
    wk_metal *metal = wk_metal_of(gpu);
    wk_metal_buffer *buffer = handle;
    if (buffer->borrowed || buffer->holders > 0) wk_metal_finish(metal, buffer->last_batch);
    if (buffer->holders > 0 && !wk_metal_drops_known(metal, buffer)) return;

    WK_SEND(metal->runtime, buffer->object, release);
    free(buffer);
}

// The program may have committed work of its own on a buffer that it knows. One in private storage needs a blit.
static wk_status prepare_transfer(wk_metal *metal, wk_gpu_pointer place, size_t bytes) {
    wk_metal_buffer *buffer = place.handle;
    if (buffer->holders > 0) buffer->last_batch = wk_metal_fence(metal);
    if (buffer->contents || (place.offset | bytes) % BLIT_ALIGNMENT == 0) return WK_OK;
    return wk_fail(WK_UNSUPPORTED, "the host reaches a private MTLBuffer only in multiples of 4 bytes; go through a "
                                   "copy on the device, with wk_clone or wk_copy_");
}

// Where queued work uses the buffer, the data waits in one of its own and is copied in its turn.
wk_status wk_metal_upload(wk_gpu *gpu, wk_gpu_pointer destination, const void *data, size_t bytes) {
    wk_metal *metal = wk_metal_of(gpu);
    wk_metal_buffer *buffer = destination.handle;
    wk_status status = prepare_transfer(metal, destination, bytes);
    if (status != WK_OK) return status;

    const bool stages =
        !buffer->contents || (buffer->last_batch > metal->queue.finished && bytes <= LARGEST_STAGED_BYTES &&
                              (destination.offset | bytes) % BLIT_ALIGNMENT == 0);

    wk_id staged = stages ? WK_SEND(metal->runtime, metal->device, new_buffer_with, data, bytes, SHARED_STORAGE) : NULL;
    if (staged) {
        status =
            wk_metal_encode_copy(metal, destination, (wk_gpu_pointer){&(wk_metal_buffer){.object = staged}, 0}, bytes);
        WK_SEND(metal->runtime, staged, release);
        return status;
    }
    if (!buffer->contents) return wk_fail(WK_NO_MEMORY, "%s is out of memory", gpu->device->name);

    wk_metal_finish(metal, buffer->last_batch);
    memcpy(buffer->contents + destination.offset, data, bytes);
    return WK_OK;
}

static wk_status wait_and_read(wk_gpu *gpu, wk_gpu_pointer source, void *data, size_t bytes) {
    const wk_metal_buffer *buffer = source.handle;
    const wk_status status = wk_metal_wait(gpu);
    if (status == WK_OK) memcpy(data, buffer->contents + source.offset, bytes);
    return status;
}

wk_status wk_metal_download(wk_gpu *gpu, wk_gpu_pointer source, void *data, size_t bytes) {
    const wk_metal_buffer *buffer = source.handle;
    wk_status status = prepare_transfer(wk_metal_of(gpu), source, bytes);
    if (status != WK_OK) return status;
    if (buffer->contents) return wait_and_read(gpu, source, data, bytes);

    wk_gpu_pointer staged = {0};
    if (wk_metal_allocate(gpu, bytes, &staged.handle) != WK_OK || !staged.handle)
        return wk_fail(WK_NO_MEMORY, "%s is out of memory", gpu->device->name);

    status = wk_metal_encode_copy(wk_metal_of(gpu), staged, source, bytes);
    if (status == WK_OK) status = wait_and_read(gpu, staged, data, bytes);
    wk_metal_free(gpu, staged.handle);
    return status;
}
