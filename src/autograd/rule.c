// The helpers that rules share.
#include "autograd/node.h"

#include "ops/operands.h"

const wk_view *wk_input_layout(const wk_step *step, int input) {
    return &step->node->inputs[input].form.layout;
}

wk_shape wk_input_shape(const wk_step *step, int input) {
    const wk_view *layout = wk_input_layout(step, input);
    return wk_make_shape(layout->sizes, layout->rank);
}

wk_tensor *wk_zeros_for(const wk_step *step, int input) {
    return wk_zeros(wk_device_of(step->grad), wk_dtype_of(step->grad), wk_input_shape(step, input));
}

wk_tensor *wk_no_change_for(const wk_step *step, int input) {
    return wk_expand(wk_zeros(wk_device_of(step->grad), wk_dtype_of(step->grad), WK_SHAPE()),
                     wk_input_shape(step, input));
}

wk_tensor *wk_writable_grad(const wk_step *step) {
    return step->owns_grad ? step->grad : wk_clone(step->grad);
}

wk_tensor *wk_times_grad(const wk_step *step, wk_tensor *factor) {
    wk_tensor *grad = step->grad;
    const bool has_room = wk_device_of(factor) == wk_device_of(grad) && wk_dtype_of(factor) == wk_dtype_of(grad) &&
                          wk_broadcasts_to(wk_shape_of(grad), wk_shape_of(factor));
    return has_room ? wk_mul_(factor, grad) : wk_mul(factor, grad);
}

wk_tensor *wk_widened(wk_tensor *x) {
    return wk_dtype_of(x) == WK_F16 || wk_dtype_of(x) == WK_BF16 ? wk_cast(x, WK_F32) : x;
}

bool wk_has_fused_gradient(const wk_tensor *grad) {
    return WK_FLOATS >> wk_dtype_of(grad) & 1 && wk_numel(grad) > 0 && wk_size(grad, -1) <= INT32_MAX;
}

wk_tensor *wk_zero_where(wk_tensor *mask, wk_tensor *x) {
    return wk_where(mask, wk_integer(0), x);
}

wk_tensor *wk_sum_to(wk_tensor *x, wk_shape shape) {
    const int added = wk_rank(x) - shape.rank;
    wk_shape axes = {0};
    for (int axis = 0; axis < x->view.rank; axis++)
        if (x->view.sizes[axis] != 1 && (axis < added || shape.sizes[axis - added] == 1))
            axes.sizes[axes.rank++] = axis;

    if (axes.rank > 0) x = wk_sum(x, axes, true);
    return added > 0 ? wk_reshape(x, shape) : x;
}

bool wk_is_dense(const wk_view *view) {
    if (wk_view_is_contiguous(view)) return true;

    int axes[WK_MAX_RANK];
    int64_t stride = 1;
    for (int i = wk_axes_by_stride(view, axes); i-- > 0;) {
        if (view->strides[axes[i]] != stride) return false;
        stride *= view->sizes[axes[i]];
    }
    return true;
}

bool wk_same_strides(const wk_view *a, const wk_view *b) {
    for (int axis = 0; axis < a->rank; axis++)
        if (a->sizes[axis] > 1 && a->strides[axis] != b->strides[axis]) return false;
    return true;
}
