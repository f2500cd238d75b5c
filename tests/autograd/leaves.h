// What the tests of autograd share. Their expected values are derivatives worked out by hand.
#ifndef WICK_TESTS_AUTOGRAD_LEAVES_H
#define WICK_TESTS_AUTOGRAD_LEAVES_H

#include <wick/autograd.h>

#include "support/expect.h"

static inline wk_tensor *constant(float a, float b, float c) {
    return wk_from_data(device, WK_F32, WK_SHAPE(3), (float[]){a, b, c});
}

static inline wk_tensor *leaf(float a, float b, float c) {
    return wk_requires_grad_(constant(a, b, c), true);
}

static inline wk_tensor *total(wk_tensor *x) {
    return wk_sum(x, WK_ALL_AXES, false);
}

static inline size_t used_bytes(void) {
    return wk_device_memory(device, WK_MEMORY_USED);
}

#define EXPECT_THREE(got, ...) EXPECT_VALUES(got, WK_F32, WK_SHAPE(3), __VA_ARGS__)
#define EXPECT_GRAD(tensor, ...) EXPECT_THREE(wk_grad(tensor), __VA_ARGS__)
#define RETAIN_GRAPH WK_OPTIONS(wk_backward_options, .retain_graph = true)

#endif
