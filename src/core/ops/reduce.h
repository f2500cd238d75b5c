// The rows of the reductions and norms, and the forms of their operands.
//
//   SOFTMAX         x as rows -> out.
//   RMS_NORM        x as rows; (weight [width], contiguous) -> out, rounded once.
//   LAYER_NORM      x as rows; (weight); (bias) -> out, rounded once.
//   ARGMAX          x as rows -> out i64 [rows].
#ifndef WICK_CORE_OPS_REDUCE_H
#define WICK_CORE_OPS_REDUCE_H

#include <wick/tensor.h>

#define WK_REDUCE_OPS(X)                                                                                               \
    X(SOFTMAX, softmax, WK_FLOATS, WK_KEEPS, WK_GRADIENT, softmax)                                                     \
    X(RMS_NORM, rms_norm, WK_FLOATS, WK_KEEPS, WK_GRADIENT, norm)                                                      \
    X(LAYER_NORM, layer_norm, WK_FLOATS, WK_KEEPS, WK_GRADIENT, norm)                                                  \
    X(ARGMAX, argmax, WK_FLOATS, WK_KEEPS, 0, argmax)

#define WK_REDUCE_COMPOSITES(X)

typedef union wk_reduce_attributes {
    float epsilon;
} wk_reduce_attributes;

#endif
