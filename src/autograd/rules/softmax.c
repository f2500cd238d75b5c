// The gradients of softmax and of its logarithm.
#include "autograd/rules.h"

#include "ops/operands.h"

// One call, if the axis is the last.
static bool fuse(const wk_step *step) {
    const int axis = *(const int *)step->settings;
    if (!wk_has_fused_gradient(step->grad) || axis != wk_rank(step->grad) - 1) return false;

    wk_tensor *g = wk_as_rows(step->grad);
    wk_tensor *out = wk_apply(&(wk_application){
        .op = WK_OP_SOFTMAX_GRADIENT,
        .inputs = {g, wk_as_rows(step->result)},
        .outputs = {wk_empty_as(g, wk_shape_of(g))},
        .attributes.gradient.forward = step->op,
    });
    step->grads[0] = wk_reshape(out, wk_shape_of(step->grad));
    return true;
}

static void softmax(const wk_step *step) {
    if (fuse(step)) return;

    const wk_shape axis = WK_AXES(*(const int *)step->settings);
    wk_tensor *weighted = wk_mul(wk_widened(step->grad), step->result);
    step->grads[0] = wk_sub_(weighted, wk_mul(wk_widened(step->result), wk_sum(weighted, axis, true)));
}

static void log_softmax(const wk_step *step) {
    if (fuse(step)) return;

    const wk_shape axis = WK_AXES(*(const int *)step->settings);
    wk_tensor *grad = wk_widened(step->grad);
    step->grads[0] = wk_add_(wk_mul_(wk_exp(wk_widened(step->result)), wk_neg_(wk_sum(grad, axis, true))), grad);
}

const wk_rule wk_softmax_rule = {softmax, .reads = {WK_RESULT}};
const wk_rule wk_log_softmax_rule = {log_softmax, .reads = {WK_RESULT}};
