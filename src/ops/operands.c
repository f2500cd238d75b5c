// Checking and preparing operands.
#include "ops/operands.h"

#include <stdio.h>

#include "autograd/record.h"
#include "core/capture.h"
#include "ops/quantized.h"

// Leaves room to count any tensor's bytes in an int64_t.
#define MAX_ELEMENTS (INT64_MAX / 16)

wk_shape_text wk_format_shape(wk_shape shape) {
    wk_shape_text result = {"["};
    size_t length = 1;
    for (int axis = 0; axis < shape.rank && axis < WK_MAX_RANK; axis++)
        length += (size_t)snprintf(result.text + length, sizeof result.text - length, "%s%" PRId64, axis ? ", " : "",
                                   shape.sizes[axis]);
    result.text[length] = ']';
    return result;
}

wk_status wk_check_any_operands(const char *function, int required, int count, wk_tensor *const *operands) {
    for (int i = 0; i < count; i++)
        if (operands[i] && operands[i]->status != WK_OK) return wk_check(operands[i]);

    for (int i = 0; i < count; i++) {
        if (!operands[i] && i < required) return wk_fail(WK_INVALID, "%s: a tensor argument is NULL", function);
        if (operands[i] && wk_device_of(operands[i]) != wk_device_of(operands[0]))
            return wk_fail(WK_INVALID, "%s: the tensors are on different devices, %s and %s", function,
                           wk_device_name(wk_device_of(operands[0])), wk_device_name(wk_device_of(operands[i])));
    }
    return WK_OK;
}

wk_status wk_check_operands(const char *function, int required, int count, wk_tensor *const *operands) {
    const wk_status status = wk_check_any_operands(function, required, count, operands);
    for (int i = 0; status == WK_OK && i < count; i++)
        if (operands[i] && wk_is_quantized(operands[i]->view.dtype))
            return wk_fail(WK_UNSUPPORTED, "%s: not available for %s, which is quantized; dequantize it first",
                           function, wk_dtype_name(operands[i]->view.dtype));
    return status;
}

wk_status wk_check_dtype(const char *function, wk_op op, wk_dtype dtype) {
    if (wk_dtype_bytes(dtype, 1) == 0) return wk_fail(WK_INVALID, "%s: %d is not a dtype", function, (int)dtype);
    if (wk_op_table[op].dtypes >> dtype & 1) return WK_OK;
    return wk_fail(WK_UNSUPPORTED, "%s: not available for %s", function, wk_dtype_name(dtype));
}

wk_status wk_check_alike(const char *function, wk_op op, int required, int count, wk_tensor *const *operands) {
    const wk_status status = wk_check_operands(function, required, count, operands);
    if (status != WK_OK) return status;

    const wk_dtype dtype = wk_dtype_of(operands[0]);
    for (int i = 1; i < count; i++)
        if (operands[i] && wk_dtype_of(operands[i]) != dtype)
            return wk_fail(WK_INVALID, "%s: the tensors have different dtypes, %s and %s", function,
                           wk_dtype_name(dtype), wk_dtype_name(wk_dtype_of(operands[i])));
    return wk_check_dtype(function, op, dtype);
}

wk_status wk_check_indices(const char *function, const char *what, const wk_tensor *indices) {
    const wk_dtype dtype = wk_dtype_of(indices);
    if (dtype == WK_I64 || dtype == WK_I32) return WK_OK;
    return wk_fail(WK_INVALID, "%s: %s must be i64 or i32, not %s", function, what, wk_dtype_name(dtype));
}

wk_status wk_check_shape(const char *function, wk_shape shape) {
    if (shape.rank < 0 || shape.rank > WK_MAX_RANK)
        return wk_fail(WK_INVALID, "%s: rank %d is out of range (0 to %d)", function, shape.rank, WK_MAX_RANK);

    int64_t count = 1;
    for (int axis = 0; axis < shape.rank; axis++) {
        const int64_t size = shape.sizes[axis];
        if (size < 0) return wk_fail(WK_INVALID, "%s: shape %s has a negative size", function, WK_SHAPE_TEXT(shape));
        if (__builtin_mul_overflow(count, size > 0 ? size : 1, &count) || count > MAX_ELEMENTS)
            return wk_fail(WK_INVALID, "%s: shape %s is too large", function, WK_SHAPE_TEXT(shape));
    }
    return WK_OK;
}

wk_status wk_resolve_axis(const char *function, int rank, int *axis) {
    const int axes = rank > 0 ? rank : 1;
    if (*axis < -axes || *axis >= axes)
        return wk_fail(WK_INVALID, "%s: axis %d is out of range (%d to %d)", function, *axis, -axes, axes - 1);

    if (*axis < 0) *axis += axes;
    return WK_OK;
}

wk_status wk_check_writable(const char *function, const wk_tensor *destination) {
    const wk_view *view = &destination->view;
    int axes[WK_MAX_RANK];
    int64_t reach = 0;
    if (view->storage->read_only) return wk_fail(WK_INVALID, "%s: cannot write to read-only memory", function);

    // Each axis must step past all that those with smaller strides reach.
    for (int i = wk_view_numel(view) > 0 ? wk_axes_by_stride(view, axes) : 0; i-- > 0;) {
        const int64_t stride = view->strides[axes[i]];
        if (stride <= reach)
            return wk_fail(WK_INVALID, "%s: cannot write to a view that %s along axis %d", function,
                           stride == 0 ? "is broadcast" : "overlaps itself", axes[i]);
        reach += (view->sizes[axes[i]] - 1) * stride;
    }
    return WK_OK;
}

