// The gradients of arithmetic and of the elementary functions.
#include <math.h>

#include "autograd/rules.h"
#include "ops/numbers.h"

// A saved operand in the result's dtype. A number stays one, and must not be an op's only operand.
static wk_tensor *operand(const wk_step *step, int input) {
    wk_tensor *x = step->inputs[input];
    return wk_goes_by_value(x, wk_device_of(step->grad)) ? x : wk_cast(x, wk_dtype_of(step->grad));
}

static void flat(const wk_step *step) {
    step->grads[0] = wk_no_change_for(step, 0);
}

static wk_tensor *derivative(const wk_step *step, int input) {
    wk_tensor *a = step->inputs[0] ? operand(step, 0) : NULL;
    wk_tensor *b = step->inputs[1] ? operand(step, 1) : NULL;
    wk_tensor *y = step->result;

#define DERIVATIVE(id, first_reads, first, second_reads, second)                                                       \
    case WK_OP_##id:                                                                                                   \
        return input == 0 ? (first) : (second);
    switch (step->op) {
        WK_DERIVATIVES(DERIVATIVE)
    default:
        return NULL;
    }
#undef DERIVATIVE
}

static void by_derivatives(const wk_step *step) {
    for (int i = 0; i < step->count; i++)
        if (step->needed[i]) step->grads[i] = wk_times_grad(step, derivative(step, i));
}

static void neg(const wk_step *step) {
    step->grads[0] = wk_neg(step->grad);
}

static void square_root(const wk_step *step) {
    step->grads[0] = wk_div(step->grad, wk_add(step->result, step->result));
}

static void exponential(const wk_step *step) {
    step->grads[0] = wk_mul(step->grad, step->result);
}

static void logarithm(const wk_step *step) {
    step->grads[0] = wk_div(step->grad, step->op == WK_OP_LOG1P ? wk_affine(step->inputs[0], 1, 1) : step->inputs[0]);
}

static void affine(const wk_step *step) {
    const double scale = *(const double *)step->settings;
    step->grads[0] = scale == 1 ? step->grad : wk_affine(step->grad, scale, 0);
}

static void add(const wk_step *step) {
    step->grads[0] = step->grads[1] = step->grad;
}

static void sub(const wk_step *step) {
    step->grads[0] = step->grad;
    if (step->needed[1]) step->grads[1] = wk_neg(wk_sum_to(step->grad, wk_input_shape(step, 1)));
}

static void mul(const wk_step *step) {
    if (step->needed[0]) step->grads[0] = wk_mul(step->grad, operand(step, 1));
    if (step->needed[1]) step->grads[1] = (step->owns_grad ? wk_mul_ : wk_mul)(step->grad, operand(step, 0));
}

static void divide(const wk_step *step) {
    wk_tensor *divisor = operand(step, 1);
    if (step->needed[0]) step->grads[0] = wk_div(step->grad, divisor);
    if (!step->needed[1]) return;

    wk_tensor *slope = wk_div_(wk_div(wk_widened(operand(step, 0)), wk_widened(divisor)), divisor);
    step->grads[1] = wk_times_grad(step, wk_neg_(slope));
}

// The value of an operand that goes by value; false for any other.
static bool is_constant(const wk_step *step, int input, double *value) {
    uint64_t bits;
    if (!wk_goes_by_value(step->inputs[input], wk_device_of(step->grad)) ||
        wk_value_as("wk_pow", step->inputs[input], WK_F64, &bits) != WK_OK)
        return false;

    memcpy(value, &bits, sizeof *value);
    return true;
}

static wk_tensor *base_gradient(const wk_step *step) {
    wk_tensor *base = wk_widened(operand(step, 0));
    double constant;
    if (!is_constant(step, 1, &constant)) {
        wk_tensor *exponent = wk_widened(operand(step, 1));
        wk_tensor *slope = wk_mul_(wk_pow(base, wk_affine(exponent, 1, -1)), exponent);
        return wk_zero_where(wk_logical_not(exponent), wk_times_grad(step, slope));
    }

    if (constant == 0) return wk_no_change_for(step, 0);
    if (constant == 2) return wk_times_grad(step, wk_affine(operand(step, 0), 2, 0));
    return wk_times_grad(step, wk_affine_(wk_pow(base, wk_number(constant - 1)), constant, 0));
}

// As in PyTorch, a base of zero gives zero unless the exponent is negative.
static wk_tensor *exponent_gradient(const wk_step *step) {
    wk_tensor *result = wk_widened(step->result);
    double constant;
    const bool has_constant_base = is_constant(step, 0, &constant);
    wk_tensor *base = has_constant_base ? wk_full(wk_device_of(result), wk_dtype_of(result), WK_SHAPE(), constant)
                                        : wk_widened(operand(step, 0));

    wk_tensor *is_flat = wk_logical_and(wk_logical_not(base), wk_ge(operand(step, 1), wk_integer(0)));
    return wk_times_grad(step, wk_zero_where(is_flat, wk_mul(result, wk_log(base))));
}

