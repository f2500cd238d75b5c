// The losses that compare each element with its own target.
#include <math.h>

#include <wick/elementwise.h>
#include <wick/reduce.h>

#include "autograd/record.h"
#include "gpu/kernels/loss_parameters.h"
#include "ops/losses.h"

// Beyond this, softplus is its argument in f64 too.
enum { SOFTPLUS_THRESHOLD = 40 };

wk_status wk_check_reduction(const char *function, wk_reduction reduction) {
    if (reduction == WK_REDUCE_MEAN || reduction == WK_REDUCE_SUM || reduction == WK_REDUCE_NONE) return WK_OK;
    return wk_fail(WK_INVALID, "%s: %d is not a reduction", function, (int)reduction);
}

wk_tensor *wk_reduce_losses(wk_tensor *losses, wk_reduction reduction) {
    if (reduction == WK_REDUCE_NONE) return losses;
    return (reduction == WK_REDUCE_SUM ? wk_sum : wk_mean)(losses, WK_ALL_AXES, false);
}

static wk_status check_pairs(const char *function, wk_tensor *x, wk_tensor *target, wk_reduction reduction) {
    wk_status status = wk_check_operands(function, 2, 2, (wk_tensor *[]){x, target});
    if (status == WK_OK)
        status = wk_check_dtype(function, WK_OP_PAIR_LOSS, wk_promote(wk_dtype_of(x), wk_dtype_of(target)));
    if (status != WK_OK) return status;

    wk_shape shape;
    if (!wk_broadcast_shapes(wk_shape_of(x), wk_shape_of(target), &shape))
        return wk_fail(WK_INVALID, "%s: cannot broadcast %s with %s", function, WK_SIZES_TEXT(x),
                       WK_SIZES_TEXT(target));
    status = wk_check_shape(function, shape);
    return status == WK_OK ? wk_check_reduction(function, reduction) : status;
}

static wk_tensor *as_vector(wk_tensor *x, wk_dtype dtype, wk_shape shape) {
    x = wk_cast(x, dtype);
    if (!wk_broadcasts_to(shape, wk_shape_of(x))) x = wk_expand(x, shape);
    return wk_reshape(wk_contiguous(x), WK_SHAPE(wk_numel(x)));
}

static wk_tensor *pair_loss(wk_op op, wk_tensor *x, wk_tensor *target, wk_reduction reduction, wk_loss_attributes how) {
    const wk_dtype dtype = wk_promote(wk_dtype_of(x), wk_dtype_of(target));
    wk_shape shape;
    wk_broadcast_shapes(wk_shape_of(x), wk_shape_of(target), &shape);

    const wk_scope scope = wk_scope_begin();
    x = as_vector(x, dtype, shape);
    target = as_vector(target, dtype, shape);
    how.pairs.reduces = reduction != WK_REDUCE_NONE && wk_numel(x) > 0;
    if (how.pairs.reduces && reduction == WK_REDUCE_MEAN) how.pairs.scale /= (double)wk_numel(x);

    wk_record record = {op, &wk_pair_loss_rule, {x, target}, WK_SETTINGS(how)};
    wk_begin_record(&record);
    wk_tensor *out = wk_apply(&(wk_application){
        .op = WK_OP_PAIR_LOSS,
        .inputs = {x, target},
        .outputs = {wk_empty_as(x, how.pairs.reduces ? WK_SHAPE() : wk_shape_of(x))},
        .attributes.loss = how,
    });
    out = wk_end_record(&record, out);
    return wk_scope_keep(scope, how.pairs.reduces ? out : wk_reduce_losses(wk_reshape(out, shape), reduction));
}

static wk_loss_attributes of_kind(int kind) {
    return (wk_loss_attributes){.pairs = {.kind = kind, .scale = 1}};
}

wk_tensor *wk_mse_loss(wk_tensor *input, wk_tensor *target, wk_reduction reduction) {
    if (check_pairs("wk_mse_loss", input, target, reduction) != WK_OK) return wk_error_tensor();
    return pair_loss(WK_OP_MSE_LOSS, input, target, reduction, of_kind(WK_PAIR_SQUARED));
}

wk_tensor *wk_l1_loss(wk_tensor *input, wk_tensor *target, wk_reduction reduction) {
    if (check_pairs("wk_l1_loss", input, target, reduction) != WK_OK) return wk_error_tensor();
    return pair_loss(WK_OP_L1_LOSS, input, target, reduction, of_kind(WK_PAIR_ABSOLUTE));
}

wk_tensor *wk_huber_loss(wk_tensor *input, wk_tensor *target, double delta, wk_reduction reduction) {
    if (check_pairs("wk_huber_loss", input, target, reduction) != WK_OK) return wk_error_tensor();
    if (!(delta > 0)) {
        wk_fail(WK_INVALID, "wk_huber_loss: delta must be positive, but is %g", delta);
        return wk_error_tensor();
    }
    return pair_loss(WK_OP_HUBER_LOSS, input, target, reduction,
                     (wk_loss_attributes){.pairs = {WK_PAIR_HUBER, .delta = delta, 1}});
}

