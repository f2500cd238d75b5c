// Tensors over other libraries' memory, and the order of work between those libraries and Wick.
#include <wick/interop.h>

#include "core/array.h"
#include "core/backend.h"
#include "core/capture.h"
#include "core/options.h"
#include "ops/operands.h"

// GPU ops judge a view's alignment by its offset alone, so a storage starts where one of CUDA's allocations could.
enum { GPU_ALIGNMENT = 256 };

// Borrowed memory on a device whose work runs behind the caller.
typedef struct debt {
    wk_device *device;
    wk_buffer object; // the handle of a borrowed buffer object
    void (*release)(void *);
    void *context;
} debt;

// A device that has failed runs nothing more, so the memory is free either way.
static void repay(void *context) {
    debt *owed = context;
    if (owed->object.handle) owed->device->backend->free(owed->device, owed->object);
    if (!owed->device->has_buffer_objects) owed->device->backend->drain(owed->device, false);
    if (owed->release) owed->release(owed->context);
    free(owed);
}

static bool has_streams(wk_device *device) {
    return device->backend->stream && device->backend->stream(device);
}

// Memory is known by its address, or on Metal by a buffer object.
static wk_status check_naming(const char *function, const wk_device *device, bool by_object) {
    if (!device) return wk_fail_no_device(function);
    if (device->has_buffer_objects == by_object) return WK_OK;
    return wk_fail(WK_UNSUPPORTED,
                   by_object ? "%s: %s has no MTLBuffers; use wk_address_of or wk_borrow"
                             : "%s: %s cannot share its memory by address; use wk_buffer_of or wk_borrow_buffer",
                   function, device->name);
}

typedef struct loan {
    const char *function;
    bool by_object;
    void *memory;  // the first element, or the buffer object
    size_t offset; // in that object
    wk_borrow_options options;
} loan;

// Takes the caller's strides, and finds how many bytes they reach over.
static wk_status lay_out(const loan *lent, wk_view *view, size_t *bytes) {
    const wk_shape strides = lent->options.strides;
    if (strides.rank != 0 && strides.rank != view->rank)
        return wk_fail(WK_INVALID, "%s: %d strides were given for %d axes", lent->function, strides.rank, view->rank);

    *bytes = 0;
    if (wk_view_numel(view) == 0) return WK_OK;

    int64_t span = 1;
    for (int axis = 0; axis < view->rank; axis++) {
        if (strides.rank > 0 && (view->sizes[axis] > 1 || strides.sizes[axis] >= 0))
            view->strides[axis] = strides.sizes[axis];
        if (view->strides[axis] < 0)
            return wk_fail(WK_UNSUPPORTED, "%s: of the strides %s, one is negative", lent->function,
                           WK_SHAPE_TEXT(strides));

        int64_t reach;
        if (__builtin_mul_overflow(view->sizes[axis] - 1, view->strides[axis], &reach) ||
            __builtin_add_overflow(span, reach, &span) || span > INT64_MAX / 16)
            return wk_fail(WK_INVALID, "%s: the strides %s are too large", lent->function, WK_SHAPE_TEXT(strides));
    }
    *bytes = wk_dtype_bytes(view->dtype, span);
    return WK_OK;
}

// Gives the view's storage its buffer, which starts some way before the first element.
static wk_status find_buffer(const loan *lent, size_t bytes, wk_view *view) {
    wk_storage *storage = view->storage;
    wk_device *device = storage->device;
    const size_t unit = wk_dtype_bytes(view->dtype, 1);
    if (!lent->memory) return wk_fail(WK_INVALID, "%s: the data is NULL", lent->function);
    if ((lent->by_object ? lent->offset : (uintptr_t)lent->memory) % unit != 0)
        return wk_fail(WK_INVALID, "%s: the data is not aligned for %s", lent->function, wk_dtype_name(view->dtype));

    size_t lead = lent->offset;
    if (lent->by_object) {
        const wk_status status =
            device->backend->handle_of(device, lent->memory, &lead, bytes, &storage->buffer.handle);
        if (status != WK_OK) return status;
    } else {
        lead = device->host_memory ? 0 : (uintptr_t)lent->memory % GPU_ALIGNMENT;
        storage->buffer.handle = (char *)lent->memory - lead;
    }

    view->offset = (int64_t)(lead / unit);
    storage->bytes = lead + bytes;
    storage->buffer.bytes = storage->bytes;
    return WK_OK;
}

// Makes the storage take over the duty to release.
static wk_status owe(const loan *lent, wk_storage *storage) {
    wk_device *device = storage->device;
    const wk_buffer object = lent->by_object ? storage->buffer : (wk_buffer){0};
    if (device->host_memory || (!lent->options.release && !object.handle)) {
        storage->release = lent->options.release;
        storage->release_context = lent->options.context;
        return WK_OK;
    }

    debt *owed = malloc(sizeof *owed);
    if (!owed) {
        if (object.handle) device->backend->free(device, object);
        return wk_fail_host_memory();
    }
    *owed = (debt){device, object, lent->options.release, lent->options.context};
    storage->release = repay;
    storage->release_context = owed;
    return WK_OK;
}

