// The gradients of the normalization layers. Each is one call, or in f64 a formula. The norms over the last axis
// compute their statistics again.
#include "autograd/rules.h"

#include "ops/operands.h"

enum { X, WEIGHT, BIAS, VARIANCES, MEANS, DRIFTS };

// A norm with x and the gradient in `shape`, the weight and the bias in `vector`, and statistics along `axes`.
typedef struct arrangement {
    wk_shape shape;
    wk_shape vector;
    wk_shape axes;
    bool centered;
} arrangement;

static wk_tensor *room_for(const wk_step *step, int input) {
    if (!step->needed[input]) return NULL;
    return wk_empty(wk_device_of(step->grad), wk_input_layout(step, input)->dtype, wk_input_shape(step, input));
}

// The bias alone does not need x.
static bool fuse(const wk_step *step) {
    if (!step->inputs[X] || !wk_has_fused_gradient(step->grad)) return false;

    const wk_norm_settings *how = step->settings;
    const wk_shape shape = wk_shape_of(step->grad);
    const bool has_channels = step->op == WK_OP_GROUP_NORM || step->op == WK_OP_BATCH_NORM;
    if (has_channels && wk_numel(step->grad) / shape.sizes[0] / shape.sizes[1] > INT32_MAX) return false;

    wk_application call = {
        .op = has_channels ? WK_OP_CHANNEL_NORM_GRADIENT : WK_OP_ROW_NORM_GRADIENT,
        .inputs = {step->grad, step->inputs[X], wk_contiguous_or_null(step->inputs[WEIGHT]), step->inputs[VARIANCES],
                   step->inputs[MEANS], step->inputs[DRIFTS]},
        .outputs = {NULL, room_for(step, WEIGHT), room_for(step, BIAS)},
        .attributes.gradient = {step->op, how->is_fixed, how->groups ? shape.sizes[1] / how->groups : 1, how->epsilon},
    };
    for (int i = WK_BACK_G; i <= WK_BACK_X; i++)
        call.inputs[i] = has_channels
                             ? wk_reshape(wk_contiguous(call.inputs[i]), WK_SHAPE(shape.sizes[0], shape.sizes[1], -1))
                             : wk_as_rows(call.inputs[i]);
    call.outputs[WK_FOR_X] = wk_empty_as(step->grad, wk_shape_of(call.inputs[WK_BACK_G]));

    wk_tensor *for_x = wk_reshape(wk_apply(&call), shape);
    step->grads[X] = for_x;
    for (int i = WEIGHT; i <= BIAS; i++) step->grads[i] = wk_check(for_x) == WK_OK ? call.outputs[i] : for_x;
    return true;
}

static void normalize_backward(const wk_step *step, arrangement as) {
    if (fuse(step)) return;
    if (wk_numel(step->grad) == 0) {
        for (int i = X; i <= BIAS; i++)
            if (step->needed[i]) step->grads[i] = wk_zeros_for(step, i);
        return;
    }

    wk_tensor *grad = wk_reshape(wk_widened(step->grad), as.shape);
    if (step->needed[BIAS]) step->grads[BIAS] = wk_flatten(wk_sum_to(grad, as.vector), 0, -1);
    if (!step->needed[X] && !step->needed[WEIGHT]) return;

    const bool is_fixed = ((const wk_norm_settings *)step->settings)->is_fixed;
    wk_tensor *x = wk_reshape(wk_widened(step->inputs[X]), as.shape);
    if (as.centered) x = wk_sub(x, is_fixed ? wk_reshape(step->inputs[MEANS], as.vector) : wk_mean(x, as.axes, true));
    if (as.centered && !is_fixed) x = wk_sub_(x, wk_mean(x, as.axes, true));
    wk_tensor *variance =
        is_fixed ? wk_reshape(step->inputs[VARIANCES], as.vector) : wk_mean(wk_square(x), as.axes, true);
    wk_tensor *scale = wk_rsqrt_(wk_affine(variance, 1, ((const wk_norm_settings *)step->settings)->epsilon));
    wk_tensor *normed = wk_mul(x, scale);

    if (step->needed[WEIGHT]) step->grads[WEIGHT] = wk_flatten(wk_sum_to(wk_mul(grad, normed), as.vector), 0, -1);
    if (!step->needed[X]) return;

    if (step->inputs[WEIGHT]) grad = wk_mul(grad, wk_reshape(step->inputs[WEIGHT], as.vector));
    if (!is_fixed) {
        wk_tensor *through_statistics = wk_mul_(normed, wk_mean(wk_mul(grad, normed), as.axes, true));
        if (as.centered) through_statistics = wk_add_(through_statistics, wk_mean(grad, as.axes, true));
        grad = wk_sub(grad, through_statistics);
    }
    step->grads[X] = wk_reshape(wk_mul(grad, scale), wk_input_shape(step, X));
}

static void rms_norm(const wk_step *step) {
    const int64_t width = wk_size(step->grad, -1);
    normalize_backward(step, (arrangement){WK_SHAPE(-1, width), WK_SHAPE(width), WK_AXES(1), false});
}

static void layer_norm(const wk_step *step) {
    const int64_t width = wk_size(step->grad, -1);
    normalize_backward(step, (arrangement){WK_SHAPE(-1, width), WK_SHAPE(width), WK_AXES(1), true});
}

static void group_norm(const wk_step *step) {
    const int64_t groups = ((const wk_norm_settings *)step->settings)->groups;
    const int64_t channels = wk_size(step->grad, 1) / groups;
    normalize_backward(step, (arrangement){WK_SHAPE(wk_size(step->grad, 0), groups, channels, -1),
                                           WK_SHAPE(groups, channels, 1), WK_AXES(2, 3), true});
}

static void batch_norm(const wk_step *step) {
    const int64_t channels = wk_size(step->grad, 1);
    normalize_backward(step, (arrangement){WK_SHAPE(wk_size(step->grad, 0), channels, -1), WK_SHAPE(channels, 1),
                                           WK_AXES(0, 2), true});
}

enum {
    FOR_WEIGHT = WK_INPUT(X) | WK_INPUT(VARIANCES) | WK_INPUT(MEANS) | WK_INPUT(DRIFTS),
    FOR_X = FOR_WEIGHT | WK_INPUT(WEIGHT),
};

const wk_rule wk_rms_norm_rule = {rms_norm, .reads = {FOR_X, FOR_WEIGHT}};
const wk_rule wk_layer_norm_rule = {layer_norm, .reads = {FOR_X, FOR_WEIGHT}};
const wk_rule wk_group_norm_rule = {group_norm, .reads = {FOR_X, FOR_WEIGHT}};
const wk_rule wk_batch_norm_rule = {batch_norm, .reads = {FOR_X, FOR_WEIGHT}};
