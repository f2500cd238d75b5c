// Attention and what surrounds it: rotary embedding and writes to a KV cache.
#include <math.h>

#include "autograd/record.h"
#include "core/options.h"
#include "ops/heads.h"
#include "ops/relative_attention.h"

static wk_shape with_last_size(wk_shape shape, int64_t size) {
    shape.sizes[shape.rank - 1] = size;
    return shape;
}

static wk_shape with_four_axes(wk_shape shape) {
    wk_shape padded = WK_SHAPE(1, 1, 1, 1);
    for (int axis = 0; axis < shape.rank; axis++) padded.sizes[4 - shape.rank + axis] = shape.sizes[axis];
    return padded;
}

static bool same_shape(const wk_tensor *a, const wk_tensor *b) {
    return wk_broadcasts_to(wk_shape_of(a), wk_shape_of(b)) && wk_broadcasts_to(wk_shape_of(b), wk_shape_of(a));
}

static wk_status check_rope(wk_tensor *x, wk_tensor *cosines, wk_tensor *sines, wk_rope_pairing pairing) {
    wk_tensor *const operands[] = {x, cosines, sines};
    wk_status status = wk_check_operands("wk_rope", 3, 3, operands);
    for (int i = 0; status == WK_OK && i < 3; i++)
        status = wk_check_dtype("wk_rope", WK_OP_ROPE, wk_dtype_of(operands[i]));
    if (status != WK_OK) return status;

    if (pairing != WK_ROPE_HALVES && pairing != WK_ROPE_ADJACENT)
        return wk_fail(WK_INVALID, "wk_rope: %d is not a pairing", (int)pairing);
    if (wk_rank(x) == 0 || wk_rank(x) > 4)
        return wk_fail(WK_INVALID, "wk_rope: the input must have 1 to 4 axes, but is %s", WK_SIZES_TEXT(x));
    if (!same_shape(cosines, sines))
        return wk_fail(WK_INVALID, "wk_rope: cosines %s and sines %s differ in shape", WK_SIZES_TEXT(cosines),
                       WK_SIZES_TEXT(sines));

    const int64_t angles = wk_size(cosines, -1);
    if (angles < 0 || 2 * angles > wk_size(x, -1) ||
        !wk_broadcasts_to(wk_shape_of(cosines), with_last_size(wk_shape_of(x), angles)))
        return wk_fail(WK_INVALID, "wk_rope: angles %s do not fit input %s", WK_SIZES_TEXT(cosines), WK_SIZES_TEXT(x));
    return WK_OK;
}

static bool same_strides(const wk_tensor *a, const wk_tensor *b) {
    for (int axis = 0; axis < wk_rank(a); axis++)
        if (wk_size(a, axis) > 1 && wk_stride(a, axis) != wk_stride(b, axis)) return false;
    return true;
}

wk_tensor *wk_rope(wk_tensor *x, wk_tensor *cosines, wk_tensor *sines, wk_rope_pairing pairing) {
    if (check_rope(x, cosines, sines, pairing) != WK_OK) return wk_error_tensor();
    if (wk_size(cosines, -1) == 0) return wk_clone(x);

    const wk_shape shape = with_four_axes(wk_shape_of(x));
    const wk_shape table_shape = with_last_size(shape, wk_size(cosines, -1));

    wk_record record = {WK_OP_ROPE, &wk_rope_rule, {x, cosines, sines}, WK_SETTINGS(pairing)};
    wk_begin_record(&record);

    const wk_scope scope = wk_scope_begin();
    cosines = wk_with_packed_rows(wk_cast(cosines, WK_F32));
    sines = wk_with_packed_rows(wk_cast(sines, WK_F32));
    if (!same_strides(cosines, sines)) {
        cosines = wk_contiguous(cosines);
        sines = wk_contiguous(sines);
    }

    wk_tensor *out = wk_apply(&(wk_application){
        .op = WK_OP_ROPE,
        .inputs = {wk_expand(wk_with_packed_rows(x), shape), wk_expand(cosines, table_shape),
                   wk_expand(sines, table_shape)},
        .outputs = {wk_empty_as(x, shape)},
        .attributes.pairing = pairing,
    });
    return wk_scope_keep(scope, wk_end_record(&record, wk_reshape(out, wk_shape_of(x))));
}

