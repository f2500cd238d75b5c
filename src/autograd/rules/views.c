// The gradients of views and copies, and of writes through a view.
#include "autograd/node.h"
#include "ops/operands.h"

static void identity(const wk_step *step) {
    step->grads[0] = step->grad;
}

static void copy(const wk_step *step) {
    if (step->needed[0]) step->grads[0] = wk_no_change_for(step, 0);
    step->grads[1] = step->grad;
}

static void reshape(const wk_step *step) {
    step->grads[0] = wk_reshape(step->grad, wk_input_shape(step, 0));
}

static void permute(const wk_step *step) {
    const wk_part *how = step->settings;
    wk_shape order = {.rank = wk_rank(step->grad)};
    for (int axis = 0; axis < order.rank; axis++) order.sizes[axis] = (uint8_t)how->order[axis];
    step->grads[0] = wk_permute(step->grad, order);
}

static void unfold(const wk_step *step) {
    const wk_part *windows = step->settings;
    const wk_shape shape = wk_input_shape(step, 0);
    if (wk_numel(step->grad) == 0 || shape.rank == 0) {
        step->grads[0] = wk_numel(step->grad) == 0 ? wk_no_change_for(step, 0) : wk_reshape(step->grad, shape);
        return;
    }

    // With each window's entries next to the axis, they are so many entries of it, picked by the same windows.
    const int axis = windows->axis;
    wk_shape order = {.rank = shape.rank + 1};
    for (int i = 0; i < order.rank; i++) order.sizes[i] = i <= axis ? i : i == axis + 1 ? shape.rank : i - 1;
    wk_tensor *entries = wk_flatten(wk_permute(step->grad, order), axis, axis + 1);

    wk_tensor *positions = wk_arange(wk_device_of(step->grad), WK_I64, 0, (double)shape.sizes[axis], 1);
    wk_tensor *indices = wk_flatten(wk_unfold(positions, 0, windows->length, windows->step), 0, 1);
    step->grads[0] = wk_index_add_(wk_zeros_for(step, 0), axis, indices, entries);
}

// A stretch of a storage, in elements. Gradients are laid out over one as the tensors were.
typedef struct stretch {
    int64_t first;
    int64_t end;
} stretch;

static stretch stretch_of(const wk_view *view) {
    stretch made = {view->offset, view->offset + 1};
    for (int axis = 0; axis < view->rank; axis++) made.end += (view->sizes[axis] - 1) * view->strides[axis];
    return made;
}

static stretch stretch_over(const wk_view *a, const wk_view *b) {
    const stretch first = stretch_of(a);
    const stretch second = stretch_of(b);
    return (stretch){first.first < second.first ? first.first : second.first,
                     first.end > second.end ? first.end : second.end};
}

static wk_tensor *zeros_over(stretch span, const wk_tensor *like) {
    return wk_zeros(wk_device_of(like), wk_dtype_of(like), WK_SHAPE(span.end - span.first));
}

// `memory` starts where the stretch does.
static wk_tensor *laid_out(wk_tensor *memory, stretch span, const wk_view *layout) {
    return wk_as_strided(memory, wk_make_shape(layout->sizes, layout->rank),
                         wk_make_shape(layout->strides, layout->rank), layout->offset - span.first);
}

static bool may_overlap_itself(const wk_view *layout) {
    int axes[WK_MAX_RANK];
    int64_t reach = 0;
    for (int i = wk_axes_by_stride(layout, axes); i-- > 0;) {
        if (layout->strides[axes[i]] <= reach) return true;
        reach += (layout->sizes[axes[i]] - 1) * layout->strides[axes[i]];
    }
    return false;
}

// For each place of the stretch, the sum of the values that the layout puts there.
static wk_tensor *spread(wk_tensor *values, stretch span, const wk_view *layout) {
    wk_tensor *memory = zeros_over(span, values);
    if (!may_overlap_itself(layout))
        return wk_check(wk_copy_(laid_out(memory, span, layout), values)) == WK_OK ? memory : wk_error_tensor();

    wk_tensor *places = wk_arange(wk_device_of(values), WK_I64, 0, (double)(span.end - span.first), 1);
    return wk_index_add_(memory, 0, wk_reshape(laid_out(places, span, layout), WK_SHAPE(-1)),
                         wk_reshape(values, WK_SHAPE(-1)));
}

// As in PyTorch, elements of the input that lie in one place share that place's gradient.
static void strided(const wk_step *step) {
    const wk_view *input = wk_input_layout(step, 0);
    const wk_view *view = &step->node->outputs[0].form.layout;
    if (wk_view_numel(input) == 0 || wk_view_numel(view) == 0) {
        step->grads[0] = wk_no_change_for(step, 0);
        return;
    }

    const stretch span = stretch_over(input, view);
    wk_tensor *memory = spread(step->grad, span, view);
    if (may_overlap_itself(input)) {
        wk_tensor *one = wk_widened(wk_ones(wk_device_of(step->grad), wk_dtype_of(step->grad), WK_SHAPE()));
        memory = wk_div(memory, spread(wk_expand(one, wk_input_shape(step, 0)), span, input));
    }
    step->grads[0] = laid_out(memory, span, input);
}

// Where the gradient can be reused, the work is in proportion to the view, so a loop that fills a tensor stays linear.
static void overwrite(const wk_step *step) {
    const wk_view *base = wk_input_layout(step, 0);
    const wk_view *view = wk_input_layout(step, 1);
    if (wk_view_numel(base) == 0 || wk_view_numel(view) == 0) {
        step->grads[0] = step->grad;
        step->grads[1] = wk_no_change_for(step, 1);
        return;
    }

    const stretch span = stretch_over(base, view);
    const bool reusable =
        step->owns_grad && wk_same_strides(&step->grad->view, base) && span.end - span.first == wk_numel(step->grad);
    wk_tensor *memory = reusable ? step->grad : spread(step->grad, span, base);
    wk_tensor *part = laid_out(memory, span, view);
    step->grads[1] = wk_clone(part);
    if (step->needed[0])
        step->grads[0] =
            wk_check(wk_copy_(part, wk_integer(0))) == WK_OK ? laid_out(memory, span, base) : wk_error_tensor();
}

const wk_rule wk_part_rule = {0};
const wk_rule wk_identity_rule = {.backward = identity};
const wk_rule wk_copy_rule = {.backward = copy};
const wk_rule wk_reshape_rule = {.backward = reshape};
const wk_rule wk_permute_rule = {.backward = permute};
const wk_rule wk_unfold_rule = {.backward = unfold};
const wk_rule wk_strided_rule = {.backward = strided};
const wk_rule wk_overwrite_rule = {.backward = overwrite};
