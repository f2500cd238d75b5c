// Views, which share their source's memory, and copies. Negative axes count from the end.
#ifndef WICK_VIEWS_H
#define WICK_VIEWS_H

#include <wick/tensor.h>

// The same elements in a new shape, where one size may be -1. A view if the strides allow it, else a copy.
WK_API wk_tensor *wk_reshape(wk_tensor *x, wk_shape shape);

WK_API wk_tensor *wk_transpose(wk_tensor *x, int axis0, int axis1);

// Axis i of the result is axis `axes[i]` of x: wk_permute(x, WK_SHAPE(0, 2, 1)).
WK_API wk_tensor *wk_permute(wk_tensor *x, wk_shape axes);

// `length` entries of an axis from `start`, which may be negative.
WK_API wk_tensor *wk_narrow(wk_tensor *x, int axis, int64_t start, int64_t length);

// Python's start:stop:step on an axis. The bounds are clamped, and the step is positive.
WK_API wk_tensor *wk_slice(wk_tensor *x, int axis, int64_t start, int64_t stop, int64_t step);

// One entry of an axis, without that axis.
WK_API wk_tensor *wk_select(wk_tensor *x, int axis, int64_t index);

// Removes an axis if its size is 1.
WK_API wk_tensor *wk_squeeze(wk_tensor *x, int axis);

// Inserts an axis of size 1.
WK_API wk_tensor *wk_unsqueeze(wk_tensor *x, int axis);

// Broadcasts to `shape`, where -1 keeps an axis's size.
WK_API wk_tensor *wk_expand(wk_tensor *x, wk_shape shape);

// x itself if it is packed and row-major, else a copy that is.
WK_API wk_tensor *wk_contiguous(wk_tensor *x);

// Always a new, contiguous copy.
WK_API wk_tensor *wk_clone(wk_tensor *x);

// x itself if it has the dtype, else a converted copy. Floats round to nearest even and truncate to integers;
// integers wrap; any value but zero is true. A float outside the integer's range gives an unspecified value.
WK_API wk_tensor *wk_cast(wk_tensor *x, wk_dtype dtype);

// x itself if it is on the device, else a contiguous copy there.
WK_API wk_tensor *wk_to(wk_tensor *x, wk_device *device);

// wk_to for values that neither side will write again, such as weights. Where it can, an Apple GPU then reads memory
// from wk_wrap or a mapped file in place, and keeps it alive.
WK_API wk_tensor *wk_share(wk_tensor *x, wk_device *device);

// PyTorch's copy_: writes `source`, broadcast, cast and moved as needed, into `destination`, and returns
// `destination`. The two may overlap. Fails if `destination` is a broadcast view.
WK_API wk_tensor *wk_copy_(wk_tensor *destination, wk_tensor *source);

#endif