static wk_status check_cache_write(wk_tensor *cache, wk_tensor *values, wk_tensor *starts) {
    const char *function = "wk_cache_write_";
    wk_status status = wk_check_operands(function, 3, 3, (wk_tensor *[]){cache, values, starts});
    if (status == WK_OK) status = wk_check_alike(function, WK_OP_CACHE_WRITE, 2, 2, (wk_tensor *[]){cache, values});
    if (status == WK_OK) status = wk_check_writable(function, cache);
    if (status != WK_OK) return status;

    bool fits = wk_rank(cache) == 4 && wk_rank(values) == 4;
    for (int axis = 0; fits && axis < 4; axis++)
        fits =
            axis == 2 ? wk_size(values, axis) <= wk_size(cache, axis) : wk_size(values, axis) == wk_size(cache, axis);
    if (!fits)
        return wk_fail(WK_INVALID, "%s: values %s do not fit cache %s", function, WK_SIZES_TEXT(values),
                       WK_SIZES_TEXT(cache));
    if (wk_size(cache, 3) > 1 && wk_stride(cache, 3) != 1)
        return wk_fail(WK_INVALID, "%s: the cache's last axis must be packed, but has stride %" PRId64, function,
                       wk_stride(cache, 3));
    return wk_check_per_sequence(function, "starts", starts, cache);
}

wk_tensor *wk_cache_write_(wk_tensor *cache, wk_tensor *values, wk_tensor *starts) {
    if (check_cache_write(cache, values, starts) != WK_OK) return wk_error_tensor();
    if (wk_numel(values) == 0) return wk_tensor_again(cache);

    const wk_scope scope = wk_scope_begin();
    values = wk_views_overlap(&values->view, &cache->view) ? wk_clone(values) : wk_with_packed_rows(values);
    const wk_application write = {
        .op = WK_OP_CACHE_WRITE, .inputs = {values, wk_as_indices(starts)}, .outputs = {cache}};
    return wk_scope_keep(scope, wk_apply(&write));
}

// Kernels divide scores by the cap. Near the ends of f32's range, a GPU would flush the quotients to zero or overflow.
static const double LARGEST_SOFTCAP = 1e12;

static wk_status check_attention_options(const wk_attention_options *options) {
    if (options->window < 0)
        return wk_fail(WK_INVALID, "wk_attention: the window is negative (%" PRId64 ")", options->window);
    if (!isfinite((float)options->scale))
        return wk_fail(WK_INVALID, "wk_attention: the scale must be finite, but is %g", options->scale);
    if (options->softcap != 0 && !(options->softcap >= 1 / LARGEST_SOFTCAP && options->softcap <= LARGEST_SOFTCAP))
        return wk_fail(WK_INVALID, "wk_attention: the softcap must be from %g to %g, or 0 for none, but is %g",
                       1 / LARGEST_SOFTCAP, LARGEST_SOFTCAP, options->softcap);
    if (options->causal && options->is_causal)
        return wk_fail(WK_INVALID, "wk_attention: set causal (the last query at the last key) or is_causal (the first "
                                   "at the first), not both");
    return WK_OK;
}

static wk_shape shape_of_scores(const wk_tensor *q, const wk_tensor *k) {
    return with_last_size(wk_shape_of(q), wk_size(k, 2));
}

static wk_status check_mask(const wk_tensor *mask, const wk_tensor *q, const wk_tensor *k) {
    const wk_dtype dtype = wk_dtype_of(mask);
    if (dtype != WK_BOOL && dtype != WK_F32 && dtype != wk_dtype_of(q))
        return wk_fail(WK_INVALID, "wk_attention: the mask must be bool, f32 or of the queries' dtype (%s), not %s",
                       wk_dtype_name(wk_dtype_of(q)), wk_dtype_name(dtype));
    if (!wk_broadcasts_to(wk_shape_of(mask), shape_of_scores(q, k)))
        return wk_fail(WK_INVALID, "wk_attention: mask %s does not broadcast to %s, the [batch, heads, length, keys]",
                       WK_SIZES_TEXT(mask), WK_SHAPE_TEXT(shape_of_scores(q, k)));
    return WK_OK;
}

