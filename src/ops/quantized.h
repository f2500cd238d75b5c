// What the other ops need in order to take quantized tensors. Like operands.h, these are called inside a scope.
#ifndef WICK_OPS_QUANTIZED_H
#define WICK_OPS_QUANTIZED_H

#include "ops/operands.h"

// Fails unless a packed tensor of this shape is made of whole blocks. Any shape of a dense dtype is.
wk_status wk_check_whole_blocks(const char *function, wk_dtype dtype, wk_shape shape);

// Fails unless x, if quantized, has its blocks along the last axis.
wk_status wk_check_block_rows(const char *function, const wk_tensor *x);

// x itself, unless its storage is repacked; then a contiguous copy in GGML's layout.
wk_tensor *wk_unpacked(wk_tensor *x);

// COPY between tensors of one quantized dtype and one shape. Returns `destination`, or an error tensor.
wk_tensor *wk_copy_blocks(wk_tensor *destination, wk_tensor *source);

// The rows of a quantized matrix that the contiguous i64 `ids` pick, or all for NULL, as [count, width] of `dtype`.
wk_tensor *wk_dequantized_rows(wk_tensor *table, wk_tensor *ids, wk_dtype dtype);

// Checks the dtypes and ranks of a product's operands, of which a or b is quantized. `bias` may be NULL.
wk_status wk_check_quantized_product(const char *function, wk_tensor *a, wk_tensor *b, wk_tensor *bias);

// wk_matmul of such operands, plus a bias [n] or NULL.
wk_tensor *wk_quantized_product(wk_tensor *a, wk_tensor *b, wk_tensor *bias);

#endif
