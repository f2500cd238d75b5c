// Linear attention: checking its operands and its state.
#include <math.h>

#include <wick/linear_attention.h>

#include "autograd/record.h"
#include "core/options.h"
#include "ops/heads.h"

#define NAME "wk_linear_attention"

static const double DEFAULT_EPSILON = 1e-6;

static wk_status check_options(const wk_linear_attention_options *options) {
    if ((unsigned)options->feature_map > WK_FEATURES_IDENTITY)
        return wk_fail(WK_INVALID, NAME ": %d is not a feature map", (int)options->feature_map);
    if (options->epsilon != 0 && !(options->epsilon > 0 && isnormal((float)options->epsilon)))
        return wk_fail(WK_INVALID, NAME ": epsilon must be positive and within f32's range, but is %g",
                       options->epsilon);
    return WK_OK;
}

static wk_status check_shapes(const wk_tensor *q, const wk_tensor *k, const wk_tensor *v, bool causal) {
    const wk_status status = wk_check_heads(NAME, q, k, v);
    if (status != WK_OK || !causal || wk_size(q, 2) == wk_size(k, 2)) return status;

    return wk_fail(WK_INVALID,
                   NAME ": a causal call needs as many keys as queries, not %" PRId64 " for %" PRId64
                        "; earlier keys go through the state",
                   wk_size(k, 2), wk_size(q, 2));
}

static wk_status check_state(const wk_tensor *state, const wk_tensor *q, const wk_tensor *k, const wk_tensor *v) {
    if ((wk_is_tracked(q) || wk_is_tracked(k) || wk_is_tracked(v) || wk_is_tracked(state)) && wk_is_grad_enabled())
        return wk_fail(WK_UNSUPPORTED,
                       NAME ": no gradient passes through a state; leave it out, or turn recording off");
    if (wk_size(v, 3) == 0) return wk_fail(WK_INVALID, NAME ": a state needs values, but v is %s", WK_SIZES_TEXT(v));

    const wk_shape wanted = WK_SHAPE(wk_size(k, 0), wk_size(k, 1), wk_size(v, 3) + 1, wk_size(k, 3));
    bool fits = wk_dtype_of(state) == WK_F32 && wk_rank(state) == wanted.rank;
    for (int axis = 0; fits && axis < wanted.rank; axis++) fits = wk_size(state, axis) == wanted.sizes[axis];
    if (!fits)
        return wk_fail(WK_INVALID,
                       NAME ": the state must be f32 %s, the [batch, kv_heads, value_dim + 1, head_dim], not %s %s",
                       WK_SHAPE_TEXT(wanted), wk_dtype_name(wk_dtype_of(state)), WK_SIZES_TEXT(state));
    if (!wk_is_contiguous(state)) return wk_fail(WK_INVALID, NAME ": the state must be contiguous");
    return wk_check_writable(NAME, state);
}

// x with packed rows, and apart from the state, which changes while x is read.
static wk_tensor *as_input(wk_tensor *x, const wk_tensor *state) {
    return state && wk_views_overlap(&x->view, &state->view) ? wk_contiguous(wk_clone(x)) : wk_with_packed_rows(x);
}

static wk_shape with_heads_last(const wk_tensor *q, const wk_tensor *v) {
    return WK_SHAPE(wk_size(q, 0), wk_size(q, 2), wk_size(q, 1), wk_size(v, 3));
}

static wk_tensor *apply(wk_tensor *q, wk_tensor *k, wk_tensor *v, const wk_linear_attention_options *options) {
    wk_tensor *state = options->state;
    return wk_apply(&(wk_application){
        .op = WK_OP_LINEAR_ATTENTION,
        .inputs = {as_input(q, state), as_input(k, state), as_input(v, state), wk_as_indices(options->lengths)},
        .outputs = {wk_transpose(wk_empty_as(q, with_heads_last(q, v)), 1, 2), state},
        .attributes.linear_attention =
            {
                .feature_map = options->feature_map,
                .epsilon = (float)options->epsilon,
                .causal = options->causal,
                .normalized = !options->unnormalized,
            },
    });
}

static wk_tensor *compute(wk_tensor *q, wk_tensor *k, wk_tensor *v, wk_linear_attention_options options) {
    if (wk_numel(q) > 0 && (wk_numel(k) > 0 || options.state)) return apply(q, k, v, &options);

    // With no queries the keys still go into the state. The first of them stands in for a query.
    if (options.state && wk_numel(k) > 0) {
        options.causal = false;
        if (wk_check(apply(wk_slice(k, 2, 0, 1, 1), k, v, &options)) != WK_OK) return wk_error_tensor();
    }
    return wk_transpose(wk_zeros(wk_device_of(q), wk_dtype_of(q), with_heads_last(q, v)), 1, 2);
}

static wk_tensor *attend(wk_tensor *q, wk_tensor *k, wk_tensor *v, wk_linear_attention_options options) {
    if (check_shapes(q, k, v, options.causal) != WK_OK ||
        (options.lengths && wk_check_per_sequence(NAME, "lengths", options.lengths, q) != WK_OK) ||
        (options.state && check_state(options.state, q, k, v) != WK_OK))
        return wk_error_tensor();

    if (options.epsilon == 0) options.epsilon = DEFAULT_EPSILON;
    wk_record record = {
        WK_OP_LINEAR_ATTENTION, &wk_linear_attention_rule, {q, k, v, options.lengths}, WK_SETTINGS(options)};
    wk_begin_record(&record);
    return wk_end_record(&record, compute(q, k, v, options));
}

wk_tensor *wk_linear_attention(wk_tensor *q, wk_tensor *k, wk_tensor *v, const wk_linear_attention_options *options) {
    wk_linear_attention_options settings;
    if (wk_read_options(NAME, &settings, sizeof settings, options) != WK_OK ||
        wk_check_operands(NAME, 3, 5, (wk_tensor *[]){q, k, v, settings.lengths, settings.state}) != WK_OK ||
        wk_check_alike(NAME, WK_OP_LINEAR_ATTENTION, 3, 3, (wk_tensor *[]){q, k, v}) != WK_OK ||
        check_options(&settings) != WK_OK)
        return wk_error_tensor();

    const int rank = wk_rank(q);
    const wk_scope scope = wk_scope_begin();
    if (wk_unfold_heads(NAME, settings.heads, &q, &k, &v) != WK_OK) return wk_scope_keep(scope, wk_error_tensor());
    return wk_scope_keep(scope, wk_fold_heads(attend(q, k, v, settings), rank));
}
