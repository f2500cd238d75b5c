// Reductions, running sums and softmax. Back ends read x where it lies, so each is one call on x itself.
#include <math.h>

#include <wick/reduce.h>

#include "autograd/record.h"
#include "ops/operands.h"

static wk_dtype result_dtype(wk_op op, wk_dtype dtype) {
    const bool real = WK_REALS >> dtype & 1;
    switch (wk_op_table[op].result) {
    case WK_TO_FLOAT:
        return real ? dtype : WK_F32;
    case WK_TO_WIDE:
        return real ? dtype : WK_I64;
    case WK_TO_BOOL:
        return WK_BOOL;
    case WK_TO_INDEX:
        return WK_I64;
    default:
        return dtype;
    }
}

static wk_status resolve_axes(const char *function, int rank, wk_shape axes, unsigned *bits) {
    if (axes.rank < 0 || axes.rank > WK_MAX_RANK)
        return wk_fail(WK_INVALID, "%s: %d axes are out of range (0 to %d)", function, axes.rank, WK_MAX_RANK);

    const int count = rank > 0 ? rank : 1;
    *bits = axes.rank == 0 ? (1u << count) - 1 : 0;
    for (int i = 0; i < axes.rank; i++) {
        if (axes.sizes[i] < -count || axes.sizes[i] >= count)
            return wk_fail(WK_INVALID, "%s: axis %" PRId64 " is out of range (%d to %d)", function, axes.sizes[i],
                           -count, count - 1);

        const int axis = (int)(axes.sizes[i] < 0 ? axes.sizes[i] + count : axes.sizes[i]);
        if (*bits >> axis & 1)
            return wk_fail(WK_INVALID, "%s: axis %d comes twice in %s", function, axis, WK_SHAPE_TEXT(axes));
        *bits |= 1u << axis;
    }
    return WK_OK;
}

// What an op gives for a line with no elements; false if it has no answer.
static bool result_for_nothing(wk_op op, double order, double *result) {
    switch (op) {
    case WK_OP_SUM:
    case WK_OP_ANY:
        *result = 0;
        return true;
    case WK_OP_PROD:
    case WK_OP_ALL:
        *result = 1;
        return true;
    case WK_OP_MEAN:
    case WK_OP_VAR:
    case WK_OP_STD:
        *result = NAN;
        return true;
    case WK_OP_LOGSUMEXP:
        *result = -INFINITY;
        return true;
    case WK_OP_NORM:
        *result = 0;
        return order >= 0 && isfinite(order);
    default:
        return false;
    }
}

// `number` is a norm's order, or else what to take from the count before dividing by it.
static wk_tensor *reduce(const char *function, wk_op op, wk_tensor *x, wk_shape axes, bool keepdim, double number) {
    wk_reduce_attributes attributes = {0};
    wk_status status = wk_check_alike(function, op, 1, 1, &x);
    if (status == WK_OK) status = resolve_axes(function, x->view.rank, axes, &attributes.axes);
    if (status == WK_OK && isnan(number))
        status = wk_fail(WK_INVALID, "%s: the %s is NaN", function, op == WK_OP_NORM ? "order" : "correction");
    if (status != WK_OK) return wk_error_tensor();

    wk_shape shape = {0};
    int64_t length = 1;
    int empty_axis = 0;
    for (int axis = 0; axis < x->view.rank; axis++) {
        const int64_t size = x->view.sizes[axis];
        const bool reduced = attributes.axes >> axis & 1;
        if (reduced) length *= size;
        if (reduced && size == 0) empty_axis = axis;
        if (!reduced || keepdim) shape.sizes[shape.rank++] = reduced ? 1 : size;
    }

    double nothing = 0;
    if (length == 0 && !result_for_nothing(op, number, &nothing)) {
        wk_fail(WK_INVALID, "%s: axis %d of %s is empty", function, empty_axis, WK_SIZES_TEXT(x));
        return wk_error_tensor();
    }

    const wk_reduce_settings settings = {attributes.axes, length, number};
    wk_record record = {op, wk_reduce_rule(op), {x}, WK_SETTINGS(settings)};
    wk_begin_record(&record);

    const wk_dtype dtype = result_dtype(op, x->view.dtype);
    if (length == 0) return wk_end_record(&record, wk_full(wk_device_of(x), dtype, shape, nothing));

    if (op == WK_OP_NORM)
        attributes.order = number;
    else
        attributes.divisor = fmax((double)length - number, 0);

    const wk_scope scope = wk_scope_begin();
    wk_tensor *out = wk_apply(&(wk_application){
        .op = op,
        .inputs = {wk_op_table[op].result == WK_TO_FLOAT ? wk_cast(x, dtype) : x},
        .outputs = {wk_empty(wk_device_of(x), dtype, shape)},
        .attributes.reduce = attributes,
    });
    return wk_scope_keep(scope, wk_end_record(&record, out));
}

