// Adding up gradients, in place wherever no one else can see the memory.
#include "autograd/sum.h"

#include "core/backend.h"
#include "core/capture.h"
#include "ops/operands.h"

// A capture holds what it has made. Anything older would be changed again by each run of the graph.
bool wk_is_ours_alone(const wk_tensor *tensor) {
    const wk_view *view = &tensor->view;
    const wk_storage *storage = view->storage;
    const bool capturing = wk_is_capturing();
    return tensor->references == 1 && (capturing ? storage->capture != NULL : storage->pooled) &&
           storage->references == 1 + capturing && !storage->read_only &&
           storage->bytes == wk_dtype_bytes(view->dtype, wk_view_numel(view)) && wk_is_dense(view);
}

static wk_tensor *entries(const wk_running_sum *sum, int64_t first, int64_t end) {
    return wk_narrow(sum->total, sum->axis, first, end - first);
}

// Widens what has been written, with zeros.
static wk_status clear_out_to(wk_running_sum *sum, int64_t first, int64_t end) {
    wk_status status = WK_OK;
    if (first < sum->first) status = wk_check(wk_copy_(entries(sum, first, sum->first), wk_integer(0)));
    if (status == WK_OK && end > sum->end) status = wk_check(wk_copy_(entries(sum, sum->end, end), wk_integer(0)));
    sum->first = first;
    sum->end = end;
    return status;
}

wk_status wk_sum_settle(wk_running_sum *sum) {
    if (!sum->has_gaps) return WK_OK;

    sum->has_gaps = false;
    const wk_scope scope = wk_scope_begin();
    const wk_status status = clear_out_to(sum, 0, wk_size(sum->total, sum->axis));
    wk_scope_end(scope);
    return status;
}

static wk_status replace_total(wk_running_sum *sum, wk_tensor *total) {
    if (wk_check(total) != WK_OK) return wk_last_status();

    wk_retain(total);
    wk_release(sum->total);
    sum->total = total;
    return WK_OK;
}

wk_status wk_sum_add(wk_running_sum *sum, wk_tensor *gradient) {
    if (!sum->total) {
        sum->total = gradient;
        return WK_OK;
    }

    const wk_scope scope = wk_scope_begin();
    wk_status status = wk_sum_settle(sum);
    if (status == WK_OK)
        status = replace_total(sum, wk_is_ours_alone(sum->total) ? wk_add_(sum->total, gradient)
                                    : wk_is_ours_alone(gradient) ? wk_add_(gradient, sum->total)
                                                                 : wk_add(sum->total, gradient));
    wk_scope_end(scope);
    wk_release(gradient);
    return status;
}

// The walk meets the parts of a split in order, so each is written once, and none is cleared.
static wk_status write_beside(wk_running_sum *sum, const wk_part *part, wk_tensor *gradient) {
    const int64_t end = part->start + part->length;
    const bool comes_before = end <= sum->first;
    const wk_status status =
        comes_before ? clear_out_to(sum, end, sum->end) : clear_out_to(sum, sum->first, part->start);
    if (comes_before)
        sum->first = part->start;
    else
        sum->end = end;
    return status == WK_OK ? wk_check(wk_copy_(entries(sum, part->start, end), gradient)) : status;
}

static wk_status add_part(wk_running_sum *sum, const wk_form *whole, const wk_part *part, wk_tensor *gradient) {
    if (!sum->total) {
        const wk_view *layout = &whole->layout;
        wk_tensor *total = wk_empty(whole->device, layout->dtype, wk_make_shape(layout->sizes, layout->rank));
        if (wk_check(total) != WK_OK) return wk_last_status();
        if (wk_is_dense(layout)) memcpy(total->view.strides, layout->strides, sizeof layout->strides);
        const int64_t start = part->length > 0 ? part->start : 0;
        *sum = (wk_running_sum){wk_retain(total), true, part->axis, start, start};
    } else if (!sum->has_gaps && !wk_is_ours_alone(sum->total) && replace_total(sum, wk_clone(sum->total)) != WK_OK) {
        return wk_last_status();
    }
    if (part->length == 0) return WK_OK;

    if (part->drops_axis) gradient = wk_unsqueeze(gradient, part->axis);
    const int64_t end = part->start + (part->length - 1) * part->step + 1;
    const bool is_run = end - part->start == part->length;
    if (sum->has_gaps && sum->axis == part->axis && is_run && (end <= sum->first || part->start >= sum->end))
        return write_beside(sum, part, gradient);

    if (wk_sum_settle(sum) != WK_OK) return wk_last_status();
    return wk_check(wk_add_(wk_slice(sum->total, part->axis, part->start, end, part->step), gradient));
}

wk_status wk_sum_add_part(wk_running_sum *sum, const wk_form *whole, const wk_part *part, wk_tensor *gradient) {
    const wk_scope scope = wk_scope_begin();
    const wk_status status = add_part(sum, whole, part, gradient);
    wk_scope_end(scope);
    return status;
}

wk_tensor *wk_conform(wk_tensor *gradient, const wk_form *form, const char *op) {
    if (gradient->status != WK_OK) return gradient;

    const wk_shape shape = wk_make_shape(form->layout.sizes, form->layout.rank);
    if (!wk_broadcasts_to(shape, wk_shape_of(gradient))) {
        wk_fail(WK_INVALID, "%s gave a gradient of shape %s for an input of shape %s", op, WK_SIZES_TEXT(gradient),
                WK_SHAPE_TEXT(shape));
        return wk_error_tensor();
    }

    if (gradient->node || gradient->base || gradient->keeper || gradient->is_number)
        gradient = wk_tensor_from_view(&gradient->view);
    gradient = wk_sum_to(gradient, shape);
    if (wk_dtype_of(gradient) == form->layout.dtype && wk_device_of(gradient) == form->device) return gradient;

    if (form->device->lacks_f64) gradient = wk_cast(gradient, form->layout.dtype);
    return wk_cast(wk_to(gradient, form->device), form->layout.dtype);
}
