// Elementwise ops, with PyTorch's broadcasting and type promotion. f16 and bf16 are computed in f32 and rounded once,
// and integers wrap. Operands share a device, but a number or a CPU tensor of rank 0 goes with any.
#ifndef WICK_ELEMENTWISE_H
#define WICK_ELEMENTWISE_H

#include <wick/tensor.h>

// These keep the dtype. wk_round takes halves to the even side.
WK_API wk_tensor *wk_neg(wk_tensor *x);
WK_API wk_tensor *wk_abs(wk_tensor *x);
WK_API wk_tensor *wk_sign(wk_tensor *x);
WK_API wk_tensor *wk_square(wk_tensor *x);
WK_API wk_tensor *wk_floor(wk_tensor *x);
WK_API wk_tensor *wk_ceil(wk_tensor *x);
WK_API wk_tensor *wk_round(wk_tensor *x);
WK_API wk_tensor *wk_trunc(wk_tensor *x);
WK_API wk_tensor *wk_relu(wk_tensor *x);

// Integers and bool give f32.
WK_API wk_tensor *wk_reciprocal(wk_tensor *x);
WK_API wk_tensor *wk_sqrt(wk_tensor *x);
WK_API wk_tensor *wk_rsqrt(wk_tensor *x);
WK_API wk_tensor *wk_exp(wk_tensor *x);
WK_API wk_tensor *wk_expm1(wk_tensor *x);
WK_API wk_tensor *wk_log(wk_tensor *x);
WK_API wk_tensor *wk_log1p(wk_tensor *x);
WK_API wk_tensor *wk_sin(wk_tensor *x);
WK_API wk_tensor *wk_cos(wk_tensor *x);
WK_API wk_tensor *wk_tanh(wk_tensor *x);
WK_API wk_tensor *wk_erf(wk_tensor *x);
WK_API wk_tensor *wk_sigmoid(wk_tensor *x);

// x * scale + shift, rounded once; integers and bool give f32.
WK_API wk_tensor *wk_affine(wk_tensor *x, double scale, double shift);

// Activations, on floats. wk_gelu is the exact form, and wk_gelu_tanh the approximation that GPT-2 uses.
WK_API wk_tensor *wk_silu(wk_tensor *x);
WK_API wk_tensor *wk_gelu(wk_tensor *x);
WK_API wk_tensor *wk_gelu_tanh(wk_tensor *x);
WK_API wk_tensor *wk_leaky_relu(wk_tensor *x, double negative_slope);
WK_API wk_tensor *wk_elu(wk_tensor *x, double alpha);

// log(1 + exp(beta x)) / beta, or x itself where beta x is above `threshold`. PyTorch's defaults are 1 and 20.
WK_API wk_tensor *wk_softplus(wk_tensor *x, double beta, double threshold);

// The activation of `gate`, times `up`, on floats: silu, gelu and gelu_tanh.
WK_API wk_tensor *wk_swiglu(wk_tensor *gate, wk_tensor *up);
WK_API wk_tensor *wk_geglu(wk_tensor *gate, wk_tensor *up);
WK_API wk_tensor *wk_geglu_tanh(wk_tensor *gate, wk_tensor *up);

// wk_div is true division, so integers give f32. wk_floor_divide and wk_remainder are Python's // and %. wk_maximum
// and wk_minimum give NaN if either side is NaN. wk_sub refuses bool.
WK_API wk_tensor *wk_add(wk_tensor *a, wk_tensor *b);
WK_API wk_tensor *wk_sub(wk_tensor *a, wk_tensor *b);
WK_API wk_tensor *wk_mul(wk_tensor *a, wk_tensor *b);
WK_API wk_tensor *wk_div(wk_tensor *a, wk_tensor *b);
WK_API wk_tensor *wk_floor_divide(wk_tensor *a, wk_tensor *b);
WK_API wk_tensor *wk_remainder(wk_tensor *a, wk_tensor *b);
WK_API wk_tensor *wk_pow(wk_tensor *a, wk_tensor *b);
WK_API wk_tensor *wk_maximum(wk_tensor *a, wk_tensor *b);
WK_API wk_tensor *wk_minimum(wk_tensor *a, wk_tensor *b);

// On integers and bool.
WK_API wk_tensor *wk_bitwise_not(wk_tensor *x);
WK_API wk_tensor *wk_bitwise_and(wk_tensor *a, wk_tensor *b);
WK_API wk_tensor *wk_bitwise_or(wk_tensor *a, wk_tensor *b);
WK_API wk_tensor *wk_bitwise_xor(wk_tensor *a, wk_tensor *b);

// These give bool. The logical ops take any value but zero as true.
WK_API wk_tensor *wk_isnan(wk_tensor *x);
WK_API wk_tensor *wk_isinf(wk_tensor *x);
WK_API wk_tensor *wk_isfinite(wk_tensor *x);
WK_API wk_tensor *wk_logical_not(wk_tensor *x);
WK_API wk_tensor *wk_eq(wk_tensor *a, wk_tensor *b);
WK_API wk_tensor *wk_ne(wk_tensor *a, wk_tensor *b);
WK_API wk_tensor *wk_lt(wk_tensor *a, wk_tensor *b);
WK_API wk_tensor *wk_le(wk_tensor *a, wk_tensor *b);
WK_API wk_tensor *wk_gt(wk_tensor *a, wk_tensor *b);
WK_API wk_tensor *wk_ge(wk_tensor *a, wk_tensor *b);
WK_API wk_tensor *wk_logical_and(wk_tensor *a, wk_tensor *b);
WK_API wk_tensor *wk_logical_or(wk_tensor *a, wk_tensor *b);
WK_API wk_tensor *wk_logical_xor(wk_tensor *a, wk_tensor *b);

