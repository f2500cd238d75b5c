// Checks of the ops that work along rows: softmax, the norms and argmax.
#include "errors.h"
#include "suite.h"

enum { SOFTMAX_REACH = 4 };

typedef struct row_case {
    const char *name;
    check_body *body;
    wk_dtype dtype;
    int rows;
    int width;
    bool weighted;
    bool biased;
    bool summed;
} row_case;

static wk_tensor *with_value(wk_tensor *values, int64_t row, int64_t column, double value) {
    wk_copy_(wk_select(wk_select(values, 0, row), 0, column), wk_full(wk_device_of(values), WK_F32, WK_SHAPE(), value));
    return values;
}

// The first row has a masked entry, and the last one an entry whose exponential overflows.
static void try_softmax(trial *run, const void *settings) {
    const row_case *size = settings;
    wk_tensor *values = random_values(run, size->dtype, WK_SHAPE(size->rows, size->width), SOFTMAX_REACH);
    wk_tensor *x = operand(run, with_value(with_value(values, 0, 1, -INFINITY), -1, -1, 200));
    wk_tensor *y = add_result(run, wk_softmax(x, -1));

    const double error = exponential_error(2 * SOFTMAX_REACH) + sum_error(size->width) + FUNCTION_ERROR;
    if (run->is_reference) allow_error(run, share_of(y, error));
}

static void try_rms_norm(trial *run, const void *settings) {
    const row_case *size = settings;
    wk_tensor *x = random_operand(run, size->dtype, WK_SHAPE(size->rows, size->width));
    wk_tensor *weight = size->weighted ? random_operand(run, size->dtype, WK_SHAPE(size->width)) : NULL;
    wk_tensor *y = add_result(run, wk_rms_norm(x, weight, 0.01));
    if (run->is_reference) allow_error(run, share_of(y, sum_error(size->width) + FUNCTION_ERROR));
}

// The mean's error reaches every element. It is a share of the data's mean magnitude, which is below their deviation.
static void try_layer_norm(trial *run, const void *settings) {
    const row_case *size = settings;
    wk_tensor *x = random_operand(run, size->dtype, WK_SHAPE(size->rows, size->width));
    wk_tensor *weight = size->weighted ? random_operand(run, size->dtype, WK_SHAPE(size->width)) : NULL;
    wk_tensor *bias = size->biased ? random_operand(run, size->dtype, WK_SHAPE(size->width)) : NULL;
    wk_tensor *residual = size->summed ? random_operand(run, size->dtype, wk_shape_of(x)) : NULL;
    add_result(run,
               residual ? wk_add_layer_norm(x, residual, weight, bias, 0.01) : wk_layer_norm(x, weight, bias, 0.01));
    if (!run->is_reference) return;

    if (residual) x = wk_add(x, residual);
    wk_tensor *magnitude = wk_affine(wk_abs(wk_layer_norm(x, NULL, NULL, 0.01)), 1, 1);
    allow_error(run, share_of(magnitude, sum_error(size->width) + FUNCTION_ERROR));
}

// The first row's largest value comes twice, and the last row has a NaN.
static wk_tensor *candidates(trial *run, const row_case *size) {
    wk_tensor *values = random_values(run, size->dtype, WK_SHAPE(size->rows, size->width), 1);
    return operand(run, with_value(with_value(with_value(values, 0, size->width / 3, 2), 0, -1, 2), -1, -2, NAN));
}

static void try_argmax(trial *run, const void *settings) {
    add_result(run, wk_argmax(candidates(run, settings), -1, false));
}

static const row_case row_cases[] = {
    {"softmax", try_softmax, WK_F32, .rows = 3, .width = 37},
    {"softmax", try_softmax, WK_F32, .rows = 3, .width = 9000},
    {"softmax", try_softmax, WK_F16, .rows = 150, .width = 64},
    {"softmax", try_softmax, WK_BF16, .rows = 3, .width = 301},
    {"softmax", try_softmax, WK_BF16, .rows = 9, .width = 1027},
    {"rms_norm", try_rms_norm, WK_F32, .rows = 3, .width = 301},
    {"rms_norm with weight", try_rms_norm, WK_BF16, .rows = 5, .width = 576, .weighted = true},
    {"layer_norm", try_layer_norm, WK_BF16, .rows = 3, .width = 37},
    {"layer_norm with bias", try_layer_norm, WK_F16, .rows = 3, .width = 2056, .biased = true},
    {"layer_norm with weight and bias", try_layer_norm, WK_F32, .rows = 5, .width = 768, .weighted = true,
     .biased = true},
    {"layer_norm of a sum", try_layer_norm, WK_F16, .rows = 5, .width = 768, .weighted = true, .summed = true},
    {"argmax", try_argmax, WK_F16, .rows = 5, .width = 37},
    {"argmax", try_argmax, WK_BF16, .rows = 5, .width = 2056},
    {"argmax in parts", try_argmax, WK_F32, .rows = 3, .width = 12292},
};

void check_rows(suite *all) {
    for (const row_case *size = row_cases; size < row_cases + COUNT_OF(row_cases); size++)
        check(all, size->body, size, "%s, %s %dx%d", size->name, wk_dtype_name(size->dtype), size->rows, size->width);
}
