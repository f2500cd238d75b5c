// The gradients of the activations, plain and gated.
#include <math.h>

#include "autograd/rules.h"

static wk_tensor *silu_slope(wk_tensor *x) {
    wk_tensor *gate = wk_sigmoid(x);
    return wk_mul_(wk_affine_(wk_mul_(wk_affine(gate, -1, 1), x), 1, 1), gate);
}

static wk_tensor *gelu_slope(wk_tensor *x) {
    wk_tensor *density = wk_affine_(wk_exp_(wk_affine_(wk_square(x), -0.5, 0)), M_2_SQRTPI * M_SQRT1_2 / 2, 0);
    return wk_add_(wk_mul_(density, x), wk_affine_(wk_erf_(wk_affine(x, M_SQRT1_2, 0)), 0.5, 0.5));
}

static wk_tensor *gelu_tanh_slope(wk_tensor *x) {
    const double linear = M_2_SQRTPI * M_SQRT1_2;
    const double cubic = 0.044715 * linear;

    wk_tensor *square = wk_square(x);
    wk_tensor *curve = wk_tanh_(wk_mul_(wk_affine(square, cubic, linear), x));
    wk_tensor *rise = wk_mul_(wk_affine_(wk_square(curve), -0.5, 0.5), wk_affine_(square, 3 * cubic, linear));
    return wk_add_(wk_mul_(rise, x), wk_affine_(curve, 0.5, 0.5));
}

static void relu(const wk_step *step) {
    wk_tensor *is_off = wk_le(step->result, wk_integer(0));
    step->grads[0] = (step->owns_grad ? wk_masked_fill_ : wk_masked_fill)(step->grad, is_off, wk_integer(0));
}

static void hyperbolic_tangent(const wk_step *step) {
    step->grads[0] = wk_times_grad(step, wk_affine_(wk_square(wk_widened(step->result)), -1, 1));
}

static void sigmoid(const wk_step *step) {
    step->grads[0] = wk_times_grad(step, wk_mul_(wk_affine(wk_widened(step->result), -1, 1), step->result));
}

static void smooth(const wk_step *step) {
    wk_tensor *x = wk_widened(step->inputs[0]);
    step->grads[0] = wk_times_grad(step, step->op == WK_OP_SILU   ? silu_slope(x)
                                         : step->op == WK_OP_GELU ? gelu_slope(x)
                                                                  : gelu_tanh_slope(x));
}

static void leaky_relu(const wk_step *step) {
    const double slope = *(const double *)step->settings;
    step->grads[0] = wk_where(wk_gt(step->inputs[0], wk_integer(0)), step->grad, wk_affine(step->grad, slope, 0));
}

static void elu(const wk_step *step) {
    const double alpha = *(const double *)step->settings;
    wk_tensor *below = wk_times_grad(step, wk_affine_(wk_exp(wk_widened(step->inputs[0])), alpha, 0));
    step->grads[0] = wk_where(wk_le(step->inputs[0], wk_integer(0)), below, step->grad);
}

static void softplus(const wk_step *step) {
    const double *settings = step->settings;
    wk_tensor *scaled = wk_affine(wk_widened(step->inputs[0]), settings[0], 0);
    wk_tensor *is_linear = wk_gt(scaled, wk_number(settings[1]));
    step->grads[0] = wk_where(is_linear, step->grad, wk_times_grad(step, wk_sigmoid_(scaled)));
}

static void gated(const wk_step *step) {
    wk_tensor *gate = wk_widened(wk_cast(wk_to(step->inputs[0], wk_device_of(step->grad)), wk_dtype_of(step->grad)));
    if (step->needed[0]) {
        wk_tensor *slope = step->op == WK_OP_SWIGLU  ? silu_slope(gate)
                           : step->op == WK_OP_GEGLU ? gelu_slope(gate)
                                                     : gelu_tanh_slope(gate);
        step->grads[0] = wk_times_grad(step, wk_mul(slope, step->inputs[1]));
    }
    if (step->needed[1])
        step->grads[1] = wk_times_grad(step, step->op == WK_OP_SWIGLU  ? wk_silu(gate)
                                             : step->op == WK_OP_GEGLU ? wk_gelu(gate)
                                                                       : wk_gelu_tanh(gate));
}

enum { X = WK_INPUT(0), UP = WK_INPUT(1) };

static const wk_rule rules[WK_OP_COUNT] = {
    [WK_OP_RELU] = {relu, .reads = {WK_RESULT}},
    [WK_OP_TANH] = {hyperbolic_tangent, .reads = {WK_RESULT}},
    [WK_OP_SIGMOID] = {sigmoid, .reads = {WK_RESULT}},
    [WK_OP_SILU] = {smooth, .reads = {X}},
    [WK_OP_GELU] = {smooth, .reads = {X}},
    [WK_OP_GELU_TANH] = {smooth, .reads = {X}},
    [WK_OP_LEAKY_RELU] = {leaky_relu, .reads = {X}},
    [WK_OP_ELU] = {elu, .reads = {X}},
    [WK_OP_SOFTPLUS] = {softplus, .reads = {X}},
    [WK_OP_SWIGLU] = {gated, .reads = {X | UP, X}},
    [WK_OP_GEGLU] = {gated, .reads = {X | UP, X}},
    [WK_OP_GEGLU_TANH] = {gated, .reads = {X | UP, X}},
};

const wk_rule *wk_activation_rule(wk_op op) {
    return rules[op].backward ? &rules[op] : NULL;
}
