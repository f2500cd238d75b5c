// Checks of attention: a few queries, with their keys whole or split, many, which go to a matrix unit; and the
// gradient.
#include "errors.h"
#include "suite.h"

// Queries larger than the keys make the weights uneven.
enum { BATCH = 2, KV_HEADS = 2, QUERY_REACH = 4 };

typedef struct attention_case {
    const char *name;
    wk_dtype dtype;
    int group; // query heads for each key head
    int length;
    int keys;
    int head_dim;
    bool causal;
    bool is_causal;
    bool unaligned;
    bool relative;
    wk_dtype mask; // none by default
    double softcap;
    int window;
    int first_keys; // if set, the first sequence's count of keys
} attention_case;

#define SIZES(heads, queries, key_count, width) .group = heads, .length = queries, .keys = key_count, .head_dim = width

static const attention_case attention_cases[] = {
    {"plain", WK_F32, SIZES(1, 1, 37, 64)},
    {"plain", WK_F16, SIZES(1, 3, 50, 13)},
    {"plain", WK_F32, SIZES(1, 2, 21, 512)},
    {"causal", WK_BF16, SIZES(4, 7, 45, 32), .causal = true},
    {"causal, more queries than keys", WK_F32, SIZES(2, 35, 20, 20), .causal = true},
    {"key lengths", WK_BF16, SIZES(3, 1, 300, 64), .causal = true, .first_keys = 70},
    {"window", WK_F32, SIZES(1, 2, 400, 24), .causal = true, .window = 150},
    {"bool mask", WK_F16, SIZES(2, 3, 700, 64), .mask = WK_BOOL},
    {"soft cap, additive mask", WK_F32, SIZES(1, 2, 45, 32), .softcap = 2, .mask = WK_F32},

    {"plain", WK_F16, SIZES(1, 8, 8, 8)},
    {"plain", WK_F32, SIZES(1, 37, 75, 64)},
    {"causal", WK_BF16, SIZES(3, 70, 70, 64), .causal = true},
    {"causal", WK_F32, SIZES(1, 33, 50, 128), .causal = true},
    {"causal, more queries than keys", WK_F16, SIZES(1, 40, 9, 40), .causal = true},
    {"window", WK_F16, SIZES(2, 45, 140, 128), .causal = true, .window = 33},
    {"key lengths", WK_BF16, SIZES(1, 20, 90, 80), .causal = true, .first_keys = 41},
    {"plain", WK_BF16, SIZES(1, 9, 19, 256)},
    {"bool mask", WK_BF16, SIZES(1, 66, 261, 96), .mask = WK_BOOL},
    {"soft cap, additive mask", WK_F16, SIZES(1, 66, 130, 136), .is_causal = true, .softcap = 2, .mask = WK_F16},
    {"window on both sides", WK_BF16, SIZES(1, 66, 70, 400), .window = 20},
    {"unaligned", WK_F16, SIZES(1, 12, 35, 16), .unaligned = true},

    {"relative terms", WK_F32, SIZES(1, 3, 21, 40), .relative = true},
    {"relative terms, key lengths", WK_F16, SIZES(1, 70, 70, 64), .first_keys = 41, .relative = true},
};

// What lies past a sequence's keys is NaN, so that it shows if it is used.
static wk_tensor *random_keys(trial *run, const attention_case *size) {
    const wk_shape shape = WK_SHAPE(BATCH, KV_HEADS, size->keys, size->head_dim);
    if (size->unaligned) return unaligned_operand(run, size->dtype, shape);

    wk_tensor *values = random_values(run, size->dtype, shape, 1);
    if (size->first_keys && size->first_keys < size->keys)
        wk_copy_(wk_slice(wk_select(values, 0, 0), 1, size->first_keys, size->keys, 1),
                 wk_full(wk_device_of(values), WK_F32, WK_SHAPE(), NAN));
    return operand(run, values);
}

static wk_tensor *random_mask(trial *run, const attention_case *size) {
    const bool adds = size->mask != WK_BOOL;
    wk_tensor *values = random_values(run, adds ? size->mask : WK_F32, WK_SHAPE(BATCH, 1, size->length, size->keys), 1);
    return operand(run, adds ? values : wk_gt(values, wk_zeros(wk_device_of(values), WK_F32, WK_SHAPE())));
}

// The relative error of a weight. Matrix units take the weights in the operands' dtype.
static double weight_error(const attention_case *size) {
    // A quarter is the mean magnitude of a product of two numbers up to 1; sums stay below twice their mean.
    const double score_magnitude = (size->relative ? 2 * QUERY_REACH + 1 : QUERY_REACH) * sqrt(size->head_dim) / 2;
    return sum_error(size->head_dim) * score_magnitude + exponential_error(2 * score_magnitude) +
           sum_error(size->keys) + storage_error(size->dtype);
}

