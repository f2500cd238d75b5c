// What each elementwise op computes: on vectors for f16, bf16 and f32, and a value at a time for the integers and most
// of f64. An op needs a case only for the dtypes of its row. True is 1 and false is 0.
#ifndef WICK_CPU_KERNELS_FORMULAS_H
#define WICK_CPU_KERNELS_FORMULAS_H

#include "cpu/kernels/slopes.h"
#include "cpu/simd/arithmetic.h"
#include "cpu/simd/f64_functions.h"

INLINE floats gelu_tanh(floats x) {
    return x * sigmoid(x * multiply_add(x * x, splat((float)GELU_CUBIC), splat((float)GELU_LINEAR)));
}

INLINE floats larger_or_nan(floats a, floats b) {
    return choose(is_nan(a), a, larger(a, b));
}

INLINE floats smaller_or_nan(floats a, floats b) {
    return choose(is_nan(a), a, smaller(a, b));
}

INLINE floats softplus(floats x, floats beta, floats threshold) {
    const floats scaled = x * beta;
    const floats excess = logarithm_of_one_plus(bounded_exponential(-magnitude(scaled)));
    return choose(scaled > threshold, x, (larger(splat(0), scaled) + excess) / beta);
}

INLINE floats float_formula(wk_op op, floats a, floats b, floats c) {
    switch (op) {
    case WK_OP_NEG:
        return -a;
    case WK_OP_ABS:
        return magnitude(a);
    case WK_OP_SIGN:
        return truth(a > 0) - truth(a < 0);
    case WK_OP_SQUARE:
        return a * a;
    case WK_OP_FLOOR:
        return round_down(a);
    case WK_OP_CEIL:
        return -round_down(-a);
    case WK_OP_ROUND:
        return round_to_even(a);
    case WK_OP_TRUNC:
        return round_toward_zero(a);
    case WK_OP_RELU:
        return larger(splat(0), a);
    case WK_OP_RECIPROCAL:
        return 1 / a;
    case WK_OP_SQRT:
        return square_root(a);
    case WK_OP_RSQRT:
        return 1 / square_root(a);
    case WK_OP_EXP:
        return exponential(a);
    case WK_OP_EXPM1:
        return exponential_minus_one(a);
    case WK_OP_LOG:
        return logarithm(a);
    case WK_OP_LOG1P:
        return logarithm_of_one_plus(a);
    case WK_OP_SIN:
        return sine_or_cosine(a, false);
    case WK_OP_COS:
        return sine_or_cosine(a, true);
    case WK_OP_TANH:
        return hyperbolic_tangent(a);
    case WK_OP_ERF:
        return error_function(a);
    case WK_OP_SIGMOID:
        return sigmoid(a);
    case WK_OP_SILU:
        return silu(a);
    case WK_OP_GELU:
        return gelu(a);
    case WK_OP_GELU_TANH:
        return gelu_tanh(a);
    case WK_OP_ADD:
        return a + b;
    case WK_OP_SUB:
        return a - b;
    case WK_OP_MUL:
        return a * b;
    case WK_OP_DIV:
        return a / b;
    case WK_OP_FLOOR_DIVIDE:
        return floored_quotient(a, b);
    case WK_OP_REMAINDER:
        return floored_remainder(a, b);
    case WK_OP_POW:
        return raise_to(a, b);
    case WK_OP_MAXIMUM:
        return larger_or_nan(a, b);
    case WK_OP_MINIMUM:
        return smaller_or_nan(a, b);
    case WK_OP_SWIGLU:
        return silu(a) * b;
    case WK_OP_GEGLU:
        return gelu(a) * b;
    case WK_OP_GEGLU_TANH:
        return gelu_tanh(a) * b;
    case WK_OP_ISNAN:
        return truth(is_nan(a));
    case WK_OP_ISINF:
        return truth(magnitude(a) == INFINITY);
    case WK_OP_ISFINITE:
        return truth(magnitude(a) < INFINITY);
    case WK_OP_LOGICAL_NOT:
        return truth(a == 0);
    case WK_OP_EQ:
        return truth(a == b);
    case WK_OP_NE:
        return truth(a != b);
    case WK_OP_LT:
        return truth(a < b);
    case WK_OP_LE:
        return truth(a <= b);
    case WK_OP_GT:
        return truth(a > b);
    case WK_OP_GE:
        return truth(a >= b);
    case WK_OP_LOGICAL_AND:
        return truth((a != 0) & (b != 0));
    case WK_OP_LOGICAL_OR:
        return truth((a != 0) | (b != 0));
    case WK_OP_LOGICAL_XOR:
        return truth((a != 0) ^ (b != 0));
    case WK_OP_AFFINE:
        return multiply_add(a, b, c);
    case WK_OP_LEAKY_RELU:
        return choose(a > 0, a, a * b);
    case WK_OP_ELU:
        return choose(a > 0, a, exponential_minus_one(a) * b);
    case WK_OP_SOFTPLUS:
        return softplus(a, b, c);
    case WK_OP_CLAMP:
        return smaller_or_nan(larger_or_nan(a, b), c);
    case WK_OP_WHERE:
        return choose(c != 0, a, b);
    case WK_OP_CUBE:
        return a * a * a;
    case WK_OP_INVERSE_SQUARE:
        return 1 / (a * a);
    default:
        return float_gradient(op, a, b, c);
    }
}

