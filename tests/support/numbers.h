// Each dtype's values as doubles, worked out from the formats' definitions and not by the library's conversions.
#ifndef WICK_TESTS_SUPPORT_NUMBERS_H
#define WICK_TESTS_SUPPORT_NUMBERS_H

#include <wick/tensor.h>

bool is_float(wk_dtype dtype);

// What a cast makes of `value`: floats round to nearest even, integers truncate and wrap, and bool is 0 or 1.
double round_to(wk_dtype dtype, double value);

double load_number(wk_dtype dtype, const void *elements, int64_t index);

// `value` must be one that the dtype holds.
void store_number(wk_dtype dtype, void *elements, int64_t index, double value);

#endif
