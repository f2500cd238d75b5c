// The slowest of the C library's functions, on vectors of f64, good to 3 ulp but for GELU's tail. The polynomials
// are Chebyshev fits, highest power first.
#ifndef WICK_CPU_SIMD_F64_FUNCTIONS_H
#define WICK_CPU_SIMD_F64_FUNCTIONS_H

#include <math.h>

#include "cpu/simd/simd.h"

enum { F64_LANES = LANES / 2 };

// Doubles this large are whole numbers, so adding it rounds, and the low bits of the sum are the integer.
static const double F64_ROUNDER = 0x1.8p52;

INLINE f64s splat_f64(double x) {
    return x - (f64s){0};
}

// Touches nothing from index `end` on, and gives zeros there.
INLINE f64s load_f64s(const double *base, int64_t index, int64_t end) {
    return (f64s)load_until(WK_F32, base, 2 * index, 2 * end);
}

INLINE void store_f64s(double *base, int64_t index, int64_t end, f64s value) {
    store_until(WK_F32, base, 2 * index, 2 * end, (floats)value);
}

INLINE f64s choose_f64(long_ints mask, f64s yes, f64s no) {
    return (f64s)choose((ints)mask, (floats)yes, (floats)no);
}

// The first `count` lanes of x, and `filler` in the others.
INLINE f64s first_f64s(f64s x, int64_t count, double filler) {
    return count >= F64_LANES ? x : choose_f64((long_ints)(lane_numbers() < 2 * (int32_t)count), x, splat_f64(filler));
}

INLINE f64s magnitude_f64(f64s x) {
    return (f64s)((long_ints)x & INT64_MAX);
}

INLINE f64s with_sign_of_f64(f64s x, f64s size) {
    return (f64s)((long_ints)magnitude_f64(size) | ((long_ints)x & INT64_MIN));
}

// NaN stays.
INLINE f64s at_most(f64s x, double limit) {
    return choose_f64(x > limit, splat_f64(limit), x);
}

INLINE f64s polynomial_f64(f64s x, const double *coefficients, int count) {
    f64s sum = splat_f64(coefficients[0]);
    UNROLLED for (int i = 1; i < count; i++) sum = multiply_add_f64(sum, x, splat_f64(coefficients[i]));
    return sum;
}

INLINE f64s nearest_multiple(f64s x, double inverse) {
    return multiply_add_f64(x, splat_f64(inverse), splat_f64(F64_ROUNDER)) - F64_ROUNDER;
}

// 2^n, for a whole n from -1022 to 1023.
INLINE f64s power_of_two_f64(f64s n) {
    return (f64s)((word_pairs)(n + (F64_ROUNDER + 1023)) << 52);
}

// e^x / 2^exponent - 1, where the exponent is the nearest. Its product with the first part of ln 2 is exact.
INLINE f64s excess_f64(f64s x, f64s exponent) {
    static const double series[] = {2.0914686968086876e-09,
                                    2.5105217004720745e-08,
                                    2.75572736431103e-07,
                                    2.7557255400206422e-06,
                                    2.4801587325547743e-05,
                                    0.00019841269874820627,
                                    0.0013888888888883748,
                                    0.008333333333326136,
                                    0.04166666666666667,
                                    0.1666666666666667,
                                    0.5};

    const f64s rough = multiply_add_f64(exponent, splat_f64(-0x1.62e42fefa2p-1), x);
    const f64s rest = multiply_add_f64(exponent, splat_f64(-0x1.9ef35793c7673p-41), rough);
    return multiply_add_f64(polynomial_f64(rest, series, 11), rest * rest, rest);
}

// It scales in two steps, so that results overflow and turn subnormal just where they should.
INLINE f64s exponential_f64(f64s x) {
    x = with_sign_of_f64(x, at_most(magnitude_f64(x), 750));
    const f64s exponent = nearest_multiple(x, M_LOG2E);
    const f64s half = nearest_multiple(exponent, 0.5);
    return (excess_f64(x, exponent) + 1) * power_of_two_f64(half) * power_of_two_f64(exponent - half);
}

// With e = e^-2|x| - 1, it is -e / (e + 2). From 0.55 on, 1 - 2 / (e^2|x| + 1) loses less.
INLINE f64s hyperbolic_tangent_f64(f64s x) {
    const f64s size = at_most(magnitude_f64(x), 20);
    const long_ints is_far = size > 0.55;
    const f64s power = choose_f64(is_far, size, -size) * 2;
    const f64s exponent = nearest_multiple(power, M_LOG2E);
    const f64s scale = power_of_two_f64(exponent);
    const f64s excess = multiply_add_f64(excess_f64(power, exponent), scale, scale - 1);
    const f64s ratio = choose_f64(is_far, splat_f64(2), excess) / (excess + 2);
    return with_sign_of_f64(x, choose_f64(is_far, 1 - ratio, ratio));
}

