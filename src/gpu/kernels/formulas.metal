// What each elementwise op computes. T is float for f16, bf16 and f32; long for the integers, where unsigned arithmetic
// does the wrapping; or f64's own type. An overload for long comes before the template.
#ifndef WICK_FORMULAS_METAL
#define WICK_FORMULAS_METAL

#include "functions.metal"

struct op_copy {
    template <typename T> static T of(T x) {
        return x;
    }
};

struct op_neg {
    static long of(long x) {
        return long(0 - ulong(x));
    }
    template <typename T> static T of(T x) {
        return -x;
    }
};

struct op_abs {
    static long of(long x) {
        return x < 0 ? op_neg::of(x) : x;
    }
    template <typename T> static T of(T x) {
        return fabs(x);
    }
};

struct op_sign {
    template <typename T> static T of(T x) {
        return x > T(0) ? T(1) : x < T(0) ? T(-1) : T(0);
    }
};

struct op_add {
    static long of(long a, long b) {
        return long(ulong(a) + ulong(b));
    }
    template <typename T> static T of(T a, T b) {
        return a + b;
    }
};

struct op_sub {
    static long of(long a, long b) {
        return long(ulong(a) - ulong(b));
    }
    template <typename T> static T of(T a, T b) {
        return a - b;
    }
};

struct op_mul {
    static long of(long a, long b) {
        return long(ulong(a) * ulong(b));
    }
    template <typename T> static T of(T a, T b) {
        return a * b;
    }
};

struct op_div {
    template <typename T> static T of(T a, T b) {
        return a / b;
    }
};

struct op_square {
    template <typename T> static T of(T x) {
        return op_mul::of(x, x);
    }
};

struct op_cube {
    template <typename T> static T of(T x) {
        return op_mul::of(op_mul::of(x, x), x);
    }
};

struct op_inverse_square {
    template <typename T> static T of(T x) {
        return T(1) / (x * x);
    }
};

struct op_floor {
    static long of(long x) {
        return x;
    }
    template <typename T> static T of(T x) {
        return floor(x);
    }
};

struct op_ceil {
    static long of(long x) {
        return x;
    }
    template <typename T> static T of(T x) {
        return ceil(x);
    }
};

struct op_round {
    static long of(long x) {
        return x;
    }
    template <typename T> static T of(T x) {
        return rint(x);
    }
};

struct op_trunc {
    static long of(long x) {
        return x;
    }
    template <typename T> static T of(T x) {
        return trunc(x);
    }
};

struct op_relu {
    template <typename T> static T of(T x) {
        return x < T(0) ? T(0) : x;
    }
};

struct op_reciprocal {
    template <typename T> static T of(T x) {
        return T(1) / x;
    }
};

struct op_sqrt {
    template <typename T> static T of(T x) {
        return sqrt(x);
    }
};

struct op_rsqrt {
    template <typename T> static T of(T x) {
        return rsqrt(x);
    }
};

struct op_exp {
    template <typename T> static T of(T x) {
        return exp(x);
    }
};

struct op_expm1 {
    template <typename T> static T of(T x) {
        return exp_minus_one(x);
    }
};

struct op_log {
    template <typename T> static T of(T x) {
        return log(x);
    }
};

struct op_log1p {
    template <typename T> static T of(T x) {
        return log_of_one_plus(x);
    }
};

struct op_sin {
    template <typename T> static T of(T x) {
        return sin(x);
    }
};

struct op_cos {
    template <typename T> static T of(T x) {
        return cos(x);
    }
};

struct op_tanh {
    template <typename T> static T of(T x) {
        return hyperbolic_tangent(x);
    }
};

struct op_erf {
    template <typename T> static T of(T x) {
        return error_function(x);
    }
};

struct op_sigmoid {
    template <typename T> static T of(T x) {
        return T(1) / (T(1) + exp(-x));
    }
};

struct op_silu {
    template <typename T> static T of(T x) {
        return quotient_of(x, T(1) + exp(-x));
    }
};

struct op_gelu {
    template <typename T> static T of(T x) {
        return x * normal_distribution(x);
    }
};

// (1 + tanh(u)) / 2 is sigmoid(2u), which loses nothing to cancellation.
struct op_gelu_tanh {
    template <typename T> static T of(T x) {
        const T linear = root_of_8_over_pi<T>();
        return quotient_of(x, T(1) + rough_exp(-x * fma(x * x, linear * T(44715) / T(1000000), linear)));
    }
};

struct op_swiglu {
    template <typename T> static T of(T gate, T up) {
        return op_silu::of(gate) * up;
    }
};

struct op_geglu {
    template <typename T> static T of(T gate, T up) {
        return op_gelu::of(gate) * up;
    }
};

struct op_geglu_tanh {
    template <typename T> static T of(T gate, T up) {
        return op_gelu_tanh::of(gate) * up;
    }
};

struct op_affine {
    template <typename T> static T of(T x, T scale, T shift) {
        return fma(x, scale, shift);
    }
};

