// The kernel of each op.
#include "cpu/kernels/kernels.h"

#define ELEMENTWISE(id, name, dtypes, result) [WK_OP_##id] = ISA(elementwise),

const wk_kernels ISA(kernels) = {{[WK_OP_COPY] = ISA(copy),
                                  [WK_OP_FILL] = ISA(fill),
                                  [WK_OP_AFFINE] = ISA(elementwise),
                                  [WK_OP_EMBEDDING] = ISA(embedding),
                                  [WK_OP_MATMUL] = ISA(matmul),
                                  [WK_OP_LINEAR] = ISA(linear),
                                  [WK_OP_SOFTMAX] = ISA(softmax),
                                  [WK_OP_RMS_NORM] = ISA(norm),
                                  [WK_OP_LAYER_NORM] = ISA(norm),
                                  [WK_OP_ARGMAX] = ISA(argmax),
                                  [WK_OP_TOPK] = ISA(topk),
                                  [WK_OP_ROPE] = ISA(rope),
                                  [WK_OP_CACHE_WRITE] = ISA(cache_write),
                                  [WK_OP_ATTENTION] = ISA(attention),
                                  WK_UNARY_OPS(ELEMENTWISE) WK_BINARY_OPS(ELEMENTWISE)}};
