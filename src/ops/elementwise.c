// The entry points of the elementwise ops. Most follow from the op table.
#include <wick/elementwise.h>

#include "autograd/rules.h"
#include "ops/formula.h"
#include "ops/operands.h"

static wk_tensor *unary(const char *function, wk_op op, wk_tensor *destination, wk_tensor *x) {
    return wk_evaluate(&(wk_formula){function, op, 1, {x}, .destination = destination});
}

static wk_tensor *binary(const char *function, wk_op op, wk_tensor *destination, wk_tensor *a, wk_tensor *b) {
    return wk_evaluate(&(wk_formula){function, op, 2, {a, b}, .destination = destination});
}

#define UNARY_ENTRY(id, name, ...)                                                                                     \
    wk_tensor *wk_##name(wk_tensor *x) {                                                                               \
        return unary("wk_" #name, WK_OP_##id, NULL, x);                                                                \
    }
#define UNARY_IN_PLACE_ENTRY(id, name, ...)                                                                            \
    wk_tensor *wk_##name##_(wk_tensor *x) {                                                                            \
        return unary("wk_" #name "_", WK_OP_##id, x, x);                                                               \
    }
#define BINARY_ENTRY(id, name, ...)                                                                                    \
    wk_tensor *wk_##name(wk_tensor *a, wk_tensor *b) {                                                                 \
        return binary("wk_" #name, WK_OP_##id, NULL, a, b);                                                            \
    }
#define BINARY_IN_PLACE_ENTRY(id, name, ...)                                                                           \
    wk_tensor *wk_##name##_(wk_tensor *a, wk_tensor *b) {                                                              \
        return binary("wk_" #name "_", WK_OP_##id, a, a, b);                                                           \
    }

WK_UNARY_OPS(UNARY_ENTRY)
WK_UNARY_OPS(UNARY_IN_PLACE_ENTRY)
WK_PREDICATE_OPS(UNARY_ENTRY)
WK_BINARY_OPS(BINARY_ENTRY)
WK_BINARY_OPS(BINARY_IN_PLACE_ENTRY)
WK_COMPARISON_OPS(BINARY_ENTRY)

wk_tensor *wk_affine(wk_tensor *x, double scale, double shift) {
    return wk_evaluate(&(wk_formula){"wk_affine", WK_OP_AFFINE, 1, {x}, 2, {scale, shift}, .destination = NULL});
}

wk_tensor *wk_affine_(wk_tensor *x, double scale, double shift) {
    return wk_evaluate(&(wk_formula){"wk_affine_", WK_OP_AFFINE, 1, {x}, 2, {scale, shift}, .destination = x});
}

wk_tensor *wk_leaky_relu(wk_tensor *x, double negative_slope) {
    return wk_evaluate(
        &(wk_formula){"wk_leaky_relu", WK_OP_LEAKY_RELU, 1, {x}, 1, {negative_slope}, .destination = NULL});
}

wk_tensor *wk_leaky_relu_(wk_tensor *x, double negative_slope) {
    return wk_evaluate(
        &(wk_formula){"wk_leaky_relu_", WK_OP_LEAKY_RELU, 1, {x}, 1, {negative_slope}, .destination = x});
}

wk_tensor *wk_elu(wk_tensor *x, double alpha) {
    return wk_evaluate(&(wk_formula){"wk_elu", WK_OP_ELU, 1, {x}, 1, {alpha}, .destination = NULL});
}

wk_tensor *wk_elu_(wk_tensor *x, double alpha) {
    return wk_evaluate(&(wk_formula){"wk_elu_", WK_OP_ELU, 1, {x}, 1, {alpha}, .destination = x});
}

wk_tensor *wk_softplus(wk_tensor *x, double beta, double threshold) {
    return wk_evaluate(&(wk_formula){"wk_softplus", WK_OP_SOFTPLUS, 1, {x}, 2, {beta, threshold}, .destination = NULL});
}

wk_tensor *wk_softplus_(wk_tensor *x, double beta, double threshold) {
    return wk_evaluate(&(wk_formula){"wk_softplus_", WK_OP_SOFTPLUS, 1, {x}, 2, {beta, threshold}, .destination = x});
}

static wk_tensor *clamp(const char *function, wk_tensor *destination, wk_tensor *x, wk_tensor *low, wk_tensor *high) {
    if (!low && !high) {
        if (wk_check_operand(function, x) == WK_OK) wk_fail(WK_INVALID, "%s: both bounds are NULL", function);
        return wk_error_tensor();
    }

    const wk_op op = !high ? WK_OP_MAXIMUM : !low ? WK_OP_MINIMUM : WK_OP_CLAMP;
    const int count = op == WK_OP_CLAMP ? 3 : 2;
    const wk_rule *rule = !high ? &wk_clamp_below_rule : !low ? &wk_clamp_above_rule : NULL;
    return wk_evaluate(&(wk_formula){function,
                                     op,
                                     count,
                                     {x, low ? low : high, high},
                                     .destination = destination,
                                     .checks_ranges = true,
                                     .rule = rule});
}

wk_tensor *wk_clamp(wk_tensor *x, wk_tensor *low, wk_tensor *high) {
    return clamp("wk_clamp", NULL, x, low, high);
}

wk_tensor *wk_clamp_(wk_tensor *x, wk_tensor *low, wk_tensor *high) {
    return clamp("wk_clamp_", x, x, low, high);
}

wk_tensor *wk_where(wk_tensor *condition, wk_tensor *a, wk_tensor *b) {
    return wk_evaluate(&(wk_formula){"wk_where", WK_OP_WHERE, 3, {a, b, condition}, .checks_ranges = true});
}

static wk_tensor *masked_fill(const char *function, wk_tensor *destination, wk_tensor *x, wk_tensor *mask,
                              wk_tensor *value) {
    if (wk_rank(value) > 0) {
        if (wk_check_operands(function, 2, 2, (wk_tensor *[]){x, mask}) == WK_OK)
            wk_fail(WK_INVALID, "%s: the value must be a number or have rank 0, not %s", function,
                    WK_SIZES_TEXT(value));
        return wk_error_tensor();
    }

    wk_formula formula = {function, WK_OP_WHERE, 3, {value, x, mask}, .destination = destination};
    formula.dtype = wk_dtype_of(x);
    formula.checks_ranges = true;
    return wk_evaluate(&formula);
}

wk_tensor *wk_masked_fill(wk_tensor *x, wk_tensor *mask, wk_tensor *value) {
    return masked_fill("wk_masked_fill", NULL, x, mask, value);
}

wk_tensor *wk_masked_fill_(wk_tensor *x, wk_tensor *mask, wk_tensor *value) {
    return masked_fill("wk_masked_fill_", x, x, mask, value);
}
