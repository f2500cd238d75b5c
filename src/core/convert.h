// Casts between any two dtypes, an element at a time. The kernels keep the casts among f32, f16 and bf16 for SIMD.
#ifndef WICK_CORE_CONVERT_H
#define WICK_CORE_CONVERT_H

#include <wick/tensor.h>

// Converts `count` packed elements as wk_cast describes.
void wk_convert(void *out, wk_dtype out_dtype, const void *in, wk_dtype in_dtype, int64_t count);

#endif