// x times the sigmoid of `gate`.
INLINE f64s gated_f64(f64s x, f64s gate) {
    return x / (1 + exponential_f64(-gate));
}

INLINE f64s gelu_tanh_f64(f64s x) {
    return gated_f64(x, x * (GELU_LINEAR + GELU_CUBIC * x * x));
}

// False for an op that double_formula has instead.
INLINE bool f64_formula(wk_op op, f64s a, f64s b, f64s *result) {
    switch (op) {
    case WK_OP_EXP:
        *result = exponential_f64(a);
        return true;
    case WK_OP_SIN:
    case WK_OP_COS:
        *result = sine_or_cosine_f64(a, op == WK_OP_COS);
        return true;
    case WK_OP_TANH:
        *result = hyperbolic_tangent_f64(a);
        return true;
    case WK_OP_ERF:
        *result = error_function_f64(a);
        return true;
    case WK_OP_SIGMOID:
        *result = gated_f64(splat_f64(1), a);
        return true;
    case WK_OP_SILU:
    case WK_OP_SWIGLU:
        *result = gated_f64(a, a) * (op == WK_OP_SILU ? splat_f64(1) : b);
        return true;
    case WK_OP_GELU:
    case WK_OP_GEGLU:
        *result = gelu_f64(a) * (op == WK_OP_GELU ? splat_f64(1) : b);
        return true;
    case WK_OP_GELU_TANH:
    case WK_OP_GEGLU_TANH:
        *result = gelu_tanh_f64(a) * (op == WK_OP_GELU_TANH ? splat_f64(1) : b);
        return true;
    default:
        return false;
    }
}

static inline double double_remainder(double a, double b) {
    const double rest = fmod(a, b);
    return rest != 0 && (rest < 0) != (b < 0) ? rest + b : rest;
}

static inline double double_quotient(double a, double b) {
    const double rest = fmod(a, b);
    const double near = (a - rest) / b - (rest != 0 && (rest < 0) != (b < 0));
    if (b == 0) return a / b;
    return near == 0 ? copysign(0, a / b) : floor(near) + (near - floor(near) > 0.5);
}

INLINE double double_maximum(double a, double b) {
    return ((a > b) | (a != a)) ? a : b;
}

INLINE double double_minimum(double a, double b) {
    return ((a < b) | (a != a)) ? a : b;
}

INLINE double double_formula(wk_op op, double a, double b, double c) {
    switch (op) {
    case WK_OP_NEG:
        return -a;
    case WK_OP_ABS:
        return fabs(a);
    case WK_OP_SIGN:
        return (a > 0) - (a < 0);
    case WK_OP_SQUARE:
        return a * a;
    case WK_OP_FLOOR:
        return floor(a);
    case WK_OP_CEIL:
        return ceil(a);
    case WK_OP_ROUND:
        return rint(a);
    case WK_OP_TRUNC:
        return trunc(a);
    case WK_OP_RELU:
        return a < 0 ? 0 : a;
    case WK_OP_RECIPROCAL:
        return 1 / a;
    case WK_OP_SQRT:
        return sqrt(a);
    case WK_OP_RSQRT:
        return 1 / sqrt(a);
    case WK_OP_EXPM1:
        return expm1(a);
    case WK_OP_LOG:
        return log(a);
    case WK_OP_LOG1P:
        return log1p(a);
    case WK_OP_ADD:
        return a + b;
    case WK_OP_SUB:
        return a - b;
    case WK_OP_MUL:
        return a * b;
    case WK_OP_DIV:
        return a / b;
    case WK_OP_FLOOR_DIVIDE:
        return double_quotient(a, b);
    case WK_OP_REMAINDER:
        return double_remainder(a, b);
    case WK_OP_POW:
        return pow(a, b);
    case WK_OP_MAXIMUM:
        return double_maximum(a, b);
    case WK_OP_MINIMUM:
        return double_minimum(a, b);
    case WK_OP_ISNAN:
        return a != a;
    case WK_OP_ISINF:
        return fabs(a) == INFINITY;
    case WK_OP_ISFINITE:
        return fabs(a) < INFINITY;
    case WK_OP_LOGICAL_NOT:
        return a == 0;
    case WK_OP_EQ:
        return a == b;
    case WK_OP_NE:
        return a != b;
    case WK_OP_LT:
        return a < b;
    case WK_OP_LE:
        return a <= b;
    case WK_OP_GT:
        return a > b;
    case WK_OP_GE:
        return a >= b;
    case WK_OP_LOGICAL_AND:
        return (a != 0) & (b != 0);
    case WK_OP_LOGICAL_OR:
        return (a != 0) | (b != 0);
    case WK_OP_LOGICAL_XOR:
        return (a != 0) ^ (b != 0);
    case WK_OP_AFFINE:
        return fma(a, b, c);
    case WK_OP_LEAKY_RELU:
        return a > 0 ? a : a * b;
    case WK_OP_ELU:
        return a > 0 ? a : expm1(a) * b;
    case WK_OP_SOFTPLUS:
        return a * b > c ? a : (double_maximum(a * b, 0) + log1p(exp(-fabs(a * b)))) / b;
    case WK_OP_CLAMP:
        return double_minimum(double_maximum(a, b), c);
    case WK_OP_WHERE:
        return c != 0 ? a : b;
    case WK_OP_CUBE:
        return a * a * a;
    case WK_OP_INVERSE_SQUARE:
        return 1 / (a * a);
    default:
        return double_gradient(op, a, b, c);
    }
}