// 1 - erf, for a size with no sign: e^(-size^2) / (1 + 2 size), times a polynomial in (size - 4) / (size + 4). The
// square's rounding costs a result under 2^-n about n / 2 ulp more.
INLINE f64s error_tail_f64(f64s size) {
    static const double series[] = {
        -8.906208663934622e-09,  -9.456271524915692e-09, 1.0181247475149971e-07,  5.883230632914435e-08,
        -8.187662562915786e-07,  3.0994402010831546e-07, 5.706827475068264e-06,   -1.1232086023404734e-05,
        -2.4398609353512906e-05, 0.00015062567141369432, -0.00019925669640425623, -0.0007577743061693371,
        0.005031969952329153,    -0.016197733895959854,  0.03716751554242076,     -0.06633036582729279,
        0.09373283499798463,     -0.10103906603558063,   0.06809705425470212,     0.015379652102606133,
        -0.13962111684056255,    0.23299511862555256};

    size = at_most(size, 28);
    const f64s ratio = multiply_add_f64(size / (size + 4), splat_f64(2), splat_f64(-1));
    return (polynomial_f64(ratio, series, 22) + 1) / (2 * size + 1) * exponential_f64(-size * size);
}

INLINE f64s error_function_f64(f64s x) {
    static const double series[] = {5.957176147748911e-11,   -1.1372848856791674e-09, 1.4659775274047436e-08,
                                    -1.6350312701054695e-07, 1.6461000484121368e-06,  -1.4925595266831182e-05,
                                    0.0001205533111164271,   -0.000854832698083379,   0.0052239776248180145,
                                    -0.026866170645076792,   0.11283791670954879,     -0.3761263890318375,
                                    0.1283791670955126};

    const f64s size = magnitude_f64(x);
    const f64s near = multiply_add_f64(polynomial_f64(size * size, series, 13), size, size);
    return with_sign_of_f64(x, any((ints)(size >= 1)) ? choose_f64(size >= 1, 1 - error_tail_f64(size), near) : near);
}

INLINE f64s gelu_f64(f64s x) {
    const f64s tail = error_tail_f64(magnitude_f64(x) * M_SQRT1_2) / 2;
    return x * choose_f64(x < 0, tail, 1 - tail);
}

// The angle is reduced with pi / 2 in three parts. The C library takes huge ones, and those of which little is left.
INLINE f64s sine_or_cosine_f64(f64s x, bool cosine) {
    static const double quarter[] = {0x1.921fb544p0, 0x1.0b4611a6p-34, 0x1.3198a2e037073p-69};
    static const double sine_series[] = {-7.586685070091267e-13, 1.605853141458901e-10,  -2.5052106231157904e-08,
                                         2.7557319219335453e-06, -0.0001984126984126506, 0.008333333333333331,
                                         -0.16666666666666666};
    static const double cosine_series[] = {-1.1367978191553177e-11,
                                           2.0875886390883725e-09,
                                           -2.755731556415141e-07,
                                           2.480158729368715e-05,
                                           -0.0013888888888880767,
                                           0.04166666666666664,
                                           -0.5};

    const f64s turns = nearest_multiple(x, M_2_PI);
    const f64s rough = multiply_add_f64(turns, splat_f64(-quarter[0]), x);
    const f64s rest = rough - turns * quarter[1];
    const f64s lost = (rough - rest) - turns * quarter[1] - turns * quarter[2];

    const f64s square = rest * rest;
    const f64s even = multiply_add_f64(polynomial_f64(square, cosine_series, 7), square, -rest * lost) + 1;
    const f64s bend = multiply_add_f64(polynomial_f64(square, sine_series, 7) * square, rest, lost * even);
    const f64s odd = with_sign_of_f64(rest, rest + bend);
    const word_pairs quadrant = (word_pairs)(turns + F64_ROUNDER) + (uint64_t)cosine;
    f64s result = (f64s)((word_pairs)choose_f64((quadrant & 1) != 0, even, odd) ^ (quadrant & 2) << 62);

    const long_ints hard = (magnitude_f64(x) > 0x1p20) | ((turns != 0) & (square < 0x1p-40));
    if (any((ints)hard))
        for (int i = 0; i < F64_LANES; i++)
            if (hard[i]) result[i] = cosine ? cos(x[i]) : sin(x[i]);
    return result;
}

#endif
