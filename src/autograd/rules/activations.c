// The gradients of the activations, plain and gated.
#include "autograd/rules.h"

#include "ops/formula.h"
#include "ops/operands.h"

static const wk_op gradient_ops[WK_OP_COUNT] = {
    [WK_OP_RELU] = WK_OP_RELU_GRADIENT,
    [WK_OP_TANH] = WK_OP_TANH_GRADIENT,
    [WK_OP_SIGMOID] = WK_OP_SIGMOID_GRADIENT,
    [WK_OP_SILU] = WK_OP_SILU_GRADIENT,
    [WK_OP_GELU] = WK_OP_GELU_GRADIENT,
    [WK_OP_GELU_TANH] = WK_OP_GELU_TANH_GRADIENT,
    [WK_OP_LEAKY_RELU] = WK_OP_LEAKY_RELU_GRADIENT,
    [WK_OP_ELU] = WK_OP_ELU_GRADIENT,
    [WK_OP_SWIGLU] = WK_OP_SILU_GRADIENT,
    [WK_OP_GEGLU] = WK_OP_GELU_GRADIENT,
    [WK_OP_GEGLU_TANH] = WK_OP_GELU_TANH_GRADIENT,
};

static void plain(const wk_step *step) {
    step->grads[0] = wk_evaluate(&(wk_formula){
        .function = "wk_backward",
        .op = gradient_ops[step->op],
        .count = 2,
        .operands = {step->grad, step->result ? step->result : step->inputs[0]},
        .setting_count = step->op == WK_OP_LEAKY_RELU || step->op == WK_OP_ELU,
        .settings = {*(const double *)step->settings},
        .destination = step->owns_grad ? step->grad : NULL,
    });
}

static void softplus(const wk_step *step) {
    const double *settings = step->settings;
    wk_tensor *scaled = wk_affine(wk_widened(step->inputs[0]), settings[0], 0);
    wk_tensor *is_linear = wk_gt(scaled, wk_number(settings[1]));
    step->grads[0] = wk_where(is_linear, step->grad, wk_times_grad(step, wk_sigmoid_(scaled)));
}

static bool is_like(const wk_tensor *x, const wk_tensor *grad) {
    return wk_device_of(x) == wk_device_of(grad) && wk_dtype_of(x) == wk_dtype_of(grad) &&
           wk_broadcasts_to(wk_shape_of(grad), wk_shape_of(x));
}

static void gated_at_once(const wk_step *step) {
    wk_tensor *g = wk_as_rows(step->grad);
    wk_tensor *for_up = wk_empty_as(g, wk_shape_of(g));
    wk_tensor *for_gate = wk_apply(&(wk_application){
        .op = WK_OP_GATED_GRADIENT,
        .inputs = {g, wk_as_rows(step->inputs[0]), wk_as_rows(step->inputs[1])},
        .outputs = {wk_empty_as(g, wk_shape_of(g)), for_up},
        .attributes.gradient.forward = step->op,
    });
    step->grads[0] = wk_reshape(for_gate, wk_shape_of(step->grad));
    step->grads[1] = wk_reshape(for_up, wk_shape_of(step->grad));
}

static void gated(const wk_step *step) {
    wk_tensor *gate = step->inputs[0];
    wk_tensor *up = step->inputs[1];
    if (step->needed[0] && wk_has_fused_gradient(step->grad) && is_like(gate, step->grad) && is_like(up, step->grad)) {
        gated_at_once(step);
        return;
    }

    wk_tensor *grad = wk_widened(step->grad);
    wk_formula formula = {"wk_backward", step->op, 2, {gate, grad}, .dtype = wk_dtype_of(grad)};
    if (step->needed[1]) step->grads[1] = wk_evaluate(&formula);
    if (!step->needed[0]) return;

    formula =
        (wk_formula){"wk_backward", gradient_ops[step->op], 2, {wk_mul(grad, up), gate}, .dtype = wk_dtype_of(grad)};
    step->grads[0] = wk_evaluate(&formula);
}

enum { X = WK_INPUT(0), UP = WK_INPUT(1) };

static const wk_rule rules[WK_OP_COUNT] = {
    [WK_OP_RELU] = {plain, .reads = {WK_RESULT}},
    [WK_OP_TANH] = {plain, .reads = {WK_RESULT}},
    [WK_OP_SIGMOID] = {plain, .reads = {WK_RESULT}},
    [WK_OP_SILU] = {plain, .reads = {X}},
    [WK_OP_GELU] = {plain, .reads = {X}},
    [WK_OP_GELU_TANH] = {plain, .reads = {X}},
    [WK_OP_LEAKY_RELU] = {plain, .reads = {X}},
    [WK_OP_ELU] = {plain, .reads = {X}},
    [WK_OP_SOFTPLUS] = {softplus, .reads = {X}},
    [WK_OP_SWIGLU] = {gated, .reads = {X | UP, X}},
    [WK_OP_GEGLU] = {gated, .reads = {X | UP, X}},
    [WK_OP_GEGLU_TANH] = {gated, .reads = {X | UP, X}},
};

const wk_rule *wk_activation_rule(wk_op op) {
    return rules[op].backward ? &rules[op] : NULL;
}
