// Elementary functions and activations on vectors, good to a few ulp over all of f32. The polynomials are minimax fits
// of the relative error, highest power first.
#ifndef WICK_CPU_SIMD_FUNCTIONS_H
#define WICK_CPU_SIMD_FUNCTIONS_H

#include <math.h>

#include "cpu/simd/simd.h"

// ln 2 in two parts. The first is short enough that its product with any exponent is exact.
static const float LN2_HIGH = 0x1.62e4p-1f;
static const float LN2_LOW = 1.42860682e-6f;

INLINE floats polynomial(floats x, const float *coefficients, int count) {
    floats sum = splat(coefficients[0]);
    UNROLLED for (int i = 1; i < count; i++) sum = multiply_add(sum, x, splat(coefficients[i]));
    return sum;
}

// `size`, which has no sign, with that of x.
INLINE floats with_sign_of(floats x, floats size) {
    return (floats)((words)size | ((words)x & 0x80000000));
}

// Floats this large are whole numbers, so adding it rounds, and the low bits of the sum are the integer.
static const float ROUNDER = 0x1.8p23f;

// 2^n, for a whole n from -126 to 127. -127 gives 0.
INLINE floats power_of_two(floats n) {
    return (floats)((words)(n + (ROUNDER + 127)) << 23);
}

#ifndef HAS_SCALING
// x * 2^n, in two steps, so that results overflow and turn subnormal just where they should.
INLINE floats scale_by(floats x, floats n) {
    const floats half = multiply_add(n, splat(0.5f), splat(ROUNDER)) - ROUNDER;
    return x * power_of_two(half) * power_of_two(n - half);
}
#endif

// a * b + c where the sum cancels, and so needs all the bits of the product.
INLINE floats exact_multiply_add(floats a, floats b, floats c) {
    if (FUSED) return multiply_add(a, b, c);

    for (int i = 0; i < LANES; i++) c[i] = (float)((double)a[i] * b[i] + c[i]);
    return c;
}

// e^x is 2^exponent * e^rest, where |rest| is at most ln 2 / 2.
INLINE floats exponent_of(floats x) {
    return multiply_add(x, splat(1.44269504f), splat(ROUNDER)) - ROUNDER;
}

INLINE floats rest_of(floats x, floats exponent) {
    return multiply_add(exponent, splat(-LN2_LOW), multiply_add(exponent, splat(-LN2_HIGH), x));
}

// (e^rest - 1) / rest.
INLINE floats growth_rate(floats rest) {
    static const float series[] = {0.00138825295f, 0.00836654287f, 0.0416672006f, 0.166665435f, 0.49999997f, 1};
    return polynomial(rest, series, 6);
}

INLINE floats exp_of_rest(floats rest) {
    return multiply_add(growth_rate(rest), rest, splat(1));
}

// For x up to 89.
INLINE floats bounded_exponential(floats x) {
    x = larger(splat(-105), x);
    const floats exponent = exponent_of(x);
    return scale_by(exp_of_rest(rest_of(x, exponent)), exponent);
}

INLINE floats exponential(floats x) {
    return bounded_exponential(smaller(splat(89), x));
}

// e^x - 1 without cancellation, for |x| up to 88.
INLINE floats bounded_excess(floats x) {
    const floats exponent = exponent_of(x);
    const floats rest = rest_of(x, exponent);
    const floats scale = power_of_two(exponent);
    return multiply_add(growth_rate(rest), rest * scale, scale - 1);
}

INLINE floats exponential_minus_one(floats x) {
    const floats near = choose(x == 0, x, bounded_excess(larger(splat(-20), x)));
    return any(x > 88) ? choose(x > 88, exponential(x), near) : near;
}

// For softmax: x is at most 0, and results under 2^-126 may be 0, which spares masked scores a slow underflow.
INLINE floats decay(floats x) {
    x = larger(splat(-88), x);
    const floats exponent = exponent_of(x);
    return exp_of_rest(rest_of(x, exponent)) * power_of_two(exponent);
}

// With x = 2^n * m and m near 1, ln m = 2 atanh((m - 1) / (m + 1)).
INLINE floats logarithm(floats x) {
    static const float series[] = {2.0f / 9, 2.0f / 7, 2.0f / 5, 2.0f / 3};

    const ints subnormal = x < 0x1p-126f;
    const words bits = (words)choose(subnormal, x * 0x1p23f, x);
    const ints shift = (ints)(bits - wk_float_bits(0.70710678f)) >> 23;
    const floats n = __builtin_convertvector(shift - (subnormal & 23), floats);

    const floats excess = (floats)(bits - ((words)shift << 23)) - 1;
    const floats ratio = excess / (excess + 2);
    const floats square = ratio * ratio;
    const floats of_m = multiply_add(ratio, square * polynomial(square, series, 4) - excess, excess);
    const floats result = multiply_add(n, splat(LN2_HIGH), multiply_add(n, splat(LN2_LOW), of_m));

    const floats at_edges = choose(x == 0, splat(-INFINITY), choose(x < 0, splat(NAN), x));
    return choose((x > 0) & (x < INFINITY), result, at_edges);
}

