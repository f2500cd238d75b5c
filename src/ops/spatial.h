// What convolution, pooling and resizing share: reading their settings, and the spatial axes of their operands.
#ifndef WICK_OPS_SPATIAL_H
#define WICK_OPS_SPATIAL_H

#include <wick/ops.h>

#include "core/ops/convolution.h"
#include "ops/operands.h"

// A public function. Its settings and sizes are held for two axes; with one, the first is a height of 1.
typedef struct wk_spatial_function {
    const char *name;
    wk_op op;
    int axes;
} wk_spatial_function;

// Overwrites the entries of `values` that `given` has, after checking that each is at least `least`.
static inline wk_status wk_read_setting(wk_spatial_function function, const char *what, wk_shape given, int64_t least,
                                        int64_t values[2]) {
    if (given.rank == 0) return WK_OK;
    if (given.rank != 1 && given.rank != function.axes)
        return wk_fail(WK_INVALID, "%s: %s has %d values, for %d spatial %s", function.name, what, given.rank,
                       function.axes, function.axes == 1 ? "axis" : "axes");

    for (int axis = 0; axis < function.axes; axis++) {
        const int64_t value = given.sizes[given.rank == 1 ? 0 : axis];
        if (value < least || value > INT32_MAX)
            return wk_fail(WK_INVALID, "%s: %s %" PRId64 " is out of range (%" PRId64 " to %d)", function.name, what,
                           value, least, INT32_MAX);
        values[2 - function.axes + axis] = value;
    }
    return WK_OK;
}

// The height, for axis 0, or the width.
static inline int64_t wk_spatial_size(wk_spatial_function function, const wk_tensor *x, int axis) {
    return axis + function.axes < 2 ? 1 : wk_size(x, axis - 2);
}

// Fails unless x has channels and spatial axes, none of those empty, with or without a batch axis before them.
static inline wk_status wk_check_image(wk_spatial_function function, const wk_tensor *x) {
    if (wk_rank(x) != function.axes + 1 && wk_rank(x) != function.axes + 2)
        return wk_fail(WK_INVALID, "%s: the input must have %d or %d axes, but is %s", function.name, function.axes + 1,
                       function.axes + 2, WK_SIZES_TEXT(x));
    if (wk_spatial_size(function, x, 0) == 0 || wk_spatial_size(function, x, 1) == 0)
        return wk_fail(WK_INVALID, "%s: input %s has an empty spatial axis", function.name, WK_SIZES_TEXT(x));
    return WK_OK;
}

static inline wk_shape wk_with_spatial_sizes(wk_spatial_function function, const wk_tensor *x, const int64_t sizes[2]) {
    wk_shape shape = wk_shape_of(x);
    shape.sizes[shape.rank - 1] = sizes[1];
    if (function.axes == 2) shape.sizes[shape.rank - 2] = sizes[0];
    return shape;
}

// From a window's first tap to just past its last.
static inline int64_t wk_window_reach(wk_sliding axis) {
    return (axis.kernel - 1) * axis.dilation + 1;
}

static inline wk_status wk_fail_window(wk_spatial_function function, const wk_tensor *x, wk_sliding axis) {
    return wk_fail(WK_INVALID, "%s: a window that spans %" PRId64 " does not fit input %s with padding %" PRId64,
                   function.name, wk_window_reach(axis), WK_SIZES_TEXT(x), axis.padding);
}

// Applies a form of core/ops/convolution.h, into a new result of this shape. NULL if the back end does not accept it.
wk_tensor *wk_offer_convolution(wk_application call, wk_shape shape);

#endif
