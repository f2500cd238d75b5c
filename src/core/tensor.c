// Tensor handles: their lifetime, error tensors, and what can be asked of them.
#include "core/tensor.h"

#include "core/array.h"
#include "core/capture.h"
#include "core/references.h"

static wk_tensor no_memory = {.status = WK_NO_MEMORY, .message = "out of host memory"};

wk_tensor *wk_no_memory_tensor(void) {
    wk_fail_host_memory();
    wk_capture_note_failure();
    return &no_memory;
}

wk_tensor *wk_error_tensor(void) {
    if (wk_last_status() == WK_OK) wk_fail(WK_INVALID, "wk_error_tensor: no error has been set");

    const size_t message_bytes = strlen(wk_last_error()) + 1;
    wk_tensor *tensor = malloc(sizeof *tensor + message_bytes);
    if (!tensor) return wk_no_memory_tensor();

    *tensor = (wk_tensor){
        .references = 1,
        .status = wk_last_status(),
        .message = memcpy(tensor + 1, wk_last_error(), message_bytes),
    };
    wk_capture_note_failure();
    return wk_scope_adopt(tensor);
}

wk_tensor *wk_tensor_from_view(const wk_view *view) {
    if (wk_is_quantized(view->dtype) && wk_block_axis(view) < 0) {
        wk_fail(WK_UNSUPPORTED, "a view of a %s tensor must keep its blocks of %d values whole; dequantize it first",
                wk_dtype_name(view->dtype), (int)wk_dtype_block_size(view->dtype));
        return wk_error_tensor();
    }

    wk_tensor *tensor = malloc(sizeof *tensor);
    if (!tensor) return wk_no_memory_tensor();

    *tensor = (wk_tensor){.references = 1, .view = *view};
    wk_storage_retain(view->storage);
    return wk_scope_adopt(tensor);
}

wk_tensor *wk_new_tensor(wk_device *device, wk_dtype dtype, const wk_shape *shape) {
    wk_tensor *tensor = malloc(sizeof *tensor);
    if (!tensor) return wk_no_memory_tensor();

    *tensor = (wk_tensor){.references = 1};
    tensor->view = wk_packed_view(NULL, dtype, shape->rank, shape->sizes);
    const size_t bytes = wk_dtype_bytes(dtype, wk_view_numel(&tensor->view));
    if (wk_storage_create(device, bytes, true, &tensor->view.storage) == WK_OK) return tensor;

    free(tensor);
    return wk_error_tensor();
}

wk_tensor *wk_tensor_again(wk_tensor *tensor) {
    return wk_scope_adopt(wk_retain(tensor));
}

wk_tensor *wk_retain(wk_tensor *tensor) {
    if (tensor && tensor != &no_memory) atomic_fetch_add_explicit(&tensor->references, 1, memory_order_relaxed);
    return tensor;
}

void wk_release(wk_tensor *tensor) {
    if (!tensor || tensor == &no_memory) return;
    if (!wk_drops_last(&tensor->references)) return;

    if (tensor->node || tensor->keeper || tensor->base) wk_end_history(tensor);
    if (tensor->view.storage) wk_storage_release(tensor->view.storage);
    free(tensor);
}

wk_status wk_check(const wk_tensor *tensor) {
    if (!tensor) return wk_fail(WK_INVALID, "wk_check: the tensor is NULL");
    return tensor->status == WK_OK ? WK_OK : wk_fail(tensor->status, "%s", tensor->message);
}

wk_shape wk_make_shape(const int64_t *sizes, int rank) {
    wk_shape shape = {.rank = sizes || rank == 0 ? rank : -1};
    for (int axis = 0; axis < shape.rank && axis < WK_MAX_RANK; axis++) shape.sizes[axis] = sizes[axis];
    return shape;
}

static bool has_values(const wk_tensor *tensor) {
    return tensor && tensor->status == WK_OK;
}

wk_device *wk_device_of(const wk_tensor *tensor) {
    return has_values(tensor) ? tensor->view.storage->device : NULL;
}

wk_dtype wk_dtype_of(const wk_tensor *tensor) {
    return tensor ? tensor->view.dtype : WK_NO_DTYPE;
}

wk_shape wk_shape_of(const wk_tensor *tensor) {
    return tensor ? wk_make_shape(tensor->view.sizes, tensor->view.rank) : (wk_shape){0};
}

int wk_rank(const wk_tensor *tensor) {
    return tensor ? tensor->view.rank : 0;
}

int64_t wk_numel(const wk_tensor *tensor) {
    return has_values(tensor) ? wk_view_numel(&tensor->view) : 0;
}

bool wk_is_contiguous(const wk_tensor *tensor) {
    return has_values(tensor) && wk_view_is_contiguous(&tensor->view);
}

static int existing_axis(const wk_tensor *tensor, int axis) {
    const int rank = wk_rank(tensor);
    if (axis < -rank || axis >= rank) return -1;
    return axis < 0 ? axis + rank : axis;
}

int64_t wk_size(const wk_tensor *tensor, int axis) {
    axis = existing_axis(tensor, axis);
    return axis < 0 ? WK_NO_SIZE : tensor->view.sizes[axis];
}

int64_t wk_stride(const wk_tensor *tensor, int axis) {
    axis = existing_axis(tensor, axis);
    return axis < 0 ? WK_NO_SIZE : tensor->view.strides[axis];
}
