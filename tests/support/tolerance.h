// Every tolerance of the op tests.
//
// An op computes in f32 and rounds once to its dtype. So a reference gives an exact value with a bound on the f32
// error, and a right result is what some number within that bound rounds to. For f16 and bf16 that is nearly always a
// single value.
#ifndef WICK_TESTS_SUPPORT_TOLERANCE_H
#define WICK_TESTS_SUPPORT_TOLERANCE_H

#include <float.h>
#include <math.h>

#include "support/array.h"

// The relative error of one rounding to f32.
static const double ROUNDING = 0x1p-24;

// A function, or a short formula: 4 units in the last place, as Metal allows its precise functions. A result too
// small to be a normal f32 may be flushed to zero.
static inline double function_error(double value) {
    return 8 * ROUNDING * fabs(value) + FLT_MIN;
}

// The relative error of exp(x), which magnifies the roundings in its argument x times.
static inline double exponential_error(double x) {
    return function_error(1) + 2 * ROUNDING * fmin(fabs(x), FLT_MAX_EXP);
}

// A sum, in any order, of `count` products whose absolute values add up to `magnitude`. Roundings of either sign
// grow as the root of their number.
static inline double sum_error(int64_t count, double magnitude) {
    return (4 + sqrt((double)count)) * ROUNDING * magnitude;
}

// Attention alone may round on the way: matrix units take its weights, from 0 to 1, in the operands' dtype.
static inline double attention_weight_error(wk_dtype dtype, double weight) {
    if (dtype == WK_F16) return 0x1p-11 * weight + 0x1p-25;
    return dtype == WK_BF16 ? 0x1p-8 * weight : 0;
}

// They take the gradients of its scores so too. In f16 those are first made up to 64 times smaller, to stay in range.
static inline double attention_change_error(wk_dtype dtype, double change) {
    return 64 * attention_weight_error(dtype, change / 64);
}

// cap * tanh(score / cap): four roundings on the way in and out, and a tanh that a GPU makes from an exponential, whose
// error is then absolute.
static inline double softcap_error(double cap, double capped) {
    return 4 * ROUNDING * (cap + fabs(capped)) + function_error(capped);
}

// Adding a mask to a score, with two more roundings for a change to base 2. A huge mask swallows no more than the
// score, and the row's maximum is then taken off first, so that only exponents within f32's range are rounded.
static inline double mask_error(double mask, double sum) {
    return mask == 0 ? 0 : fmin(3 * ROUNDING * fabs(sum), fabs(sum - mask) + function_error(FLT_MAX_EXP));
}

// Sets an element to what `exact` rounds to, and its error to how much further a number within `error` can round.
static inline void set_result(array *result, int64_t index, double exact, double error) {
    const double value = round_to(result->dtype, exact);
    result->values[index] = value;
    if (!is_float(result->dtype) || !isfinite(exact) || error == 0) return;

    const double above = round_to(result->dtype, exact + error) - value;
    const double below = value - round_to(result->dtype, exact - error);
    result->errors[index] = fmax(above, below);
}

#endif
