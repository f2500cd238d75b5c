// Attention's relative terms: checking them, laying them out for the kernels, and their definition in simpler ops.
#include "ops/relative_attention.h"

#include <math.h>

#include "autograd/record.h"
#include "autograd/rules/heads.h"
#include "ops/operands.h"

static int64_t distances_of(const wk_tensor *q, const wk_tensor *k) {
    const int64_t count = wk_size(q, 2) + wk_size(k, 2) - 1;
    return count > 0 ? count : 0;
}

static wk_status check_table(const char *name, wk_tensor *table, wk_tensor *q, int64_t rows) {
    if (!table) return WK_OK;
    if (wk_dtype_of(table) != wk_dtype_of(q))
        return wk_fail(WK_INVALID, "wk_attention: %s must have the queries' dtype, %s, not %s", name,
                       wk_dtype_name(wk_dtype_of(q)), wk_dtype_name(wk_dtype_of(table)));
    if (wk_rank(table) != 3 || (wk_size(table, 0) != 1 && wk_size(table, 0) != wk_size(q, 1)) ||
        wk_size(table, 2) != wk_size(q, 3))
        return wk_fail(WK_INVALID, "wk_attention: %s must be [%" PRId64 " or 1, buckets, %" PRId64 "], not %s", name,
                       wk_size(q, 1), wk_size(q, 3), WK_SIZES_TEXT(table));
    if (rows >= 0 && wk_size(table, 1) != rows)
        return wk_fail(WK_INVALID,
                       "wk_attention: without relative_buckets, %s needs a row for each of the %" PRId64
                       " distances, but is %s",
                       name, rows, WK_SIZES_TEXT(table));
    return WK_OK;
}

static wk_status check_buckets(const wk_tensor *buckets, int64_t distances) {
    const wk_dtype dtype = wk_dtype_of(buckets);
    if (dtype != WK_I32 && dtype != WK_I64)
        return wk_fail(WK_INVALID, "wk_attention: relative_buckets must be i64 or i32, not %s", wk_dtype_name(dtype));
    if (wk_rank(buckets) != 1 || wk_size(buckets, 0) != distances)
        return wk_fail(WK_INVALID, "wk_attention: relative_buckets must be [%" PRId64 "], length + keys - 1, not %s",
                       distances, WK_SIZES_TEXT(buckets));
    return WK_OK;
}

wk_status wk_check_relative_terms(wk_tensor *q, wk_tensor *k, const wk_attention_options *options) {
    wk_tensor *buckets = options->relative_buckets;
    if (!wk_has_relative_terms(options))
        return buckets ? wk_fail(WK_INVALID, "wk_attention: relative_buckets needs relative_keys or relative_queries")
                       : WK_OK;
    if (options->softcap != 0) return wk_fail(WK_INVALID, "wk_attention: relative terms do not go with a softcap");

    const int64_t rows = buckets ? -1 : distances_of(q, k);
    wk_status status = wk_check_operands(
        "wk_attention", 1, 4, (wk_tensor *[]){q, options->relative_keys, options->relative_queries, buckets});
    if (status == WK_OK && buckets) status = check_buckets(buckets, distances_of(q, k));
    if (status == WK_OK) status = check_table("relative_keys", options->relative_keys, q, rows);
    return status == WK_OK ? check_table("relative_queries", options->relative_queries, q, rows) : status;
}

static wk_tensor *by_distance(wk_tensor *table, wk_tensor *buckets, int64_t heads) {
    if (!table) return NULL;
    return wk_expand(wk_with_packed_rows(buckets ? wk_index_select(table, 1, buckets) : table),
                     WK_SHAPE(heads, -1, -1));
}

// The scaled terms and the caller's mask, as one additive mask in f32.
static wk_tensor *terms_as_mask(wk_tensor *q, wk_tensor *k, const wk_attention_options *options) {
    wk_device *device = wk_device_of(q);
    const int64_t length = wk_size(q, 2);
    const int64_t keys = wk_size(k, 2);
    wk_tensor *distances = wk_add(wk_unsqueeze(wk_arange(device, WK_I64, 0, (double)length, 1), 1),
                                  wk_arange(device, WK_I64, (double)keys - 1, -1, -1));
    distances = wk_expand(distances, WK_SHAPE(wk_size(q, 0), wk_size(q, 1), length, keys));

    wk_tensor *terms = NULL;
    if (options->relative_keys) {
        wk_tensor *table = wk_transpose(wk_cast(options->relative_keys, WK_F32), 1, 2);
        terms = wk_gather(wk_matmul(wk_cast(q, WK_F32), table), 3, distances);
    }
    if (options->relative_queries) {
        wk_tensor *columns = wk_transpose(wk_cut_to_lengths(wk_cast(k, WK_F32), options->key_lengths), 2, 3);
        wk_tensor *term = wk_gather(wk_matmul(wk_cast(options->relative_queries, WK_F32), columns), 2, distances);
        terms = terms ? wk_add(terms, term) : term;
    }

    terms = wk_affine(terms, options->scale, 0);
    if (!options->mask) return terms;
    if (wk_dtype_of(options->mask) != WK_BOOL) return wk_add(terms, options->mask);
    return wk_masked_fill(terms, wk_logical_not(options->mask), wk_number(-INFINITY));
}

void wk_prepare_relative_terms(wk_tensor *q, wk_tensor **k, wk_tensor **v, wk_attention_options *options) {
    const int64_t heads = wk_size(q, 1);
    const bool is_empty = wk_numel(q) == 0 || wk_numel(*k) == 0;
    const bool is_tracked = wk_is_tracked(q) || wk_is_tracked(*k) || wk_is_tracked(*v) ||
                            wk_is_tracked(options->mask) || wk_is_tracked(options->relative_keys) ||
                            wk_is_tracked(options->relative_queries);

    if (!is_empty) {
        options->relative_keys = by_distance(options->relative_keys, options->relative_buckets, heads);
        options->relative_queries = by_distance(options->relative_queries, options->relative_buckets, heads);
        wk_tensor *keys = wk_size(*k, 1) == heads ? *k : wk_for_each_head(*k, heads);
        if (!is_tracked || !wk_is_grad_enabled()) {
            *v = wk_size(*v, 1) == heads ? *v : wk_for_each_head(*v, heads);
            *k = keys;
            return;
        }
        options->mask = wk_check(keys) == WK_OK ? terms_as_mask(q, keys, options) : keys;
    }
    options->relative_keys = NULL;
    options->relative_queries = NULL;
}
