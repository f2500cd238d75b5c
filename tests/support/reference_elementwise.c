// References for the ops that treat each element alone: arithmetic, casts and views.
#include "support/reference.h"
#include "support/tolerance.h"

typedef struct estimate {
    double value;
    double error;
} estimate;

static estimate exactly(double value) {
    return (estimate){value, 0};
}

static estimate nearly(double value) {
    return (estimate){value, function_error(value)};
}

static estimate estimate_neg(double x) {
    return exactly(-x);
}

static estimate estimate_abs(double x) {
    return exactly(fabs(x));
}

static estimate estimate_relu(double x) {
    return exactly(x < 0 ? 0 : x);
}

static estimate estimate_sign(double x) {
    return exactly((x > 0) - (x < 0));
}

static estimate estimate_square(double x) {
    return exactly(x * x);
}

static estimate estimate_floor(double x) {
    return exactly(floor(x));
}

static estimate estimate_ceil(double x) {
    return exactly(ceil(x));
}

static estimate estimate_round(double x) {
    return exactly(nearbyint(x));
}

static estimate estimate_trunc(double x) {
    return exactly(trunc(x));
}

static estimate estimate_bitwise_not(double x) {
    return exactly(-1 - x);
}

static estimate estimate_reciprocal(double x) {
    return nearly(1 / x);
}

static estimate estimate_expm1(double x) {
    return nearly(expm1(x));
}

static estimate estimate_log1p(double x) {
    return nearly(log1p(x));
}

static estimate estimate_erf(double x) {
    return nearly(erf(x));
}

static estimate estimate_isnan(double x) {
    return exactly(isnan(x) != 0);
}

static estimate estimate_isinf(double x) {
    return exactly(isinf(x) != 0);
}

static estimate estimate_isfinite(double x) {
    return exactly(isfinite(x) != 0);
}

static estimate estimate_logical_not(double x) {
    return exactly(x == 0);
}

static estimate estimate_sqrt(double x) {
    return nearly(sqrt(x));
}

static estimate estimate_rsqrt(double x) {
    return nearly(1 / sqrt(x));
}

static estimate estimate_exp(double x) {
    return (estimate){exp(x), exponential_error(x) * exp(x) + FLT_MIN};
}

static estimate estimate_log(double x) {
    return nearly(log(x));
}

// Near a zero of the sine or the cosine, what is left is the error of reducing the argument.
static estimate estimate_sin(double x) {
    return (estimate){sin(x), function_error(sin(x)) + ROUNDING * fmin(fabs(x), 1)};
}

static estimate estimate_cos(double x) {
    return (estimate){cos(x), function_error(cos(x)) + ROUNDING};
}

static estimate estimate_tanh(double x) {
    return nearly(tanh(x));
}

static estimate estimate_sigmoid(double x) {
    const double value = 1 / (1 + exp(-x));
    return (estimate){value, exponential_error(fmin(x, 0)) * value + FLT_MIN};
}

static estimate times(estimate factor, double x) {
    return (estimate){factor.value * x, factor.error * fabs(x) + ROUNDING * fabs(factor.value * x) + FLT_MIN};
}

static estimate estimate_silu(double x) {
    return times(estimate_sigmoid(x), x);
}

// Both forms add 1 to a function that nears -1, so their error does not shrink with their value.
static estimate estimate_gelu(double x) {
    return times((estimate){erfc(-x / sqrt(2)) / 2, function_error(0.5)}, x);
}

static estimate estimate_gelu_tanh(double x) {
    const double inner = sqrt(2 / M_PI) * (x + 0.044715 * x * x * x);
    return times((estimate){(1 + tanh(inner)) / 2, function_error(0.5)}, x);
}

static estimate estimate_add(double a, double b) {
    return exactly(a + b);
}

static estimate estimate_sub(double a, double b) {
    return exactly(a - b);
}

static estimate estimate_mul(double a, double b) {
    return exactly(a * b);
}

static estimate estimate_div(double a, double b) {
    return nearly(a / b);
}

