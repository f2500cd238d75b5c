// PyTorch's forms of ops where they take more than one call of Wick's. None needs the GIL, and all need an open scope.
#ifndef WICK_PYTHON_ADAPTERS_H
#define WICK_PYTHON_ADAPTERS_H

#include "extension.h"

typedef wk_tensor *binary_op(wk_tensor *, wk_tensor *);

// The GIL stays with an op on CPU operands whose sizes multiply to no more than this.
enum { TINY = 1 << 14 };

static inline wk_dtype or_f32(wk_dtype dtype) {
    return dtype == WK_NO_DTYPE ? WK_F32 : dtype;
}

static inline wk_tensor *as(wk_tensor *x, wk_dtype dtype) {
    return dtype == WK_NO_DTYPE ? x : wk_cast(x, dtype);
}

static inline bool is_mask(const wk_tensor *index) {
    return wk_dtype_of(index) == WK_BOOL || wk_dtype_of(index) == WK_U8;
}

// An error tensor for a wrong argument.
#define INVALID(...) (wk_fail(WK_INVALID, __VA_ARGS__), wk_error_tensor())

// A tensor with the dtype that a and b promote to.
wk_tensor *promoted(wk_tensor *a, wk_tensor *b);

// `alpha` may be NULL, for 1.
wk_tensor *times(wk_tensor *x, wk_tensor *alpha);
wk_tensor *scaled(binary_op *op, wk_tensor *a, wk_tensor *b, wk_tensor *alpha);
wk_tensor *scaled_in_place(binary_op *op, wk_tensor *a, wk_tensor *b, wk_tensor *alpha);

wk_tensor *divide(wk_tensor *a, wk_tensor *b, const char *rounding, bool in_place);

wk_tensor *fill(wk_tensor *x, wk_tensor *value);
wk_tensor *full(wk_device *device, wk_dtype dtype, wk_shape shape, wk_tensor *value);

// Whichever of the two is not NULL.
wk_tensor *either(wk_tensor *src, wk_tensor *value);

// A reshape that fails rather than copy.
wk_tensor *view(wk_tensor *x, wk_shape shape);

// In the next three, NULL stands for every axis.
wk_tensor *squeeze(wk_tensor *x, const wk_shape *axes);
wk_tensor *truth(wk_tensor *(*op)(wk_tensor *, wk_shape, bool), wk_tensor *x, const wk_shape *axes, bool keepdim);
wk_tensor *position(wk_tensor *(*op)(wk_tensor *, int, bool), wk_tensor *x, const int *axis, bool keepdim);

// wk_index and wk_index_put_, where an index may also be a mask, or be on the CPU.
wk_tensor *take(wk_tensor *x, int count, wk_tensor *const *indices);
wk_tensor *put(wk_tensor *x, int count, wk_tensor *const *indices, wk_tensor *values, bool accumulate);

#endif
