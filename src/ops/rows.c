// Ops that work along one axis: softmax, the norms and argmax. Back ends see that axis as the last of two.
#include <math.h>

#include <wick/ops.h>

#include "ops/operands.h"

wk_tensor *wk_softmax(wk_tensor *x, int axis) {
    if (wk_check_along("wk_softmax", WK_OP_SOFTMAX, x, &axis) != WK_OK) return wk_error_tensor();

    const wk_scope scope = wk_scope_begin();
    wk_tensor *rows = wk_rows_along(x, axis);
    wk_tensor *out = wk_empty_as(rows, wk_shape_of(rows));
    out = wk_apply(&(wk_application){.op = WK_OP_SOFTMAX, .inputs = {rows}, .outputs = {out}});
    return wk_scope_keep(scope, wk_restore_axes(out, x, axis, wk_axis_size(x, axis)));
}

static wk_status check_norm(const char *function, wk_op op, wk_tensor *const operands[3], double epsilon) {
    const wk_status status = wk_check_alike(function, op, 1, 3, operands);
    if (status != WK_OK) return status;

    if (wk_rank(operands[0]) == 0) return wk_fail(WK_INVALID, "%s: a scalar has no axis", function);
    if (!(epsilon >= 0 && isfinite(epsilon)))
        return wk_fail(WK_INVALID, "%s: epsilon must be finite and not negative, but is %g", function, epsilon);
    for (int i = 1; i < 3; i++)
        if (operands[i] && (wk_rank(operands[i]) != 1 || wk_size(operands[i], 0) != wk_size(operands[0], -1)))
            return wk_fail(WK_INVALID, "%s: %s %s does not fit input %s", function, i == 1 ? "weight" : "bias",
                           WK_SIZES_TEXT(operands[i]), WK_SIZES_TEXT(operands[0]));
    return WK_OK;
}

static wk_tensor *norm(const char *function, wk_op op, wk_tensor *x, wk_tensor *weight, wk_tensor *bias,
                       double epsilon) {
    if (check_norm(function, op, (wk_tensor *[]){x, weight, bias}, epsilon) != WK_OK) return wk_error_tensor();

    const wk_scope scope = wk_scope_begin();
    wk_tensor *rows = wk_as_rows(x);
    wk_tensor *out = wk_apply(&(wk_application){
        .op = op,
        .inputs = {rows, wk_contiguous_or_null(weight), wk_contiguous_or_null(bias)},
        .outputs = {wk_empty_as(rows, wk_shape_of(rows))},
        .attributes.reduce.epsilon = (float)epsilon,
    });
    return wk_scope_keep(scope, wk_reshape(out, wk_shape_of(x)));
}

wk_tensor *wk_rms_norm(wk_tensor *x, wk_tensor *weight, double epsilon) {
    return norm("wk_rms_norm", WK_OP_RMS_NORM, x, weight, NULL, epsilon);
}

wk_tensor *wk_layer_norm(wk_tensor *x, wk_tensor *weight, wk_tensor *bias, double epsilon) {
    return norm("wk_layer_norm", WK_OP_LAYER_NORM, x, weight, bias, epsilon);
}

wk_tensor *wk_argmax(wk_tensor *x, int axis, bool keepdim) {
    if (wk_check_along("wk_argmax", WK_OP_ARGMAX, x, &axis) != WK_OK) return wk_error_tensor();
    if (wk_axis_size(x, axis) == 0) {
        wk_fail(WK_INVALID, "wk_argmax: axis %d of %s is empty", axis, WK_SIZES_TEXT(x));
        return wk_error_tensor();
    }

    const wk_scope scope = wk_scope_begin();
    wk_tensor *rows = wk_rows_along(x, axis);
    wk_tensor *out = wk_empty(wk_device_of(x), WK_I64, WK_SHAPE(wk_numel(x) / wk_axis_size(x, axis)));
    out = wk_apply(&(wk_application){.op = WK_OP_ARGMAX, .inputs = {rows}, .outputs = {out}});
    out = wk_restore_axes(out, x, axis, 1);
    return wk_scope_keep(scope, keepdim ? out : wk_squeeze(out, axis));
}
