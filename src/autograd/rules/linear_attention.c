// The gradients of linear attention. Each is an unnormalized linear attention of its own, in f32, so time and memory
// stay in proportion to the length.
#include "autograd/rules/heads.h"

enum { Q, K, V, LENGTHS };

// Which rows j a row i sums over.
typedef enum reach { ALL, EARLIER, LATER } reach;

// For each row i, the sum over j of (a[i] . b[j]) c[j].
static wk_tensor *contract(wk_tensor *a, wk_tensor *b, wk_tensor *c, reach rows) {
    const wk_scope scope = wk_scope_begin();
    if (rows == LATER) {
        const wk_shape axis = WK_AXES(2);
        wk_tensor *backwards = contract(wk_flip(a, axis), wk_flip(b, axis), wk_flip(c, axis), EARLIER);
        return wk_scope_keep(scope, wk_flip(backwards, axis));
    }

    const wk_linear_attention_options options = {
        .size = sizeof options, .feature_map = WK_FEATURES_IDENTITY, .causal = rows == EARLIER, .unnormalized = true};
    wk_tensor *sum = NULL;
    for (int64_t first = 0; !sum || first < wk_size(a, 3); first += WK_MAX_HEAD_DIM) {
        const int64_t end = first + WK_MAX_HEAD_DIM;
        wk_tensor *part =
            wk_linear_attention(wk_slice(a, 3, first, end, 1), wk_slice(b, 3, first, end, 1), c, &options);
        sum = sum ? wk_add_(sum, part) : part;
    }
    return wk_scope_keep(scope, sum);
}

static wk_tensor *features_of(wk_tensor *x, wk_feature_map map) {
    if (map != WK_FEATURES_ELU) return map == WK_FEATURES_RELU ? wk_relu(x) : x;
    return wk_add_(wk_exp_(wk_clamp(x, NULL, wk_integer(0))), wk_relu(x));
}

static wk_tensor *through_features(wk_tensor *grad, wk_tensor *features, wk_feature_map map) {
    if (map == WK_FEATURES_ELU) return wk_mul_(grad, wk_clamp(features, NULL, wk_integer(1)));
    return map == WK_FEATURES_RELU ? wk_zero_where(wk_logical_not(features), grad) : grad;
}

static void linear_attention(const wk_step *step) {
    if (wk_attends_to_nothing(step)) return;

    const wk_linear_attention_options *how = step->settings;
    const wk_feature_map map = how->feature_map;
    const reach keys = how->causal ? EARLIER : ALL;
    const reach queries = how->causal ? LATER : ALL;
    const int64_t heads = wk_size(step->inputs[Q], 1);
    const int64_t kv_heads = wk_size(step->inputs[K], 1);
    wk_tensor *key_lengths = step->inputs[LENGTHS];
    wk_tensor *query_lengths = how->causal ? key_lengths : NULL;

    wk_tensor *q = wk_cut_to_lengths(features_of(wk_widened(step->inputs[Q]), map), query_lengths);
    wk_tensor *k = wk_cut_to_lengths(features_of(wk_widened(step->inputs[K]), map), key_lengths);
    wk_tensor *v = wk_cut_to_lengths(wk_widened(step->inputs[V]), key_lengths);
    wk_tensor *grad = wk_cut_to_lengths(wk_widened(step->grad), query_lengths);
    wk_tensor *sum_grad = grad;

    // The divisor is the sum for one more channel of values, all 1.
    if (!how->unnormalized) {
        const int64_t width = wk_size(step->grad, 3);
        v = wk_cut_to_lengths(wk_pad(v, WK_SHAPE(0), WK_SHAPE(1), WK_PAD_CONSTANT, 1), key_lengths);
        wk_tensor *sums = contract(q, k, v, keys);
        wk_tensor *divisor = wk_affine(wk_narrow(sums, 3, width, 1), 1, how->epsilon);
        grad = wk_div(grad, divisor);
        wk_tensor *divisor_grad =
            wk_div_(wk_sum(wk_mul(grad, wk_narrow(sums, 3, 0, width)), WK_AXES(3), true), divisor);
        sum_grad = wk_cat((wk_tensor *[]){grad, wk_neg_(divisor_grad)}, 2, 3);
    }

    if (step->needed[Q]) step->grads[Q] = through_features(contract(sum_grad, v, k, keys), q, map);
    if (step->needed[K])
        step->grads[K] = through_features(
            wk_sum_over_groups(contract(wk_for_each_head(v, heads), sum_grad, q, queries), kv_heads), k, map);
    if (step->needed[V])
        step->grads[V] = wk_sum_over_groups(contract(wk_for_each_head(k, heads), q, grad, queries), kv_heads);
}

const wk_rule wk_linear_attention_rule = {
    linear_attention,
    .always_reads = WK_INPUT(Q) | WK_INPUT(K) | WK_INPUT(V) | WK_INPUT(LENGTHS),
};
