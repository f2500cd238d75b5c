// The gradients of picking and placing elements. Each is the other's.
#include "autograd/rules.h"
#include "ops/operands.h"

enum { X, SOURCE, INDICES };

static int axis_of(const wk_step *step) {
    return *(const int *)step->settings;
}

static void index_select(const wk_step *step) {
    step->grads[X] = wk_index_add_(wk_zeros_for(step, X), axis_of(step), step->inputs[INDICES], step->grad);
}

static void index_add(const wk_step *step) {
    step->grads[X] = step->grad;
    if (step->needed[SOURCE]) step->grads[SOURCE] = wk_index_select(step->grad, axis_of(step), step->inputs[INDICES]);
}

static void gather(const wk_step *step) {
    step->grads[X] = wk_scatter_add_(wk_zeros_for(step, X), axis_of(step), step->inputs[INDICES], step->grad);
}

// The source may be larger than the indices, or one value for them all.
static wk_tensor *scattered_gradient(const wk_step *step) {
    if (wk_numel(step->inputs[INDICES]) == 0) return wk_no_change_for(step, SOURCE);

    wk_tensor *picked = wk_gather(step->grad, axis_of(step), step->inputs[INDICES]);
    wk_shape after = wk_input_shape(step, SOURCE);
    if (after.rank == 0 || wk_numel(picked) == wk_view_numel(wk_input_layout(step, SOURCE)))
        return after.rank == 0 ? picked : wk_reshape(picked, after);

    if (wk_rank(picked) == 0) picked = wk_unsqueeze(picked, 0);
    for (int axis = 0; axis < after.rank; axis++) after.sizes[axis] -= wk_size(picked, axis);
    return wk_pad(picked, (wk_shape){.rank = after.rank}, after, WK_PAD_CONSTANT, 0);
}

static void scatter(const wk_step *step) {
    if (step->needed[SOURCE]) step->grads[SOURCE] = scattered_gradient(step);
    if (step->needed[X])
        step->grads[X] = step->op == WK_OP_SCATTER_ADD
                             ? step->grad
                             : wk_scatter_(wk_writable_grad(step), axis_of(step), step->inputs[INDICES], wk_integer(0));
}

static void index_axes(const wk_step *step) {
    step->grads[X] =
        wk_index_put_(wk_zeros_for(step, X), step->inputs + INDICES, step->count - INDICES, step->grad, true);
}

static void index_put(const wk_step *step) {
    const bool adds = *(const bool *)step->settings;
    const int count = step->count - INDICES;
    wk_tensor *const *indices = step->inputs + INDICES;

    if (step->needed[SOURCE]) step->grads[SOURCE] = wk_index(step->grad, indices, count);
    if (step->needed[X])
        step->grads[X] =
            adds ? step->grad : wk_index_put_(wk_writable_grad(step), indices, count, wk_integer(0), false);
}

// A running count of the marks finds each one's gradient with no wait for the device.
static void masked_select(const wk_step *step) {
    const wk_shape own = wk_input_shape(step, 0);
    if (wk_numel(step->grad) == 0) {
        step->grads[0] = wk_no_change_for(step, 0);
        return;
    }

    wk_shape shape;
    wk_broadcast_shapes(own, wk_shape_of(step->inputs[1]), &shape);
    wk_tensor *mask = wk_reshape(wk_expand(step->inputs[1], shape), WK_SHAPE(-1));
    wk_tensor *after_zero = wk_pad(step->grad, WK_SHAPE(1), WK_SHAPE(0), WK_PAD_CONSTANT, 0);
    step->grads[0] = wk_reshape(wk_index_select(after_zero, 0, wk_mul_(wk_cumsum(mask, 0), mask)), shape);
}

enum { ALL_INDICES = ((1 << WK_MAX_RANK) - 1) << INDICES };

const wk_rule wk_index_select_rule = {index_select, .always_reads = WK_INPUT(INDICES)};
const wk_rule wk_index_add_rule = {index_add, .reads = {0, WK_INPUT(INDICES)}};
const wk_rule wk_gather_rule = {gather, .always_reads = WK_INPUT(INDICES)};
const wk_rule wk_scatter_rule = {scatter, .always_reads = WK_INPUT(INDICES)};
const wk_rule wk_index_rule = {index_axes, .always_reads = ALL_INDICES};
const wk_rule wk_index_put_rule = {index_put, .always_reads = ALL_INDICES};
const wk_rule wk_masked_select_rule = {masked_select, .always_reads = WK_INPUT(1)};
