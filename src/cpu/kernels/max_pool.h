// Max pooling with neighbouring windows of a row in the lanes, for the floats. resample.c and pool_gradient.c have
// the forms that take anything.
#ifndef WICK_CPU_KERNELS_MAX_POOL_H
#define WICK_CPU_KERNELS_MAX_POOL_H

#include "cpu/kernels/runs.h"

// The taps of a window, or the windows of a tap, that lie within the input.
typedef struct range {
    int64_t first;
    int64_t end;
} range;

// Which of `count` positions, `step` apart from `start` on, lie from 0 to below `size`.
static inline range within(int64_t start, int64_t step, int64_t count, int64_t size) {
    if (start >= 0 && start + (count - 1) * step < size) return (range){0, count};
    return (range){start < 0 ? divide_up(-start, step) : 0,
                   start < size ? least(count, divide_up(size - start, step)) : 0};
}

// As in PyTorch, the first of the largest values wins, or the last NaN.
INLINE ints beats(floats value, floats best) {
    return (value > best) | is_nan(value);
}

// Whether the windows along a row are close and short enough for the two routines below.
static inline bool has_close_windows(wk_dtype dtype, wk_sliding across) {
    enum { MOST_STRIDE = 16, MOST_REACH = 64 };
    return is_float(dtype) && across.stride <= MOST_STRIDE && (across.kernel - 1) * across.dilation < MOST_REACH &&
           across.padding < MOST_REACH;
}

wk_status ISA(max_pool)(const wk_call *call);

// For planes of under 2^30 pixels.
wk_status ISA(max_pool_gradient)(const wk_call *call);

#endif