static void power(const wk_step *step) {
    if (step->needed[0]) step->grads[0] = base_gradient(step);
    if (step->needed[1]) step->grads[1] = exponent_gradient(step);
}

// Equal operands share the gradient.
static void extremum(const wk_step *step) {
    wk_tensor *a = operand(step, 0);
    wk_tensor *b = operand(step, 1);
    wk_tensor *(*loses)(wk_tensor *, wk_tensor *) = step->op == WK_OP_MAXIMUM ? wk_lt : wk_gt;

    wk_tensor *shared = wk_where(wk_eq(a, b), wk_affine(step->grad, 0.5, 0), step->grad);
    if (step->needed[0]) step->grads[0] = wk_zero_where(loses(a, b), shared);
    if (step->needed[1]) step->grads[1] = wk_zero_where(loses(b, a), shared);
}

static wk_tensor *only_where(const wk_step *step, wk_tensor *mask) {
    return wk_where(mask, step->grad, wk_integer(0));
}

static void clamp_below(const wk_step *step) {
    if (step->needed[0]) step->grads[0] = only_where(step, wk_ge(operand(step, 0), operand(step, 1)));
    if (step->needed[1]) step->grads[1] = only_where(step, wk_lt(operand(step, 0), operand(step, 1)));
}

static void clamp_above(const wk_step *step) {
    if (step->needed[0]) step->grads[0] = only_where(step, wk_le(operand(step, 0), operand(step, 1)));
    if (step->needed[1]) step->grads[1] = only_where(step, wk_gt(operand(step, 0), operand(step, 1)));
}

static void clamp(const wk_step *step) {
    wk_tensor *x = operand(step, 0);
    wk_tensor *low = operand(step, 1);
    wk_tensor *high = operand(step, 2);
    if (step->needed[0]) step->grads[0] = only_where(step, wk_logical_and(wk_ge(x, low), wk_le(x, high)));
    if (step->needed[1]) step->grads[1] = only_where(step, wk_logical_and(wk_lt(x, low), wk_lt(low, high)));
    if (step->needed[2]) step->grads[2] = only_where(step, wk_logical_or(wk_gt(x, high), wk_lt(high, low)));
}

static void where(const wk_step *step) {
    wk_tensor *condition = step->inputs[WK_WHERE_CONDITION];
    if (step->needed[0]) step->grads[0] = only_where(step, condition);
    if (step->needed[1]) step->grads[1] = wk_zero_where(condition, step->grad);
}

enum { A = WK_INPUT(0), B = WK_INPUT(1), C = WK_INPUT(2) };
#define Y WK_RESULT

const wk_rule wk_clamp_below_rule = {clamp_below, .always_reads = A | B};
const wk_rule wk_clamp_above_rule = {clamp_above, .always_reads = A | B};

#define LISTED(id, first_reads, first, second_reads, second)                                                           \
    [WK_OP_##id] = {by_derivatives, .reads = {first_reads, second_reads}},

static const wk_rule rules[WK_OP_COUNT] = {[WK_OP_NEG] = {neg, .reads = {0}},
                                           [WK_OP_SIGN] = {flat, .reads = {0}},
                                           [WK_OP_FLOOR] = {flat, .reads = {0}},
                                           [WK_OP_CEIL] = {flat, .reads = {0}},
                                           [WK_OP_ROUND] = {flat, .reads = {0}},
                                           [WK_OP_TRUNC] = {flat, .reads = {0}},
                                           [WK_OP_SQRT] = {square_root, .reads = {Y}},
                                           [WK_OP_EXP] = {exponential, .reads = {Y}},
                                           [WK_OP_LOG] = {logarithm, .reads = {A}},
                                           [WK_OP_LOG1P] = {logarithm, .reads = {A}},
                                           [WK_OP_AFFINE] = {affine, .reads = {0}},
                                           [WK_OP_ADD] = {add, .reads = {0}},
                                           [WK_OP_SUB] = {sub, .reads = {0}},
                                           [WK_OP_MUL] = {mul, .reads = {B, A}},
                                           [WK_OP_DIV] = {divide, .reads = {B, A | B}},
                                           [WK_OP_POW] = {power, .reads = {A | B, A | B | Y}},
                                           [WK_OP_MAXIMUM] = {extremum, .always_reads = A | B},
                                           [WK_OP_MINIMUM] = {extremum, .always_reads = A | B},
                                           [WK_OP_CLAMP] = {clamp, .always_reads = A | B | C},
                                           [WK_OP_WHERE] = {where, .always_reads = C},
                                           WK_DERIVATIVES(LISTED)};

const wk_rule *wk_elementwise_rule(wk_op op) {
    return rules[op].backward ? &rules[op] : wk_activation_rule(op);
}