static estimate estimate_maximum(double a, double b) {
    return exactly(a > b || isnan(a) ? a : b);
}

static estimate estimate_minimum(double a, double b) {
    return exactly(a < b || isnan(a) ? a : b);
}

static estimate estimate_swiglu(double gate, double up) {
    return times(estimate_silu(gate), up);
}

static estimate estimate_geglu(double gate, double up) {
    return times(estimate_gelu(gate), up);
}

static estimate estimate_geglu_tanh(double gate, double up) {
    return times(estimate_gelu_tanh(gate), up);
}

static estimate estimate_remainder(double a, double b) {
    const double rest = fmod(a, b);
    return exactly(rest != 0 && (rest < 0) != (b < 0) ? rest + b : rest);
}

// From 2^22 on, the roundings of an f32 quotient can reach the next whole number.
static estimate estimate_floor_divide(double a, double b) {
    if (b == 0) return exactly(a / b);

    const double rest = fmod(a, b);
    const double quotient = nearbyint((a - rest) / b) - (rest != 0 && (rest < 0) != (b < 0));
    return fabs(quotient) < 0x1p22 ? exactly(quotient) : nearly(quotient);
}

static estimate estimate_pow(double a, double b) {
    return nearly(pow(a, b));
}

static estimate estimate_bitwise_and(double a, double b) {
    return exactly((double)((int64_t)a & (int64_t)b));
}

static estimate estimate_bitwise_or(double a, double b) {
    return exactly((double)((int64_t)a | (int64_t)b));
}

static estimate estimate_bitwise_xor(double a, double b) {
    return exactly((double)((int64_t)a ^ (int64_t)b));
}

static estimate estimate_eq(double a, double b) {
    return exactly(a == b);
}

static estimate estimate_ne(double a, double b) {
    return exactly(a != b);
}

static estimate estimate_lt(double a, double b) {
    return exactly(a < b);
}

static estimate estimate_le(double a, double b) {
    return exactly(a <= b);
}

static estimate estimate_gt(double a, double b) {
    return exactly(a > b);
}

static estimate estimate_ge(double a, double b) {
    return exactly(a >= b);
}

static estimate estimate_logical_and(double a, double b) {
    return exactly(a != 0 && b != 0);
}

static estimate estimate_logical_or(double a, double b) {
    return exactly(a != 0 || b != 0);
}

static estimate estimate_logical_xor(double a, double b) {
    return exactly((a != 0) != (b != 0));
}

// An op in the table that has no estimate above does not compile.
#define ESTIMATE(id, name, dtypes, result, ...) [WK_OP_##id] = estimate_##name,
#define RULE(id, name, dtypes, result, ...) [WK_OP_##id] = result,
static estimate (*const unary_estimates[WK_OP_COUNT])(double) = {WK_UNARY_OPS(ESTIMATE) WK_PREDICATE_OPS(ESTIMATE)};
static estimate (*const binary_estimates[WK_OP_COUNT])(double,
                                                       double) = {WK_BINARY_OPS(ESTIMATE) WK_COMPARISON_OPS(ESTIMATE)};
static const wk_result_rule rules[WK_OP_COUNT] = {WK_FORMULA_OPS(RULE)};

static wk_dtype result_dtype(wk_op op, wk_dtype dtype) {
    if (rules[op] == WK_TO_BOOL) return WK_BOOL;
    return rules[op] == WK_TO_FLOAT && !is_float(dtype) ? WK_F32 : dtype;
}

array *reference_unary(wk_op op, const array *x) {
    if (op == WK_OP_BITWISE_NOT && x->dtype == WK_BOOL) op = WK_OP_LOGICAL_NOT;

    array *result = new_array(result_dtype(op, x->dtype), x->shape);
    for (int64_t i = 0; i < x->count; i++) {
        const estimate y = unary_estimates[op](x->values[i]);
        set_result(result, i, y.value, y.error);
    }
    return result;
}