struct op_leaky_relu {
    template <typename T> static T of(T x, T slope) {
        return x > T(0) ? x : x * slope;
    }
};

struct op_elu {
    template <typename T> static T of(T x, T alpha) {
        return x > T(0) ? x : exp_minus_one(x) * alpha;
    }
};

struct op_softplus {
    template <typename T> static T of(T x, T beta, T threshold) {
        const T scaled = x * beta;
        return scaled > threshold ? x : (op_relu::of(scaled) + log_of_one_plus(exp(-fabs(scaled)))) / beta;
    }
};

// Whether a truncated division by b, which left `rest`, stopped above the floor.
template <typename T> bool overshoots(T rest, T b) {
    return rest != T(0) && (rest < T(0)) != (b < T(0));
}

// Metal defines integer division only without signs. A divisor of 0, which the kernel reports, leaves the dividend.
struct op_floor_divide {
    static long of(long a, long b) {
        if (b == 0) return a;

        const ulong dividend = ulong(op_abs::of(a));
        const ulong divisor = ulong(op_abs::of(b));
        const bool negative = (a < 0) != (b < 0);
        const ulong quotient = (negative ? dividend + divisor - 1 : dividend) / divisor;
        return long(negative ? 0 - quotient : quotient);
    }
    template <typename T> static T of(T a, T b) {
        const T rest = fmod(a, b);
        const T near = (a - rest) / b - (overshoots(rest, b) ? T(1) : T(0));
        if (b == T(0)) return a / b;
        return near == T(0) ? copysign(T(0), a / b) : floor(near) + (near - floor(near) > T(0.5f) ? T(1) : T(0));
    }
};

struct op_remainder {
    static long of(long a, long b) {
        return op_sub::of(a, op_mul::of(op_floor_divide::of(a, b), b));
    }
    template <typename T> static T of(T a, T b) {
        const T rest = fmod(a, b);
        return overshoots(rest, b) ? rest + b : rest;
    }
};

// Of the integer powers below 0, only those of 1 and -1 are not truncated to 0.
struct op_pow {
    static long of(long base, long exponent) {
        if (exponent < 0 && base != 1 && base != -1) return 0;

        ulong result = 1;
        ulong square = ulong(base);
        for (ulong left = ulong(exponent); left > 0; left /= 2, square *= square)
            if (left % 2 != 0) result *= square;
        return long(result);
    }
    template <typename T> static T of(T base, T exponent) {
        return pow(base, exponent);
    }
};

// Metal's own max and min drop a NaN.
struct op_maximum {
    template <typename T> static T of(T a, T b) {
        return a > b || a != a ? a : b;
    }
};

struct op_minimum {
    template <typename T> static T of(T a, T b) {
        return a < b || a != a ? a : b;
    }
};

struct op_clamp {
    template <typename T> static T of(T x, T low, T high) {
        return op_minimum::of(op_maximum::of(x, low), high);
    }
};

struct op_where {
    template <typename T> static T of(T a, T b, long condition) {
        return condition != 0 ? a : b;
    }
};

struct op_bitwise_not {
    static long of(long x) {
        return ~x;
    }
};

struct op_bitwise_and {
    static long of(long a, long b) {
        return a & b;
    }
};

struct op_bitwise_or {
    static long of(long a, long b) {
        return a | b;
    }
};

struct op_bitwise_xor {
    static long of(long a, long b) {
        return a ^ b;
    }
};

struct op_isnan {
    template <typename T> static bool of(T x) {
        return x != x;
    }
};

struct op_isinf {
    static bool of(long) {
        return false;
    }
    template <typename T> static bool of(T x) {
        return fabs(x) == T(INFINITY);
    }
};

struct op_isfinite {
    template <typename T> static bool of(T x) {
        return !op_isnan::of(x) && !op_isinf::of(x);
    }
};

struct op_logical_not {
    template <typename T> static bool of(T x) {
        return x == T(0);
    }
};

struct op_eq {
    template <typename T> static bool of(T a, T b) {
        return a == b;
    }
};

struct op_ne {
    template <typename T> static bool of(T a, T b) {
        return a != b;
    }
};

struct op_lt {
    template <typename T> static bool of(T a, T b) {
        return a < b;
    }
};

struct op_le {
    template <typename T> static bool of(T a, T b) {
        return a <= b;
    }
};

struct op_gt {
    template <typename T> static bool of(T a, T b) {
        return a > b;
    }
};

struct op_ge {
    template <typename T> static bool of(T a, T b) {
        return a >= b;
    }
};

struct op_logical_and {
    template <typename T> static bool of(T a, T b) {
        return a != T(0) && b != T(0);
    }
};

struct op_logical_or {
    template <typename T> static bool of(T a, T b) {
        return a != T(0) || b != T(0);
    }
};

struct op_logical_xor {
    template <typename T> static bool of(T a, T b) {
        return (a != T(0)) != (b != T(0));
    }
};

#endif