wk_tensor *wk_sum(wk_tensor *x, wk_shape axes, bool keepdim) {
    return reduce("wk_sum", WK_OP_SUM, x, axes, keepdim, 0);
}

wk_tensor *wk_prod(wk_tensor *x, wk_shape axes, bool keepdim) {
    return reduce("wk_prod", WK_OP_PROD, x, axes, keepdim, 0);
}

wk_tensor *wk_max(wk_tensor *x, wk_shape axes, bool keepdim) {
    return reduce("wk_max", WK_OP_MAX, x, axes, keepdim, 0);
}

wk_tensor *wk_min(wk_tensor *x, wk_shape axes, bool keepdim) {
    return reduce("wk_min", WK_OP_MIN, x, axes, keepdim, 0);
}

wk_tensor *wk_any(wk_tensor *x, wk_shape axes, bool keepdim) {
    return reduce("wk_any", WK_OP_ANY, x, axes, keepdim, 0);
}

wk_tensor *wk_all(wk_tensor *x, wk_shape axes, bool keepdim) {
    return reduce("wk_all", WK_OP_ALL, x, axes, keepdim, 0);
}

wk_tensor *wk_mean(wk_tensor *x, wk_shape axes, bool keepdim) {
    return reduce("wk_mean", WK_OP_MEAN, x, axes, keepdim, 0);
}

wk_tensor *wk_var(wk_tensor *x, wk_shape axes, double correction, bool keepdim) {
    return reduce("wk_var", WK_OP_VAR, x, axes, keepdim, correction);
}

wk_tensor *wk_std(wk_tensor *x, wk_shape axes, double correction, bool keepdim) {
    return reduce("wk_std", WK_OP_STD, x, axes, keepdim, correction);
}

wk_tensor *wk_logsumexp(wk_tensor *x, wk_shape axes, bool keepdim) {
    return reduce("wk_logsumexp", WK_OP_LOGSUMEXP, x, axes, keepdim, 0);
}

wk_tensor *wk_norm(wk_tensor *x, double p, wk_shape axes, bool keepdim) {
    return reduce("wk_norm", WK_OP_NORM, x, axes, keepdim, p);
}

wk_tensor *wk_argmax(wk_tensor *x, int axis, bool keepdim) {
    return reduce("wk_argmax", WK_OP_ARGMAX, x, (wk_shape){1, {axis}}, keepdim, 0);
}

wk_tensor *wk_argmin(wk_tensor *x, int axis, bool keepdim) {
    return reduce("wk_argmin", WK_OP_ARGMIN, x, (wk_shape){1, {axis}}, keepdim, 0);
}

static wk_tensor *map_lines(const char *function, wk_op op, const wk_rule *rule, wk_tensor *x, int axis) {
    if (wk_check_along(function, op, x, &axis) != WK_OK) return wk_error_tensor();

    wk_record record = {op, rule, {x}, WK_SETTINGS(axis)};
    wk_begin_record(&record);

    const wk_scope scope = wk_scope_begin();
    wk_tensor *out = wk_empty(wk_device_of(x), result_dtype(op, wk_dtype_of(x)), wk_shape_of(x));
    out = wk_apply(&(wk_application){.op = op, .inputs = {x}, .outputs = {out}, .attributes.reduce.axes = 1u << axis});
    return wk_scope_keep(scope, wk_end_record(&record, out));
}

wk_tensor *wk_cumsum(wk_tensor *x, int axis) {
    return map_lines("wk_cumsum", WK_OP_CUMSUM, &wk_cumsum_rule, x, axis);
}

wk_tensor *wk_softmax(wk_tensor *x, int axis) {
    return map_lines("wk_softmax", WK_OP_SOFTMAX, &wk_softmax_rule, x, axis);
}

wk_tensor *wk_log_softmax(wk_tensor *x, int axis) {
    return map_lines("wk_log_softmax", WK_OP_LOG_SOFTMAX, &wk_log_softmax_rule, x, axis);
}
