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
    void (*release)(void *);
    void *context;
} debt;

static void repay(void *context) {
    debt *owed = context;

    // A device that has failed runs nothing more, so the memory is free either way.
    owed->device->backend->drain(owed->device, false);
    owed->release(owed->context);
    free(owed);
}

static bool has_streams(wk_device *device) {
    return device->backend->stream && device->backend->stream(device);
}

static wk_status check_addressable(const char *function, wk_device *device) {
    if (!device) return wk_fail_no_device(function);
    if (device->host_memory || has_streams(device)) return WK_OK;
    return wk_fail(WK_UNSUPPORTED, "%s: %s cannot share its memory with other libraries", function, device->name);
}

// Takes the caller's strides, and finds how many bytes they reach over.
static wk_status lay_out(wk_view *view, wk_shape strides, size_t *bytes) {
    if (strides.rank != 0 && strides.rank != view->rank)
        return wk_fail(WK_INVALID, "wk_borrow: %d strides were given for %d axes", strides.rank, view->rank);

    *bytes = 0;
    if (wk_view_numel(view) == 0) return WK_OK;

    int64_t span = 1;
    for (int axis = 0; axis < view->rank; axis++) {
        if (strides.rank > 0 && (view->sizes[axis] > 1 || strides.sizes[axis] >= 0))
            view->strides[axis] = strides.sizes[axis];
        if (view->strides[axis] < 0)
            return wk_fail(WK_UNSUPPORTED, "wk_borrow: of the strides %s, one is negative", WK_SHAPE_TEXT(strides));

        int64_t reach;
        if (__builtin_mul_overflow(view->sizes[axis] - 1, view->strides[axis], &reach) ||
            __builtin_add_overflow(span, reach, &span) || span > INT64_MAX / 16)
            return wk_fail(WK_INVALID, "wk_borrow: the strides %s are too large", WK_SHAPE_TEXT(strides));
    }
    *bytes = wk_dtype_bytes(view->dtype, span);
    return WK_OK;
}

static wk_status check_data(const void *data, size_t bytes, wk_dtype dtype) {
    if (bytes > 0 && !data) return wk_fail(WK_INVALID, "wk_borrow: the data is NULL");
    if (bytes > 0 && (uintptr_t)data % wk_dtype_bytes(dtype, 1) != 0)
        return wk_fail(WK_INVALID, "wk_borrow: the data is not aligned for %s", wk_dtype_name(dtype));
    return WK_OK;
}

// On success the view has a storage, which has taken over the duty to release.
static wk_status borrow(wk_device *device, wk_dtype dtype, wk_shape shape, void *data, const wk_borrow_options *options,
                        wk_view *view) {
    wk_status status = check_addressable("wk_borrow", device);
    if (status == WK_OK) status = wk_check_dtype("wk_borrow", WK_OP_COPY, dtype);
    if (status == WK_OK) status = wk_check_shape("wk_borrow", shape);
    if (status != WK_OK) return status;

    size_t bytes = 0;
    *view = wk_packed_view(NULL, dtype, shape.rank, shape.sizes);
    status = lay_out(view, options->strides, &bytes);
    if (status == WK_OK) status = check_data(data, bytes, dtype);
    if (status == WK_OK) status = wk_storage_create(device, 0, false, &view->storage);
    if (status != WK_OK) return status;

    const size_t lead = device->host_memory || bytes == 0 ? 0 : (uintptr_t)data % GPU_ALIGNMENT;
    view->offset = (int64_t)(lead / wk_dtype_bytes(dtype, 1));

    wk_storage *storage = view->storage;
    storage->bytes = lead + bytes;
    storage->buffer = (wk_buffer){bytes > 0 ? (char *)data - lead : NULL, storage->bytes};
    storage->borrowed = true;
    storage->read_only = options->read_only;
    if (device->host_memory || !options->release) {
        storage->release = options->release;
        storage->release_context = options->context;
        return WK_OK;
    }

    debt *owed = malloc(sizeof *owed);
    if (!owed) {
        wk_storage_release(storage);
        return wk_fail_host_memory();
    }
    *owed = (debt){device, options->release, options->context};
    storage->release = repay;
    storage->release_context = owed;
    return WK_OK;
}

wk_tensor *wk_borrow(wk_device *device, wk_dtype dtype, wk_shape shape, void *data, const wk_borrow_options *given) {
    wk_borrow_options options = {0};
    wk_view view = {0};
    if (wk_read_options("wk_borrow", &options, sizeof options, given) != WK_OK ||
        borrow(device, dtype, shape, data, &options, &view) != WK_OK) {
        wk_tensor *error = wk_error_tensor();
        if (options.release) options.release(options.context);
        return error;
    }

    wk_tensor *tensor = wk_tensor_from_view(&view);
    wk_storage_release(view.storage);
    return tensor;
}

bool wk_is_read_only(const wk_tensor *tensor) {
    return wk_device_of(tensor) && tensor->view.storage->read_only;
}

wk_status wk_address(wk_tensor *tensor, void **address) {
    wk_status status = wk_check_operand("wk_address", tensor);
    if (status == WK_OK) status = check_addressable("wk_address", wk_device_of(tensor));
    if (status == WK_OK) status = wk_check_accessible("wk_address", tensor->view.storage);
    if (status != WK_OK) return status;
    if (!address) return wk_fail(WK_INVALID, "wk_address: the result pointer is NULL");

    const wk_view *view = &tensor->view;
    *address = wk_numel(tensor) > 0 ? (char *)view->storage->buffer.handle + wk_view_byte_offset(view) : NULL;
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
    const wk_status status = check_addressable("wk_wait_for_all_streams", device);
    return status == WK_OK && !device->host_memory ? device->backend->drain(device, true) : status;
}
