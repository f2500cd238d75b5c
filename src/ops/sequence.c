// Tensors whose values follow from their positions: ranges, even spacings and one-hot rows.
#include <math.h>

#include <wick/create.h>

#include "core/array.h"
#include "ops/create.h"

static wk_tensor *sequence(wk_op op, wk_device *device, wk_dtype dtype, int64_t count, wk_shape_attributes how) {
    const wk_scope scope = wk_scope_begin();
    wk_tensor *out = wk_empty(device, dtype, WK_SHAPE(count));
    return wk_scope_keep(scope, wk_apply(&(wk_application){.op = op, .outputs = {out}, .attributes.shape = how}));
}

static bool is_i64(double value) {
    return value == trunc(value) && value >= -0x1p63 && value < 0x1p63;
}

// Why there is no such range; NULL if there is.
static const char *range_fault(wk_dtype dtype, double start, double stop, double step) {
    if (!isfinite(start) || !isfinite(stop) || !isfinite(step)) return "the numbers must be finite";
    if (step == 0) return "the step is zero";
    if (step > 0 ? stop < start : stop > start) return "the step leads away from the end";
    if (WK_INTEGERS >> dtype & 1 && !(is_i64(start) && is_i64(step))) return "integers need a whole start and step";
    return (stop - start) / step < 0x1p58 ? NULL : "there are too many values";
}

wk_tensor *wk_arange(wk_device *device, wk_dtype dtype, double start, double stop, double step) {
    if (wk_check_creation("wk_arange", WK_OP_ARANGE, device, dtype, WK_SHAPE()) != WK_OK) return wk_error_tensor();

    const char *fault = range_fault(dtype, start, stop, step);
    if (fault) {
        wk_fail(WK_INVALID, "wk_arange: cannot count from %.15g to %.15g by %.15g: %s", start, stop, step, fault);
        return wk_error_tensor();
    }

    const int64_t count = (int64_t)ceil((stop - start) / step);
    return sequence(WK_OP_ARANGE, device, dtype, count, (wk_shape_attributes){.sequence = {start, 0, step, count}});
}

// Where these truncate depends on how doubles round, and Metal has none. So they are worked out here for every device.
static wk_tensor *spaced_integers(wk_device *device, wk_dtype dtype, double start, double stop, int64_t count) {
    int64_t *values = malloc((size_t)(count + 1) * sizeof *values);
    if (!values) {
        wk_fail_host_memory();
        return wk_error_tensor();
    }

    const double step = (stop - start) / (double)(count > 1 ? count - 1 : 1);
    for (int64_t i = 0; i < count; i++) {
        const bool from_start = i == 0 || i < count / 2;
        values[i] = (int64_t)fma(step, (double)(from_start ? i : i - (count - 1)), from_start ? start : stop);
    }

    // The clone is what a captured graph makes afresh at each run.
    const wk_scope scope = wk_scope_begin();
    wk_tensor *wide = wk_from_data(device, WK_I64, WK_SHAPE(count), values);
    free(values);
    return wk_scope_keep(scope, dtype == WK_I64 ? wk_clone(wide) : wk_cast(wide, dtype));
}

wk_tensor *wk_linspace(wk_device *device, wk_dtype dtype, double start, double stop, int64_t count) {
    uint64_t bits;
    if (wk_check_creation("wk_linspace", WK_OP_LINSPACE, device, dtype, WK_SHAPE(count)) != WK_OK ||
        wk_encode_value("wk_linspace", dtype, start, &bits) != WK_OK ||
        wk_encode_value("wk_linspace", dtype, stop, &bits) != WK_OK)
        return wk_error_tensor();
    if (WK_INTEGERS >> dtype & 1) return spaced_integers(device, dtype, trunc(start), trunc(stop), count);
    if (count == 1) return wk_full(device, dtype, WK_SHAPE(1), start);

    const wk_shape_attributes how = {.sequence = {start, stop, (stop - start) / (double)(count - 1), count / 2}};
    return sequence(WK_OP_LINSPACE, device, dtype, count, how);
}

static wk_status one_hot_shape(wk_tensor *ids, int64_t classes, wk_shape *shape) {
    wk_status status = wk_check_operand("wk_one_hot", ids);
    if (status == WK_OK) status = wk_check_indices("wk_one_hot", "the ids", ids);
    if (status != WK_OK) return status;
    if (classes < 1) return wk_fail(WK_INVALID, "wk_one_hot: there cannot be %" PRId64 " classes", classes);

    *shape = wk_shape_of(ids);
    if (shape->rank < WK_MAX_RANK) shape->sizes[shape->rank] = classes;
    shape->rank++;
    return wk_check_shape("wk_one_hot", *shape);
}

wk_tensor *wk_one_hot(wk_tensor *ids, int64_t classes) {
    wk_shape shape = {0};
    if (one_hot_shape(ids, classes, &shape) != WK_OK) return wk_error_tensor();

    const wk_scope scope = wk_scope_begin();
    wk_tensor *out = wk_empty(wk_device_of(ids), WK_I64, WK_SHAPE(wk_numel(ids), classes));
    out = wk_apply(&(wk_application){.op = WK_OP_ONE_HOT, .inputs = {wk_as_indices(ids)}, .outputs = {out}});
    return wk_scope_keep(scope, wk_reshape(out, shape));
}
