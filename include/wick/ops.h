// Every tensor op, with PyTorch's meaning. Operands may have any layout and must share a device. "Floats" are f16,
// bf16, f32 and f64. docs/ops.md lists each op's dtypes.
#ifndef WICK_OPS_H
#define WICK_OPS_H

#include <wick/create.h>
#include <wick/elementwise.h>
#include <wick/indexing.h>
#include <wick/random.h>
#include <wick/reduce.h>
#include <wick/shapes.h>
#include <wick/sort.h>
#include <wick/spatial.h>

// [..., m, k] by [..., k, n] gives [..., m, n], for operands of one dtype. Leading axes broadcast, and a vector on
// either side loses its axis in the result. Integers wrap; bool is refused. One operand may be a quantized matrix,
// transposed or not, if the other is f32, f16 or bf16, which the result then is too.
WK_API wk_tensor *wk_matmul(wk_tensor *a, wk_tensor *b);

#endif
