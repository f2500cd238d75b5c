// The losses of a choice among classes. With indices they are one call, and with probabilities a formula in f32 or f64.
#include <wick/elementwise.h>
#include <wick/reduce.h>

#include "autograd/record.h"
#include "core/options.h"
#include "ops/losses.h"

typedef struct problem {
    const char *function;
    bool logits;
    wk_tensor *x;
    wk_tensor *targets;
    wk_class_loss_options options;
    int axis;        // of the classes
    wk_shape places; // x's shape without it
} problem;

static bool has_shape(const wk_tensor *x, wk_shape shape) {
    return wk_broadcasts_to(wk_shape_of(x), shape) && wk_broadcasts_to(shape, wk_shape_of(x));
}

static bool is_real(const wk_tensor *x) {
    return WK_REALS >> wk_dtype_of(x) & 1;
}

static wk_status check_options(const problem *given) {
    const char *function = given->function;
    const wk_class_loss_options *options = &given->options;
    if (!(options->label_smoothing >= 0 && options->label_smoothing <= 1))
        return wk_fail(WK_INVALID, "%s: label_smoothing must be from 0 to 1, but is %g", function,
                       options->label_smoothing);
    if (!given->logits && options->label_smoothing != 0)
        return wk_fail(WK_INVALID, "%s: label_smoothing is for wk_cross_entropy", function);
    if (options->ignore_index != 0 && !options->has_ignore_index)
        return wk_fail(WK_INVALID, "%s: ignore_index is set, but has_ignore_index is not", function);

    const wk_tensor *weight = options->weight;
    if (weight && !(is_real(weight) && has_shape(weight, WK_SHAPE(wk_size(given->x, given->axis)))))
        return wk_fail(WK_INVALID, "%s: the weight must be a float for each class of %s, not %s %s", function,
                       WK_SIZES_TEXT(given->x), wk_dtype_name(wk_dtype_of(weight)), WK_SIZES_TEXT(weight));
    return wk_check_reduction(function, options->reduction);
}

static wk_status check_targets(const problem *given) {
    const char *function = given->function;
    if (given->logits && is_real(given->targets) && has_shape(given->targets, wk_shape_of(given->x))) {
        if (given->options.ignore_index < 0 || !given->options.has_ignore_index) return WK_OK;
        return wk_fail(WK_INVALID, "%s: ignore_index is for indices, and the targets are probabilities", function);
    }

    // As in PyTorch, one row's index may also be a vector.
    const bool is_lone = given->places.rank == 0 && has_shape(given->targets, WK_SHAPE(1));
    if (!has_shape(given->targets, given->places) && !is_lone)
        return wk_fail(WK_INVALID, "%s: targets %s do not fit input %s, which takes indices %s", function,
                       WK_SIZES_TEXT(given->targets), WK_SIZES_TEXT(given->x), WK_SHAPE_TEXT(given->places));

    const int64_t classes = wk_size(given->x, given->axis);
    if (classes > INT32_MAX || (classes == 0 && wk_numel(given->targets) > 0))
        return wk_fail(WK_INVALID, "%s: %" PRId64 " classes are out of range (1 to %d)", function, classes, INT32_MAX);
    if (wk_is_tracked(given->options.weight) && wk_is_grad_enabled())
        return wk_fail(WK_UNSUPPORTED, "%s: the weight cannot require a gradient where the targets are indices",
                       function);
    return wk_check_indices(function, "the targets", given->targets);
}

static wk_status read_problem(problem *given, const wk_class_loss_options *options) {
    const char *function = given->function;
    wk_status status = wk_read_options(function, &given->options, sizeof given->options, options);
    if (status == WK_OK)
        status = wk_check_operands(function, 2, 3, (wk_tensor *[]){given->x, given->targets, given->options.weight});
    if (status == WK_OK) status = wk_check_dtype(function, WK_OP_CLASS_LOSS, wk_dtype_of(given->x));
    if (status != WK_OK) return status;
    if (wk_rank(given->x) == 0)
        return wk_fail(WK_INVALID, "%s: the input must be [classes] or [batch, classes, ...], not a scalar", function);

    given->axis = wk_rank(given->x) > 1;
    for (int axis = 0; axis < wk_rank(given->x); axis++)
        if (axis != given->axis) given->places.sizes[given->places.rank++] = wk_size(given->x, axis);
    status = check_options(given);
    return status == WK_OK ? check_targets(given) : status;
}

