// Joining, cutting and rearranging tensors of any dtype. Negative axes count from the end.
#ifndef WICK_SHAPES_H
#define WICK_SHAPES_H

#include <wick/tensor.h>

// Merges the axes from `first` to `last`. A view if the strides allow it, else a copy.
WK_API wk_tensor *wk_flatten(wk_tensor *x, int first, int last);

// A view of every window of `size` along an axis, `step` apart. The windows' own axis comes last.
WK_API wk_tensor *wk_unfold(wk_tensor *x, int axis, int64_t size, int64_t step);

// A view with the given strides and offset, in elements, from x's first. It must stay within x's storage.
WK_API wk_tensor *wk_as_strided(wk_tensor *x, wk_shape shape, wk_shape strides, int64_t offset);

// Fills `parts` with `count` views whose `sizes` along the axis add up to x's. On failure they are error tensors.
WK_API wk_status wk_split(wk_tensor *x, int axis, const int64_t *sizes, int count, wk_tensor **parts);

// The rest make new tensors.

// Joins along an existing axis, or along a new one, with type promotion.
WK_API wk_tensor *wk_cat(wk_tensor *const *tensors, int count, int axis);
WK_API wk_tensor *wk_stack(wk_tensor *const *tensors, int count, int axis);

// Tiles x so many times along each axis. Extra counts make leading axes.
WK_API wk_tensor *wk_repeat(wk_tensor *x, wk_shape counts);

WK_API wk_tensor *wk_flip(wk_tensor *x, wk_shape axes);

// Moves the entries of each axis on by its shift, wrapping round. With no axes, one shift rolls x as if it were flat.
WK_API wk_tensor *wk_roll(wk_tensor *x, wk_shape shifts, wk_shape axes);

typedef enum wk_pad_mode {
    WK_PAD_CONSTANT = 0,
    WK_PAD_REFLECT = 1,
    WK_PAD_REPLICATE = 2,
    WK_PAD_CIRCULAR = 3,
} wk_pad_mode;

// Widens the last axes, of which `before` and `after` have one entry each, in the axes' own order. A negative width
// cuts. `value` is for WK_PAD_CONSTANT.
WK_API wk_tensor *wk_pad(wk_tensor *x, wk_shape before, wk_shape after, wk_pad_mode mode, double value);

#endif