static wk_status check_attention_shapes(wk_tensor *q, wk_tensor *k, wk_tensor *v, const wk_attention_options *options) {
    const wk_status status = wk_check_heads("wk_attention", q, k, v);
    if (status != WK_OK) return status;

    if (wk_size(v, 3) != wk_size(k, 3))
        return wk_fail(WK_INVALID, "wk_attention: v must have the head size of q and k, %" PRId64 ", not %" PRId64,
                       wk_size(k, 3), wk_size(v, 3));
    if (options->mask && check_mask(options->mask, q, k) != WK_OK) return WK_INVALID;
    if (options->key_lengths && wk_check_per_sequence("wk_attention", "key_lengths", options->key_lengths, q) != WK_OK)
        return wk_last_status();
    return wk_check_relative_terms(q, k, options);
}

static wk_tensor *attend(wk_tensor *q, wk_tensor *k, wk_tensor *v, wk_attention_options *options) {
    if (check_attention_shapes(q, k, v, options) != WK_OK) return wk_error_tensor();

    if (options->scale == 0) options->scale = 1 / sqrt((double)wk_size(q, 3));
    if (wk_has_relative_terms(options)) {
        wk_prepare_relative_terms(q, &k, &v, options);
        if (wk_check_operands("wk_attention", 2, 3, (wk_tensor *[]){k, v, options->mask}) != WK_OK)
            return wk_error_tensor();
    }

    const wk_attributes attributes = {
        .attention = {
            .scale = (float)options->scale,
            .softcap = (float)options->softcap,
            .causal = options->causal || options->is_causal,
            .from_first_key = options->is_causal,
            .window = options->window < wk_size(k, 2) || options->window < wk_size(q, 2) ? options->window : 0,
        }};
    wk_record record = {
        WK_OP_ATTENTION, &wk_attention_rule, {q, k, v, options->key_lengths, options->mask}, WK_SETTINGS(attributes)};
    wk_begin_record(&record);

    const wk_shape heads_last = WK_SHAPE(wk_size(q, 0), wk_size(q, 2), wk_size(q, 1), wk_size(q, 3));
    if (wk_numel(k) == 0)
        return wk_end_record(&record, wk_transpose(wk_zeros(wk_device_of(q), wk_dtype_of(q), heads_last), 1, 2));

    wk_tensor *out = wk_apply(&(wk_application){
        .op = WK_OP_ATTENTION,
        .inputs = {wk_with_packed_rows(q), wk_with_packed_rows(k), wk_with_packed_rows(v),
                   wk_as_indices(options->key_lengths),
                   options->mask ? wk_expand(options->mask, shape_of_scores(q, k)) : NULL,
                   [WK_ATTENTION_RELATIVE_KEYS] = options->relative_keys,
                   [WK_ATTENTION_RELATIVE_QUERIES] = options->relative_queries},
        .outputs = {wk_transpose(wk_empty_as(q, heads_last), 1, 2)},
        .attributes = attributes,
    });
    return wk_end_record(&record, out);
}

wk_tensor *wk_attention(wk_tensor *q, wk_tensor *k, wk_tensor *v, const wk_attention_options *options) {
    const char *function = "wk_attention";
    wk_attention_options settings;
    if (wk_read_options(function, &settings, sizeof settings, options) != WK_OK ||
        wk_check_operands(function, 3, 5, (wk_tensor *[]){q, k, v, settings.key_lengths, settings.mask}) != WK_OK ||
        wk_check_alike(function, WK_OP_ATTENTION, 3, 3, (wk_tensor *[]){q, k, v}) != WK_OK ||
        check_attention_options(&settings) != WK_OK)
        return wk_error_tensor();

    const int rank = wk_rank(q);
    const wk_scope scope = wk_scope_begin();
    if (wk_unfold_heads(function, settings.heads, &q, &k, &v) != WK_OK) return wk_scope_keep(scope, wk_error_tensor());
    return wk_scope_keep(scope, wk_fold_heads(attend(q, k, v, &settings), rank));
}
