// The rows of the matrix products, convolution, pooling and resizing, and the forms of their operands.
//
//   MATMUL          a [batch..., m, k]; b [batch..., k, n]; (bias [n], contiguous) -> out [batch..., m, n]. k is at
//                   least 1. There is at least one batch axis, and no two of them merge. Their strides may be 0. Each
//                   matrix is row-major or column-major, its rows or columns apart.
//   LINEAR          x as rows [m, k]; weight as rows [n, k]; (bias [n], contiguous) -> out [m, n]. Only for
//                   WK_FLOATS. See call.h.
//   CONV1D, CONV2D  x [batch, channels, height, width]; weight [outputs, channels / groups, rows, columns], contiguous;
//                   (bias [outputs], contiguous) -> out [batch, outputs, any height, any width]. Neither input is
//                   empty, and the padding may be negative. x has a packed last axis, but see wk_is_pointwise.
//   REGROUP         as COPY, of one dtype, for a permutation of many short axes. The output's may interleave.
//   the poolings    x [planes, height, width], not empty, with a packed last axis -> out [planes, height', width']
//   INTERPOLATE     the same
//
// With one spatial axis, the height is 1.
#ifndef WICK_CORE_OPS_SPATIAL_H
#define WICK_CORE_OPS_SPATIAL_H

#include "core/view.h"

#define WK_SPATIAL_OPS(X)                                                                                              \
    X(MATMUL, matmul, WK_NUMBERS, WK_KEEPS, WK_GRADIENT, matmul)                                                       \
    X(LINEAR, linear, WK_NUMBERS, WK_KEEPS, WK_GRADIENT, linear)                                                       \
    X(CONV1D, conv1d, WK_REALS, WK_KEEPS, WK_GRADIENT, convolution)                                                    \
    X(CONV2D, conv2d, WK_REALS, WK_KEEPS, WK_GRADIENT, convolution)                                                    \
    X(REGROUP, regroup, WK_REALS, WK_KEEPS, WK_INTERNAL, regroup)                                                      \
    X(MAX_POOL1D, max_pool1d, WK_REALS, WK_KEEPS, WK_GRADIENT, resample)                                               \
    X(MAX_POOL2D, max_pool2d, WK_REALS, WK_KEEPS, WK_GRADIENT, resample)                                               \
    X(AVG_POOL1D, avg_pool1d, WK_REALS, WK_KEEPS, WK_GRADIENT, resample)                                               \
    X(AVG_POOL2D, avg_pool2d, WK_REALS, WK_KEEPS, WK_GRADIENT, resample)                                               \
    X(ADAPTIVE_AVG_POOL1D, adaptive_avg_pool1d, WK_REALS, WK_KEEPS, WK_GRADIENT, resample)                             \
    X(ADAPTIVE_AVG_POOL2D, adaptive_avg_pool2d, WK_REALS, WK_KEEPS, WK_GRADIENT, resample)                             \
    X(INTERPOLATE, interpolate, WK_REALS | 1 << WK_U8, WK_KEEPS, WK_GRADIENT, resample)

#define WK_SPATIAL_COMPOSITES(X)                                                                                       \
    X(CONV_TRANSPOSE1D, conv_transpose1d, WK_REALS, WK_KEEPS, WK_GRADIENT)                                             \
    X(CONV_TRANSPOSE2D, conv_transpose2d, WK_REALS, WK_KEEPS, WK_GRADIENT)

// Along one axis, tap j of output i lies at i * stride - padding + j * dilation.
typedef struct wk_sliding {
    int64_t kernel;
    int64_t stride;
    int64_t padding;
    int64_t dilation;
} wk_sliding;

// What an output is made of. resample.metal has the same list.
typedef enum wk_filter {
    WK_FILTER_MAX,
    WK_FILTER_AVERAGE,
    WK_FILTER_ADAPTIVE,
    WK_FILTER_NEAREST,
    WK_FILTER_LINEAR,
    WK_FILTER_CUBIC,
    WK_FILTER_WIDE_LINEAR, // antialiased
    WK_FILTER_WIDE_CUBIC,
} wk_filter;

// Arrays hold the height's entry, then the width's.
typedef union wk_spatial_attributes {
    struct {
        wk_sliding axes[2];
        bool mirrored; // the weight's taps are taken last to first
    } convolution;
    struct {
        wk_filter filter;
        bool counts_padding; // in an average
        bool centered;       // output i lies at i + 1/2, and not at i
        union {
            wk_sliding axes[2]; // for the maximum and the average
            double steps[2];    // from nearest on: inputs for each output, or -1 for an axis that stays as it is
        };
    } resample;
} wk_spatial_attributes;

// Whether a convolution is a plain product of its weight and x [batch, channels, 1, width]. In that case x's matrices
// may be column-major too.
static inline bool wk_is_pointwise(const wk_sliding axes[2], const wk_view *x, const wk_view *out) {
    return axes[0].kernel == 1 && axes[1].kernel == 1 && axes[0].padding == 0 && axes[1].padding == 0 &&
           axes[1].stride == 1 && x->sizes[2] == 1 && out->sizes[2] == 1 && x->sizes[3] == out->sizes[3];
}

#endif
