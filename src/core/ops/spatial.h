// The rows of the matrix products, convolution, pooling and resizing, and the forms of their operands.
//
//   MATMUL          a [batch, m, k]; b [batch, k, n]; (bias [n], contiguous) -> out [batch, m, n]. k is at least 1.
//                   Batch strides may be 0. Each matrix is row-major or column-major, its rows or columns apart.
//   LINEAR          x as rows [m, k]; weight as rows [n, k]; (bias [n], contiguous) -> out [m, n]. See call.h.
#ifndef WICK_CORE_OPS_SPATIAL_H
#define WICK_CORE_OPS_SPATIAL_H

#include <wick/tensor.h>

#define WK_SPATIAL_OPS(X)                                                                                              \
    X(MATMUL, matmul, WK_FLOATS, WK_KEEPS, WK_GRADIENT, matmul)                                                        \
    X(LINEAR, linear, WK_FLOATS, WK_KEEPS, WK_GRADIENT, linear)

#define WK_SPATIAL_COMPOSITES(X)

typedef union wk_spatial_attributes {
    char unused;
} wk_spatial_attributes;

#endif
