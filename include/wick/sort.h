// Ordering along an axis. NaN counts as largest, the two zeros are equal, and equals keep their order in either
// direction. Every dtype can be ordered, along an axis of up to 2^32 - 2.
#ifndef WICK_SORT_H
#define WICK_SORT_H

#include <wick/tensor.h>

// Results of an op that picks elements. On failure both are error tensors.
typedef struct wk_selection {
    wk_tensor *values;
    wk_tensor *indices; // i64
} wk_selection;

WK_API wk_selection wk_sort(wk_tensor *x, int axis, bool descending);
WK_API wk_tensor *wk_argsort(wk_tensor *x, int axis, bool descending);

// The k largest values, largest first, or with `largest` false the k smallest, smallest first.
WK_API wk_selection wk_topk(wk_tensor *x, int64_t k, int axis, bool largest);

#endif