static wk_tensor *random_queries(trial *run, const attention_case *size, double reach) {
    const wk_shape shape = WK_SHAPE(BATCH, size->length, (int64_t)KV_HEADS * size->group, size->head_dim);
    return wk_transpose(operand(run, random_values(run, size->dtype, shape, reach)), 1, 2);
}

static wk_attention_options options_of(trial *run, const attention_case *size) {
    wk_attention_options options = {.size = sizeof options,
                                    .causal = size->causal,
                                    .is_causal = size->is_causal,
                                    .window = size->window,
                                    .softcap = size->softcap};
    if (size->mask) options.mask = random_mask(run, size);
    if (size->relative) {
        const wk_shape table = WK_SHAPE((int64_t)KV_HEADS * size->group, size->length + size->keys - 1, size->head_dim);
        options.relative_keys = operand(run, random_values(run, size->dtype, table, 1));
        options.relative_queries = operand(run, random_values(run, size->dtype, table, 1));
    }
    if (size->first_keys)
        options.key_lengths =
            wk_from_data(run->device, WK_I64, WK_SHAPE(BATCH), (int64_t[]){size->first_keys, size->keys});
    return options;
}

static void try_attention(trial *run, const void *settings) {
    const attention_case *size = settings;
    wk_tensor *q = random_queries(run, size, QUERY_REACH);
    wk_tensor *k = random_keys(run, size);
    wk_tensor *v = random_keys(run, size);
    const wk_attention_options options = options_of(run, size);

    wk_tensor *y = wk_transpose(wk_attention(q, k, v, &options), 1, 2);
    if (size->first_keys > size->keys) {
        add_fault(run, y);
        return;
    }

    add_result(run, y);
    if (!run->is_reference) return;

    // The weights' errors reach the result through the values and through their total.
    wk_tensor *magnitude = wk_add(wk_transpose(wk_attention(q, k, wk_abs(v), &options), 1, 2), wk_abs(y));
    allow_error(run, share_of(magnitude, weight_error(size)));
}

static const attention_case gradient_cases[] = {
    {"causal", WK_BF16, SIZES(3, 70, 70, 64), .causal = true},
    {"window, key lengths", WK_F16, SIZES(2, 45, 140, 128), .causal = true, .window = 33, .first_keys = 41},
    {"soft cap, additive mask", WK_F16, SIZES(1, 66, 130, 136), .is_causal = true, .softcap = 2, .mask = WK_F16},
    {"plain", WK_F32, SIZES(1, 2, 21, 512)},
};

static void try_gradient(trial *run, const void *settings) {
    const attention_case *size = settings;
    wk_tensor *inputs[3] = {random_queries(run, size, QUERY_REACH)};
    inputs[1] = random_keys(run, size);
    inputs[2] = random_keys(run, size);
    for (int i = 0; i < 3; i++) inputs[i] = wk_requires_grad_(wk_detach(inputs[i]), true);
    const wk_attention_options options = options_of(run, size);

    wk_tensor *y = wk_attention(inputs[0], inputs[1], inputs[2], &options);
    wk_backward_options backward = {sizeof backward, .gradient = random_queries(run, size, 1), .retain_graph = true};
    wk_tensor *gradients[3];
    wk_gradients(y, inputs, 3, &backward, gradients);

    // Each gradient is a weighted sum of keys, queries or the result's gradients. A scaled product of such a gradient
    // and a value stays near 1, and brings an error as large as a weight's.
    wk_tensor *magnitudes[3] = {NULL};
    if (run->is_reference) {
        wk_tensor *keys = wk_detach(inputs[1]);
        magnitudes[0] = wk_attention(wk_detach(inputs[0]), keys, wk_abs(keys), &options);
        for (int i = 1; i < 3; i++) {
            wk_backward_options summing = backward;
            summing.gradient = wk_abs(i == 1 ? wk_detach(inputs[0]) : backward.gradient);
            wk_gradients(y, &inputs[2], 1, &summing, &magnitudes[i]);
        }
    }
    for (int i = 0; i < 3; i++) {
        add_result(run, gradients[i]);
        if (run->is_reference) allow_error(run, share_of(magnitudes[i], 2 * weight_error(size)));
    }
}

static const attention_case fault_cases[] = {
    {"a key length out of range", WK_F32, SIZES(1, 1, 37, 64), .first_keys = 38},
    {"a key length out of range", WK_F32, SIZES(1, 37, 75, 64), .first_keys = 76},
};

static void check_cases(suite *all, const char *what, check_body *body, const attention_case *cases, size_t count) {
    for (const attention_case *size = cases; size < cases + count; size++)
        check(all, body, size, "%s, %s, %s %dx%dx%d", what, size->name, wk_dtype_name(size->dtype), size->length,
              size->keys, size->head_dim);
}

void check_attention(suite *all) {
    check_cases(all, "attention", try_attention, attention_cases, COUNT_OF(attention_cases));
    check_cases(all, "attention", try_attention, fault_cases, COUNT_OF(fault_cases));
    check_cases(all, "attention's gradient", try_gradient, gradient_cases, COUNT_OF(gradient_cases));
}
