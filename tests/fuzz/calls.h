// The families of fuzzed calls. Each function makes one call of its family, which the input picks.
#ifndef WICK_TESTS_FUZZ_CALLS_H
#define WICK_TESTS_FUZZ_CALLS_H

#include "fuzz/arguments.h"

wk_tensor *call_creation(void);
wk_tensor *call_elementwise(void);
wk_tensor *call_view(void);
wk_tensor *call_rearranging(void);
wk_tensor *call_reduction(void);
wk_tensor *call_indexing(void);

wk_tensor *call_product(void);
wk_tensor *call_attention(void);
wk_tensor *call_cache(void);
wk_tensor *call_norm(void);
wk_tensor *call_loss(void);
wk_tensor *call_spatial(void);
wk_tensor *call_layer(void);
wk_tensor *call_model(void);

// The product of two sizes, or -1 if that would overflow.
static inline int64_t times(int64_t a, int64_t b) {
    return __builtin_mul_overflow(a, b, &a) ? -1 : a;
}

#endif
