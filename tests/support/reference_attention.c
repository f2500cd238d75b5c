// Softmax attention and its gradient in float64, with a bound on the error of f32.
#include <stdlib.h>

#include "support/reference.h"
#include "support/tolerance.h"

typedef struct seen_key {
    int64_t first; // its place in k and in v
    const double *value;
    double score;
    double slope; // the score's derivative by the product
    double mask_error;
} seen_key;

// One query with the keys that it sees.
typedef struct attention_row {
    seen_key *keys;
    int64_t count;
    double largest;
    double score_error; // of the worst score, before its mask
} attention_row;

typedef struct estimate {
    double value;
    double error;
} estimate;

typedef struct products {
    double sum;
    double magnitude;
} products;

// Adds nothing if `b` is NULL.
static products add_products(products total, const double *a, const double *b, int64_t count) {
    for (int64_t i = 0; b && i < count; i++) {
        total.sum += a[i] * b[i];
        total.magnitude += fabs(a[i] * b[i]);
    }
    return total;
}

static estimate dot(const double *a, const double *b, int64_t count) {
    const products total = add_products((products){0}, a, b, count);
    return (estimate){total.sum, sum_error(count, total.magnitude)};
}

static bool is_in_reach(int64_t position, int64_t key, const wk_attention_options *options) {
    if ((options->causal || options->is_causal) && key > position) return false;
    return options->window == 0 || llabs(key - position) < options->window;
}

static double scale_of(const wk_attention_options *options, int64_t dim) {
    return options->scale != 0 ? options->scale : 1 / sqrt((double)dim);
}

// NULL without the table.
static const double *table_row(const array *table, const array *buckets, int64_t head, int64_t distance) {
    if (!table) return NULL;

    const int64_t *sizes = table->shape.sizes;
    const int64_t bucket = buckets ? (int64_t)buckets->values[distance] : distance;
    return table->values + (head % sizes[0] * sizes[1] + bucket) * sizes[2];
}

