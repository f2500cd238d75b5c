// Arithmetic, with PyTorch's meaning. Operands may have any layout and must share a device.
//
// "Floats" are f32, f16 and bf16; the last two are computed in f32 and rounded once. f64 and u32 can be stored and
// cast, but not computed with.
#ifndef WICK_OPS_H
#define WICK_OPS_H

#include <wick/tensor.h>

// Elementwise, on floats and integers, keeping the dtype.
WK_API wk_tensor *wk_neg(wk_tensor *x);
WK_API wk_tensor *wk_abs(wk_tensor *x);
WK_API wk_tensor *wk_relu(wk_tensor *x);

// Elementwise; integers and bool give f32.
WK_API wk_tensor *wk_sqrt(wk_tensor *x);
WK_API wk_tensor *wk_rsqrt(wk_tensor *x);
WK_API wk_tensor *wk_exp(wk_tensor *x);
WK_API wk_tensor *wk_log(wk_tensor *x);
WK_API wk_tensor *wk_sin(wk_tensor *x);
WK_API wk_tensor *wk_cos(wk_tensor *x);
WK_API wk_tensor *wk_tanh(wk_tensor *x);
WK_API wk_tensor *wk_sigmoid(wk_tensor *x);

// x * scale + shift, in f32; integers and bool give f32.
WK_API wk_tensor *wk_affine(wk_tensor *x, double scale, double shift);

// Activations, on floats. wk_gelu is the exact form, and wk_gelu_tanh the approximation that GPT-2 uses.
WK_API wk_tensor *wk_silu(wk_tensor *x);
WK_API wk_tensor *wk_gelu(wk_tensor *x);
WK_API wk_tensor *wk_gelu_tanh(wk_tensor *x);

// Elementwise with broadcasting and type promotion. Integers wrap. wk_div is true division, so integers give f32.
// wk_maximum and wk_minimum give NaN if either side is NaN. wk_sub refuses bool.
WK_API wk_tensor *wk_add(wk_tensor *a, wk_tensor *b);
WK_API wk_tensor *wk_sub(wk_tensor *a, wk_tensor *b);
WK_API wk_tensor *wk_mul(wk_tensor *a, wk_tensor *b);
WK_API wk_tensor *wk_div(wk_tensor *a, wk_tensor *b);
WK_API wk_tensor *wk_maximum(wk_tensor *a, wk_tensor *b);
WK_API wk_tensor *wk_minimum(wk_tensor *a, wk_tensor *b);

// silu(gate) * up, on floats, with broadcasting and type promotion.
WK_API wk_tensor *wk_swiglu(wk_tensor *gate, wk_tensor *up);

// [..., m, k] by [..., k, n] gives [..., m, n], for floats of one dtype. Leading axes broadcast, and a vector on
// either side loses its axis in the result.
WK_API wk_tensor *wk_matmul(wk_tensor *a, wk_tensor *b);

// Softmax of floats along an axis. A row that is all -inf, or that holds NaN or +inf, gives NaN.
WK_API wk_tensor *wk_softmax(wk_tensor *x, int axis);

// The i64 index of the largest float along an axis, which must not be empty. NaN counts as largest, and the first of
// equals wins.
WK_API wk_tensor *wk_argmax(wk_tensor *x, int axis, bool keepdim);

// Results of an op that picks elements. On failure both are error tensors.
typedef struct wk_selection {
    wk_tensor *values;
    wk_tensor *indices; // i64
} wk_selection;

// The k largest floats along an axis, largest first, or with `largest` false the k smallest, smallest first.
// NaN counts as largest, and equals keep their order.
WK_API wk_selection wk_topk(wk_tensor *x, int64_t k, int axis, bool largest);

#endif
