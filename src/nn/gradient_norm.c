// The norm of many gradients together, and clipping by it.
#include <wick/autograd.h>
#include <wick/ops.h>

#include "core/array.h"
#include "nn/optimizer.h"

static int64_t parts_of(const wk_tensor *gradient) {
    return (wk_numel(gradient) + WK_SQUARES_SPAN - 1) / WK_SQUARES_SPAN;
}

// Sums the gradients of one dtype into the parts from `*done` on.
static wk_status sum_dtype(wk_dtype dtype, int count, wk_tensor *const *gradients, wk_tensor *sums, int64_t *done) {
    wk_status status = WK_OK;
    for (int next = 0; status == WK_OK && next < count;) {
        wk_application call = {.op = WK_OP_SQUARES};
        int64_t parts = 0;
        for (int slot = 0; next < count && slot < WK_BUNDLE; next++) {
            if (wk_dtype_of(gradients[next]) != dtype || parts_of(gradients[next]) == 0) continue;

            call.inputs[slot++] = gradients[next];
            parts += parts_of(gradients[next]);
        }
        if (parts == 0) break;

        call.outputs[0] = wk_narrow(sums, 0, *done, parts);
        *done += parts;
        status = wk_check(wk_apply(&call));
    }
    return status;
}

wk_tensor *wk_sums_of_squares(wk_device *device, int count, wk_tensor *const *gradients) {
    int64_t parts = 0;
    for (int i = 0; i < count; i++) parts += parts_of(gradients[i]);
    if (parts == 0) return wk_zeros(device, WK_F32, WK_SHAPE(1));

    wk_tensor *sums = wk_empty(device, WK_F32, WK_SHAPE(parts));
    int64_t done = 0;
    for (wk_dtype dtype = WK_F16; dtype <= WK_F32; dtype++)
        if (sum_dtype(dtype, count, gradients, sums, &done) != WK_OK) return wk_error_tensor();
    return sums;
}

static wk_tensor *measure(const char *function, int count, wk_tensor *const *parameters, wk_tensor **gradients) {
    for (int i = 0; i < count; i++) {
        if (!wk_has_grad(parameters[i])) continue;

        wk_tensor *gradient = wk_grad(parameters[i]);
        if (wk_check_alike(function, WK_OP_SQUARES, 1, 1, &gradient) != WK_OK) return wk_error_tensor();
        gradients[i] = wk_is_dense(&gradient->view) ? gradient : wk_contiguous(gradient);
        if (wk_check(gradients[i]) != WK_OK) return gradients[i];
    }
    return wk_sqrt(wk_sum(wk_sums_of_squares(wk_device_of(parameters[0]), count, gradients), WK_ALL_AXES, false));
}

static wk_tensor *clip(int count, wk_tensor *const *parameters, wk_tensor *norm, double max_norm) {
    wk_tensor *factor = wk_clamp(wk_div(wk_number(max_norm), wk_affine(norm, 1, 1e-6)), NULL, wk_number(1));
    for (int i = 0; i < count; i++)
        if (wk_has_grad(parameters[i]) && wk_check(wk_mul_(wk_grad(parameters[i]), factor)) != WK_OK)
            return wk_error_tensor();
    return norm;
}

// Clips if `max_norm` is not NULL.
static wk_tensor *norm_of(const char *function, int count, wk_tensor *const *parameters, const double *max_norm) {
    if (count < 1 || !parameters) {
        wk_fail(WK_INVALID, "%s: there are no parameters", function);
        return wk_error_tensor();
    }
    if (wk_check_any_operands(function, count, count, parameters) != WK_OK) return wk_error_tensor();

    wk_tensor **gradients = (wk_tensor **)calloc((size_t)count, sizeof(wk_tensor *));
    if (!gradients) return wk_no_memory_tensor();

    const wk_scope scope = wk_scope_begin();
    const bool recording = wk_set_grad_enabled(false);
    wk_tensor *norm = measure(function, count, parameters, gradients);
    if (max_norm) norm = clip(count, parameters, norm, *max_norm);
    wk_set_grad_enabled(recording);
    free((void *)gradients);
    return wk_scope_keep(scope, norm);
}

wk_tensor *wk_grad_norm(wk_tensor *const *parameters, int count) {
    return norm_of("wk_grad_norm", count, parameters, NULL);
}

wk_tensor *wk_clip_grad_norm_(wk_tensor *const *parameters, int count, double max_norm) {
    if (max_norm >= 0) return norm_of("wk_clip_grad_norm_", count, parameters, &max_norm);

    wk_fail(WK_INVALID, "wk_clip_grad_norm_: max_norm cannot be %g", max_norm);
    return wk_error_tensor();
}
