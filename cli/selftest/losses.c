// Checks of the losses and dropout, with their gradients.
#include "errors.h"
#include "suite.h"

enum { LOGIT_REACH = 4 };

typedef struct loss_case {
    const char *name;
    check_body *body;
    wk_dtype dtype;
    int rows;
    int width;
    wk_reduction reduction;
    bool weighted; // and smoothed, where the loss can be
} loss_case;

// Hands in the loss and x's gradient. Their errors are a share of their magnitudes, plus 1 and plus `slope`.
static void add_loss(trial *run, const loss_case *size, wk_tensor *loss, wk_tensor *x, double share, double slope) {
    add_result(run, wk_detach(loss));
    if (run->is_reference) allow_error(run, wk_affine(wk_abs(wk_detach(loss)), share, share));

    wk_tensor *gradient = NULL;
    wk_tensor *g = wk_cast(random_operand(run, size->dtype, wk_shape_of(loss)), wk_dtype_of(loss));
    wk_gradients(loss, &x, 1, WK_OPTIONS(wk_backward_options, .gradient = g), &gradient);
    add_result(run, gradient);
    if (run->is_reference) allow_error(run, wk_affine(wk_abs(gradient), share, share * slope));
}

static wk_tensor *fractions(trial *run, const loss_case *size) {
    wk_tensor *values = random_values(run, size->dtype, WK_SHAPE(size->rows, size->width), 1);
    return operand(run, wk_affine(values, 0.45, 0.5));
}

static void try_pairs(trial *run, const loss_case *size, wk_tensor *(*loss)(wk_tensor *, wk_tensor *, wk_reduction)) {
    wk_tensor *x = wk_requires_grad_(fractions(run, size), true);
    const double count = size->reduction == WK_REDUCE_MEAN ? (double)wk_numel(x) : 1;
    add_loss(run, size, loss(x, fractions(run, size), size->reduction), x, sum_error(wk_numel(x)) + FUNCTION_ERROR,
             1 / count);
}

static wk_tensor *huber(wk_tensor *x, wk_tensor *target, wk_reduction reduction) {
    return wk_huber_loss(x, target, 0.25, reduction);
}

static wk_tensor *of_probabilities(wk_tensor *x, wk_tensor *target, wk_reduction reduction) {
    return wk_binary_cross_entropy(x, target, NULL, reduction);
}

static wk_tensor *of_logits(wk_tensor *x, wk_tensor *target, wk_reduction reduction) {
    return wk_binary_cross_entropy_with_logits(x, target, NULL, NULL, reduction);
}

static void try_mse(trial *run, const void *settings) {
    try_pairs(run, settings, wk_mse_loss);
}

static void try_huber(trial *run, const void *settings) {
    try_pairs(run, settings, huber);
}

static void try_probabilities(trial *run, const void *settings) {
    try_pairs(run, settings, of_probabilities);
}

static void try_logits(trial *run, const void *settings) {
    try_pairs(run, settings, of_logits);
}

// The second is ignored.
static wk_tensor *targets_for(trial *run, const loss_case *size) {
    wk_tensor *targets = wk_remainder(random_values(run, WK_I64, WK_SHAPE(size->rows), 0), wk_integer(size->width));
    wk_copy_(wk_select(targets, 0, 1), wk_integer(WK_IGNORE_INDEX));
    return operand(run, targets);
}

static void try_classes(trial *run, const loss_case *size, bool logits) {
    wk_tensor *values = random_values(run, size->dtype, WK_SHAPE(size->rows, size->width), LOGIT_REACH);
    wk_tensor *x = wk_requires_grad_(operand(run, logits ? values : wk_neg(wk_abs(values))), true);
    wk_tensor *weight = wk_affine(random_values(run, WK_F32, WK_SHAPE(size->width), 1), 0.25, 0.75);
    wk_tensor *loss = (logits ? wk_cross_entropy : wk_nll_loss)(
        x, targets_for(run, size),
        WK_OPTIONS(wk_class_loss_options, .weight = size->weighted ? operand(run, weight) : NULL,
                   .label_smoothing = size->weighted && logits ? 0.125 : 0, .f32_result = true,
                   .reduction = size->reduction));

    const double share = exponential_error(2 * LOGIT_REACH) + sum_error(size->width) + sum_error(size->rows);
    add_loss(run, size, loss, x, share, size->reduction == WK_REDUCE_MEAN ? 2.0 / size->rows : 1);
}

static void try_cross_entropy(trial *run, const void *settings) {
    try_classes(run, settings, true);
}

static void try_nll(trial *run, const void *settings) {
    try_classes(run, settings, false);
}

static void try_bad_target(trial *run, const void *settings) {
    const loss_case *size = settings;
    wk_tensor *x = random_operand(run, size->dtype, WK_SHAPE(size->rows, size->width));
    wk_tensor *targets = wk_full(run->device, WK_I64, WK_SHAPE(size->rows), size->width);
    add_fault(run, wk_cross_entropy(x, targets, WK_OPTIONS(wk_class_loss_options, .f32_result = true)));
}

// With a probability of a half, the results are exact.
static void try_dropout(trial *run, const void *settings) {
    const loss_case *size = settings;
    const wk_shape shape = WK_SHAPE((int64_t)size->rows * size->width);
    wk_tensor *generator = wk_generator(run->device, 7);
    wk_tensor *x = (size->dtype == WK_F32 ? unaligned_operand : random_operand)(run, size->dtype, shape);
    x = wk_requires_grad_(wk_detach(x), true);
    wk_tensor *y = wk_dropout(x, 0.5, generator);

    wk_tensor *gradient = NULL;
    wk_gradients(y, &x, 1, WK_OPTIONS(wk_backward_options, .gradient = wk_detach(x)), &gradient);
    add_result(run, wk_detach(y));
    add_result(run, gradient);
    add_result(run, generator);
}

static const loss_case loss_cases[] = {
    {"mse_loss", try_mse, WK_F32, .rows = 40, .width = 260},
    {"huber_loss in parts", try_huber, WK_BF16, .rows = 257, .width = 257, .reduction = WK_REDUCE_SUM},
    {"binary_cross_entropy", try_probabilities, WK_F16, .rows = 5, .width = 1712, .reduction = WK_REDUCE_NONE},
    {"binary_cross_entropy_with_logits", try_logits, WK_F32, .rows = 3, .width = 37},
    {"cross_entropy", try_cross_entropy, WK_BF16, .rows = 11, .width = 2051},
    {"cross_entropy, weighted and smoothed", try_cross_entropy, WK_F32, .rows = 300, .width = 21,
     .reduction = WK_REDUCE_NONE, .weighted = true},
    {"cross_entropy of a target out of range", try_bad_target, WK_BF16, .rows = 3, .width = 37},
    {"nll_loss", try_nll, WK_F16, .rows = 7, .width = 37, .weighted = true},
    {"dropout", try_dropout, WK_BF16, .rows = 3, .width = 1667},
    {"dropout, unaligned", try_dropout, WK_F32, .rows = 3, .width = 37},
};

void check_losses(suite *all) {
    for (const loss_case *size = loss_cases; size < loss_cases + COUNT_OF(loss_cases); size++)
        check(all, size->body, size, "%s, %s %dx%d", size->name, wk_dtype_name(size->dtype), size->rows, size->width);
}