bool wk_broadcast_shapes(wk_shape a, wk_shape b, wk_shape *result) {
    *result = (wk_shape){.rank = a.rank > b.rank ? a.rank : b.rank};
    for (int back = 1; back <= result->rank; back++) {
        const int64_t a_size = back <= a.rank ? a.sizes[a.rank - back] : 1;
        const int64_t b_size = back <= b.rank ? b.sizes[b.rank - back] : 1;
        if (a_size != b_size && a_size != 1 && b_size != 1) return false;
        result->sizes[result->rank - back] = a_size == 1 ? b_size : a_size;
    }
    return true;
}

bool wk_broadcasts_to(wk_shape shape, wk_shape target) {
    if (shape.rank > target.rank) return false;

    for (int back = 1; back <= shape.rank; back++) {
        const int64_t size = shape.sizes[shape.rank - back];
        if (size != 1 && size != target.sizes[target.rank - back]) return false;
    }
    return true;
}

wk_tensor *wk_empty_as(const wk_tensor *like, wk_shape shape) {
    return wk_check(like) == WK_OK ? wk_empty(wk_device_of(like), wk_dtype_of(like), shape) : wk_error_tensor();
}

wk_tensor *wk_with_packed_rows(wk_tensor *x) {
    return wk_size(x, -1) <= 1 || wk_stride(x, -1) == 1 ? x : wk_contiguous(x);
}

wk_tensor *wk_as_rows(wk_tensor *x) {
    int64_t rows = 1;
    for (int axis = 0; axis < wk_rank(x) - 1; axis++) rows *= wk_size(x, axis);
    return wk_with_packed_rows(wk_reshape(x, WK_SHAPE(rows, wk_rank(x) > 0 ? wk_size(x, -1) : 1)));
}

wk_tensor *wk_contiguous_or_null(wk_tensor *x) {
    return x ? wk_contiguous(x) : NULL;
}

wk_tensor *wk_as_indices(wk_tensor *indices) {
    return indices ? wk_reshape(wk_contiguous(wk_cast(indices, WK_I64)), WK_SHAPE(wk_numel(indices))) : NULL;
}

static wk_status take_views(wk_tensor *const *tensors, int count, const wk_view **views) {
    for (int i = 0; i < count; i++) {
        if (tensors[i] && tensors[i]->status != WK_OK) return wk_check(tensors[i]);
        views[i] = tensors[i] ? &tensors[i]->view : NULL;
    }
    return WK_OK;
}

// An op that records itself has turned recording off by now.
static wk_status check_drops_nothing(const wk_application *application) {
    bool tracked = false;
    bool gives_floats = false;
    for (int i = 0; i < WK_MAX_INPUTS; i++) tracked |= wk_is_tracked(application->inputs[i]);
    for (int i = 0; i < WK_MAX_OUTPUTS; i++) tracked |= wk_is_tracked(application->outputs[i]);
    for (int i = 0; tracked && i < WK_MAX_OUTPUTS; i++)
        gives_floats |= WK_REALS >> wk_dtype_of(application->outputs[i]) & 1;

    if (!gives_floats || !wk_is_grad_enabled()) return WK_OK;
    return wk_fail(WK_UNSUPPORTED, "%s has no gradient, but an operand requires one; detach it, or turn recording off",
                   wk_op_table[application->op].name);
}

wk_tensor *wk_apply(const wk_application *application) {
    wk_call call = {.op = application->op, .attributes = application->attributes};

    wk_status status = take_views(application->inputs, WK_MAX_INPUTS, call.inputs);
    if (status == WK_OK) status = take_views(application->outputs, WK_MAX_OUTPUTS, call.outputs);
    if (status == WK_OK) status = check_drops_nothing(application);
    if (status != WK_OK) return wk_error_tensor();
    if (wk_numel(application->outputs[0]) == 0) return application->outputs[0];
    if (call.op == WK_OP_COPY && wk_is_quantized(wk_dtype_of(application->outputs[0])))
        return wk_copy_blocks(application->outputs[0], application->inputs[0]);

    status = wk_dispatch(&call);
    return status == WK_OK ? application->outputs[0] : wk_error_tensor();
}

wk_status wk_check_along(const char *function, wk_op op, wk_tensor *x, int *axis) {
    const wk_status status = wk_check_alike(function, op, 1, 1, &x);
    return status == WK_OK ? wk_resolve_axis(function, wk_rank(x), axis) : status;
}

int64_t wk_axis_size(const wk_tensor *x, int axis) {
    return wk_rank(x) > 0 ? wk_size(x, axis) : 1;
}

wk_tensor *wk_rows_along(wk_tensor *x, int axis) {
    return wk_as_rows(wk_transpose(x, axis, -1));
}

wk_tensor *wk_restore_axes(wk_tensor *rows, const wk_tensor *x, int axis, int64_t width) {
    wk_shape shape = wk_shape_of(x);
    if (shape.rank == 0) return wk_reshape(rows, width == 1 ? shape : WK_SHAPE(width));

    shape.sizes[axis] = shape.sizes[shape.rank - 1];
    shape.sizes[shape.rank - 1] = width;
    return wk_contiguous(wk_transpose(wk_reshape(rows, shape), axis, -1));
}
