// The gradient of attention. A kernel makes those of q, k and v without storing the scores. That of a mask is as large
// as they are, so it comes from attention's definition, in f32.
#include <math.h>

#include "autograd/rules/heads.h"
#include "ops/operands.h"

enum { Q, K, V, LENGTHS, MASK };

static wk_tensor *either(wk_tensor *so_far, wk_tensor *more) {
    return so_far ? wk_logical_or(so_far, more) : more;
}

// Where a query does not see a key; NULL if that is nowhere.
static wk_tensor *hidden_keys(const wk_step *step) {
    const wk_attributes *how = step->settings;
    wk_device *device = wk_device_of(step->grad);
    const int64_t length = wk_size(step->inputs[Q], 2);
    const int64_t keys = wk_size(step->inputs[K], 2);

    wk_tensor *count =
        step->inputs[LENGTHS] ? wk_reshape(step->inputs[LENGTHS], WK_SHAPE(-1, 1, 1, 1)) : wk_integer(keys);
    wk_tensor *key = wk_arange(device, WK_I64, 0, (double)keys, 1);
    wk_tensor *query = wk_unsqueeze(wk_arange(device, WK_I64, 0, (double)length, 1), 1);
    if (!how->attention.from_first_key) query = wk_add(wk_sub_(query, wk_integer(length)), count);

    wk_tensor *hidden = step->inputs[LENGTHS] ? wk_ge(key, count) : NULL;
    if (how->attention.causal) hidden = either(hidden, wk_gt(key, query));
    if (how->attention.window > 0)
        hidden = either(hidden, wk_ge(wk_abs_(wk_sub(key, query)), wk_integer(how->attention.window)));
    if (wk_dtype_of(step->inputs[MASK]) == WK_BOOL) hidden = either(hidden, wk_logical_not(step->inputs[MASK]));
    return hidden;
}

// Overwrites the scores. A query that sees no key has weights of zero.
static wk_tensor *weights_of(const wk_step *step, wk_tensor *scores) {
    wk_tensor *mask = step->inputs[MASK];
    wk_tensor *hidden = hidden_keys(step);
    if (mask && wk_dtype_of(mask) != WK_BOOL) scores = wk_add_(scores, mask);
    if (hidden) scores = wk_masked_fill_(scores, hidden, wk_number(-INFINITY));

    wk_tensor *sees_nothing = wk_eq(wk_max(scores, WK_AXES(-1), true), wk_number(-INFINITY));
    return wk_masked_fill_(wk_softmax(scores, -1), sees_nothing, wk_integer(0));
}

static void attention_by_definition(const wk_step *step) {
    const wk_attributes *how = step->settings;
    const double scale = how->attention.scale;
    const double softcap = how->attention.softcap;
    const int64_t heads = wk_size(step->inputs[Q], 1);
    const int64_t kv_heads = wk_size(step->inputs[K], 1);
    wk_tensor *q = wk_widened(step->inputs[Q]);
    wk_tensor *k = wk_for_each_head(wk_cut_to_lengths(wk_widened(step->inputs[K]), step->inputs[LENGTHS]), heads);
    wk_tensor *v = wk_for_each_head(wk_cut_to_lengths(wk_widened(step->inputs[V]), step->inputs[LENGTHS]), heads);
    wk_tensor *grad = wk_widened(step->grad);

    wk_tensor *scores = wk_affine_(wk_matmul(q, wk_transpose(k, 2, 3)), softcap > 0 ? scale / softcap : scale, 0);
    wk_tensor *curve = softcap > 0 ? wk_tanh_(scores) : NULL;
    const wk_scope scope = wk_scope_begin();
    wk_tensor *weights = wk_scope_keep(scope, weights_of(step, curve ? wk_affine(curve, softcap, 0) : scores));
    if (step->needed[V]) step->grads[V] = wk_sum_over_groups(wk_matmul(wk_transpose(weights, 2, 3), grad), kv_heads);

    wk_tensor *score_grad = wk_mul_(wk_matmul(grad, wk_transpose(v, 2, 3)), weights);
    score_grad = wk_sub_(score_grad, wk_mul_(weights, wk_sum(score_grad, WK_AXES(-1), true)));
    step->grads[MASK] = score_grad;
    if (curve) score_grad = wk_mul_(wk_affine_(wk_square_(curve), -1, 1), score_grad);

    if (step->needed[Q]) step->grads[Q] = wk_affine_(wk_matmul(score_grad, k), scale, 0);
    if (step->needed[K])
        step->grads[K] =
            wk_affine_(wk_sum_over_groups(wk_matmul(wk_transpose(score_grad, 2, 3), q), kv_heads), scale, 0);
}

static wk_tensor *empty_with_heads_last(const wk_tensor *x, int64_t heads) {
    return wk_transpose(wk_empty_as(x, WK_SHAPE(wk_size(x, 0), wk_size(x, 2), heads, wk_size(x, 3))), 1, 2);
}

// Whether q, k and v follow one another in the rows of one projection.
static bool are_side_by_side(wk_tensor *const *in, int64_t heads) {
    const int64_t dim = wk_size(in[Q], 3);
    int64_t offset = in[Q]->view.offset;
    for (int i = Q; i <= V; offset += wk_size(in[i++], 1) * dim)
        if (in[i]->view.storage != in[Q]->view.storage || in[i]->view.offset != offset ||
            wk_size(in[i], 2) != wk_size(in[Q], 2) || wk_stride(in[i], 2) != heads * dim)
            return false;
    return true;
}

// The gradients of parts of one projection lie as those do, which saves joining them.
static void make_room(wk_tensor **gradients, wk_tensor *const *in) {
    const int64_t all = wk_size(in[Q], 1) + 2 * wk_size(in[K], 1);
    wk_tensor *joined = are_side_by_side(in, all) ? empty_with_heads_last(in[Q], all) : NULL;
    int64_t first = 0;
    for (int i = Q; i <= V; i++) {
        const int64_t heads = wk_size(in[i], 1);
        gradients[i] = joined ? wk_narrow(joined, 1, first, heads) : empty_with_heads_last(in[i], heads);
        first += heads;
    }
}

static void attention_by_kernel(const wk_step *step) {
    wk_tensor *const *in = step->inputs;
    const wk_shape scores = WK_SHAPE(wk_size(in[Q], 0), wk_size(in[Q], 1), wk_size(in[Q], 2), wk_size(in[K], 2));
    wk_application backward = {
        .op = WK_OP_ATTENTION_BACKWARD,
        .inputs = {[LENGTHS] = wk_as_indices(in[LENGTHS]),
                   [MASK] = in[MASK] ? wk_expand(in[MASK], scores) : NULL,
                   [WK_ATTENTION_RESULT] = step->result,
                   [WK_ATTENTION_GRAD] = wk_with_packed_rows(step->grad)},
        .attributes = *(const wk_attributes *)step->settings,
    };
    for (int i = Q; i <= V; i++) backward.inputs[i] = wk_with_packed_rows(in[i]);
    make_room(backward.outputs, in);

    wk_tensor *outcome = wk_apply(&backward);
    for (int i = Q; i <= V; i++) step->grads[i] = wk_check(outcome) == WK_OK ? backward.outputs[i] : outcome;
}

static void attention(const wk_step *step) {
    if (!wk_attends_to_nothing(step)) (step->needed[MASK] ? attention_by_definition : attention_by_kernel)(step);
}

const wk_rule wk_attention_rule = {
    attention,
    .always_reads = WK_INPUT(Q) | WK_INPUT(K) | WK_INPUT(V) | WK_INPUT(LENGTHS) | WK_INPUT(MASK) | WK_RESULT,
};
