// What the gradients of both attentions do with operands [batch, heads, length, width].
#ifndef WICK_AUTOGRAD_RULES_HEADS_H
#define WICK_AUTOGRAD_RULES_HEADS_H

#include "autograd/rules.h"

// Keys or values with each head repeated for all the query heads that share it.
static inline wk_tensor *wk_for_each_head(wk_tensor *x, int64_t heads) {
    return wk_flatten(wk_expand(wk_unsqueeze(x, 2), WK_SHAPE(-1, -1, heads / wk_size(x, 1), -1, -1)), 1, 2);
}

// The way back, for a gradient.
static inline wk_tensor *wk_sum_over_groups(wk_tensor *x, int64_t kv_heads) {
    if (wk_check(x) != WK_OK || wk_size(x, 1) == kv_heads) return x;
    return wk_sum(wk_reshape(x, WK_SHAPE(wk_size(x, 0), kv_heads, -1, wk_size(x, 2), wk_size(x, 3))), WK_AXES(2),
                  false);
}

// x with zeros past each sequence's length, whatever was there. `lengths` may be NULL.
static inline wk_tensor *wk_cut_to_lengths(wk_tensor *x, wk_tensor *lengths) {
    if (!lengths || wk_check(x) != WK_OK) return x;

    wk_tensor *positions = wk_unsqueeze(wk_arange(wk_device_of(x), WK_I64, 0, (double)wk_size(x, 2), 1), 1);
    return wk_zero_where(wk_ge(positions, wk_reshape(lengths, WK_SHAPE(-1, 1, 1, 1))), x);
}

// Gives every needed input zeros, and returns true, if the result or the keys are empty.
static inline bool wk_attends_to_nothing(const wk_step *step) {
    if (wk_numel(step->grad) > 0 && wk_view_numel(wk_input_layout(step, 1)) > 0) return false;

    for (int i = 0; i < step->count; i++)
        if (step->needed[i]) step->grads[i] = wk_zeros_for(step, i);
    return true;
}

#endif
