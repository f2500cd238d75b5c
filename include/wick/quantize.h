// Quantized tensors: weights in blocks of 32 or 256 values, which lie along the last axis. See docs/quantization.md.
//
// wk_from_data, wk_wrap, wk_empty, wk_read and wk_write take and give GGML's bytes. Views that keep whole blocks work,
// as do wk_to, wk_share, wk_clone, wk_contiguous, wk_copy_, wk_cat, wk_stack and wk_to_string. wk_linear, wk_matmul and
// wk_embedding compute with them. Every other op refuses them with WK_UNSUPPORTED.
#ifndef WICK_QUANTIZE_H
#define WICK_QUANTIZE_H

#include <wick/tensor.h>

// x [..., width] of f32, f16 or bf16 as the quantized `dtype`, whose block size must divide the width. NaN counts as 0,
// and a value too large for the dtype as the largest that it holds. No gradient flows back to x.
WK_API wk_tensor *wk_quantize(wk_tensor *x, wk_dtype dtype);

// The values of a quantized tensor, exactly in f32, or rounded from that to f16 or bf16.
WK_API wk_tensor *wk_dequantize(wk_tensor *x, wk_dtype dtype);

// `weight` with the same dtype, shape and values, laid out for its device's fastest products. On the CPU, a quantized
// matrix becomes a read-only copy of the same size, after which the original can be released. Any other tensor, and
// one that is repacked already, is returned as it is.
WK_API wk_tensor *wk_repack(wk_tensor *weight);

#endif
