// The gradients of joining, tiling, flipping, rolling and padding.
#include "autograd/rules.h"

static void join(const wk_step *step) {
    const int axis = *(const int *)step->settings;
    int64_t start = 0;
    for (int i = 0; i < step->count; i++) {
        const wk_view *part = wk_input_layout(step, i);
        const bool is_empty = wk_view_numel(part) == 0;
        const int64_t length = step->op == WK_OP_STACK ? 1 : is_empty ? 0 : part->sizes[axis];
        if (step->needed[i])
            step->grads[i] = is_empty                  ? wk_zeros_for(step, i)
                             : step->op == WK_OP_STACK ? wk_select(step->grad, axis, start)
                                                       : wk_narrow(step->grad, axis, start, length);
        start += length;
    }
}

static void repeat(const wk_step *step) {
    const wk_shape *counts = step->settings;
    if (wk_numel(step->grad) == 0) {
        step->grads[0] = wk_no_change_for(step, 0);
        return;
    }

    wk_tensor *sums = wk_widened(step->grad);
    int64_t outer = 1;
    for (int axis = 0; axis < counts->rank; axis++) {
        const int64_t count = counts->sizes[axis];
        if (count > 1) sums = wk_sum(wk_reshape(sums, WK_SHAPE(outer, count, -1)), WK_AXES(1), false);
        outer *= wk_size(step->grad, axis) / count;
    }
    step->grads[0] = wk_reshape(sums, wk_input_shape(step, 0));
}

static void flip(const wk_step *step) {
    step->grads[0] = wk_flip(step->grad, *(const wk_shape *)step->settings);
}

static void triangle(const wk_step *step) {
    step->grads[0] = (step->op == WK_OP_TRIL ? wk_tril : wk_triu)(step->grad, *(const int64_t *)step->settings);
}

static void roll(const wk_step *step) {
    const wk_roll_settings *how = step->settings;
    wk_shape back = how->shifts;
    for (int i = 0; i < back.rank; i++) {
        const int64_t size = wk_size(step->grad, (int)how->axes.sizes[i]);
        back.sizes[i] = size > 0 ? -(back.sizes[i] % size) : 0;
    }
    step->grads[0] = wk_roll(step->grad, back, how->axes);
}

// The padding of an axis's positions says where each entry came from.
static wk_tensor *fold_padding(wk_tensor *grad, int axis, int64_t size, int64_t before, int64_t after,
                               wk_pad_mode mode) {
    wk_tensor *positions = wk_arange(wk_device_of(grad), WK_I64, 0, (double)size, 1);
    wk_shape shape = wk_shape_of(grad);
    shape.sizes[axis] = size;
    return wk_index_add_(wk_zeros(wk_device_of(grad), wk_dtype_of(grad), shape), axis,
                         wk_pad(positions, WK_SHAPE(before), WK_SHAPE(after), mode, 0), grad);
}

static void pad(const wk_step *step) {
    wk_pad_settings how = *(const wk_pad_settings *)step->settings;
    const wk_shape shape = wk_input_shape(step, 0);
    if (how.mode == WK_PAD_CONSTANT) {
        for (int i = 0; i < how.before.rank; i++) {
            how.before.sizes[i] *= -1;
            how.after.sizes[i] *= -1;
        }
        step->grads[0] = wk_pad(step->grad, how.before, how.after, how.mode, 0);
        return;
    }

    wk_tensor *grad = wk_widened(step->grad);
    for (int i = 0; i < how.before.rank && wk_check(grad) == WK_OK; i++) {
        const int axis = shape.rank - how.before.rank + i;
        if (how.before.sizes[i] != 0 || how.after.sizes[i] != 0)
            grad = fold_padding(grad, axis, shape.sizes[axis], how.before.sizes[i], how.after.sizes[i], how.mode);
    }
    step->grads[0] = grad;
}

const wk_rule wk_join_rule = {.backward = join};
const wk_rule wk_repeat_rule = {.backward = repeat};
const wk_rule wk_flip_rule = {.backward = flip};
const wk_rule wk_triangle_rule = {.backward = triangle};
const wk_rule wk_roll_rule = {.backward = roll};
const wk_rule wk_pad_rule = {.backward = pad};
