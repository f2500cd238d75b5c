// The normalization layers. Those over the last axis are one call. Group and batch norm are two: one for the
// statistics, and one that applies them.
#include <math.h>

#include <wick/elementwise.h>
#include <wick/norms.h>

#include "autograd/record.h"
#include "core/backend.h"
#include "core/shape.h"
#include "ops/operands.h"

// x, and the vectors that go with one of its axes.
enum { X, WEIGHT, BIAS, RUNNING_MEAN, RUNNING_VARIANCE, OPERANDS };

static const char *const operand_names[OPERANDS] = {"input", "weight", "bias", "running_mean", "running_variance"};

static wk_dtype real_dtype(const wk_tensor *x) {
    return wk_dtype_of(x) == WK_F64 ? WK_F64 : WK_F32;
}

static wk_status check_vectors(const char *function, wk_tensor *const operands[OPERANDS], int axis) {
    const wk_tensor *x = operands[X];
    const wk_tensor *first = NULL;
    for (int i = WEIGHT; i < OPERANDS; i++) {
        const wk_tensor *vector = operands[i];
        if (!vector) continue;

        const wk_dtype dtype = wk_dtype_of(vector);
        if (first ? dtype != wk_dtype_of(first) : dtype != wk_dtype_of(x) && dtype != real_dtype(x))
            return wk_fail(WK_INVALID, "%s: the tensors have different dtypes, %s and %s", function,
                           wk_dtype_name(wk_dtype_of(first ? first : x)), wk_dtype_name(dtype));
        if (wk_rank(vector) != 1 || wk_size(vector, 0) != wk_size(x, axis))
            return wk_fail(WK_INVALID, "%s: %s %s does not fit input %s", function, operand_names[i],
                           WK_SIZES_TEXT(vector), WK_SIZES_TEXT(x));
        first = vector;
    }
    return WK_OK;
}

// `axis` is -1, or 1 for the channels.
static wk_status check_norm(const char *function, wk_op op, wk_tensor *const operands[OPERANDS], int axis,
                            double epsilon) {
    wk_status status = wk_check_operands(function, 1, OPERANDS, operands);
    if (status == WK_OK) status = wk_check_dtype(function, op, wk_dtype_of(operands[X]));
    if (status != WK_OK) return status;

    if (axis == 1 && wk_rank(operands[X]) < 2)
        return wk_fail(WK_INVALID, "%s: the input must be [batch, channels, ...], not %s", function,
                       WK_SIZES_TEXT(operands[X]));
    if (wk_rank(operands[X]) == 0) return wk_fail(WK_INVALID, "%s: a scalar has no axis", function);
    if (!(epsilon >= 0 && isfinite(epsilon)))
        return wk_fail(WK_INVALID, "%s: epsilon must be finite and not negative, but is %g", function, epsilon);
    return check_vectors(function, operands, axis);
}

static wk_tensor *row_norm(const char *function, wk_op op, wk_tensor *x, wk_tensor *weight, wk_tensor *bias,
                           double epsilon) {
    if (check_norm(function, op, (wk_tensor *[OPERANDS]){x, weight, bias}, -1, epsilon) != WK_OK)
        return wk_error_tensor();

    const wk_norm_settings settings = {.epsilon = epsilon};
    const wk_rule *rule = op == WK_OP_RMS_NORM ? &wk_rms_norm_rule : &wk_layer_norm_rule;
    wk_record record = {op, rule, {x, weight, bias}, WK_SETTINGS(settings)};
    wk_begin_record(&record);

    const wk_scope scope = wk_scope_begin();
    wk_tensor *rows = wk_as_rows(x);
    wk_tensor *out = wk_apply(&(wk_application){
        .op = op,
        .inputs = {rows, wk_contiguous_or_null(weight), wk_contiguous_or_null(bias)},
        .outputs = {wk_empty_as(rows, wk_shape_of(rows))},
        .attributes.reduce.epsilon = epsilon,
    });
    return wk_scope_keep(scope, wk_end_record(&record, wk_reshape(out, wk_shape_of(x))));
}

wk_tensor *wk_rms_norm(wk_tensor *x, wk_tensor *weight, double epsilon) {
    return row_norm("wk_rms_norm", WK_OP_RMS_NORM, x, weight, NULL, epsilon);
}

wk_tensor *wk_layer_norm(wk_tensor *x, wk_tensor *weight, wk_tensor *bias, double epsilon) {
    return row_norm("wk_layer_norm", WK_OP_LAYER_NORM, x, weight, bias, epsilon);
}

static wk_tensor *widened(wk_tensor *x) {
    return x ? wk_cast(x, real_dtype(x)) : NULL;
}

