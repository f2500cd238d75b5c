// Checks that fail the case, and let the test go on.
#ifndef WICK_TESTS_SUPPORT_EXPECT_H
#define WICK_TESTS_SUPPORT_EXPECT_H

#include "support/array.h"

// The dtype, the shape, and each value to within its error. NaN must meet NaN.
void expect_array(wk_tensor *got, const array *wanted);

// The tensor of an uploaded array holds the array's present values, and the gaps around them are as they were.
void expect_storage(const array *wanted);

// `got` is `status`, and the last error holds `words`.
void expect_status(wk_status got, wk_status status, const char *words);

// `got` is an error tensor with this status, whose message holds `words`.
void expect_error(wk_tensor *got, wk_status status, const char *words);

void expect_ok(wk_status got);

#define EXPECT_VALUES(got, dtype, shape, ...) expect_values(got, dtype, shape, (double[]){__VA_ARGS__})
void expect_values(wk_tensor *got, wk_dtype dtype, wk_shape shape, const double *values);

#endif
