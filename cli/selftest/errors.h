// How far f32 arithmetic may stray from an exact result. Ops compute in f32 and round once to their dtype, so a right
// result is what some number within these bounds rounds to.
#ifndef WICK_CLI_SELFTEST_ERRORS_H
#define WICK_CLI_SELFTEST_ERRORS_H

#include <float.h>
#include <math.h>

#include <wick/wick.h>

// The relative error of one rounding to f32, and of a function: the 4 units in the last place that Metal allows.
#define ROUNDING 0x1p-24
#define FUNCTION_ERROR (8 * ROUNDING)

// The error of a sum of `count` products in any order, relative to the sum of their magnitudes. Roundings of either
// sign grow as the root of their number.
static inline double sum_error(int64_t count) {
    return (4 + sqrt((double)count)) * ROUNDING;
}

// The relative error of exp(x) for x up to `reach`, which magnifies the roundings in x.
static inline double exponential_error(double reach) {
    return FUNCTION_ERROR + 2 * ROUNDING * reach;
}

// The relative error of a value that is stored in `dtype` on its way to a result.
static inline double storage_error(wk_dtype dtype) {
    return dtype == WK_BF16 ? 0x1p-8 : dtype == WK_F16 ? 0x1p-11 : ROUNDING;
}

// A share of each element's magnitude. What is too small to be a normal f32 may be flushed to zero.
static inline wk_tensor *share_of(wk_tensor *x, double share) {
    return wk_affine(wk_abs(x), share, FLT_MIN);
}

#endif