// min(max(x, low), high). Either bound may be NULL, but not both.
WK_API wk_tensor *wk_clamp(wk_tensor *x, wk_tensor *low, wk_tensor *high);

// `a` where the bool `condition` holds, else `b`.
WK_API wk_tensor *wk_where(wk_tensor *condition, wk_tensor *a, wk_tensor *b);

// x with `value`, a number or a tensor of rank 0, cast to x's dtype, wherever the bool `mask` holds.
WK_API wk_tensor *wk_masked_fill(wk_tensor *x, wk_tensor *mask, wk_tensor *value);

// In-place forms write the result into their first operand and return it. The other operands may overlap it in any
// way. They fail if it is a broadcast view, if the result has another shape, or if the result is of a higher kind than
// its dtype (a float for an integer, an integer for bool).
WK_API wk_tensor *wk_neg_(wk_tensor *x);
WK_API wk_tensor *wk_abs_(wk_tensor *x);
WK_API wk_tensor *wk_sign_(wk_tensor *x);
WK_API wk_tensor *wk_square_(wk_tensor *x);
WK_API wk_tensor *wk_floor_(wk_tensor *x);
WK_API wk_tensor *wk_ceil_(wk_tensor *x);
WK_API wk_tensor *wk_round_(wk_tensor *x);
WK_API wk_tensor *wk_trunc_(wk_tensor *x);
WK_API wk_tensor *wk_relu_(wk_tensor *x);
WK_API wk_tensor *wk_reciprocal_(wk_tensor *x);
WK_API wk_tensor *wk_sqrt_(wk_tensor *x);
WK_API wk_tensor *wk_rsqrt_(wk_tensor *x);
WK_API wk_tensor *wk_exp_(wk_tensor *x);
WK_API wk_tensor *wk_expm1_(wk_tensor *x);
WK_API wk_tensor *wk_log_(wk_tensor *x);
WK_API wk_tensor *wk_log1p_(wk_tensor *x);
WK_API wk_tensor *wk_sin_(wk_tensor *x);
WK_API wk_tensor *wk_cos_(wk_tensor *x);
WK_API wk_tensor *wk_tanh_(wk_tensor *x);
WK_API wk_tensor *wk_erf_(wk_tensor *x);
WK_API wk_tensor *wk_sigmoid_(wk_tensor *x);
WK_API wk_tensor *wk_silu_(wk_tensor *x);
WK_API wk_tensor *wk_gelu_(wk_tensor *x);
WK_API wk_tensor *wk_gelu_tanh_(wk_tensor *x);
WK_API wk_tensor *wk_bitwise_not_(wk_tensor *x);
WK_API wk_tensor *wk_affine_(wk_tensor *x, double scale, double shift);
WK_API wk_tensor *wk_leaky_relu_(wk_tensor *x, double negative_slope);
WK_API wk_tensor *wk_elu_(wk_tensor *x, double alpha);
WK_API wk_tensor *wk_softplus_(wk_tensor *x, double beta, double threshold);
WK_API wk_tensor *wk_swiglu_(wk_tensor *gate, wk_tensor *up);
WK_API wk_tensor *wk_geglu_(wk_tensor *gate, wk_tensor *up);
WK_API wk_tensor *wk_geglu_tanh_(wk_tensor *gate, wk_tensor *up);
WK_API wk_tensor *wk_add_(wk_tensor *a, wk_tensor *b);
WK_API wk_tensor *wk_sub_(wk_tensor *a, wk_tensor *b);
WK_API wk_tensor *wk_mul_(wk_tensor *a, wk_tensor *b);
WK_API wk_tensor *wk_div_(wk_tensor *a, wk_tensor *b);
WK_API wk_tensor *wk_floor_divide_(wk_tensor *a, wk_tensor *b);
WK_API wk_tensor *wk_remainder_(wk_tensor *a, wk_tensor *b);
WK_API wk_tensor *wk_pow_(wk_tensor *a, wk_tensor *b);
WK_API wk_tensor *wk_maximum_(wk_tensor *a, wk_tensor *b);
WK_API wk_tensor *wk_minimum_(wk_tensor *a, wk_tensor *b);
WK_API wk_tensor *wk_bitwise_and_(wk_tensor *a, wk_tensor *b);
WK_API wk_tensor *wk_bitwise_or_(wk_tensor *a, wk_tensor *b);
WK_API wk_tensor *wk_bitwise_xor_(wk_tensor *a, wk_tensor *b);
WK_API wk_tensor *wk_clamp_(wk_tensor *x, wk_tensor *low, wk_tensor *high);
WK_API wk_tensor *wk_masked_fill_(wk_tensor *x, wk_tensor *mask, wk_tensor *value);

#endif
