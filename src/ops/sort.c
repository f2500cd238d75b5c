// Sorting and top-k. Back ends see the axis as the last of two.
#include <wick/sort.h>

#include "autograd/record.h"
#include "ops/operands.h"

static wk_selection failed_selection(void) {
    wk_tensor *error = wk_error_tensor();
    return (wk_selection){error, wk_tensor_again(error)};
}

static wk_selection keep_selection(wk_scope scope, wk_selection made) {
    if (wk_check(made.values) != WK_OK || wk_check(made.indices) != WK_OK) {
        wk_scope_end(scope);
        return failed_selection();
    }

    wk_retain(made.indices);
    wk_tensor *values = wk_scope_keep(scope, made.values);
    return (wk_selection){values, wk_scope_adopt(made.indices)};
}

static wk_status check_sorting(const char *function, wk_op op, wk_tensor *x, int *axis) {
    const wk_status status = wk_check_along(function, op, x, axis);
    if (status != WK_OK || wk_numel(x) == 0 || wk_axis_size(x, *axis) <= WK_MAX_SORTED) return status;
    return wk_fail(WK_UNSUPPORTED, "%s: an axis of %" PRId64 " is past the limit of %" PRId64, function,
                   wk_axis_size(x, *axis), WK_MAX_SORTED);
}

// The first k along the axis, once it is in order. ARGSORT gives no values.
static wk_selection first_in_order(wk_op op, wk_tensor *x, int64_t k, int axis, bool largest) {
    wk_tensor *rows = wk_rows_along(x, axis);
    if (wk_check(rows) != WK_OK) return (wk_selection){rows, rows};

    const wk_shape shape = WK_SHAPE(wk_size(rows, 0), k);
    wk_tensor *values = op == WK_OP_ARGSORT ? NULL : wk_empty_as(rows, shape);
    wk_tensor *indices = wk_apply(&(wk_application){
        .op = op,
        .inputs = {rows},
        .outputs = {wk_empty(wk_device_of(x), WK_I64, shape), values},
        .attributes.index.largest = largest,
    });
    return (wk_selection){values ? wk_restore_axes(values, x, axis, k) : NULL, wk_restore_axes(indices, x, axis, k)};
}

// The values are a gather by the indices, and have its gradient.
static wk_selection select_in_order(wk_op op, wk_tensor *x, int64_t k, int axis, bool largest) {
    wk_record record = {op, &wk_gather_rule, {x}, WK_SETTINGS(axis)};
    wk_begin_record(&record);

    const wk_scope scope = wk_scope_begin();
    wk_selection made = first_in_order(op, x, k, axis, largest);
    record.inputs[2] = made.indices;
    made.values = wk_end_record(&record, made.values);
    return keep_selection(scope, made);
}

wk_selection wk_sort(wk_tensor *x, int axis, bool descending) {
    if (check_sorting("wk_sort", WK_OP_SORT, x, &axis) != WK_OK) return failed_selection();
    return select_in_order(WK_OP_SORT, x, wk_axis_size(x, axis), axis, descending);
}

wk_tensor *wk_argsort(wk_tensor *x, int axis, bool descending) {
    if (check_sorting("wk_argsort", WK_OP_ARGSORT, x, &axis) != WK_OK) return wk_error_tensor();

    const wk_scope scope = wk_scope_begin();
    return wk_scope_keep(scope, first_in_order(WK_OP_ARGSORT, x, wk_axis_size(x, axis), axis, descending).indices);
}

wk_selection wk_topk(wk_tensor *x, int64_t k, int axis, bool largest) {
    if (check_sorting("wk_topk", WK_OP_TOPK, x, &axis) != WK_OK) return failed_selection();
    if (k < 0 || k > wk_axis_size(x, axis)) {
        wk_fail(WK_INVALID, "wk_topk: k %" PRId64 " is out of range for axis %d of %s", k, axis, WK_SIZES_TEXT(x));
        return failed_selection();
    }

    return select_in_order(WK_OP_TOPK, x, k, axis, largest);
}
