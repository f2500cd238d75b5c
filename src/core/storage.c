// Reference-counted memory, which views share.
#include "core/array.h"
#include "core/backend.h"
#include "core/capture.h"
#include "core/references.h"

wk_status wk_storage_create(wk_device *device, size_t bytes, bool deferrable, wk_storage **storage) {
    wk_storage *made = malloc(sizeof *made);
    if (!made) return wk_fail_host_memory();
    *made = (wk_storage){.references = 1, .device = device, .bytes = bytes};

    wk_status status = WK_OK;
    if (bytes > 0 && deferrable && wk_is_capturing()) {
        status = wk_capture_adopt(made);
    } else if (bytes > 0) {
        made->pooled = true;
        status = wk_pool_take(device, bytes, &made->buffer);
    }

    if (status == WK_OK)
        *storage = made;
    else
        free(made);
    return status;
}

wk_storage *wk_storage_retain(wk_storage *storage) {
    atomic_fetch_add_explicit(&storage->references, 1, memory_order_relaxed);
    return storage;
}

void wk_storage_release(wk_storage *storage) {
    while (storage && wk_drops_last(&storage->references)) {
        wk_storage *whole = storage->whole;
        if (storage->pooled) wk_pool_give(storage->device, storage->buffer);
        if (storage->release) storage->release(storage->release_context);
        free(storage);
        storage = whole;
    }
}

void wk_storage_point_into(wk_storage *storage, const wk_storage *whole, size_t offset) {
    storage->buffer = whole->buffer;
    if (storage->device->host_memory)
        storage->buffer.handle = (char *)whole->buffer.handle + offset;
    else
        storage->start = whole->start + offset;
}
