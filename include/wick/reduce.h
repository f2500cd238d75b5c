// Reductions, running sums and softmax. Write the axes as WK_AXES(0, -1); an empty list, WK_ALL_AXES, means all of
// them. With `keepdim` they stay, with size 1. f16 and bf16 are accumulated in f32 and rounded once.
#ifndef WICK_REDUCE_H
#define WICK_REDUCE_H

#include <wick/tensor.h>

// Integers and bool give i64.
WK_API wk_tensor *wk_sum(wk_tensor *x, wk_shape axes, bool keepdim);
WK_API wk_tensor *wk_prod(wk_tensor *x, wk_shape axes, bool keepdim);

// None of the axes may have size 0. Any NaN gives NaN. These are PyTorch's amax and amin.
WK_API wk_tensor *wk_max(wk_tensor *x, wk_shape axes, bool keepdim);
WK_API wk_tensor *wk_min(wk_tensor *x, wk_shape axes, bool keepdim);

// These give bool, and take any value but zero as true.
WK_API wk_tensor *wk_any(wk_tensor *x, wk_shape axes, bool keepdim);
WK_API wk_tensor *wk_all(wk_tensor *x, wk_shape axes, bool keepdim);

// On floats. The variance is divided by the count less `correction`, which is 1 by default in PyTorch.
WK_API wk_tensor *wk_mean(wk_tensor *x, wk_shape axes, bool keepdim);
WK_API wk_tensor *wk_var(wk_tensor *x, wk_shape axes, double correction, bool keepdim);
WK_API wk_tensor *wk_std(wk_tensor *x, wk_shape axes, double correction, bool keepdim);

// log(sum(exp(x))), without overflow. Integers and bool give f32.
WK_API wk_tensor *wk_logsumexp(wk_tensor *x, wk_shape axes, bool keepdim);

// The vector norm of order p, on floats. An order of 0 counts what is not zero, and the two infinities give the largest
// and the smallest magnitude. For a negative or infinite order, none of the axes may have size 0.
WK_API wk_tensor *wk_norm(wk_tensor *x, double p, wk_shape axes, bool keepdim);

// The i64 index of the largest or smallest value along an axis, which must not be empty. The first NaN wins, and then
// the first of equals. On a GPU the axis may have up to 2^32 - 2 entries.
WK_API wk_tensor *wk_argmax(wk_tensor *x, int axis, bool keepdim);
WK_API wk_tensor *wk_argmin(wk_tensor *x, int axis, bool keepdim);

// Running sums along an axis. Integers and bool give i64.
WK_API wk_tensor *wk_cumsum(wk_tensor *x, int axis);

// On floats, along an axis. A row that is all -inf, or that holds NaN or +inf, gives NaN.
WK_API wk_tensor *wk_softmax(wk_tensor *x, int axis);
WK_API wk_tensor *wk_log_softmax(wk_tensor *x, int axis);

#endif
