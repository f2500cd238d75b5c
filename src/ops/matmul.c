// Matrix products. One with a single right-hand matrix whose k axis is packed becomes LINEAR, and the rest MATMUL.
#include <wick/ops.h>

#include "autograd/record.h"
#include "ops/quantized.h"

// A left-hand matrix of fewer rows is worth copying, if the right-hand one is then read faster or less often.
enum { FEW_ROWS = 128 };

// Whether x's matrices are packed along `inner`, -1 or -2, with the lines along it clear of one another.
static bool is_packed_along(const wk_tensor *x, int inner) {
    const int outer = -3 - inner;
    return (wk_size(x, inner) == 1 || wk_stride(x, inner) == 1) &&
           (wk_size(x, outer) == 1 || wk_stride(x, outer) >= wk_size(x, inner));
}

static wk_tensor *as_matrices(wk_tensor *x) {
    return wk_check(x) != WK_OK || is_packed_along(x, -1) || is_packed_along(x, -2) ? x : wk_contiguous(x);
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

// The view of the first elements of x's matrices, broadcast to `batch`.
static wk_view corners(const wk_tensor *x, wk_shape batch) {
    wk_view view = {.rank = batch.rank};
    for (int axis = 0; axis < batch.rank; axis++) {
        const int own = axis - batch.rank + x->view.rank - 2;
        view.sizes[axis] = batch.sizes[axis];
        view.strides[axis] = own >= 0 && x->view.sizes[own] > 1 ? x->view.strides[own] : 0;
    }
    return view;
}

// x's matrices over the walk's axes, where x is the walk's view number `which`.
static wk_tensor *over_walk(const wk_tensor *x, const wk_walk *walk, int which) {
    wk_view view = x->view;
    view.rank = walk->rank + 2;
    for (int axis = 0; axis < view.rank; axis++) {
        view.sizes[axis] = axis < walk->rank ? walk->sizes[axis] : wk_size(x, axis - view.rank);
        view.strides[axis] = axis < walk->rank ? walk->strides[which][axis] : wk_stride(x, axis - view.rank);
    }
    return wk_tensor_from_view(&view);
}

// The last batch axis joins a's rows if b is the same all along it.
static void merge_rows(wk_tensor **a, wk_walk *walk) {
    const int last = walk->rank - 1;
    const int64_t rows = wk_size(*a, -2);
    const bool merges = walk->strides[0][last] == rows * wk_stride(*a, -2);
    if (walk->sizes[last] == 1 || walk->strides[1][last] != 0 || !(merges || rows < FEW_ROWS)) return;

    const wk_shape shape = with_matrix(wk_make_shape(walk->sizes, last), walk->sizes[last] * rows, wk_size(*a, -1));
    *a = as_matrices(wk_reshape(over_walk(*a, walk, 0), shape));
    if (wk_check(*a) != WK_OK) return;

    wk_view b = {.rank = last};
    for (int axis = 0; axis < last; axis++) b.strides[axis] = walk->strides[1][axis];
    const wk_view merged = corners(*a, batch_shape(*a));
    *walk = wk_coalesce((const wk_view *[]){&merged, &b}, 2);
}

static wk_tensor *apply_linear(wk_tensor *a, wk_tensor *b, wk_tensor *bias, wk_tensor *out) {
    const int64_t m = wk_size(a, -2);
    const int64_t k = wk_size(a, -1);
    const int64_t n = wk_size(b, -1);
    const wk_view weight = {b->view.storage, b->view.dtype, 2, b->view.offset, {n, k}, {wk_stride(b, -1), 1}};

    wk_application linear = {.op = WK_OP_LINEAR};
    linear.inputs[WK_LINEAR_X] = wk_with_packed_rows(wk_reshape(a, WK_SHAPE(m, k)));
    linear.inputs[WK_LINEAR_WEIGHT] = wk_tensor_from_view(&weight);
    linear.inputs[WK_LINEAR_BIAS] = bias;
    linear.outputs[0] = wk_reshape(out, WK_SHAPE(m, n));
    return wk_apply(&linear);
}

// a [..., m, k] by b [..., k, n], whose leading axes broadcast to `batch`, plus a bias [n] or NULL.
static wk_tensor *product(wk_tensor *a, wk_tensor *b, wk_tensor *bias, wk_shape batch) {
    a = as_matrices(a);
    b = as_matrices(b);
    if (wk_check(a) != WK_OK || wk_check(b) != WK_OK) return wk_error_tensor();

    const wk_shape shape = with_matrix(batch, wk_size(a, -2), wk_size(b, -1));
    if (wk_size(a, -1) == 0)
        return bias ? wk_clone(wk_expand(bias, shape)) : wk_zeros(wk_device_of(a), wk_dtype_of(a), shape);

    wk_tensor *out = wk_empty_as(a, shape);
    if (wk_check(out) != WK_OK || wk_numel(out) == 0) return out;

    const wk_view firsts[] = {corners(a, batch), corners(b, batch)};
    wk_walk walk = wk_coalesce((const wk_view *[]){&firsts[0], &firsts[1]}, 2);
    for (int tries = walk.rank; tries > 0 && wk_check(a) == WK_OK; tries--) merge_rows(&a, &walk);
    if (wk_check(a) != WK_OK) return a;

    bias = wk_contiguous_or_null(bias);
    const bool as_rows = is_packed_along(a, -1) || wk_size(a, -2) < FEW_ROWS;
    if (walk.sizes[0] == 1 && as_rows && is_packed_along(b, -2) && WK_FLOATS >> wk_dtype_of(a) & 1)
        return wk_check(apply_linear(a, b, bias, out)) == WK_OK ? out : wk_error_tensor();

    const wk_shape merged = with_matrix(wk_make_shape(walk.sizes, walk.rank), wk_size(a, -2), wk_size(b, -1));
    const wk_application matmul = {
        .op = WK_OP_MATMUL,
        .inputs = {over_walk(a, &walk, 0), over_walk(b, &walk, 1), bias},
        .outputs = {wk_reshape(out, merged)},
    };
    return wk_check(wk_apply(&matmul)) == WK_OK ? out : wk_error_tensor();
}

static bool has_blocks(const wk_tensor *a, const wk_tensor *b) {
    return wk_is_quantized(wk_dtype_of(a)) || wk_is_quantized(wk_dtype_of(b));
}

// The same, where a vector stands for a matrix and loses that axis in the result.
static wk_tensor *product_of_any(wk_tensor *a, wk_tensor *b, wk_tensor *bias, wk_shape batch) {
    if (has_blocks(a, b)) return wk_quantized_product(a, b, bias);

    const bool one_row = wk_rank(a) == 1;
    const bool one_column = wk_rank(b) == 1;

    wk_tensor *out = product(one_row ? wk_unsqueeze(a, 0) : a, one_column ? wk_unsqueeze(b, 1) : b, bias, batch);
    if (one_row) out = wk_squeeze(out, -2);
    return one_column ? wk_squeeze(out, -1) : out;
}

wk_tensor *wk_matmul(wk_tensor *a, wk_tensor *b) {
    const wk_status status = has_blocks(a, b) ? wk_check_quantized_product("wk_matmul", a, b, NULL)
                                              : wk_check_alike("wk_matmul", WK_OP_MATMUL, 2, 2, (wk_tensor *[]){a, b});
    if (status != WK_OK) return wk_error_tensor();

    wk_shape batch;
    if (wk_rank(a) == 0 || wk_rank(b) == 0 || wk_size(a, -1) != wk_size(b, wk_rank(b) == 1 ? 0 : -2) ||
        !wk_broadcast_shapes(batch_shape(a), batch_shape(b), &batch)) {
        wk_fail(WK_INVALID, "wk_matmul: cannot multiply %s by %s", WK_SIZES_TEXT(a), WK_SIZES_TEXT(b));
        return wk_error_tensor();
    }

    wk_record record = {WK_OP_MATMUL, &wk_matmul_rule, {a, b}, WK_NO_SETTINGS};
    wk_begin_record(&record);

    const wk_scope scope = wk_scope_begin();
    return wk_scope_keep(scope, wk_end_record(&record, product_of_any(a, b, NULL, batch)));
}

static wk_status check_linear(wk_tensor *x, wk_tensor *weight, wk_tensor *bias) {
    const wk_status status = wk_is_quantized(wk_dtype_of(weight))
                                 ? wk_check_quantized_product("wk_linear", x, weight, bias)
                                 : wk_check_alike("wk_linear", WK_OP_LINEAR, 2, 3, (wk_tensor *[]){x, weight, bias});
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

    wk_record record = {WK_OP_LINEAR, &wk_linear_rule, {x, weight, bias}, WK_NO_SETTINGS};
    wk_begin_record(&record);

    const wk_scope scope = wk_scope_begin();
    return wk_scope_keep(scope,
                         wk_end_record(&record, product_of_any(x, wk_transpose(weight, 0, 1), bias, batch_shape(x))));
}