// NULL if the back end has no kernel for it.
static wk_tensor *norm_of_sum(wk_tensor *x, wk_tensor *residual, wk_tensor *weight, wk_tensor *bias, double epsilon) {
    wk_device *device = wk_device_of(x);
    const wk_call question = {.op = WK_OP_LAYER_NORM, .inputs = {&x->view, [WK_NORM_RESIDUAL] = &residual->view}};
    if (!device->backend->accepts(device, &question)) return NULL;

    wk_tensor *rows = wk_as_rows(wk_contiguous(x));
    wk_tensor *out = wk_apply(&(wk_application){
        .op = WK_OP_LAYER_NORM,
        .inputs = {rows, wk_contiguous_or_null(weight), wk_contiguous_or_null(bias),
                   wk_as_rows(wk_contiguous(residual))},
        .outputs = {wk_empty_as(rows, wk_shape_of(rows))},
        .attributes.reduce.epsilon = epsilon,
    });
    return wk_reshape(out, wk_shape_of(x));
}

wk_tensor *wk_add_layer_norm(wk_tensor *x, wk_tensor *residual, wk_tensor *weight, wk_tensor *bias, double epsilon) {
    const char *function = "wk_add_layer_norm";
    if (wk_check_alike(function, WK_OP_LAYER_NORM, 2, 2, (wk_tensor *[]){x, residual}) != WK_OK ||
        check_norm(function, WK_OP_LAYER_NORM, (wk_tensor *[OPERANDS]){x, weight, bias}, -1, epsilon) != WK_OK)
        return wk_error_tensor();
    if (!wk_shapes_equal(wk_shape_of(x), wk_shape_of(residual))) {
        wk_fail(WK_INVALID, "%s: residual %s does not fit input %s", function, WK_SIZES_TEXT(residual),
                WK_SIZES_TEXT(x));
        return wk_error_tensor();
    }

    const bool is_tracked = wk_is_tracked(x) || wk_is_tracked(residual) || wk_is_tracked(weight) || wk_is_tracked(bias);
    const wk_scope scope = wk_scope_begin();
    wk_tensor *out = is_tracked && wk_is_grad_enabled() ? NULL : norm_of_sum(x, residual, weight, bias, epsilon);
    if (!out) {
        wk_tensor *sum = wk_add(widened(x), widened(residual));
        out = wk_cast(wk_layer_norm(sum, widened(weight), widened(bias), epsilon), wk_dtype_of(x));
    }
    return wk_scope_keep(scope, out);
}

typedef struct statistics {
    wk_tensor *variances;
    wk_tensor *means;
    wk_tensor *drifts; // what rounding took from the means, or NULL
} statistics;

// x is [batch, channels, width] or [batch, groups, width], and has `count` lines along `axes`.
static statistics measure(wk_tensor *x, unsigned axes, int64_t count) {
    if (wk_check(x) != WK_OK) return (statistics){x, x, x};

    const int64_t length = wk_numel(x) / count;
    wk_tensor *moments = wk_apply(&(wk_application){
        .op = WK_OP_MOMENTS,
        .inputs = {x},
        .outputs = {wk_empty(wk_device_of(x), real_dtype(x), WK_SHAPE(3, count))},
        .attributes.reduce = {.axes = axes, .divisor = (double)length},
    });
    return (statistics){wk_select(moments, 0, 0), wk_select(moments, 0, 1), wk_select(moments, 0, 2)};
}

static wk_tensor *as_channels(wk_tensor *x) {
    return wk_reshape(wk_contiguous(x), WK_SHAPE(wk_size(x, 0), wk_size(x, 1), -1));
}

static void save_statistics(wk_record *record, statistics of) {
    record->inputs[WK_NORM_VARIANCES] = of.variances;
    record->inputs[WK_NORM_MEANS] = of.means;
    record->inputs[WK_NORM_DRIFTS] = of.drifts;
}

static wk_tensor *channel_norm(wk_tensor *channels, wk_tensor *const operands[OPERANDS], statistics of, int64_t group,
                               double epsilon) {
    wk_tensor *out = wk_apply(&(wk_application){
        .op = WK_OP_CHANNEL_NORM,
        .inputs = {channels, wk_contiguous_or_null(operands[WEIGHT]), wk_contiguous_or_null(operands[BIAS]),
                   of.variances, of.means, of.drifts},
        .outputs = {wk_empty_as(channels, wk_shape_of(channels))},
        .attributes.reduce = {.group = group, .epsilon = epsilon},
    });
    return wk_reshape(out, wk_shape_of(operands[X]));
}

