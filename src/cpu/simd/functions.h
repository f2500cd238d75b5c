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

// 2^n, for n from -126 to 127. -127 gives 0.
INLINE floats power_of_two(words n) {
    return (floats)((n + 127) << 23);
}

// e^(x + extra) = 2^exponent * (1 + fraction), where `extra` is small.
typedef struct exp_parts {
    words exponent;
    floats fraction;
} exp_parts;

INLINE exp_parts split_exp(floats x, floats extra) {
    static const float series[] = {0.00138825295f, 0.00836654287f, 0.0416672006f, 0.166665435f, 0.49999997f};

    // Floats this large are whole numbers, so the sum rounds, and its low bits are the integer.
    const floats rounder = splat(0x1.8p23f);
    const floats shifted = multiply_add(x + extra, splat(1.44269504f), rounder);
    const floats n = shifted - rounder;

    const floats rest = multiply_add(n, splat(-LN2_LOW), multiply_add(n, splat(-LN2_HIGH), x) + extra);
    return (exp_parts){(words)shifted - (words)rounder, multiply_add(rest * rest, polynomial(rest, series, 5), rest)};
}

// Adding this changes no float, so the compiler drops the addition.
INLINE floats nothing(void) {
    return splat(-0.0f);
}

// Scales in two steps, so that results overflow and turn subnormal just where they should.
INLINE floats join_exp(exp_parts parts) {
    const words half = (words)((ints)parts.exponent >> 1);
    const floats scale = power_of_two(half);
    return multiply_add(parts.fraction, scale, scale) * power_of_two(parts.exponent - half);
}

INLINE floats exponential(floats x) {
    return join_exp(split_exp(smaller(splat(89), larger(splat(-105), x)), nothing()));
}

// For softmax: x is at most 0, and results under 2^-126 may be 0.
INLINE floats decay(floats x) {
    const exp_parts parts = split_exp(larger(splat(-88), x), nothing());
    const floats scale = power_of_two(parts.exponent);
    return multiply_add(parts.fraction, scale, scale);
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

// sin(x + quarter_turns * pi / 2), for |x| up to 2^20. The angle is reduced in f64, with pi / 2 in two parts.
INLINE floats turned_sine(floats x, uint32_t quarter_turns) {
    static const float sine_series[] = {-0.000195147601f, 0.00833215658f, -0.166666552f, 1};
    static const float cosine_series[] = {2.43828999e-05f, -0.0013886675f, 0.0416666195f, -0.5f, 1};
    typedef double doubles __attribute__((vector_size(8 * LANES)));

    const doubles wide = __builtin_convertvector(x, doubles);
    const doubles turns = wide * 0.63661977236758134 + 0x1.8p52 - 0x1.8p52;
    const floats rest = __builtin_convertvector(wide - turns * 0x1.921fb544p0 - turns * 0x1.0b4611a626331p-34, floats);
    const words quadrant = (words)(__builtin_convertvector(turns, floats) + 0x1.8p23f) + quarter_turns;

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

// (e^2x - 1) / (e^2x + 1), with the numerator formed without cancellation.
INLINE floats hyperbolic_tangent(floats x) {
    const exp_parts parts = split_exp(smaller(splat(10), magnitude(x)) * 2, nothing());
    const floats scale = power_of_two(parts.exponent);
    const floats excess = multiply_add(parts.fraction, scale, scale - 1);
    return (floats)((words)(excess / (excess + 2)) | ((words)x & 0x80000000));
}

INLINE floats sigmoid(floats x) {
    const floats small = join_exp(split_exp(larger(splat(-105), -magnitude(x)), nothing()));
    return choose(x < 0, small, splat(1)) / (small + 1);
}

INLINE floats silu(floats x) {
    return x * sigmoid(x);
}

// The normal distribution's CDF. Its tail beyond a is e^(-a^2 / 2) times a polynomial in 1 / (1 + 5a / 16).
INLINE floats normal_cdf(floats x) {
    static const float series[] = {0.0353272073f, -0.135798767f, 0.140350863f, -0.00451692892f,
                                   0.105398826f,  0.109673336f,  0.124903202f, 0.124662355f};

    const floats distance = smaller(splat(14.5f), magnitude(x));
    const floats inverse = 1 / multiply_add(distance, splat(0.3125f), splat(1));

    // Rounding a^2 would cost up to 100 ulp, so it goes in as the exact square of a's leading bits and a remainder.
    const floats leading = (floats)((words)distance & 0xfffff000);
    const floats remainder = (leading - distance) * (leading + distance) * 0.5f;
    const floats bell = join_exp(split_exp(leading * leading * -0.5f, remainder));

    const floats tail = polynomial(inverse, series, 8) * inverse * bell;
    return choose(x < 0, tail, 1 - tail);
}

#endif
