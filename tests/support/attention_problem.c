// The operands of a case of wk_attention.
#include "support/attention_problem.h"

#include <math.h>
#include <string.h>

#include <wick/autograd.h>

#include "support/expect.h"
#include "support/reference.h"

void check_attention_of(const array *q, const array *k, const array *v, const array *lengths, const array *mask,
                        wk_attention_options options) {
    options.size = sizeof options;
    options.key_lengths = tensor_of(lengths);
    options.mask = tensor_of(mask);
    expect_array(wk_attention(q->tensor, k->tensor, v->tensor, &options),
                 reference_masked_attention(q, k, v, lengths, mask, &options));
}

static wk_shape mask_shape(const attention_problem *p, int64_t batch) {
    const char *letters = "BHLK1";
    const int64_t sizes[] = {batch, p->heads, p->length, p->keys, 1};

    wk_shape shape = {0};
    for (const char *axis = p->mask_axes ? p->mask_axes : "BHLK"; *axis; axis++)
        shape.sizes[shape.rank++] = sizes[strchr(letters, *axis) - letters];
    return shape;
}

static array *new_mask(wk_dtype dtype, const attention_problem *p, int64_t batch) {
    const wk_dtype dtypes[] = {[BOOL_MASK] = WK_BOOL, [ADDED_MASK] = dtype, [F32_MASK] = WK_F32};
    array *mask = new_array(dtypes[p->mask], mask_shape(p, batch));
    const int64_t width = mask->shape.rank ? mask->shape.sizes[mask->shape.rank - 1] : 1;
    const double hidden = p->hidden != 0 ? p->hidden : -INFINITY;

    for (int64_t first = 0; first < mask->count; first += width) {
        const int64_t style = random_below(first == 0 ? 7 : 8);
        for (int64_t key = 0; key < width; key++) {
            const bool in_hidden_half = style == (2 * key < width ? 5 : 6);
            const bool is_seen = first + key == width / 2 || (style != 7 && !in_hidden_half && random_below(3) > 0);
            mask->values[first + key] = p->mask == BOOL_MASK ? is_seen : is_seen ? 2 * random_real() : hidden;
        }
    }
    return upload(mask, p->mask_layout);
}

static void mark_and_spoil(array *k, array *v, const attention_problem *p) {
    const int64_t marks = (p->dim + 1) / 2;

    for (int64_t row = 0; row * p->dim < k->count; row++) {
        const bool is_past = p->length_dtype && (double)(row % p->keys) >= p->key_lengths[row / p->keys / p->kv_heads];
        for (int64_t i = 0; i < p->dim; i++) {
            if (p->marked && i % 2 == 0) v->values[row * p->dim + i] = row % marks == i / 2;
            if (is_past) k->values[row * p->dim + i] = v->values[row * p->dim + i] = NAN;
        }
    }
}

static array *side_by_side(const array *x, int rank) {
    const int64_t *sizes = x->shape.sizes;
    const int64_t width = sizes[1] * sizes[3];
    return reference_reshape(reference_transpose(x, 1, 2),
                             rank == 3 ? WK_SHAPE(sizes[0], sizes[2], width) : WK_SHAPE(sizes[2], width));
}

static array *heads_apart(const array *merged, wk_shape shape) {
    const int64_t *sizes = shape.sizes;
    return reference_transpose(reference_reshape(merged, WK_SHAPE(sizes[0], sizes[2], sizes[1], sizes[3])), 1, 2);
}

// Leaves in `x` the values that the tensor holds.
static wk_tensor *upload_operand(array *x, int rank, layout kind) {
    if (rank == 0) return upload(x, kind)->tensor;

    const array *merged = upload(side_by_side(x, rank), kind);
    x->values = heads_apart(merged, x->shape)->values;
    return merged->tensor;
}