wk_tensor *wk_group_norm(wk_tensor *x, int64_t groups, wk_tensor *weight, wk_tensor *bias, double epsilon) {
    wk_tensor *const operands[OPERANDS] = {x, weight, bias};
    if (check_norm("wk_group_norm", WK_OP_GROUP_NORM, operands, 1, epsilon) != WK_OK) return wk_error_tensor();
    if (groups < 1 || wk_size(x, 1) % groups != 0) {
        wk_fail(WK_INVALID, "wk_group_norm: cannot split the channels of %s into %" PRId64 " groups", WK_SIZES_TEXT(x),
                groups);
        return wk_error_tensor();
    }

    const wk_norm_settings settings = {epsilon, .groups = groups};
    wk_record record = {WK_OP_GROUP_NORM, &wk_group_norm_rule, {x, weight, bias}, WK_SETTINGS(settings)};
    wk_begin_record(&record);
    if (wk_numel(x) == 0) return wk_end_record(&record, wk_empty_as(x, wk_shape_of(x)));

    const wk_scope scope = wk_scope_begin();
    const int64_t batch = wk_size(x, 0);
    wk_tensor *channels = as_channels(x);
    const statistics of = measure(wk_reshape(channels, WK_SHAPE(batch, groups, -1)), 1u << 2, batch * groups);
    save_statistics(&record, of);
    return wk_scope_keep(scope,
                         wk_end_record(&record, channel_norm(channels, operands, of, wk_size(x, 1) / groups, epsilon)));
}

static wk_status check_batch_norm(wk_tensor *const operands[OPERANDS], bool training, double momentum, double epsilon) {
    wk_status status = check_norm("wk_batch_norm", WK_OP_BATCH_NORM, operands, 1, epsilon);
    if (status != WK_OK) return status;

    if (!operands[RUNNING_MEAN] != !operands[RUNNING_VARIANCE])
        return wk_fail(WK_INVALID, "wk_batch_norm: running_mean and running_variance must come together");
    if ((wk_is_tracked(operands[RUNNING_MEAN]) || wk_is_tracked(operands[RUNNING_VARIANCE])) && wk_is_grad_enabled())
        return wk_fail(WK_UNSUPPORTED, "wk_batch_norm: the running statistics cannot require a gradient");
    if (!training)
        return operands[RUNNING_MEAN]
                   ? WK_OK
                   : wk_fail(WK_INVALID, "wk_batch_norm: running_mean and running_variance are needed unless training");

    if (!isfinite(momentum)) return wk_fail(WK_INVALID, "wk_batch_norm: momentum must be finite, but is %g", momentum);
    if (wk_numel(operands[X]) > 0 && wk_numel(operands[X]) == wk_size(operands[X], 1))
        return wk_fail(WK_INVALID, "wk_batch_norm: training needs more than one value for each channel of %s",
                       WK_SIZES_TEXT(operands[X]));
    for (int i = RUNNING_MEAN; status == WK_OK && i < OPERANDS && operands[i]; i++)
        status = wk_check_writable("wk_batch_norm", operands[i]);
    return status;
}

static wk_tensor *blend(wk_tensor *running, double kept, wk_tensor *latest, double taken) {
    return wk_add(wk_affine(latest, taken, 0), wk_affine(wk_cast(running, real_dtype(running)), kept, 0));
}

// As in PyTorch, the running variance takes the unbiased estimate.
static wk_status update_running(wk_tensor *const operands[OPERANDS], statistics of, double momentum) {
    const double length = (double)wk_numel(operands[X]) / (double)wk_size(operands[X], 1);
    wk_tensor *mean = blend(operands[RUNNING_MEAN], 1 - momentum, of.means, momentum);
    wk_tensor *variance =
        blend(operands[RUNNING_VARIANCE], 1 - momentum, of.variances, momentum * length / (length - 1));

    wk_status status = wk_check(variance);
    if (status == WK_OK) status = wk_check(wk_copy_(operands[RUNNING_MEAN], mean));
    return status == WK_OK ? wk_check(wk_copy_(operands[RUNNING_VARIANCE], variance)) : status;
}

wk_tensor *wk_batch_norm(wk_tensor *x, wk_tensor *running_mean, wk_tensor *running_variance, wk_tensor *weight,
                         wk_tensor *bias, bool training, double momentum, double epsilon) {
    wk_tensor *const operands[OPERANDS] = {x, weight, bias, running_mean, running_variance};
    if (check_batch_norm(operands, training, momentum, epsilon) != WK_OK) return wk_error_tensor();

    const wk_norm_settings settings = {epsilon, .is_fixed = !training};
    wk_record record = {WK_OP_BATCH_NORM, &wk_batch_norm_rule, {x, weight, bias}, WK_SETTINGS(settings)};
    wk_begin_record(&record);
    if (wk_numel(x) == 0) return wk_end_record(&record, wk_empty_as(x, wk_shape_of(x)));

    const wk_scope scope = wk_scope_begin();
    wk_tensor *channels = as_channels(x);
    const statistics of = training ? measure(channels, 1u << 0 | 1u << 2, wk_size(x, 1))
                                   : (statistics){wk_contiguous(wk_cast(running_variance, real_dtype(x))),
                                                  wk_contiguous(wk_cast(running_mean, real_dtype(x))), NULL};
    save_statistics(&record, of);

    wk_tensor *out = channel_norm(channels, operands, of, 1, epsilon);
    if (training && running_mean && wk_check(out) == WK_OK && update_running(operands, of, momentum) != WK_OK)
        out = wk_error_tensor();
    return wk_scope_keep(scope, wk_end_record(&record, out));
}
