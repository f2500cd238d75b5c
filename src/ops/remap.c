// The ops that move each axis's entries by a rule: flips, rolls, padding and triangles.
#include <wick/create.h>
#include <wick/shapes.h>

#include "autograd/record.h"
#include "gpu/kernels/shape_parameters.h"
#include "ops/create.h"

// The kernels read along rows. Where that takes a cache line an element, a tiled copy beforehand is far quicker.
static bool is_worth_packing(const wk_tensor *x) {
    enum { MANY = 1 << 16, FAR = 16 };
    return wk_numel(x) >= MANY && wk_size(x, -1) >= FAR && wk_stride(x, -1) >= FAR;
}

// Gives the kernel as few axes as it can: of those that are copied as they are, drops some and merges neighbours.
static wk_tensor *remap(wk_op op, wk_tensor *x, wk_shape shape, const wk_remap_attributes *how) {
    const wk_scope scope = wk_scope_begin();
    if (is_worth_packing(x)) x = wk_contiguous(x);
    if (wk_check(x) != WK_OK) return wk_scope_keep(scope, x);

    wk_application application = {.op = op, .attributes.shape.remap = *how};
    wk_remap_attributes *merged = &application.attributes.shape.remap;
    wk_view input = x->view;
    wk_shape sizes = {0};
    for (int axis = 0; axis < shape.rank; axis++) {
        const bool same = how->rules[axis] == WK_RULE_SAME;
        if (same && shape.sizes[axis] == 1) continue;

        const bool merges = same && sizes.rank > 0 && merged->rules[sizes.rank - 1] == WK_RULE_SAME &&
                            input.strides[sizes.rank - 1] == wk_stride(x, axis) * wk_size(x, axis);
        const int last = merges ? sizes.rank - 1 : sizes.rank++;
        sizes.sizes[last] = shape.sizes[axis] * (merges ? sizes.sizes[last] : 1);
        input.sizes[last] = same ? sizes.sizes[last] : wk_size(x, axis);
        input.strides[last] = wk_stride(x, axis);
        merged->rules[last] = how->rules[axis];
        merged->before[last] = how->before[axis];
    }
    if (sizes.rank == 0 || (sizes.rank == 1 && merged->rules[0] == WK_RULE_SAME))
        return wk_scope_keep(scope, wk_clone(x));

    input.rank = sizes.rank;
    application.inputs[0] = wk_tensor_from_view(&input);
    application.outputs[0] = wk_empty_as(x, sizes);
    return wk_scope_keep(scope, wk_reshape(wk_apply(&application), shape));
}

static wk_status resolve_listed_axis(const char *function, const wk_tensor *x, wk_shape axes, int i, int *axis) {
    if (axes.rank > WK_MAX_RANK || axes.sizes[i] != (int)axes.sizes[i])
        return wk_fail(WK_INVALID, "%s: %s are not axes of %s", function, WK_SHAPE_TEXT(axes), WK_SIZES_TEXT(x));

    *axis = (int)axes.sizes[i];
    return wk_resolve_axis(function, wk_rank(x), axis);
}

wk_tensor *wk_flip(wk_tensor *x, wk_shape axes) {
    if (wk_check_alike("wk_flip", WK_OP_FLIP, 1, 1, &x) != WK_OK) return wk_error_tensor();

    wk_remap_attributes how = {0};
    unsigned seen = 0;
    for (int i = 0; i < axes.rank; i++) {
        int axis = 0;
        if (resolve_listed_axis("wk_flip", x, axes, i, &axis) != WK_OK) return wk_error_tensor();
        if (seen >> axis & 1) {
            wk_fail(WK_INVALID, "wk_flip: axis %d is named twice in %s", axis, WK_SHAPE_TEXT(axes));
            return wk_error_tensor();
        }

        seen |= 1U << axis;
        if (wk_axis_size(x, axis) > 1) how.rules[axis] = WK_RULE_REVERSE;
    }

    wk_record record = {WK_OP_FLIP, &wk_flip_rule, {x}, WK_SETTINGS(axes)};
    wk_begin_record(&record);
    return wk_end_record(&record, remap(WK_OP_FLIP, x, wk_shape_of(x), &how));
}