// The second term makes up for what rounding 1 + x lost.
INLINE floats logarithm_of_one_plus(floats x) {
    const floats sum = x + 1;
    const floats lost = choose((sum > 0) & (sum < INFINITY), (x - (sum - 1)) / sum, splat(0));
    return choose(sum == 1, x, logarithm(sum) + lost);
}

// sin(x + quarter_turns * pi / 2), for |x| up to 2^20. The angle is reduced in f64, with pi / 2 in two parts.
INLINE floats turned_sine(floats x, uint32_t quarter_turns) {
    static const float sine_series[] = {-0.000195147601f, 0.00833215658f, -0.166666552f, 1};
    static const float cosine_series[] = {2.43828999e-05f, -0.0013886675f, 0.0416666195f, -0.5f, 1};
    typedef double doubles __attribute__((vector_size(8 * LANES)));

    const doubles wide = __builtin_convertvector(x, doubles);
    const doubles turns = wide * 0.63661977236758134 + 0x1.8p52 - 0x1.8p52;
    const floats rest = __builtin_convertvector(wide - turns * 0x1.921fb544p0 - turns * 0x1.0b4611a626331p-34, floats);
    const words quadrant = (words)(__builtin_convertvector(turns, floats) + ROUNDER) + quarter_turns;

    const floats square = rest * rest;
    const floats value =
        choose((quadrant & 1) != 0, polynomial(square, cosine_series, 5), rest * polynomial(square, sine_series, 4));
    return (floats)((words)value ^ (quadrant & 2) << 30);
}

INLINE floats sine_or_cosine(floats x, bool cosine) {
    floats result = turned_sine(x, cosine);

    const ints huge = magnitude(x) > 0x1p20f;
    if (any(huge))
        for (int i = 0; i < LANES; i++)
            if (huge[i]) result[i] = cosine ? cosf(x[i]) : sinf(x[i]);
    return result;
}

// (e^2x - 1) / (e^2x + 1).
INLINE floats hyperbolic_tangent(floats x) {
    const floats excess = bounded_excess(smaller(splat(10), magnitude(x)) * 2);
    return with_sign_of(x, magnitude(excess / (excess + 2)));
}

// Under 1, x plus an odd polynomial. From there on, 1 - 2^p, where p is a polynomial in |x| - 1.
INLINE floats error_function(floats x) {
    static const float near_series[] = {7.85382363e-05f, -0.000801018323f, 0.00518832682f, -0.026853811f,
                                        0.112835854f,    -0.37612626f,     0.128379166f};
    static const float far_series[] = {0.00026772861f, -0.00263460469f, 0.0142695531f, -0.0598728471f,
                                       -1.2163626f,    -3.80722427f,    -2.66841674f};

    const floats size = smaller(splat(4), magnitude(x));
    const floats near = multiply_add(polynomial(size * size, near_series, 7), size, size);
    const floats far = 1 - bounded_exponential(polynomial(size - 1, far_series, 7) * (float)M_LN2);
    return with_sign_of(x, magnitude(choose(size >= 1, far, near)));
}

INLINE floats sigmoid(floats x) {
    const floats small = bounded_exponential(-magnitude(x));
    return choose(x < 0, small, splat(1)) / (small + 1);
}

INLINE floats silu(floats x) {
    return x * sigmoid(x);
}

// e^(-x^2 / 2), as a power of two, which takes a third fewer steps than `decay`. It is 0 at BELL_EDGE, the largest |x|.
static const float BELL_EDGE = 13.27f;

INLINE floats bell(floats x) {
    static const float series[] = {0.00132647273f, 0.00967151299f, 0.0555073358f, 0.240222424f, 0.693147004f, 1};

    const floats scaled = x * (float)(-M_LOG2E / 2);
    const floats biased = multiply_add(scaled, x, splat(ROUNDER + 127));
    const floats rest = multiply_add(scaled, x, (ROUNDER + 127) - biased);
    return polynomial(rest, series, 6) * (floats)((words)biased << 23);
}

// The normal distribution's tail beyond a is e^(-a^2 / 2) times a polynomial in a / (a + 4). `below` is -a.
INLINE floats normal_tail(floats below) {
    static const float series[] = {0.0945639238f, -0.304948658f, 0.144051775f, 0.863824248f,
                                   -2.10578132f,  2.40421486f,   -1.59576988f, 0.5f};
    return polynomial(below / (below - 4), series, 8) * bell(below);
}

// max(x, 0) - |x| * tail, which is good to 1 ulp of x and, however small the result, to 2e-5 of it.
INLINE floats gelu(floats x) {
    const floats below = larger(splat(-BELL_EDGE), -magnitude(x));
    return multiply_add(smaller(x, below), normal_tail(below), larger(splat(-0.0f), x));
}

#endif
