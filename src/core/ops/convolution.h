// The forms of a convolution that are handed only to a back end that accepts them. Any other gets spatial.h's form, of
// which the op layer and autograd make these. No input is empty, and all but the bias may have any strides.
//
//   CONV1D, CONV2D   The operands of spatial.h.
//   CONV_TRANSPOSE1D, CONV_TRANSPOSE2D
//                    x [batch, channels, height, width]; weight [channels, outputs / groups, rows, columns];
//                    (bias [outputs], contiguous) -> out [batch, outputs, any height, any width]. The attributes are
//                    those of the windows over out.
//   CONV2D, with RESPONSES and no weight
//                    x; the gradient of the result [batch, outputs, any height, any width] -> that of the weight.
#ifndef WICK_CORE_OPS_CONVOLUTION_H
#define WICK_CORE_OPS_CONVOLUTION_H

#include "core/op_table.h"

enum { WK_CONV_X, WK_CONV_WEIGHT, WK_CONV_BIAS, WK_CONV_RESPONSES };

static inline bool wk_is_transposed_convolution(wk_op op) {
    return op == WK_OP_CONV_TRANSPOSE1D || op == WK_OP_CONV_TRANSPOSE2D;
}

static inline bool wk_is_convolution(wk_op op) {
    return op == WK_OP_CONV1D || op == WK_OP_CONV2D || wk_is_transposed_convolution(op);
}

#endif
