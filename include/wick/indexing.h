// Picking and placing elements by index tensors, which are i64 or i32, with PyTorch's shapes.
//
// An index out of range is an error on every device. The CPU reports it at once; a GPU reports it at the next read or
// wk_synchronize of the thread that queued the op or ran its graph. By then an op that writes has changed nothing on
// the CPU, and on a GPU has written at its good indices.
//
// Where an index repeats, the last value is kept, or the values are added in an order that is fixed for the device; f16
// and bf16 are added in f32 and rounded once. A source has x's dtype, and gives up to 2^32 - 2 entries along the axis.
// A name that ends in _ writes into `x`, which may overlap the other operands, and returns it.
#ifndef WICK_INDEXING_H
#define WICK_INDEXING_H

#include <wick/tensor.h>

// The entries of an axis that the vector `indices` names.
WK_API wk_tensor *wk_index_select(wk_tensor *x, int axis, wk_tensor *indices);

// x with entry i of `source` along the axis added to its entry indices[i].
WK_API wk_tensor *wk_index_add(wk_tensor *x, int axis, wk_tensor *indices, wk_tensor *source);
WK_API wk_tensor *wk_index_add_(wk_tensor *x, int axis, wk_tensor *indices, wk_tensor *source);

// For axis 1, out[i][j][k] = x[i][indices[i][j][k]][k].
WK_API wk_tensor *wk_gather(wk_tensor *x, int axis, wk_tensor *indices);

// For axis 1, x with source[i][j][k] put at, or added to, [i][indices[i][j][k]][k]. `source` may be a number.
WK_API wk_tensor *wk_scatter(wk_tensor *x, int axis, wk_tensor *indices, wk_tensor *source);
WK_API wk_tensor *wk_scatter_(wk_tensor *x, int axis, wk_tensor *indices, wk_tensor *source);
WK_API wk_tensor *wk_scatter_add(wk_tensor *x, int axis, wk_tensor *indices, wk_tensor *source);
WK_API wk_tensor *wk_scatter_add_(wk_tensor *x, int axis, wk_tensor *indices, wk_tensor *source);

// Python's x[a, :, b]: one entry of `indices` for each of the first `count` axes, with NULL for a colon. They broadcast
// together, and a negative index counts from the end. The new axes stand where NumPy puts them.
WK_API wk_tensor *wk_index(wk_tensor *x, wk_tensor *const *indices, int count);

// Python's x[a, :, b] = values, or with `accumulate` a sum into those places. `values` broadcasts, or is a number.
WK_API wk_tensor *wk_index_put(wk_tensor *x, wk_tensor *const *indices, int count, wk_tensor *values, bool accumulate);
WK_API wk_tensor *wk_index_put_(wk_tensor *x, wk_tensor *const *indices, int count, wk_tensor *values, bool accumulate);

// The shapes of the next two depend on values, so they wait for the device and cannot be captured.

// The positions of the elements that are not zero, in row-major order: i64 [count, rank].
WK_API wk_tensor *wk_nonzero(wk_tensor *x);

// The elements where the bool `mask` holds, as a vector. The two broadcast together.
WK_API wk_tensor *wk_masked_select(wk_tensor *x, wk_tensor *mask);

#endif
