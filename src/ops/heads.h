// The operands of an attention, which come as [batch, heads, length, head_dim] or with their heads side by side.
#ifndef WICK_OPS_HEADS_H
#define WICK_OPS_HEADS_H

#include "ops/operands.h"

// That q, k and v fit as [batch, heads, length, head_dim]. The values' width is left to the caller.
wk_status wk_check_heads(const char *function, const wk_tensor *q, const wk_tensor *k, const wk_tensor *v);

// That `indices` is a vector with one index for each sequence of x.
wk_status wk_check_per_sequence(const char *function, const char *what, const wk_tensor *indices, const wk_tensor *x);

// x [length, width] or [batch, length, width], whose width `heads` divides, as [batch, heads, length, head_dim].
wk_tensor *wk_heads_apart(wk_tensor *x, int64_t heads);

// With `heads` 0 this does nothing. Otherwise q, k and v are [length, width] or [batch, length, width], and each is
// replaced by a view [batch, heads, length, head_dim]. q has `heads` heads, and v as many as k. Call it in a scope.
wk_status wk_unfold_heads(const char *function, int64_t heads, wk_tensor **q, wk_tensor **k, wk_tensor **v);

// The same for q alone.
wk_status wk_unfold_queries(const char *function, int64_t heads, wk_tensor **q);

// x [batch, heads, length, head_dim] in the form of an operand that had `rank` axes before wk_unfold_heads.
wk_tensor *wk_fold_heads(wk_tensor *x, int rank);

#endif
