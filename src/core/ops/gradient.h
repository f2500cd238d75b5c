// The rows of the fused gradients, and the forms of their operands. g is the gradient of the forward op's result.
// Rows are at most INT32_MAX wide. The activations' gradients are among the elementwise ops.
//
//   GATED_GRADIENT         g, gate, up as rows -> the gate's; up's.
//   SOFTMAX_GRADIENT       g, and the forward op's result, as rows -> x's.
//   ROW_NORM_GRADIENT      g, x as rows; (weight [width], contiguous) -> x's; (the weight's); (the bias's).
//                          Fusion may give it (BYPASS), which is added to x's once that is rounded. Both are then
//                          contiguous, in any shape, and may be the very same memory.
//   CHANNEL_NORM_GRADIENT  g, x [batch, channels, width]; (weight); variances, means, (drifts), all as for CHANNEL_NORM
//                          -> x's; (the weight's); (the bias's).
//   POOL_GRADIENT          g [planes, height', width']; for the maximum, (x); both contiguous -> x's.
//                          The attributes are those of the max or average pooling.
//
// A norm's weight and its last two outputs share a dtype, which is x's or f32.
#ifndef WICK_CORE_OPS_GRADIENT_H
#define WICK_CORE_OPS_GRADIENT_H

#include <wick/tensor.h>

#define WK_GRADIENT_OPS(X)                                                                                             \
    X(GATED_GRADIENT, gated_gradient, WK_FLOATS, WK_KEEPS, WK_INTERNAL, gated_gradient)                                \
    X(SOFTMAX_GRADIENT, softmax_gradient, WK_FLOATS, WK_KEEPS, WK_INTERNAL, softmax_gradient)                          \
    X(POOL_GRADIENT, pool_gradient, WK_REALS, WK_KEEPS, WK_INTERNAL, pool_gradient)                                    \
    X(ROW_NORM_GRADIENT, row_norm_gradient, WK_FLOATS, WK_KEEPS, WK_INTERNAL, row_norm_gradient)                       \
    X(CHANNEL_NORM_GRADIENT, channel_norm_gradient, WK_FLOATS, WK_KEEPS, WK_INTERNAL, channel_norm_gradient)

// The inputs, and the norms' outputs.
enum { WK_BACK_G, WK_BACK_X, WK_BACK_WEIGHT, WK_BACK_VARIANCES, WK_BACK_MEANS, WK_BACK_DRIFTS };
enum { WK_BACK_UP = WK_BACK_WEIGHT, WK_BACK_BYPASS = WK_BACK_VARIANCES };
enum { WK_FOR_X, WK_FOR_WEIGHT, WK_FOR_BIAS };

typedef struct wk_gradient_attributes {
    int forward; // the op that is differentiated
    bool fixed;  // the statistics did not come from x
    int64_t group;
    double epsilon;
} wk_gradient_attributes;

#endif
