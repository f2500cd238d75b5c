// The operands of an attention: whether they fit, and views of heads that lie side by side.
#include "ops/heads.h"

static const char *why_unfit(const wk_tensor *q, const wk_tensor *k, const wk_tensor *v) {
    if (wk_rank(q) != 4 || wk_rank(k) != 4 || wk_rank(v) != 4) return "each needs 4 axes, unless `heads` is set";
    if (wk_size(q, 0) != wk_size(k, 0) || wk_size(k, 0) != wk_size(v, 0)) return "their batches differ";
    if (wk_size(k, 1) != wk_size(v, 1)) return "k and v differ in their counts of heads";
    if (wk_size(k, 2) != wk_size(v, 2)) return "k and v differ in length";
    return wk_size(q, 3) != wk_size(k, 3) ? "q and k differ in head size" : NULL;
}

wk_status wk_check_heads(const char *function, const wk_tensor *q, const wk_tensor *k, const wk_tensor *v) {
    const char *reason = why_unfit(q, k, v);
    if (reason)
        return wk_fail(WK_INVALID, "%s: q %s, k %s and v %s do not fit as [batch, heads, length, head_dim]: %s",
                       function, WK_SIZES_TEXT(q), WK_SIZES_TEXT(k), WK_SIZES_TEXT(v), reason);
    if (wk_size(k, 1) == 0 ? wk_size(q, 1) != 0 : wk_size(q, 1) % wk_size(k, 1) != 0)
        return wk_fail(WK_INVALID, "%s: %" PRId64 " query heads do not divide among %" PRId64 " key heads", function,
                       wk_size(q, 1), wk_size(k, 1));
    if (wk_size(q, 3) > WK_MAX_HEAD_DIM)
        return wk_fail(WK_UNSUPPORTED, "%s: head size %" PRId64 " is past the limit of %d", function, wk_size(q, 3),
                       WK_MAX_HEAD_DIM);
    return WK_OK;
}

wk_status wk_check_per_sequence(const char *function, const char *what, const wk_tensor *indices, const wk_tensor *x) {
    const wk_status status = wk_check_indices(function, what, indices);
    if (status != WK_OK || (wk_rank(indices) == 1 && wk_size(indices, 0) == wk_size(x, 0))) return status;

    return wk_fail(WK_INVALID, "%s: %s must be [%" PRId64 "], one for each sequence, not %s", function, what,
                   wk_size(x, 0), WK_SIZES_TEXT(indices));
}

wk_tensor *wk_heads_apart(wk_tensor *x, int64_t heads) {
    const int64_t batch = wk_rank(x) == 3 ? wk_size(x, 0) : 1;
    return wk_transpose(wk_reshape(x, WK_SHAPE(batch, wk_size(x, -2), heads, wk_size(x, -1) / heads)), 1, 2);
}

static wk_status check_width(const char *function, const char *name, const wk_tensor *x, int64_t heads) {
    if (wk_size(x, -1) % heads == 0) return WK_OK;
    return wk_fail(WK_INVALID, "%s: the width of %s, %" PRId64 ", does not divide among %" PRId64 " heads", function,
                   name, wk_size(x, -1), heads);
}

wk_status wk_unfold_queries(const char *function, int64_t heads, wk_tensor **q) {
    if (heads == 0) return WK_OK;
    if (heads < 0) return wk_fail(WK_INVALID, "%s: the count of heads is negative (%" PRId64 ")", function, heads);
    if (wk_rank(*q) != 2 && wk_rank(*q) != 3)
        return wk_fail(WK_INVALID, "%s: with `heads` set, q %s must be [length, width] or [batch, length, width]",
                       function, WK_SIZES_TEXT(*q));
    if (check_width(function, "q", *q, heads) != WK_OK) return WK_INVALID;

    *q = wk_heads_apart(*q, heads);
    return wk_check(*q);
}

wk_status wk_unfold_heads(const char *function, int64_t heads, wk_tensor **q, wk_tensor **k, wk_tensor **v) {
    if (heads == 0) return WK_OK;
    if (wk_rank(*k) != wk_rank(*q) || wk_rank(*v) != wk_rank(*q))
        return wk_fail(WK_INVALID, "%s: q %s, k %s and v %s differ in their counts of axes", function,
                       WK_SIZES_TEXT(*q), WK_SIZES_TEXT(*k), WK_SIZES_TEXT(*v));
    if (wk_unfold_queries(function, heads, q) != WK_OK) return wk_last_status();

    const int64_t head_dim = wk_size(*q, 3);
    const int64_t key_width = wk_size(*k, -1);
    if (head_dim == 0 ? key_width != 0 : key_width == 0 || key_width % head_dim != 0)
        return wk_fail(WK_INVALID, "%s: the width of k, %" PRId64 ", does not divide into heads of size %" PRId64,
                       function, key_width, head_dim);

    const int64_t kv_heads = head_dim == 0 ? heads : key_width / head_dim;
    if (check_width(function, "v", *v, kv_heads) != WK_OK) return WK_INVALID;

    *k = wk_heads_apart(*k, kv_heads);
    *v = wk_heads_apart(*v, kv_heads);
    return wk_check_operands(function, 3, 3, (wk_tensor *[]){*q, *k, *v});
}

wk_tensor *wk_fold_heads(wk_tensor *x, int rank) {
    if (rank == 4 || wk_check(x) != WK_OK) return x;

    const int64_t width = wk_size(x, 1) * wk_size(x, 3);
    return wk_reshape(wk_transpose(x, 1, 2),
                      rank == 3 ? WK_SHAPE(wk_size(x, 0), wk_size(x, 2), width) : WK_SHAPE(wk_size(x, 2), width));
}