static relative_terms new_relative_terms(wk_dtype dtype, const attention_problem *p) {
    const int64_t distances = p->length + p->keys - 1;
    const wk_shape shape = WK_SHAPE(p->one_table ? 1 : p->heads, p->buckets ? p->buckets : distances, p->dim);
    relative_terms terms = {0};
    if (p->relative_keys) terms.keys = random_array(dtype, shape, p->table_layout);
    if (p->relative_queries) terms.queries = random_array(dtype, shape, p->table_layout);
    if (!p->buckets) return terms;

    array *buckets = new_array(distances % 2 ? WK_I32 : WK_I64, WK_SHAPE(distances));
    for (int64_t i = 0; i < distances; i++) buckets->values[i] = (double)random_below(p->buckets);
    terms.buckets = upload(buckets, PACKED);
    return terms;
}

void check_attention(wk_dtype dtype, const attention_problem *p) {
    const int64_t batch = p->batch ? p->batch : 1;
    if (!affords((p->differentiated ? 7 : 2) * batch * p->heads * p->length * p->keys * p->dim)) return;

    begin_case("attention%s%s, window %lld, scale %g, softcap %g", p->causal ? ", causal" : "",
               p->is_causal ? ", is_causal" : "", (long long)p->window, p->scale, p->softcap);
    array *q = new_array(dtype, WK_SHAPE(batch, p->heads, p->length, p->dim));
    array *k = new_array(dtype, WK_SHAPE(batch, p->kv_heads, p->keys, p->dim));
    array *v = new_array(dtype, k->shape);
    randomize(q, p->marked ? 2 : 4);
    randomize(k, 1);
    randomize(v, 1);
    mark_and_spoil(k, v, p);

    wk_tensor *inputs[3];
    for (int i = 0; i < 3; i++) {
        inputs[i] = upload_operand((array *[]){q, k, v}[i], p->rank, p->layouts[i]);
        if (p->differentiated) inputs[i] = wk_requires_grad_(wk_detach(inputs[i]), true);
    }
    const array *lengths = p->length_dtype ? array_of(p->length_dtype, WK_SHAPE(batch), p->key_lengths) : NULL;
    const array *mask = p->mask ? new_mask(dtype, p, batch) : NULL;
    const relative_terms terms = new_relative_terms(dtype, p);

    const wk_attention_options *options =
        WK_OPTIONS(wk_attention_options, .scale = p->scale, .softcap = p->softcap, .causal = p->causal,
                   .is_causal = p->is_causal, .window = p->window, .key_lengths = tensor_of(lengths),
                   .mask = tensor_of(mask), .heads = p->rank ? p->heads : 0, .relative_keys = tensor_of(terms.keys),
                   .relative_queries = tensor_of(terms.queries), .relative_buckets = tensor_of(terms.buckets));
    const array *wanted = reference_relative_attention(q, k, v, lengths, mask, terms, options);
    wk_tensor *result = wk_attention(inputs[0], inputs[1], inputs[2], options);
    expect_array(result, p->rank ? side_by_side(wanted, p->rank) : wanted);
    const array *given = p->differentiated ? download(result) : NULL;
    if (!given) return;

    array *grad = new_array(dtype, q->shape);
    randomize(grad, 1);
    wk_tensor *got[3];
    expect_ok(wk_gradients(result, inputs, 3,
                           WK_OPTIONS(wk_backward_options, .gradient = upload_operand(grad, p->rank, p->grad_layout)),
                           got));

    array *gradients[3];
    reference_attention_gradients(gradients, q, k, v, lengths, mask, p->rank ? heads_apart(given, q->shape) : given,
                                  grad, options);
    for (int i = 0; i < 3; i++) expect_array(got[i], p->rank ? side_by_side(gradients[i], p->rank) : gradients[i]);
}

void check_attention_in_every_dtype(attention_problem problem) {
    for (wk_dtype dtype = WK_F16; dtype <= WK_F32; dtype++) check_attention(dtype, &problem);
}
