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

static wk_status replace_total(wk_running_sum *sum, wk_tensor *total) {
    if (wk_check(total) != WK_OK) return wk_last_status();

    wk_retain(total);
    wk_release(sum->total);
    sum->total = total;
    return WK_OK;
}

static wk_tensor *room_like(wk_device *device, const wk_view *layout) {
    wk_tensor *room = wk_empty(device, layout->dtype, wk_make_shape(layout->sizes, layout->rank));
    if (wk_check(room) == WK_OK && wk_is_dense(layout))
        memcpy(room->view.strides, layout->strides, sizeof layout->strides);
    return room;
}

static wk_status stop_borrowing(wk_running_sum *sum) {
    if (!sum->is_borrowed) return WK_OK;

    wk_tensor *arrived = entries(sum, sum->first, sum->end);
    if (replace_total(sum, room_like(wk_device_of(sum->total), &sum->total->view)) != WK_OK) return wk_last_status();
    sum->is_borrowed = false;
    return wk_check(wk_copy_(entries(sum, sum->first, sum->end), arrived));
}

wk_status wk_sum_settle(wk_running_sum *sum) {
    if (!sum->has_gaps) return WK_OK;

    sum->has_gaps = false;
    const wk_scope scope = wk_scope_begin();
    wk_status status = stop_borrowing(sum);
    if (status == WK_OK) status = clear_out_to(sum, 0, wk_size(sum->total, sum->axis));
    wk_scope_end(scope);
    return status;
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

// Whether a part's gradient is that same part of a storage which is laid out as the whole.
static bool lies_in_place(const wk_view *whole, const wk_part *part, const wk_view *gradient) {
    if (part->length == 0 || (part->step != 1 && part->length > 1) || gradient->dtype != whole->dtype ||
        gradient->storage->bytes != wk_dtype_bytes(whole->dtype, wk_view_numel(whole)) || !wk_is_dense(whole))
        return false;
    return gradient->offset == part->start * whole->strides[part->axis] && wk_same_strides(gradient, whole);
}

// Parts that already lie side by side are not copied. Returns whether the sum has taken this one so.
static bool borrow(wk_running_sum *sum, const wk_form *whole, const wk_part *part, const wk_view *gradient) {
    if ((sum->total && !sum->is_borrowed) || !lies_in_place(&whole->layout, part, gradient)) return false;

    const int64_t end = part->start + part->length;
    if (!sum->total) {
        wk_view all = whole->layout;
        all.storage = gradient->storage;
        all.offset = 0;
        if (replace_total(sum, wk_tensor_from_view(&all)) != WK_OK) return false;
        *sum = (wk_running_sum){.total = sum->total, .axis = part->axis, .first = end, .end = end};
    }
    if (sum->total->view.storage != gradient->storage || sum->axis != part->axis) return false;

    if (end == sum->first)
        sum->first = part->start;
    else if (part->start == sum->end)
        sum->end = end;
    else
        return false;
    sum->has_gaps = sum->is_borrowed = sum->end - sum->first < whole->layout.sizes[sum->axis];
    return true;
}

static wk_status add_part(wk_running_sum *sum, const wk_form *whole, const wk_part *part, wk_tensor *gradient) {
    if (part->drops_axis) gradient = wk_unsqueeze(gradient, part->axis);
    if (wk_check(gradient) != WK_OK) return wk_last_status();
    if (borrow(sum, whole, part, &gradient->view)) return WK_OK;
    if (stop_borrowing(sum) != WK_OK) return wk_last_status();

    if (!sum->total) {
        wk_tensor *total = room_like(whole->device, &whole->layout);
        if (wk_check(total) != WK_OK) return wk_last_status();
        const int64_t start = part->length > 0 ? part->start : 0;
        *sum = (wk_running_sum){wk_retain(total), true, false, part->axis, start, start};
    } else if (!sum->has_gaps && !wk_is_ours_alone(sum->total) && replace_total(sum, wk_clone(sum->total)) != WK_OK) {
        return wk_last_status();
    }
    if (part->length == 0) return WK_OK;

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