static wk_tensor *classes_last(wk_tensor *x) {
    if (wk_rank(x) <= 2) return x;

    wk_shape axes = {.rank = wk_rank(x)};
    for (int axis = 1; axis < axes.rank; axis++) axes.sizes[axis] = axis + 1 < axes.rank ? axis + 1 : 1;
    return wk_permute(x, axes);
}

static wk_tensor *loss_of_indices(const problem *given, wk_tensor *weight, wk_dtype dtype) {
    const wk_class_loss_options *options = &given->options;
    const int64_t count = wk_numel(given->targets);
    const bool reduces = options->reduction != WK_REDUCE_NONE && count > 0;
    wk_device *device = wk_device_of(given->x);

    const wk_loss_attributes how = {.classes = {
                                        .logits = given->logits,
                                        .reduces = reduces,
                                        .averages = reduces && options->reduction == WK_REDUCE_MEAN,
                                        .smoothing = options->label_smoothing,
                                        .ignored = options->has_ignore_index ? options->ignore_index : WK_IGNORE_INDEX,
                                    }};
    wk_tensor *rows = wk_as_rows(classes_last(given->x));
    wk_tensor *targets = wk_as_indices(given->targets);
    wk_tensor *records = wk_empty(device, wk_real_dtype(dtype), WK_SHAPE(count + 1, 2));
    weight = wk_contiguous_or_null(weight);

    wk_record record = {given->logits ? WK_OP_CROSS_ENTROPY : WK_OP_NLL_LOSS,
                        &wk_class_loss_rule,
                        {rows, targets, weight, [WK_LOSS_RECORDS] = records},
                        WK_SETTINGS(how)};
    wk_begin_record(&record);
    wk_tensor *out = wk_apply(&(wk_application){
        .op = WK_OP_CLASS_LOSS,
        .inputs = {rows, targets, weight},
        .outputs = {wk_empty(device, dtype, reduces ? WK_SHAPE() : WK_SHAPE(count)), records},
        .attributes.loss = how,
    });
    out = wk_end_record(&record, out);
    return reduces ? out : wk_reduce_losses(wk_reshape(out, given->places), options->reduction);
}

static wk_tensor *loss_of_probabilities(const problem *given, wk_tensor *weight, wk_dtype dtype) {
    const double smoothing = given->options.label_smoothing;
    const wk_dtype real = wk_real_dtype(dtype);
    wk_tensor *shares = wk_affine(wk_cast(classes_last(given->targets), real), smoothing - 1,
                                  -smoothing / (double)wk_size(given->x, given->axis));
    if (weight) shares = wk_mul(shares, weight);

    wk_tensor *terms = wk_mul(wk_log_softmax(wk_cast(classes_last(given->x), real), -1), shares);
    return wk_cast(wk_reduce_losses(wk_sum(terms, WK_AXES(-1), false), given->options.reduction), dtype);
}

static wk_tensor *class_loss(problem given, const wk_class_loss_options *options) {
    if (read_problem(&given, options) != WK_OK) return wk_error_tensor();

    const bool has_indices = !is_real(given.targets);
    wk_dtype dtype = has_indices ? wk_dtype_of(given.x) : wk_promote(wk_dtype_of(given.x), wk_dtype_of(given.targets));
    if (given.options.f32_result) dtype = wk_real_dtype(dtype);

    const wk_scope scope = wk_scope_begin();
    wk_tensor *weight = given.options.weight ? wk_cast(given.options.weight, wk_real_dtype(dtype)) : NULL;
    return wk_scope_keep(scope, (has_indices ? loss_of_indices : loss_of_probabilities)(&given, weight, dtype));
}

wk_tensor *wk_cross_entropy(wk_tensor *logits, wk_tensor *targets, const wk_class_loss_options *options) {
    return class_loss((problem){"wk_cross_entropy", true, logits, .targets = targets}, options);
}

wk_tensor *wk_nll_loss(wk_tensor *log_probabilities, wk_tensor *targets, const wk_class_loss_options *options) {
    return class_loss((problem){"wk_nll_loss", false, log_probabilities, .targets = targets}, options);
}
