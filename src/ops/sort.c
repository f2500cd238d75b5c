// Sorting and top-k. Back ends see the axis as the last of two.
#include <wick/sort.h>

#include "ops/operands.h"

static wk_selection failed_selection(void) {
    wk_tensor *error = wk_error_tensor();
    return (wk_selection){error, wk_tensor_again(error)};
}

static wk_selection keep_selection(wk_scope scope, wk_tensor *values, wk_tensor *indices) {
    if (wk_check(values) != WK_OK || wk_check(indices) != WK_OK) {
        wk_scope_end(scope);
        return failed_selection();
    }

    wk_retain(indices);
    values = wk_scope_keep(scope, values);
    return (wk_selection){values, wk_scope_adopt(indices)};
}

wk_selection wk_topk(wk_tensor *x, int64_t k, int axis, bool largest) {
    if (wk_check_along("wk_topk", WK_OP_TOPK, x, &axis) != WK_OK) return failed_selection();
    if (k < 0 || k > wk_axis_size(x, axis)) {
        wk_fail(WK_INVALID, "wk_topk: k %" PRId64 " is out of range for axis %d of %s", k, axis, WK_SIZES_TEXT(x));
        return failed_selection();
    }

    const wk_scope scope = wk_scope_begin();
    wk_tensor *rows = wk_rows_along(x, axis);
    const wk_shape shape = WK_SHAPE(wk_size(rows, 0), k);
    wk_tensor *indices = wk_empty(wk_device_of(x), WK_I64, shape);
    wk_tensor *values = wk_apply(&(wk_application){
        .op = WK_OP_TOPK,
        .inputs = {rows},
        .outputs = {wk_empty_as(rows, shape), indices},
        .attributes.index.largest = largest,
    });
    return keep_selection(scope, wk_restore_axes(values, x, axis, k), wk_restore_axes(indices, x, axis, k));
}
