// The gradients of reductions and running sums. Half types are computed in f32.
#include <math.h>

#include "autograd/rules.h"

// A reduction, with the axes that it took away back in place.
typedef struct lines {
    wk_shape axes;
    double number;
    double length;
    wk_tensor *x;
    wk_tensor *result;
    wk_tensor *grad;
} lines;

static wk_tensor *with_axes(const wk_step *step, wk_tensor *reduced) {
    const wk_reduce_settings *settings = step->settings;
    wk_shape shape = wk_input_shape(step, 0);
    for (int axis = 0; axis < shape.rank; axis++)
        if (settings->axes >> axis & 1) shape.sizes[axis] = 1;
    return reduced ? wk_reshape(reduced, shape) : NULL;
}

static void sum(const wk_step *step) {
    const wk_reduce_settings *settings = step->settings;
    wk_tensor *grad = step->op == WK_OP_MEAN ? wk_div(step->grad, wk_number((double)settings->length)) : step->grad;
    step->grads[0] = wk_expand(with_axes(step, grad), wk_input_shape(step, 0));
}

// The product of the others, which a zero among them makes zero.
static wk_tensor *product(const lines *of) {
    wk_tensor *is_zero = wk_logical_not(of->x);
    wk_tensor *factors = wk_where(is_zero, wk_integer(1), of->x);
    wk_tensor *meets_zero = wk_gt(wk_sum(is_zero, of->axes, true), is_zero);
    return wk_mul(of->grad, wk_zero_where(meets_zero, wk_div(wk_prod(factors, of->axes, true), factors)));
}

// Equal values share the gradient.
static wk_tensor *shared_among(const lines *of, wk_tensor *values) {
    wk_tensor *is_chosen = wk_logical_or(wk_eq(values, of->result), wk_isnan(values));
    return wk_mul(is_chosen, wk_div(of->grad, wk_sum(is_chosen, of->axes, true)));
}

static wk_tensor *extreme(const lines *of) {
    return shared_among(of, of->x);
}

static wk_tensor *times_deviations(const lines *of, wk_tensor *factor) {
    wk_tensor *deviations = wk_sub(of->x, wk_mean(of->x, of->axes, true));
    return wk_mul_(deviations, wk_div(factor, wk_number(fmax(of->length - of->number, 0))));
}

static wk_tensor *variance(const lines *of) {
    return times_deviations(of, wk_add(of->grad, of->grad));
}

static wk_tensor *deviation(const lines *of) {
    return times_deviations(of, wk_zero_where(wk_logical_not(of->result), wk_div(of->grad, of->result)));
}

// A result of a half type is too coarse to take from x.
static wk_tensor *log_sum_exp(const lines *of) {
    wk_tensor *result = of->result ? of->result : wk_logsumexp(of->x, of->axes, true);
    return wk_mul_(wk_exp_(wk_sub(of->x, result)), of->grad);
}

// As in PyTorch, where there is no derivative the gradient is zero.
static wk_tensor *norm(const lines *of) {
    const double order = of->number;
    if (order == 0) return wk_zeros(wk_device_of(of->x), wk_dtype_of(of->x), wk_shape_of(of->x));
    if (order == 1) return wk_mul_(wk_sign(of->x), of->grad);
    if (isinf(order)) return wk_mul_(shared_among(of, wk_abs(of->x)), wk_sign(of->x));

    wk_tensor *slope = wk_div(of->x, of->result);
    if (order != 2) slope = wk_mul_(wk_pow_(wk_abs_(slope), wk_number(order - 1)), wk_sign(of->x));
    wk_tensor *is_flat = wk_logical_not(order < 1 ? wk_logical_and(of->x, of->result) : of->result);
    return wk_mul_(wk_masked_fill_(slope, is_flat, wk_integer(0)), of->grad);
}

static void along_lines(const wk_step *step) {
    static wk_tensor *(*const gradients[WK_OP_COUNT])(const lines *) = {
        [WK_OP_PROD] = product,  [WK_OP_MAX] = extreme,           [WK_OP_MIN] = extreme, [WK_OP_VAR] = variance,
        [WK_OP_STD] = deviation, [WK_OP_LOGSUMEXP] = log_sum_exp, [WK_OP_NORM] = norm,
    };

    const wk_reduce_settings *settings = step->settings;
    lines of = {
        .number = settings->number,
        .length = (double)settings->length,
        .x = wk_widened(step->inputs[0]),
        .result = wk_widened(with_axes(step, step->result)),
        .grad = wk_widened(with_axes(step, step->grad)),
    };
    if (step->op == WK_OP_LOGSUMEXP && of.x != step->inputs[0]) of.result = NULL;
    for (int axis = 0; axis < WK_MAX_RANK; axis++)
        if (settings->axes >> axis & 1) of.axes.sizes[of.axes.rank++] = axis;
    step->grads[0] = gradients[step->op](&of);
}

const wk_rule *wk_reduce_rule(wk_op op) {
    static const wk_rule of_nothing = {.backward = sum};
    static const wk_rule of_input = {along_lines, .reads = {WK_INPUT(0)}};
    static const wk_rule of_both = {along_lines, .reads = {WK_INPUT(0) | WK_RESULT}};
    static const wk_rule *const rules[WK_OP_COUNT] = {
        [WK_OP_SUM] = &of_nothing, [WK_OP_MEAN] = &of_nothing,   [WK_OP_PROD] = &of_input,
        [WK_OP_VAR] = &of_input,   [WK_OP_MAX] = &of_both,       [WK_OP_MIN] = &of_both,
        [WK_OP_STD] = &of_both,    [WK_OP_LOGSUMEXP] = &of_both, [WK_OP_NORM] = &of_both,
    };
    return rules[op];
}

static void cumsum(const wk_step *step) {
    const int axis = *(const int *)step->settings;
    step->grads[0] = wk_flip(wk_cumsum(wk_flip(step->grad, WK_AXES(axis)), axis), WK_AXES(axis));
}

const wk_rule wk_cumsum_rule = {.backward = cumsum};