// A divisor of 0, which the kernel reports, leaves the dividend as it was. Dividing the least i64 by -1 would trap.
static inline uint64_t integer_quotient(int64_t a, int64_t b) {
    if (b == 0 || b == -1) return b ? -(uint64_t)a : (uint64_t)a;
    return (uint64_t)(a / b - (a % b != 0 && (a < 0) != (b < 0)));
}

// Of the powers below 0, only those of 1 and -1 are not truncated to 0.
static inline uint64_t integer_power(int64_t base, int64_t exponent) {
    if (exponent < 0 && base != 1 && base != -1) return 0;

    uint64_t result = 1;
    uint64_t square = (uint64_t)base;
    for (uint64_t left = (uint64_t)exponent; left > 0; left /= 2, square *= square)
        if (left % 2) result *= square;
    return result;
}

// Unsigned arithmetic wraps, and so does the cast back to the dtype.
INLINE uint64_t integer_formula(wk_op op, int64_t a, int64_t b, int64_t c) {
    const uint64_t a_bits = (uint64_t)a;
    const uint64_t b_bits = (uint64_t)b;
    switch (op) {
    case WK_OP_NEG:
        return -a_bits;
    case WK_OP_ABS:
        return a < 0 ? -a_bits : a_bits;
    case WK_OP_SIGN:
        return (uint64_t)(a > 0) - (a < 0);
    case WK_OP_SQUARE:
        return a_bits * a_bits;
    case WK_OP_FLOOR:
    case WK_OP_CEIL:
    case WK_OP_ROUND:
    case WK_OP_TRUNC:
        return a_bits;
    case WK_OP_RELU:
        return (uint64_t)most(a, 0);
    case WK_OP_BITWISE_NOT:
        return ~a_bits;
    case WK_OP_ADD:
        return a_bits + b_bits;
    case WK_OP_SUB:
        return a_bits - b_bits;
    case WK_OP_MUL:
        return a_bits * b_bits;
    case WK_OP_FLOOR_DIVIDE:
        return integer_quotient(a, b);
    case WK_OP_REMAINDER:
        return a_bits - integer_quotient(a, b) * b_bits;
    case WK_OP_POW:
        return integer_power(a, b);
    case WK_OP_MAXIMUM:
        return (uint64_t)most(a, b);
    case WK_OP_MINIMUM:
        return (uint64_t)least(a, b);
    case WK_OP_BITWISE_AND:
        return a_bits & b_bits;
    case WK_OP_BITWISE_OR:
        return a_bits | b_bits;
    case WK_OP_BITWISE_XOR:
        return a_bits ^ b_bits;
    case WK_OP_ISFINITE:
        return 1;
    case WK_OP_LOGICAL_NOT:
        return a == 0;
    case WK_OP_EQ:
        return a == b;
    case WK_OP_NE:
        return a != b;
    case WK_OP_LT:
        return a < b;
    case WK_OP_LE:
        return a <= b;
    case WK_OP_GT:
        return a > b;
    case WK_OP_GE:
        return a >= b;
    case WK_OP_LOGICAL_AND:
        return (a != 0) & (b != 0);
    case WK_OP_LOGICAL_OR:
        return (a != 0) | (b != 0);
    case WK_OP_LOGICAL_XOR:
        return (a != 0) ^ (b != 0);
    case WK_OP_CLAMP:
        return (uint64_t)least(most(a, b), c);
    case WK_OP_WHERE:
        return c ? a_bits : b_bits;
    case WK_OP_CUBE:
        return a_bits * a_bits * a_bits;
    default:
        return 0;
    }
}

#endif
