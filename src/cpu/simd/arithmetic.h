// Rounding, remainders and powers on vectors. The first two are exact.
#ifndef WICK_CPU_SIMD_ARITHMETIC_H
#define WICK_CPU_SIMD_ARITHMETIC_H

#include "cpu/simd/functions.h"

// 1 where the comparison held, else 0.
INLINE floats truth(ints mask) {
    return (floats)(mask & (ints)splat(1));
}

// Halves go to the even side. From 2^23 on every float is whole, so a sum that reaches it rounds.
INLINE floats round_to_even(floats x) {
    const floats size = magnitude(x);
    return with_sign_of(x, choose(size < 0x1p23f, size + 0x1p23f - 0x1p23f, size));
}

INLINE floats round_down(floats x) {
    const floats nearest = round_to_even(x);
    return nearest - truth(nearest > x);
}

INLINE floats round_toward_zero(floats x) {
    return with_sign_of(x, round_down(magnitude(x)));
}

// C's fmod. A rounded quotient under 2^23 is at most one too large, and leaves a rest that a float holds.
INLINE floats truncated_remainder(floats a, floats b) {
    const floats divisor = magnitude(b);
    const floats quotient = round_down(magnitude(a) / divisor);
    const floats rest = exact_multiply_add(-quotient, divisor, magnitude(a));
    floats result = with_sign_of(a, choose(rest < 0, rest + divisor, rest));

    const ints hard = (quotient >= 0x1p23f) | (divisor == INFINITY);
    if (any(hard))
        for (int i = 0; i < LANES; i++)
            if (hard[i]) result[i] = fmodf(a[i], b[i]);
    return result;
}

// Where a truncated division by b, which left `rest`, stopped above the floor.
INLINE ints overshoots(floats rest, floats b) {
    return (rest != 0) & ((rest < 0) ^ (b < 0));
}

INLINE floats floored_remainder(floats a, floats b) {
    const floats rest = truncated_remainder(a, b);
    return choose(overshoots(rest, b), rest + b, rest);
}

// The quotient that goes with that remainder. The floor of a / b would be one too large wherever a / b rounds up to it.
INLINE floats floored_quotient(floats a, floats b) {
    const floats rest = truncated_remainder(a, b);
    const floats near = (a - rest) / b - truth(overshoots(rest, b));
    const floats below = round_down(near);
    const floats whole = below + truth(near - below > 0.5f);
    return choose(b == 0, a / b, choose(near == 0, with_sign_of(a / b, splat(0)), whole));
}

// 2^(exponent * log2 |base|), in f64, since the product magnifies the logarithm's error up to 128 times. The series
// are Taylor's. The C library takes zeros, infinities, NaN and results near the ends of the range.
INLINE floats raise_to(floats base, floats exponent) {
    typedef double doubles __attribute__((vector_size(8 * LANES)));
    const floats size = magnitude(base);
    const ints shift = (ints)((words)size - wk_float_bits(0.70710678f)) >> 23;
    const doubles mantissa = __builtin_convertvector((floats)((words)size - ((words)shift << 23)), doubles);

    const doubles ratio = (mantissa - 1) / (mantissa + 1);
    doubles series = {0};
    UNROLLED for (int power = 13; power > 0; power -= 2) series = series * (ratio * ratio) + 2 * M_LOG2E / power;
    const doubles bits =
        (series * ratio + __builtin_convertvector(shift, doubles)) * __builtin_convertvector(exponent, doubles);

    const doubles whole_bits = bits + 0x1.8p52 - 0x1.8p52;
    const doubles rest = (bits - whole_bits) * M_LN2;
    doubles growth = {0};
    double coefficient = 1.0 / 362880;
    UNROLLED for (int power = 9; power >= 0; coefficient *= power--) growth = growth * rest + coefficient;

    const floats scale = __builtin_convertvector(whole_bits, floats);
    floats result = __builtin_convertvector(growth, floats) * power_of_two(scale);
    const floats sign = choose(round_to_even(exponent * 0.5f) * 2 == exponent, splat(1), splat(-1));
    result = choose(base < 0, result * choose(round_to_even(exponent) == exponent, sign, splat(NAN)), result);

    const ints hard = ~((size >= 0x1p-126f) & (size < INFINITY) & (magnitude(scale) < 126));
    if (any(hard))
        for (int i = 0; i < LANES; i++)
            if (hard[i]) result[i] = powf(base[i], exponent[i]);
    return result;
}

#endif
