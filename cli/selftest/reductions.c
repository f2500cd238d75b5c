// Checks of the reductions, running sums and the norms over channels, and of softmax away from packed rows.
#include "errors.h"
#include "suite.h"

enum { REACH = 4, FAR_FROM_ZERO = 1000 };

typedef struct line_case {
    const char *name;
    check_body *body;
    wk_dtype dtype;
    bool transposed;
    wk_shape shape;
    wk_shape axes;
} line_case;

static wk_tensor *lines_of(trial *run, const line_case *size) {
    wk_tensor *x = operand(run, random_values(run, size->dtype, size->shape, REACH));
    return size->transposed ? wk_transpose(x, -1, -2) : x;
}

static int axis_of(const line_case *size) {
    return (int)size->axes.sizes[0];
}

static bool is_real(const wk_tensor *x) {
    return wk_dtype_of(x) == WK_F32;
}

static void try_sum(trial *run, const void *settings) {
    const line_case *size = settings;
    wk_tensor *x = lines_of(run, size);
    wk_tensor *y = add_result(run, wk_sum(x, size->axes, false));
    if (run->is_reference && is_real(x))
        allow_error(run, share_of(wk_norm(x, 1, size->axes, false), sum_error(wk_numel(x) / wk_numel(y))));
}

static void try_max(trial *run, const void *settings) {
    const line_case *size = settings;
    add_result(run, wk_max(lines_of(run, size), size->axes, true));
}

static void try_any(trial *run, const void *settings) {
    const line_case *size = settings;
    add_result(run, wk_any(lines_of(run, size), size->axes, false));
}

static void try_argmin(trial *run, const void *settings) {
    add_result(run, wk_argmin(lines_of(run, settings), axis_of(settings), false));
}

static void try_std(trial *run, const void *settings) {
    const line_case *size = settings;
    wk_tensor *x = operand(run, wk_affine(random_values(run, size->dtype, size->shape, 1), 1, FAR_FROM_ZERO));
    wk_tensor *y = add_result(run, wk_std(x, size->axes, 1, false));
    if (run->is_reference) allow_error(run, share_of(y, sum_error(wk_numel(x) / wk_numel(y)) + FUNCTION_ERROR));
}

static void try_cumsum(trial *run, const void *settings) {
    const int axis = axis_of(settings);
    wk_tensor *x = lines_of(run, settings);
    add_result(run, wk_cumsum(x, axis));
    if (run->is_reference && is_real(x))
        allow_error(run, share_of(wk_cumsum(wk_abs(x), axis), sum_error(wk_size(x, axis))));
}

static void try_softmax(trial *run, const void *settings) {
    const int axis = axis_of(settings);
    wk_tensor *y = add_result(run, wk_softmax(lines_of(run, settings), axis));
    const double error = exponential_error(2 * REACH) + sum_error(wk_size(y, axis)) + FUNCTION_ERROR;
    if (run->is_reference) allow_error(run, share_of(y, error));
}

// The sum's relative error becomes an absolute one in its logarithm.
static void try_log_softmax(trial *run, const void *settings) {
    const int axis = axis_of(settings);
    wk_tensor *y = add_result(run, wk_log_softmax(lines_of(run, settings), axis));
    const double error = exponential_error(2 * REACH) + sum_error(wk_size(y, axis));
    if (run->is_reference) allow_error(run, wk_affine(wk_abs(y), FUNCTION_ERROR, error));
}

// The weights and biases reach 1, so the errors are a share of the plain result's magnitude, and of 1.
static void allow_norm_error(trial *run, wk_tensor *plain, int64_t length) {
    allow_error(run, share_of(wk_affine(wk_abs(plain), 1, 1), sum_error(length) + FUNCTION_ERROR));
}

static void try_layer_norm(trial *run, const void *settings) {
    wk_tensor *x = lines_of(run, settings);
    wk_tensor *weight = random_operand(run, WK_F32, WK_SHAPE(wk_size(x, -1)));
    add_result(run, wk_layer_norm(x, weight, weight, 0.01));
    if (run->is_reference) allow_norm_error(run, wk_layer_norm(x, NULL, NULL, 0.01), wk_size(x, -1));
}

static void try_batch_norm(trial *run, const void *settings) {
    wk_tensor *x = lines_of(run, settings);
    wk_tensor *weight = random_operand(run, WK_F32, WK_SHAPE(wk_size(x, 1)));
    wk_tensor *bias = random_operand(run, WK_F32, WK_SHAPE(wk_size(x, 1)));
    add_result(run, wk_batch_norm(x, NULL, NULL, weight, bias, true, 0, 0.01));
    if (run->is_reference)
        allow_norm_error(run, wk_batch_norm(x, NULL, NULL, NULL, NULL, true, 0, 0.01), wk_numel(x) / wk_size(x, 1));
}

static const line_case line_cases[] = {
    {"sum of rows", try_sum, WK_BF16, .shape = {2, {37, 264}}, .axes = {1, {1}}},
    {"sum of everything, in parts", try_sum, WK_BF16, .shape = {2, {75, 520}}, .axes = {0}},
    {"sum of columns, in parts", try_sum, WK_BF16, .shape = {2, {4500, 16}}, .axes = {1, {0}}},
    {"max over two axes", try_max, WK_I64, .shape = {3, {9, 5, 7}}, .axes = {2, {0, 2}}},
    {"any", try_any, WK_BOOL, .shape = {2, {2, 301}}, .axes = {1, {0}}},
    {"argmin, transposed", try_argmin, WK_F16, .shape = {2, {301, 72}}, .axes = {1, {1}}, .transposed = true},
    {"std far from zero", try_std, WK_F32, .shape = {2, {301, 24}}, .axes = {1, {0}}},
    {"cumsum of a row, in parts", try_cumsum, WK_BF16, .shape = {1, {40000}}, .axes = {1, {0}}},
    {"cumsum of columns", try_cumsum, WK_I32, .shape = {3, {2, 301, 12}}, .axes = {1, {1}}},
    {"softmax, transposed", try_softmax, WK_BF16, .shape = {2, {301, 24}}, .axes = {1, {1}}, .transposed = true},
    {"log_softmax of columns, in parts", try_log_softmax, WK_F32, .shape = {2, {4500, 8}}, .axes = {1, {0}}},
    {"layer_norm of long rows, with f32 weights", try_layer_norm, WK_F16, .shape = {2, {2, 17001}}, .axes = {0}},
    {"batch_norm, with f32 weights", try_batch_norm, WK_BF16, .shape = {3, {5, 6, 40}}, .axes = {0}},
};

void check_reductions(suite *all) {
    for (const line_case *size = line_cases; size < line_cases + COUNT_OF(line_cases); size++)
        check(all, size->body, size, "%s, %s", size->name, wk_dtype_name(size->dtype));
}