// `relative` holds the rows of the two tables.
static void see_key(attention_row *row, const double *query, const array *k, const array *v, int64_t first, double mask,
                    const double *const relative[2], const wk_attention_options *options) {
    const int64_t dim = k->shape.sizes[3];
    const double *key = k->values + first;
    products total = add_products((products){0}, query, key, dim);
    total = add_products(total, query, relative[0], dim);
    total = add_products(total, key, relative[1], dim);

    const double scale = scale_of(options, dim);
    double slope = scale;
    double score = total.sum * scale;
    double error = sum_error(dim, total.magnitude * fabs(scale));
    if (options->softcap > 0) {
        score = options->softcap * tanh(score / options->softcap);
        slope *= 1 - pow(score / options->softcap, 2);
        error += softcap_error(options->softcap, score);
    }

    row->keys[row->count++] = (seen_key){first, v->values + first, score + mask, slope, mask_error(mask, score + mask)};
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

// `keys` has room for all of a head's.
static attention_row see_keys(seen_key *keys, int64_t query, const array *q, const array *k, const array *v,
                              const array *key_lengths, const array *mask, relative_terms terms,
                              const wk_attention_options *options) {
    const int64_t heads = q->shape.sizes[1];
    const int64_t length = q->shape.sizes[2];
    const int64_t dim = q->shape.sizes[3];
    const int64_t capacity = k->shape.sizes[2];
    const wk_shape scores = WK_SHAPE(q->shape.sizes[0], heads, length, capacity);
    const int64_t count = key_lengths ? (int64_t)key_lengths->values[query / length / heads] : capacity;
    const int64_t position = query % length + (options->is_causal ? 0 : count - length);
    const int64_t kv_head = query / length / (heads / k->shape.sizes[1]);

    attention_row row = {.keys = keys, .largest = -INFINITY};
    for (int64_t key = 0; key < count; key++) {
        if (!is_in_reach(position, key, options)) continue;

        const double added = mask_at(mask, scores, query * capacity + key);
        const int64_t head = query / length % heads;
        const int64_t distance = query % length - key + capacity - 1;
        const double *relative[] = {table_row(terms.keys, terms.buckets, head, distance),
                                    table_row(terms.queries, terms.buckets, head, distance)};
        if (added != -INFINITY)
            see_key(&row, q->values + query * dim, k, v, (kv_head * capacity + key) * dim, added, relative, options);
    }
    return row;
}

array *reference_relative_attention(const array *q, const array *k, const array *v, const array *key_lengths,
                                    const array *mask, relative_terms terms, const wk_attention_options *options) {
    array *result = new_array(q->dtype, q->shape);
    const int64_t dim = q->shape.sizes[3];
    seen_key *keys = scratch(k->shape.sizes[2], sizeof *keys);

    for (int64_t query = 0; query * dim < q->count; query++) {
        const attention_row row = see_keys(keys, query, q, k, v, key_lengths, mask, terms, options);
        if (row.count > 0) average_values(result, query * dim, &row);
    }
    return result;
}

array *reference_masked_attention(const array *q, const array *k, const array *v, const array *key_lengths,
                                  const array *mask, const wk_attention_options *options) {
    return reference_relative_attention(q, k, v, key_lengths, mask, (relative_terms){0}, options);
}

// The sums have up to `terms` terms.
static void add_multiple(array *sums, int64_t first, estimate factor, const double *row, int64_t terms) {
    const double error = factor.error + sum_error(terms, fabs(factor.value));
    for (int64_t i = 0; i < sums->shape.sizes[3]; i++) {
        sums->values[first + i] += factor.value * row[i];
        sums->errors[first + i] += error * fabs(row[i]);
    }
}

static void differentiate_row(array *gradients[3], int64_t first, const attention_row *row, const array *q,
                              const array *k, const array *result, const array *grad,
                              const wk_attention_options *options) {
    const int64_t dim = q->shape.sizes[3];
    const int64_t rows = q->shape.sizes[2] * q->shape.sizes[1] / k->shape.sizes[1];
    const double scale = fabs(scale_of(options, dim));
    const double slope_error = options->softcap > 0 ? 2 * scale * row->score_error / options->softcap : 0;
    const estimate mean = dot(grad->values + first, result->values + first, dim);

    double total = 0;
    double shared_error = 0;
    for (const seen_key *key = row->keys; key < row->keys + row->count; key++) {
        const double exponent = key->score - row->largest;
        total += exp(exponent);
        shared_error += exp(exponent) * (row->score_error + exponential_error(exponent) + key->mask_error);
    }
    shared_error = shared_error / total + sum_error(row->count, 1);

    for (const seen_key *key = row->keys; key < row->keys + row->count; key++) {
        const double weight = exp(key->score - row->largest) / total;
        const double weight_error =
            weight * (shared_error + row->score_error + exponential_error(log(weight)) + key->mask_error);
        const estimate product = dot(grad->values + first, key->value, dim);
        const double excess = product.value - mean.value;

        estimate change = {weight * excess * key->slope, 0};
        change.error = fabs(key->slope) * (weight_error * fabs(excess) + weight * (product.error + mean.error)) +
                       weight * fabs(excess) * slope_error + function_error(change.value) +
                       scale * attention_change_error(q->dtype, fabs(change.value) / scale);
        add_multiple(gradients[0], first, change, k->values + key->first, row->count);
        add_multiple(gradients[1], key->first, change, q->values + first, rows);
        add_multiple(gradients[2], key->first,
                     (estimate){weight, weight_error + attention_weight_error(q->dtype, weight)}, grad->values + first,
                     rows);
    }
}

void reference_attention_gradients(array *gradients[3], const array *q, const array *k, const array *v,
                                   const array *key_lengths, const array *mask, const array *result, const array *grad,
                                   const wk_attention_options *options) {
    const int64_t dim = q->shape.sizes[3];
    seen_key *keys = scratch(k->shape.sizes[2], sizeof *keys);
    for (int i = 0; i < 3; i++) gradients[i] = new_array(q->dtype, i == 0 ? q->shape : k->shape);

    for (int64_t query = 0; query * dim < q->count; query++) {
        const attention_row row = see_keys(keys, query, q, k, v, key_lengths, mask, (relative_terms){0}, options);
        if (row.count > 0) differentiate_row(gradients, query * dim, &row, q, k, result, grad, options);
    }
    for (int i = 0; i < 3; i++)
        for (int64_t j = 0; j < gradients[i]->count; j++)
            set_result(gradients[i], j, gradients[i]->values[j], gradients[i]->errors[j]);
}

array *reference_attention(const array *q, const array *k, const array *v, const array *key_lengths,
                           const wk_attention_options *options) {
    return reference_masked_attention(q, k, v, key_lengths, NULL, options);
}
