// References for the ops that work on rows: products, softmax, norms, embeddings and attention.
#include "support/reference.h"
#include "support/tolerance.h"

static int64_t size_from_end(const array *x, int back) {
    return x->shape.sizes[x->shape.rank - back];
}

static wk_shape leading_axes(const array *x, int dropped) {
    return wk_make_shape(x->shape.sizes, x->shape.rank - dropped);
}

static wk_shape with_axis(wk_shape shape, int64_t size) {
    shape.sizes[shape.rank++] = size;
    return shape;
}

typedef struct dot_product {
    double sum;
    double magnitude;
} dot_product;

static dot_product dot(const double *a, const double *b, int64_t b_stride, int64_t count) {
    dot_product result = {0, 0};
    for (int64_t i = 0; i < count; i++) {
        const double product = a[i] * b[i * b_stride];
        result.sum += product;
        result.magnitude += fabs(product);
    }
    return result;
}

array *reference_matmul(const array *a, const array *b) {
    const int64_t m = size_from_end(a, 2);
    const int64_t k = size_from_end(a, 1);
    const int64_t n = size_from_end(b, 1);
    const wk_shape batches = broadcast_shapes(leading_axes(a, 2), leading_axes(b, 2));
    array *result = new_array(a->dtype, with_axis(with_axis(batches, m), n));

    for (int64_t batch = 0; batch < count_of(batches); batch++) {
        const double *left = a->values + broadcast_index(leading_axes(a, 2), batches, batch) * m * k;
        const double *right = b->values + broadcast_index(leading_axes(b, 2), batches, batch) * k * n;
        for (int64_t i = 0; i < m * n; i++) {
            const dot_product y = dot(left + i / n * k, right + (k ? i % n : 0), n, k);
            set_result(result, batch * m * n + i, y.sum, sum_error(k, y.magnitude));
        }
    }
    return result;
}

array *reference_linear(const array *x, const array *weight, const array *bias) {
    const int64_t n = size_from_end(weight, 2);
    const int64_t k = size_from_end(weight, 1);
    array *result = new_array(x->dtype, with_axis(leading_axes(x, 1), n));
    const bool inexact = dot(x->errors, x->errors, 1, x->count).sum > 0;

    for (int64_t i = 0; i < result->count; i++) {
        const double *weights = weight->values + i % n * k;
        const dot_product y = dot(x->values + i / n * k, weights, 1, k);
        const double inherited = inexact ? dot(x->errors + i / n * k, weights, 1, k).magnitude : 0;
        const double shift = bias ? bias->values[i % n] : 0;
        const double shift_error = bias ? bias->errors[i % n] : 0;
        set_result(result, i, y.sum + shift, sum_error(k, y.magnitude + fabs(shift)) + inherited + shift_error);
    }
    return result;
}

array *reference_softmax(const array *x, int axis) {
    array *result = new_array(x->dtype, x->shape);
    const int64_t width = x->shape.sizes[axis < 0 ? axis + x->shape.rank : axis];
    const int64_t step = count_after(x->shape, axis);

    for (int64_t row = 0; row * width < x->count; row++) {
        const int64_t first = row / step * width * step + row % step;
        const double *values = x->values + first;

        double largest = -INFINITY;
        for (int64_t i = 0; i < width; i++) largest = fmax(largest, values[i * step]);

        double total = 0;
        for (int64_t i = 0; i < width; i++) total += exp(values[i * step] - largest);

        for (int64_t i = 0; i < width; i++) {
            const double exponent = values[i * step] - largest;
            const double y = exp(exponent) / total;
            const double error = y * exponential_error(exponent) + sum_error(width, y) + function_error(y);
            set_result(result, first + i * step, y, isinf(exponent) ? 0 : error);
        }
    }
    return result;
}

static array *normalize(const array *x, const array *weight, const array *bias, double epsilon, bool centered) {
    array *result = new_array(x->dtype, x->shape);
    const int64_t width = size_from_end(x, 1);
    const double share = 1 / (double)width;

    for (int64_t first = 0; first < x->count; first += width) {
        const double *values = x->values + first;
        const dot_product mean = centered ? dot(values, &share, 0, width) : (dot_product){0, 0};
        const double mean_error = sum_error(width, mean.magnitude);

        double variance = epsilon;
        for (int64_t i = 0; i < width; i++) variance += (values[i] - mean.sum) * (values[i] - mean.sum) * share;
        const double scale_error = sum_error(width, 1) + function_error(1) + mean_error * mean_error / variance;

        for (int64_t i = 0; i < width; i++) {
            const double scale = (weight ? weight->values[i] : 1) / sqrt(variance);
            const double scaled = (values[i] - mean.sum) * scale;
            const double y = scaled + (bias ? bias->values[i] : 0);
            set_result(result, first + i, y,
                       mean_error * fabs(scale) + scale_error * fabs(scaled) + ROUNDING * fabs(y));
        }
    }
    return result;
}

array *reference_rms_norm(const array *x, const array *weight, double epsilon) {
    return normalize(x, weight, NULL, epsilon, false);
}

array *reference_layer_norm(const array *x, const array *weight, const array *bias, double epsilon) {
    return normalize(x, weight, bias, epsilon, true);
}

array *reference_embedding(const array *ids, const array *table) {
    const int64_t width = size_from_end(table, 1);
    array *result = new_array(table->dtype, with_axis(ids->shape, width));

    for (int64_t i = 0; i < result->count; i++)
        result->values[i] = table->values[(int64_t)ids->values[i / width] * width + i % width];
    return result;
}

// Sets element `own` to x[own] * cosine + x[other] * sine.
static void rotate(array *result, const array *x, int64_t own, int64_t other, double cosine, double sine) {
    const double first = x->values[own] * cosine;
    const double second = x->values[other] * sine;
    const double inherited = x->errors[own] * fabs(cosine) + x->errors[other] * fabs(sine);
    set_result(result, own, first + second, sum_error(2, fabs(first) + fabs(second)) + inherited);
}

array *reference_rope(const array *x, const array *cosines, const array *sines, wk_rope_pairing pairing) {
    array *result = reference_reshape(x, x->shape);
    const int64_t width = size_from_end(x, 1);
    const int64_t n = size_from_end(cosines, 1);

    for (int64_t row = 0; row * width < x->count; row++) {
        const int64_t angles = broadcast_index(leading_axes(cosines, 1), leading_axes(x, 1), row) * n;
        for (int64_t i = 0; i < n; i++) {
            const int64_t a = row * width + (pairing == WK_ROPE_HALVES ? i : 2 * i);
            const int64_t b = a + (pairing == WK_ROPE_HALVES ? n : 1);
            rotate(result, x, a, b, cosines->values[angles + i], -sines->values[angles + i]);
            rotate(result, x, b, a, cosines->values[angles + i], sines->values[angles + i]);
        }
    }
    return result;
}

void reference_cache_write(array *cache, const array *values, const array *starts) {
    const int64_t per_head = count_after(values->shape, 1);

    for (int64_t i = 0; i < values->count; i++) {
        const int64_t head = i / per_head;
        const int64_t start = (int64_t)starts->values[head / values->shape.sizes[1]];
        const int64_t index = head * count_after(cache->shape, 1) + start * size_from_end(cache, 1) + i % per_head;
        cache->values[index] = values->values[i];
        cache->errors[index] = values->errors[i];
    }
}
