// Tensors made from a rule, on their own device. wk_empty, wk_zeros and wk_full are in tensor.h.
#ifndef WICK_CREATE_H
#define WICK_CREATE_H

#include <wick/tensor.h>

WK_API wk_tensor *wk_ones(wk_device *device, wk_dtype dtype, wk_shape shape);

// start, start + step and so on, short of `stop`.
WK_API wk_tensor *wk_arange(wk_device *device, wk_dtype dtype, double start, double stop, double step);

// `count` evenly spaced values, the first `start` and the last `stop`.
WK_API wk_tensor *wk_linspace(wk_device *device, wk_dtype dtype, double start, double stop, int64_t count);

WK_API wk_tensor *wk_eye(wk_device *device, wk_dtype dtype, int64_t rows, int64_t columns);

// x [..., rows, columns] with zeros above, or below, a diagonal. The main one is 0, and those above it are positive.
WK_API wk_tensor *wk_tril(wk_tensor *x, int64_t diagonal);
WK_API wk_tensor *wk_triu(wk_tensor *x, int64_t diagonal);

// i64 [..., classes] from `ids` [...]. An id out of range is an error, as in indexing.h.
WK_API wk_tensor *wk_one_hot(wk_tensor *ids, int64_t classes);

#endif
