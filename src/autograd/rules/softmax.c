// The gradients of softmax and of its logarithm.
#include "autograd/rules.h"

static void softmax(const wk_step *step) {
    const wk_shape axis = WK_AXES(*(const int *)step->settings);
    wk_tensor *weighted = wk_mul(wk_widened(step->grad), step->result);
    step->grads[0] = wk_sub_(weighted, wk_mul(wk_widened(step->result), wk_sum(weighted, axis, true)));
}

static void log_softmax(const wk_step *step) {
    const wk_shape axis = WK_AXES(*(const int *)step->settings);
    wk_tensor *grad = wk_widened(step->grad);
    step->grads[0] = wk_add_(wk_mul_(wk_exp(wk_widened(step->result)), wk_neg_(wk_sum(grad, axis, true))), grad);
}

const wk_rule wk_softmax_rule = {softmax, .reads = {WK_RESULT}};
const wk_rule wk_log_softmax_rule = {log_softmax, .reads = {WK_RESULT}};