wk_tensor *wk_smooth_l1_loss(wk_tensor *input, wk_tensor *target, double beta, wk_reduction reduction) {
    if (check_pairs("wk_smooth_l1_loss", input, target, reduction) != WK_OK) return wk_error_tensor();
    if (!(beta >= 0)) {
        wk_fail(WK_INVALID, "wk_smooth_l1_loss: beta must not be negative, but is %g", beta);
        return wk_error_tensor();
    }
    if (beta == 0) return pair_loss(WK_OP_SMOOTH_L1_LOSS, input, target, reduction, of_kind(WK_PAIR_ABSOLUTE));
    return pair_loss(WK_OP_SMOOTH_L1_LOSS, input, target, reduction,
                     (wk_loss_attributes){.pairs = {WK_PAIR_HUBER, .delta = beta, 1 / beta}});
}

enum { X, TARGET, WEIGHT, POSITIVE_WEIGHT, OPERANDS };

static wk_status check_binary(const char *function, wk_tensor *const operands[OPERANDS], wk_reduction reduction) {
    wk_status status = wk_check_operands(function, 2, OPERANDS, operands);
    if (status == WK_OK) status = wk_check_dtype(function, WK_OP_PAIR_LOSS, wk_dtype_of(operands[X]));
    if (status != WK_OK) return status;

    const wk_shape shape = wk_shape_of(operands[X]);
    for (int i = TARGET; i < OPERANDS; i++) {
        if (!operands[i]) continue;

        const wk_shape own = wk_shape_of(operands[i]);
        if (!wk_broadcasts_to(own, shape) || (i == TARGET && !wk_broadcasts_to(shape, own)))
            return wk_fail(WK_INVALID, "%s: %s %s does not fit input %s", function,
                           i == TARGET   ? "target"
                           : i == WEIGHT ? "weight"
                                         : "positive_weight",
                           WK_SHAPE_TEXT(own), WK_SHAPE_TEXT(shape));
    }
    return wk_check_reduction(function, reduction);
}

static wk_tensor *binary_loss(const char *function, int kind, wk_tensor *const operands[OPERANDS],
                              wk_reduction reduction) {
    if (check_binary(function, operands, reduction) != WK_OK) return wk_error_tensor();

    const wk_op op = kind == WK_PAIR_LOGIT ? WK_OP_BINARY_CROSS_ENTROPY_WITH_LOGITS : WK_OP_BINARY_CROSS_ENTROPY;
    if (!operands[WEIGHT] && !operands[POSITIVE_WEIGHT])
        return pair_loss(op, operands[X], operands[TARGET], reduction, of_kind(kind));

    const wk_dtype dtype = wk_promote(wk_dtype_of(operands[X]), wk_dtype_of(operands[TARGET]));
    const wk_dtype real = wk_real_dtype(dtype);
    const wk_scope scope = wk_scope_begin();
    wk_tensor *x = wk_cast(operands[X], real);
    wk_tensor *target = wk_cast(operands[TARGET], real);

    wk_tensor *losses;
    if (operands[POSITIVE_WEIGHT]) {
        wk_tensor *for_one = wk_mul(wk_softplus(wk_neg(x), 1, SOFTPLUS_THRESHOLD), operands[POSITIVE_WEIGHT]);
        wk_tensor *for_zero = wk_softplus(x, 1, SOFTPLUS_THRESHOLD);
        losses = wk_add(wk_mul(for_one, target), wk_mul(for_zero, wk_affine(target, -1, 1)));
    } else {
        losses = pair_loss(op, x, target, WK_REDUCE_NONE, of_kind(kind));
    }
    if (operands[WEIGHT]) losses = wk_mul(losses, operands[WEIGHT]);
    return wk_scope_keep(scope, wk_cast(wk_reduce_losses(losses, reduction), dtype));
}

wk_tensor *wk_binary_cross_entropy(wk_tensor *probabilities, wk_tensor *target, wk_tensor *weight,
                                   wk_reduction reduction) {
    return binary_loss("wk_binary_cross_entropy", WK_PAIR_PROBABILITY,
                       (wk_tensor *[OPERANDS]){probabilities, target, weight}, reduction);
}

wk_tensor *wk_binary_cross_entropy_with_logits(wk_tensor *logits, wk_tensor *target, wk_tensor *weight,
                                               wk_tensor *positive_weight, wk_reduction reduction) {
    return binary_loss("wk_binary_cross_entropy_with_logits", WK_PAIR_LOGIT,
                       (wk_tensor *[OPERANDS]){logits, target, weight, positive_weight}, reduction);
}
