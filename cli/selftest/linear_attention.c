// Checks of linear attention: a token at a time, and in chunks, which go to a matrix unit; whole and in parts.
#include "errors.h"
#include "suite.h"

enum { BATCH = 2, KV_HEADS = 2, GROUP = 2, LONGEST_CHUNK = 64 };

typedef struct linear_case {
    const char *name;
    wk_dtype dtype;
    int length;
    int head_dim;
    int value_dim;
    bool causal;
    bool has_state;
    int first_length; // if set, the first sequence's
} linear_case;

#define SIZES(tokens, head, values) .length = tokens, .head_dim = head, .value_dim = values

static const linear_case cases[] = {
    {"a step", WK_BF16, SIZES(1, 128, 128), .causal = true, .has_state = true},
    {"steps", WK_F32, SIZES(3, 261, 37), .causal = true, .has_state = true, .first_length = 2},
    {"causal", WK_BF16, SIZES(140, 128, 72), .causal = true, .has_state = true, .first_length = 45},
    {"plain", WK_F32, SIZES(133, 13, 7)},
    {"a length out of range", WK_BF16, SIZES(1, 128, 128), .causal = true, .first_length = 2},
};

// The relative error of a term. Tensor cores take three of its factors as TF32, or each as two if it is f32, and may
// cut off their sums after every 8 products.
static double term_error(const linear_case *size) {
    const bool is_split = size->dtype == WK_F32;
    const double cuts = (size->head_dim + 2 * LONGEST_CHUNK) / 8.0 * (is_split ? 3 : 1);
    return 2 * exponential_error(1) + sum_error(size->length) + sum_error(size->head_dim) +
           3 * (is_split ? 0x1p-20 : 0x1p-11) + cuts * 4 * ROUNDING;
}

// What lies past a sequence's length is NaN, so that it shows if it is used.
static wk_tensor *random_tokens(trial *run, const linear_case *size, int heads, int width) {
    wk_tensor *values = random_values(run, size->dtype, WK_SHAPE(BATCH, size->length, heads, width), 1);
    if (size->first_length && size->first_length < size->length)
        wk_copy_(wk_slice(wk_select(values, 0, 0), 0, size->first_length, size->length, 1),
                 wk_full(wk_device_of(values), WK_F32, WK_SHAPE(), NAN));
    return wk_transpose(operand(run, values), 1, 2);
}

static void try_linear_attention(trial *run, const void *settings) {
    const linear_case *size = settings;
    wk_tensor *q = random_tokens(run, size, KV_HEADS * GROUP, size->head_dim);
    wk_tensor *k = random_tokens(run, size, KV_HEADS, size->head_dim);
    wk_tensor *v = random_tokens(run, size, KV_HEADS, size->value_dim);

    wk_linear_attention_options options = {.size = sizeof options, .causal = size->causal};
    if (size->first_length)
        options.lengths =
            wk_from_data(run->device, WK_I64, WK_SHAPE(BATCH), (int64_t[]){size->first_length, size->length});
    const wk_shape sums = WK_SHAPE(BATCH, KV_HEADS, size->value_dim + 1, size->head_dim);
    if (size->has_state) options.state = operand(run, wk_abs(random_values(run, WK_F32, sums, 1)));

    // The same on the values' magnitudes, which bound the errors.
    wk_linear_attention_options bounding = options;
    if (size->has_state && run->is_reference) bounding.state = wk_clone(options.state);
    wk_tensor *magnitude = run->is_reference ? wk_linear_attention(q, k, wk_abs(v), &bounding) : NULL;

    wk_tensor *y = wk_transpose(wk_linear_attention(q, k, v, &options), 1, 2);
    if (size->first_length > size->length) {
        add_fault(run, y);
        return;
    }

    add_result(run, y);
    if (magnitude) allow_error(run, share_of(wk_add(wk_transpose(magnitude, 1, 2), wk_abs(y)), term_error(size)));
    if (!size->has_state) return;

    add_result(run, options.state);
    if (magnitude) allow_error(run, share_of(bounding.state, term_error(size)));
}

void check_linear_attention(suite *all) {
    for (const linear_case *size = cases; size < cases + COUNT_OF(cases); size++)
        check(all, try_linear_attention, size, "linear attention, %s, %s %dx%dx%d", size->name,
              wk_dtype_name(size->dtype), size->length, size->head_dim, size->value_dim);
}