static wk_tensor *roll_axes(wk_tensor *x, wk_shape shifts, wk_shape axes) {
    if (wk_check(x) != WK_OK) return wk_error_tensor();

    wk_remap_attributes how = {0};
    for (int i = 0; i < axes.rank; i++) {
        int axis = 0;
        if (resolve_listed_axis("wk_roll", x, axes, i, &axis) != WK_OK) return wk_error_tensor();

        const int64_t size = wk_axis_size(x, axis);
        if (size > 0) how.before[axis] = (how.before[axis] + shifts.sizes[i] % size + size) % size;
        how.rules[axis] = how.before[axis] ? WK_RULE_WRAP : WK_RULE_SAME;
    }

    const wk_roll_settings settings = {shifts, axes};
    wk_record record = {WK_OP_ROLL, &wk_roll_rule, {x}, WK_SETTINGS(settings)};
    wk_begin_record(&record);
    return wk_end_record(&record, remap(WK_OP_ROLL, x, wk_shape_of(x), &how));
}

wk_tensor *wk_roll(wk_tensor *x, wk_shape shifts, wk_shape axes) {
    if (wk_check_alike("wk_roll", WK_OP_ROLL, 1, 1, &x) != WK_OK) return wk_error_tensor();
    if (axes.rank > 0 ? shifts.rank != axes.rank || wk_rank(x) == 0 : shifts.rank != 1) {
        wk_fail(WK_INVALID, "wk_roll: cannot roll %s by %s along axes %s", WK_SIZES_TEXT(x), WK_SHAPE_TEXT(shifts),
                WK_SHAPE_TEXT(axes));
        return wk_error_tensor();
    }
    if (axes.rank > 0) return roll_axes(x, shifts, axes);

    const wk_scope scope = wk_scope_begin();
    return wk_scope_keep(scope, wk_reshape(roll_axes(wk_flatten(x, 0, -1), shifts, WK_AXES(0)), wk_shape_of(x)));
}

// How much of an axis a width takes away.
static int64_t cut_by(int64_t width) {
    return width < 0 ? -width : 0;
}

// Why an axis of `size` cannot be padded so; NULL if it can.
static const char *padding_fault(int64_t size, int64_t before, int64_t after, wk_pad_mode mode) {
    const int64_t widest = before > after ? before : after;
    const int64_t narrowest = before > after ? after : before;
    if (widest > INT64_MAX / 4 || narrowest < -INT64_MAX / 4) return "a width is too large";

    const bool cuts_first = mode == WK_PAD_CONSTANT || mode == WK_PAD_CIRCULAR;
    const int64_t kept = size - cut_by(before) - cut_by(after);
    if ((cuts_first ? kept : size + before + after) < 0) return "that cuts more than there is";
    if (mode == WK_PAD_REFLECT && widest > 0 && widest >= size) return "a reflection must be narrower than the axis";
    if (mode == WK_PAD_CIRCULAR && widest > kept) return "circular padding may wrap round only once";
    if (mode == WK_PAD_REPLICATE && widest > 0 && size == 0) return "there is no edge to replicate";
    return NULL;
}

static wk_status padded_shape(wk_tensor *x, wk_shape before, wk_shape after, wk_pad_mode mode, wk_shape *shape) {
    const wk_status status = wk_check_alike("wk_pad", WK_OP_PAD, 1, 1, &x);
    if (status != WK_OK) return status;
    if ((unsigned)mode > WK_PAD_CIRCULAR) return wk_fail(WK_INVALID, "wk_pad: %d is not a mode", (int)mode);

    *shape = wk_shape_of(x);
    const char *fault = before.rank != after.rank                      ? "the two lists differ in length"
                        : before.rank < 0 || before.rank > shape->rank ? "it has too few axes"
                                                                       : NULL;
    for (int i = 0; !fault && i < before.rank; i++) {
        int64_t *size = &shape->sizes[shape->rank - before.rank + i];
        fault = padding_fault(*size, before.sizes[i], after.sizes[i], mode);
        if (!fault) *size += before.sizes[i] + after.sizes[i];
    }
    if (!fault) return wk_check_shape("wk_pad", *shape);
    return wk_fail(WK_INVALID, "wk_pad: cannot pad %s with %s before and %s after: %s", WK_SIZES_TEXT(x),
                   WK_SHAPE_TEXT(before), WK_SHAPE_TEXT(after), fault);
}