// Even on failure the view may have a storage, which is the caller's.
static wk_status make_view(const loan *lent, wk_device *device, wk_dtype dtype, wk_shape shape, wk_view *view) {
    wk_status status = check_naming(lent->function, device, lent->by_object);
    if (status == WK_OK) status = wk_check_dtype(lent->function, WK_OP_COPY, dtype);
    if (status == WK_OK) status = wk_check_holds(lent->function, device, dtype);
    if (status == WK_OK) status = wk_check_shape(lent->function, shape);
    if (status != WK_OK) return status;

    size_t bytes = 0;
    *view = wk_packed_view(NULL, dtype, shape.rank, shape.sizes);
    status = lay_out(lent, view, &bytes);
    if (status == WK_OK) status = wk_storage_create(device, 0, false, &view->storage);
    if (status != WK_OK) return status;

    view->storage->borrowed = true;
    view->storage->read_only = lent->options.read_only;
    if (bytes > 0) status = find_buffer(lent, bytes, view);
    return status == WK_OK ? owe(lent, view->storage) : status;
}

static wk_tensor *borrow(loan lent, wk_device *device, wk_dtype dtype, wk_shape shape, const wk_borrow_options *given) {
    wk_view view = {0};
    const bool made = wk_read_options(lent.function, &lent.options, sizeof lent.options, given) == WK_OK &&
                      make_view(&lent, device, dtype, shape, &view) == WK_OK;
    wk_tensor *tensor = made ? wk_tensor_from_view(&view) : wk_error_tensor();
    if (view.storage) wk_storage_release(view.storage);
    if (!made && lent.options.release) lent.options.release(lent.options.context);
    return tensor;
}

wk_tensor *wk_borrow(wk_device *device, wk_dtype dtype, wk_shape shape, void *data, const wk_borrow_options *options) {
    return borrow((loan){.function = "wk_borrow", .memory = data}, device, dtype, shape, options);
}

wk_tensor *wk_borrow_buffer(wk_device *device, wk_dtype dtype, wk_shape shape, void *buffer, size_t offset,
                            const wk_borrow_options *options) {
    return borrow((loan){"wk_borrow_buffer", .by_object = true, .memory = buffer, .offset = offset}, device, dtype,
                  shape, options);
}

bool wk_is_read_only(const wk_tensor *tensor) {
    return wk_device_of(tensor) && tensor->view.storage->read_only;
}

static wk_status check_lendable(const char *function, wk_tensor *tensor, bool by_object, bool has_results) {
    wk_status status = wk_check_operand(function, tensor);
    if (status == WK_OK) status = check_naming(function, wk_device_of(tensor), by_object);
    if (status == WK_OK) status = wk_check_accessible(function, tensor->view.storage);
    if (status != WK_OK || has_results) return status;

    wk_fail(WK_INVALID, "%s: the result pointer is NULL", function);
    return WK_INVALID;
}

wk_status wk_address_of(wk_tensor *tensor, void **address) {
    const wk_status status = check_lendable("wk_address_of", tensor, false, address != NULL);
    if (status != WK_OK) return status;

    const wk_view *view = &tensor->view;
    *address = wk_numel(tensor) > 0 ? (char *)view->storage->buffer.handle + wk_view_byte_offset(view) : NULL;
    return WK_OK;
}

wk_status wk_buffer_of(wk_tensor *tensor, void **buffer, size_t *offset) {
    const wk_status status = check_lendable("wk_buffer_of", tensor, true, buffer && offset);
    if (status != WK_OK) return status;

    wk_device *device = wk_device_of(tensor);
    const bool empty = wk_numel(tensor) == 0;
    *offset = empty ? 0 : wk_view_byte_offset(&tensor->view);
    *buffer = empty ? NULL : device->backend->object_of(device, tensor->view.storage->buffer.handle, offset);
    return empty || *buffer ? WK_OK : wk_last_status();
}

wk_status wk_device_handle(wk_device *device, void **handle) {
    if (!device) return wk_fail_no_device("wk_device_handle");
    if (!device->native) return wk_fail(WK_UNSUPPORTED, "wk_device_handle: %s is not a GPU", device->name);
    if (!handle) return wk_fail(WK_INVALID, "wk_device_handle: the result pointer is NULL");

    *handle = device->native;
    return WK_OK;
}

static wk_status check_streams(const char *function, wk_device *device) {
    if (!device) return wk_fail_no_device(function);
    return has_streams(device) ? WK_OK : wk_fail(WK_UNSUPPORTED, "%s: %s has no streams", function, device->name);
}

wk_status wk_device_stream(wk_device *device, void **stream) {
    const wk_status status = check_streams("wk_device_stream", device);
    if (status != WK_OK) return status;
    if (!stream) return wk_fail(WK_INVALID, "wk_device_stream: the result pointer is NULL");

    *stream = device->backend->stream(device);
    return WK_OK;
}

wk_status wk_stream_follow(wk_device *device, void *stream) {
    const wk_status status = check_streams("wk_stream_follow", device);
    return status == WK_OK ? device->backend->lead(device, stream) : status;
}

wk_status wk_wait_for_all_streams(wk_device *device) {
    if (!device) return wk_fail_no_device("wk_wait_for_all_streams");
    return device->host_memory ? WK_OK : device->backend->drain(device, true);
}
