// Softmax attention in float64, with a bound on the error of f32.
#include <stdlib.h>

#include "support/reference.h"
#include "support/tolerance.h"

typedef struct seen_key {
    const double *value;
    double score;
    double mask_error;
} seen_key;

// One query with the keys that it sees.
typedef struct attention_row {
    seen_key *keys;
    int64_t count;
    double largest;
    double score_error; // of the worst score, before its mask
} attention_row;

static bool is_in_reach(int64_t position, int64_t key, const wk_attention_options *options) {
    if ((options->causal || options->is_causal) && key > position) return false;
    return options->window == 0 || llabs(key - position) < options->window;
}

static void see_key(attention_row *row, const double *query, const double *key, const double *value, int64_t dim,
                    double mask, const wk_attention_options *options) {
    double product = 0;
    double magnitude = 0;
    for (int64_t i = 0; i < dim; i++) {
        product += query[i] * key[i];
        magnitude += fabs(query[i] * key[i]);
    }

    const double scale = options->scale != 0 ? options->scale : 1 / sqrt((double)dim);
    double score = product * scale;
    double error = sum_error(dim, magnitude * fabs(scale));
    if (options->softcap > 0) {
        score = options->softcap * tanh(score / options->softcap);
        error += softcap_error(options->softcap, score);
    }

    row->keys[row->count++] = (seen_key){value, score + mask, mask_error(mask, score + mask)};
    row->largest = fmax(row->largest, score + mask);
    row->score_error = fmax(row->score_error, error);
}

static void average_values(array *result, int64_t first, const attention_row *row) {
    const int64_t dim = result->shape.sizes[3];
    double total = 0;
    double least_total = 0;
    double total_error = 0;
    double sums[WK_MAX_HEAD_DIM] = {0};
    double errors[WK_MAX_HEAD_DIM] = {0};
    for (const seen_key *key = row->keys; key < row->keys + row->count; key++) {
        const double exponent = key->score - row->largest;
        const double weight = exp(exponent);
        const double error = weight * (row->score_error + exponential_error(exponent)) + sum_error(row->count, weight) +
                             attention_weight_error(result->dtype, weight) + (exp(exponent + key->mask_error) - weight);
        total += weight;
        least_total += exp(exponent - key->mask_error);
        total_error += error;
        for (int64_t i = 0; i < dim; i++) {
            sums[i] += weight * key->value[i];
            errors[i] += error * fabs(key->value[i]);
        }
    }

    for (int64_t i = 0; i < dim; i++) {
        const double y = sums[i] / total;
        set_result(result, first + i, y, (errors[i] + total_error * fabs(y)) / least_total + function_error(y));
    }
}

// What a mask adds to a score.
static double mask_at(const array *mask, wk_shape scores, int64_t index) {
    if (!mask) return 0;

    const double value = mask->values[broadcast_index(mask->shape, scores, index)];
    if (mask->dtype != WK_BOOL) return value;
    return value != 0 ? 0 : -INFINITY;
}

array *reference_masked_attention(const array *q, const array *k, const array *v, const array *key_lengths,
                                  const array *mask, const wk_attention_options *options) {
    array *result = new_array(q->dtype, q->shape);
    const int64_t heads = q->shape.sizes[1];
    const int64_t length = q->shape.sizes[2];
    const int64_t dim = q->shape.sizes[3];
    const int64_t capacity = k->shape.sizes[2];
    const wk_shape scores = WK_SHAPE(q->shape.sizes[0], heads, length, capacity);
    seen_key *keys = scratch(capacity, sizeof *keys);

    for (int64_t query = 0; query * dim < q->count; query++) {
        const int64_t count = key_lengths ? (int64_t)key_lengths->values[query / length / heads] : capacity;
        const int64_t position = query % length + (options->is_causal ? 0 : count - length);
        const int64_t kv_head = query / length / (heads / k->shape.sizes[1]);

        attention_row row = {.keys = keys, .largest = -INFINITY};
        for (int64_t key = 0; key < count; key++) {
            if (!is_in_reach(position, key, options)) continue;

            const double added = mask_at(mask, scores, query * capacity + key);
            const int64_t first = (kv_head * capacity + key) * dim;
            if (added != -INFINITY)
                see_key(&row, q->values + query * dim, k->values + first, v->values + first, dim, added, options);
        }
        if (row.count > 0) average_values(result, query * dim, &row);
    }
    return result;
}

array *reference_attention(const array *q, const array *k, const array *v, const array *key_lengths,
                           const wk_attention_options *options) {
    return reference_masked_attention(q, k, v, key_lengths, NULL, options);
}