wk_tensor *wk_pad(wk_tensor *x, wk_shape before, wk_shape after, wk_pad_mode mode, double value) {
    static const uint8_t rules[] = {[WK_PAD_CONSTANT] = WK_RULE_FILL,
                                    [WK_PAD_REFLECT] = WK_RULE_REFLECT,
                                    [WK_PAD_REPLICATE] = WK_RULE_REPLICATE,
                                    [WK_PAD_CIRCULAR] = WK_RULE_WRAP};
    wk_shape shape = {0};
    wk_remap_attributes how = {0};
    if (mode != WK_PAD_CONSTANT) value = 0;
    if (padded_shape(x, before, after, mode, &shape) != WK_OK ||
        wk_encode_value("wk_pad", wk_dtype_of(x), value, &how.fill) != WK_OK)
        return wk_error_tensor();

    const wk_pad_settings settings = {before, after, mode};
    wk_record record = {WK_OP_PAD, &wk_pad_rule, {x}, WK_SETTINGS(settings)};
    wk_begin_record(&record);
    if (wk_numel(x) == 0) return wk_end_record(&record, wk_full(wk_device_of(x), wk_dtype_of(x), shape, value));

    const wk_scope scope = wk_scope_begin();
    for (int i = 0; i < before.rank; i++) {
        const int axis = shape.rank - before.rank + i;
        if (before.sizes[i] != 0 || after.sizes[i] != 0) how.rules[axis] = rules[mode];
        how.before[axis] = before.sizes[i];
        if (mode != WK_PAD_CIRCULAR) continue;

        // Only here does a cut end not count as part of the axis.
        const int64_t cut = cut_by(before.sizes[i]);
        x = wk_narrow(x, axis, cut, wk_size(x, axis) - cut - cut_by(after.sizes[i]));
        how.before[axis] += cut;
    }
    return wk_scope_keep(scope, wk_end_record(&record, remap(WK_OP_PAD, x, shape, &how)));
}

static int64_t clamp(int64_t value, int64_t low, int64_t high) {
    return value < low ? low : value > high ? high : value;
}

// x with zeros off the diagonals from `lowest` to `highest`.
static wk_tensor *band(const char *function, wk_op op, wk_tensor *x, int64_t lowest, int64_t highest) {
    if (wk_check_alike(function, op, 1, 1, &x) != WK_OK) return wk_error_tensor();
    if (wk_rank(x) < 2) {
        wk_fail(WK_INVALID, "%s: %s is not a matrix or a batch of them", function, WK_SIZES_TEXT(x));
        return wk_error_tensor();
    }

    wk_remap_attributes how = {
        .banded = true,
        .lowest = clamp(lowest, -wk_size(x, -2), wk_size(x, -1)),
        .highest = clamp(highest, -wk_size(x, -2), wk_size(x, -1)),
    };
    how.rules[wk_rank(x) - 2] = WK_RULE_FILL;
    how.rules[wk_rank(x) - 1] = WK_RULE_FILL;

    const int64_t diagonal = op == WK_OP_TRIL ? highest : lowest;
    wk_record record = {op, &wk_triangle_rule, {x}, WK_SETTINGS(diagonal)};
    wk_begin_record(&record);
    return wk_end_record(&record, remap(op, x, wk_shape_of(x), &how));
}

wk_tensor *wk_tril(wk_tensor *x, int64_t diagonal) {
    return band("wk_tril", WK_OP_TRIL, x, INT64_MIN, diagonal);
}

wk_tensor *wk_triu(wk_tensor *x, int64_t diagonal) {
    return band("wk_triu", WK_OP_TRIU, x, diagonal, INT64_MAX);
}

wk_tensor *wk_eye(wk_device *device, wk_dtype dtype, int64_t rows, int64_t columns) {
    if (wk_check_creation("wk_eye", WK_OP_EYE, device, dtype, WK_SHAPE(rows, columns)) != WK_OK)
        return wk_error_tensor();

    const wk_scope scope = wk_scope_begin();
    wk_tensor *ones = wk_expand(wk_ones(device, dtype, WK_SHAPE()), WK_SHAPE(rows, columns));
    return wk_scope_keep(scope, band("wk_eye", WK_OP_TRIL, ones, 0, 0));
}