array *reference_binary(wk_op op, const array *a, const array *b) {
    array *result = new_array(result_dtype(op, a->dtype), broadcast_shapes(a->shape, b->shape));
    a = reference_expand(a, result->shape);
    b = reference_expand(b, result->shape);

    for (int64_t i = 0; i < result->count; i++) {
        const estimate y = binary_estimates[op](a->values[i], b->values[i]);

        // Over so small a range the result is furthest off at a corner.
        double inherited = 0;
        for (int corner = 0; corner < 4 && a->errors[i] + b->errors[i] > 0; corner++) {
            const double left = a->values[i] + (corner & 1 ? a->errors[i] : -a->errors[i]);
            const double right = b->values[i] + (corner & 2 ? b->errors[i] : -b->errors[i]);
            inherited = fmax(inherited, fabs(binary_estimates[op](left, right).value - y.value));
        }
        set_result(result, i, y.value, y.error + inherited);
    }
    return result;
}

array *reference_affine(const array *x, double scale, double shift) {
    array *result = new_array(result_dtype(WK_OP_AFFINE, x->dtype), x->shape);
    for (int64_t i = 0; i < x->count; i++) {
        const double product = x->values[i] * scale;
        set_result(result, i, product + shift, sum_error(2, fabs(product) + fabs(shift)));
    }
    return result;
}

array *reference_cast(const array *x, wk_dtype dtype) {
    array *result = new_array(dtype, x->shape);

    // As in PyTorch, the way to a 16-bit float leads through f32.
    const bool to_half = dtype == WK_F16 || dtype == WK_BF16;
    for (int64_t i = 0; i < x->count; i++)
        result->values[i] = round_to(dtype, to_half ? round_to(WK_F32, x->values[i]) : x->values[i]);
    return result;
}

static void take(array *result, int64_t index, const array *x, int64_t source) {
    result->values[index] = x->values[source];
    result->errors[index] = x->errors[source];
}

int64_t count_after(wk_shape shape, int axis) {
    const int first = (axis < 0 ? axis + shape.rank : axis) + 1;
    return count_of(wk_make_shape(shape.sizes + first, shape.rank - first));
}

array *reference_expand(const array *x, wk_shape shape) {
    if (count_of(shape) == x->count) return reference_reshape(x, shape);

    array *result = new_array(x->dtype, shape);
    for (int64_t i = 0; i < result->count; i++) take(result, i, x, broadcast_index(x->shape, shape, i));
    return result;
}

array *reference_reshape(const array *x, wk_shape shape) {
    array *result = new_array(x->dtype, shape);
    for (int64_t i = 0; i < result->count; i++) take(result, i, x, i);
    return result;
}

array *reference_transpose(const array *x, int axis0, int axis1) {
    wk_shape shape = x->shape;
    shape.sizes[axis0] = x->shape.sizes[axis1];
    shape.sizes[axis1] = x->shape.sizes[axis0];
    array *result = new_array(x->dtype, shape);

    int64_t strides[WK_MAX_RANK] = {0};
    for (int axis = 0; axis < shape.rank; axis++)
        strides[axis] = count_after(x->shape, axis == axis0 ? axis1 : axis == axis1 ? axis0 : axis);

    const int last = shape.rank - 1;
    for (int64_t first = 0; first < result->count; first += shape.sizes[last]) {
        int64_t source = 0;
        int64_t rest = first;
        for (int axis = last; axis >= 0; rest /= shape.sizes[axis--])
            source += rest % shape.sizes[axis] * strides[axis];
        for (int64_t i = 0; i < shape.sizes[last]; i++) take(result, first + i, x, source + i * strides[last]);
    }
    return result;
}

array *reference_narrow(const array *x, int axis, int64_t start, int64_t length) {
    wk_shape shape = x->shape;
    shape.sizes[axis] = length;
    array *result = new_array(x->dtype, shape);

    const int64_t inner = count_after(shape, axis);
    for (int64_t i = 0; i < result->count; i++)
        take(result, i, x, (i / (length * inner) * x->shape.sizes[axis] + start) * inner + i % (length * inner));
    return result;
}
