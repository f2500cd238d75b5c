// Matrix products. One with a single right-hand matrix whose k axis is packed becomes LINEAR, and the rest MATMUL.
#include <wick/ops.h>

#include "ops/operands.h"

// Whether x [batch, rows, columns] is packed along `inner`, with the lines along it clear of one another.
static bool is_packed_along(const wk_tensor *x, int inner) {
    const int outer = 3 - inner;
    return (wk_size(x, inner) == 1 || wk_stride(x, inner) == 1) &&
           (wk_size(x, outer) == 1 || wk_stride(x, outer) >= wk_size(x, inner));
}

static wk_tensor *as_matrices(wk_tensor *x) {
    return is_packed_along(x, 1) || is_packed_along(x, 2) ? x : wk_contiguous(x);
}

// a [batch, m, k] by b [batch, k, n], plus a bias [n] or NULL.
static wk_tensor *batched_product(wk_tensor *a, wk_tensor *b, wk_tensor *bias) {
    if (wk_check(a) != WK_OK || wk_check(b) != WK_OK) return wk_error_tensor();

    const wk_shape shape = WK_SHAPE(wk_size(a, 0), wk_size(a, 1), wk_size(b, 2));
    if (wk_size(a, 2) == 0)
        return bias ? wk_clone(wk_expand(bias, shape)) : wk_zeros(wk_device_of(a), wk_dtype_of(a), shape);

    a = as_matrices(a);
    b = as_matrices(b);
    bias = wk_contiguous_or_null(bias);
    if (wk_size(a, 0) != 1 || !is_packed_along(b, 1))
        return wk_apply(
            &(wk_application){.op = WK_OP_MATMUL, .inputs = {a, b, bias}, .outputs = {wk_empty_as(a, shape)}});

    wk_application linear = {.op = WK_OP_LINEAR};
    linear.inputs[WK_LINEAR_X] = wk_with_packed_rows(wk_select(a, 0, 0));
    linear.inputs[WK_LINEAR_WEIGHT] = wk_transpose(wk_select(b, 0, 0), 0, 1);
    linear.inputs[WK_LINEAR_BIAS] = bias;
    linear.outputs[0] = wk_empty_as(a, WK_SHAPE(shape.sizes[1], shape.sizes[2]));
    return wk_apply(&linear);
}

// x [..., k] by one matrix [k, n]: the leading axes all count as rows.
static wk_tensor *product_with_matrix(wk_tensor *x, wk_tensor *matrix, wk_tensor *bias) {
    if (wk_check(matrix) != WK_OK) return wk_error_tensor();

    wk_shape shape = wk_shape_of(x);
    int64_t rows = 1;
    for (int axis = 0; axis < shape.rank - 1; axis++) rows *= shape.sizes[axis];
    shape.sizes[shape.rank - 1] = wk_size(matrix, 1);

    x = wk_reshape(x, WK_SHAPE(1, rows, wk_size(x, -1)));
    return wk_reshape(batched_product(x, wk_unsqueeze(matrix, 0), bias), shape);
}

static wk_shape batch_shape(const wk_tensor *x) {
    wk_shape shape = wk_shape_of(x);
    shape.rank = shape.rank > 2 ? shape.rank - 2 : 0;
    return shape;
}

static wk_shape with_matrix(wk_shape batch, int64_t rows, int64_t columns) {
    batch.sizes[batch.rank++] = rows;
    batch.sizes[batch.rank++] = columns;
    return batch;
}

// x [..., rows, columns], broadcast to `batch`, with those axes merged into one.
static wk_tensor *flatten_batch(wk_tensor *x, wk_shape batch) {
    const int64_t rows = wk_size(x, -2);
    const int64_t columns = wk_size(x, -1);
    x = wk_expand(x, with_matrix(batch, rows, columns));

    int64_t count = 1;
    for (int axis = 0; axis < wk_rank(x) - 2; axis++) count *= wk_size(x, axis);
    return wk_reshape(x, WK_SHAPE(count, rows, columns));
}

wk_tensor *wk_matmul(wk_tensor *a, wk_tensor *b) {
    if (wk_check_alike("wk_matmul", WK_OP_MATMUL, 2, 2, (wk_tensor *[]){a, b}) != WK_OK) return wk_error_tensor();

    wk_shape batch;
    if (wk_rank(a) == 0 || wk_rank(b) == 0 || wk_size(a, -1) != wk_size(b, wk_rank(b) == 1 ? 0 : -2) ||
        !wk_broadcast_shapes(batch_shape(a), batch_shape(b), &batch)) {
        wk_fail(WK_INVALID, "wk_matmul: cannot multiply %s by %s", WK_SIZES_TEXT(a), WK_SIZES_TEXT(b));
        return wk_error_tensor();
    }

    const wk_scope scope = wk_scope_begin();
    if (wk_rank(b) == 1) return wk_scope_keep(scope, wk_squeeze(product_with_matrix(a, wk_unsqueeze(b, 1), NULL), -1));
    if (wk_rank(b) == 2) return wk_scope_keep(scope, product_with_matrix(a, b, NULL));

    wk_tensor *left = wk_rank(a) == 1 ? wk_unsqueeze(a, 0) : a;
    wk_tensor *out = batched_product(flatten_batch(left, batch), flatten_batch(b, batch), NULL);
    out = wk_reshape(out, with_matrix(batch, wk_size(left, -2), wk_size(b, -1)));
    return wk_scope_keep(scope, wk_rank(a) == 1 ? wk_squeeze(out, -2) : out);
}

static wk_status check_linear(wk_tensor *x, wk_tensor *weight, wk_tensor *bias) {
    const wk_status status = wk_check_alike("wk_linear", WK_OP_LINEAR, 2, 3, (wk_tensor *[]){x, weight, bias});
    if (status != WK_OK) return status;

    if (wk_rank(x) == 0 || wk_rank(weight) != 2 || wk_size(x, -1) != wk_size(weight, 1))
        return wk_fail(WK_INVALID, "wk_linear: cannot apply weight %s to input %s", WK_SIZES_TEXT(weight),
                       WK_SIZES_TEXT(x));
    if (bias && (wk_rank(bias) != 1 || wk_size(bias, 0) != wk_size(weight, 0)))
        return wk_fail(WK_INVALID, "wk_linear: bias %s does not fit weight %s", WK_SIZES_TEXT(bias),
                       WK_SIZES_TEXT(weight));
    return WK_OK;
}

wk_tensor *wk_linear(wk_tensor *x, wk_tensor *weight, wk_tensor *bias) {
    if (check_linear(x, weight, bias) != WK_OK) return wk_error_tensor();

    const wk_scope scope = wk_scope_begin();
    return wk_scope_keep(scope, product_with_matrix(x, wk_transpose(weight, 0, 1), bias));
}
