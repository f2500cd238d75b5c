// Ops that change only sizes, strides and the offset.
#include <string.h>

#include <wick/shapes.h>

#include "autograd/record.h"
#include "ops/operands.h"

static wk_status check_axis(const char *function, wk_tensor *x, int *axis) {
    const wk_status status = wk_check_any_operand(function, x);
    if (status != WK_OK) return status;
    if (wk_rank(x) == 0) return wk_fail(WK_INVALID, "%s: a scalar has no axis", function);
    return wk_resolve_axis(function, wk_rank(x), axis);
}

static void remove_axis(wk_view *view, int axis) {
    view->rank--;
    for (; axis < view->rank; axis++) {
        view->sizes[axis] = view->sizes[axis + 1];
        view->strides[axis] = view->strides[axis + 1];
    }
}

// Fills in the size given as -1, and checks the count.
static wk_status resolve_reshape(const wk_tensor *x, wk_shape *shape) {
    wk_shape known = *shape;
    int inferred = -1;
    int unknown = 0;
    for (int axis = 0; axis < known.rank && axis < WK_MAX_RANK; axis++) {
        if (known.sizes[axis] != -1) continue;
        known.sizes[axis] = 1;
        inferred = axis;
        unknown++;
    }

    const wk_status status = wk_check_shape("wk_reshape", known);
    if (status != WK_OK) return status;
    if (unknown > 1) return wk_fail(WK_INVALID, "wk_reshape: only one size of %s can be -1", WK_SHAPE_TEXT(*shape));

    int64_t count = 1;
    for (int axis = 0; axis < known.rank; axis++) count *= known.sizes[axis];
    if (inferred >= 0 ? count == 0 || wk_numel(x) % count != 0 : count != wk_numel(x))
        return wk_fail(WK_INVALID, "wk_reshape: cannot reshape %s to %s", WK_SIZES_TEXT(x), WK_SHAPE_TEXT(*shape));

    if (inferred >= 0) shape->sizes[inferred] = wk_numel(x) / count;
    return WK_OK;
}

// Gives `reshaped` the strides that visit `view` in order, if each of its axes lies within one evenly spaced run.
static bool find_strides(const wk_view *view, wk_view *reshaped) {
    if (wk_view_is_contiguous(view)) return true;

    const wk_walk runs = wk_coalesce(&view, 1);
    int run = runs.rank - 1;
    int64_t covered = 1;
    for (int axis = reshaped->rank - 1; axis >= 0; axis--) {
        if (covered == runs.sizes[run] && reshaped->sizes[axis] > 1) {
            run--;
            covered = 1;
        }
        reshaped->strides[axis] = runs.strides[0][run] * covered;
        covered *= reshaped->sizes[axis];
        if (runs.sizes[run] % covered != 0) return false;
    }
    return true;
}

wk_tensor *wk_reshape(wk_tensor *x, wk_shape shape) {
    if (wk_check_any_operand("wk_reshape", x) != WK_OK || resolve_reshape(x, &shape) != WK_OK) return wk_error_tensor();

    wk_view view = wk_packed_view(x->view.storage, x->view.dtype, shape.rank, shape.sizes);
    view.offset = x->view.offset;
    if (find_strides(&x->view, &view)) return wk_record_view(WK_OP_RESHAPE, &wk_reshape_rule, x, &view, NULL);

    const wk_scope scope = wk_scope_begin();
    return wk_scope_keep(scope, wk_reshape(wk_clone(x), shape));
}

wk_tensor *wk_flatten(wk_tensor *x, int first, int last) {
    if (wk_check_any_operand("wk_flatten", x) != WK_OK || wk_resolve_axis("wk_flatten", wk_rank(x), &first) != WK_OK ||
        wk_resolve_axis("wk_flatten", wk_rank(x), &last) != WK_OK)
        return wk_error_tensor();
    if (first > last) {
        wk_fail(WK_INVALID, "wk_flatten: the first axis, %d, comes after the last, %d", first, last);
        return wk_error_tensor();
    }

    wk_shape shape = {0};
    for (int axis = 0; axis == 0 || axis < wk_rank(x); axis++) {
        if (axis <= first || axis > last) shape.sizes[shape.rank++] = 1;
        shape.sizes[shape.rank - 1] *= wk_axis_size(x, axis);
    }
    return wk_reshape(x, shape);
}

wk_tensor *wk_transpose(wk_tensor *x, int axis0, int axis1) {
    if (wk_check_any_operand("wk_transpose", x) != WK_OK ||
        wk_resolve_axis("wk_transpose", wk_rank(x), &axis0) != WK_OK ||
        wk_resolve_axis("wk_transpose", wk_rank(x), &axis1) != WK_OK)
        return wk_error_tensor();

    wk_view view = x->view;
    view.sizes[axis0] = x->view.sizes[axis1];
    view.sizes[axis1] = x->view.sizes[axis0];
    view.strides[axis0] = x->view.strides[axis1];
    view.strides[axis1] = x->view.strides[axis0];

    wk_part how = {.order = {0, 1, 2, 3, 4, 5, 6, 7}};
    how.order[axis0] = (int8_t)axis1;
    how.order[axis1] = (int8_t)axis0;
    return wk_record_view(WK_OP_TRANSPOSE, &wk_permute_rule, x, &view, &how);
}

wk_tensor *wk_permute(wk_tensor *x, wk_shape axes) {
    if (wk_check_any_operand("wk_permute", x) != WK_OK) return wk_error_tensor();

    wk_view view = x->view;
    wk_part how = {0};
    unsigned seen = 0;
    for (int axis = 0; axes.rank == view.rank && axis < view.rank; axis++) {
        const int64_t source = axes.sizes[axis] < 0 ? axes.sizes[axis] + view.rank : axes.sizes[axis];
        if (source < 0 || source >= view.rank) break;

        seen |= 1U << source;
        how.order[source] = (int8_t)axis;
        view.sizes[axis] = x->view.sizes[source];
        view.strides[axis] = x->view.strides[source];
    }
    if (axes.rank == view.rank && seen == (1U << view.rank) - 1)
        return wk_record_view(WK_OP_PERMUTE, &wk_permute_rule, x, &view, &how);

    wk_fail(WK_INVALID, "wk_permute: %s is not an order of the axes of %s", WK_SHAPE_TEXT(axes), WK_SIZES_TEXT(x));
    return wk_error_tensor();
}

static wk_tensor *part_of(wk_op op, wk_tensor *x, const wk_part *part) {
    wk_view view = x->view;
    view.sizes[part->axis] = part->length;
    if (part->length > 0) view.offset += part->start * view.strides[part->axis];
    if (part->length > 1) view.strides[part->axis] *= part->step;
    if (part->drops_axis) remove_axis(&view, part->axis);
    return wk_record_view(op, &wk_part_rule, x, &view, part);
}

wk_tensor *wk_narrow(wk_tensor *x, int axis, int64_t start, int64_t length) {
    if (check_axis("wk_narrow", x, &axis) != WK_OK) return wk_error_tensor();

    const int64_t size = wk_size(x, axis);
    const int64_t first = start < 0 ? start + size : start;
    if (first < 0 || length < 0 || length > size - first) {
        wk_fail(WK_INVALID, "wk_narrow: %" PRId64 " entries from %" PRId64 " are out of range for axis %d of %s",
                length, start, axis, WK_SIZES_TEXT(x));
        return wk_error_tensor();
    }

    return part_of(WK_OP_NARROW, x, &(wk_part){axis, first, length, .step = 1});
}

static wk_status check_split(wk_tensor *x, int *axis, int count, const int64_t *sizes) {
    const wk_status status = check_axis("wk_split", x, axis);
    if (status != WK_OK) return status;
    if (count > 0 && !sizes) return wk_fail(WK_INVALID, "wk_split: the sizes are NULL");

    int64_t total = 0;
    for (int i = 0; i < count; i++)
        if (sizes[i] < 0 || __builtin_add_overflow(total, sizes[i], &total))
            return wk_fail(WK_INVALID, "wk_split: part %d cannot have size %" PRId64, i, sizes[i]);

    if (total == wk_size(x, *axis)) return WK_OK;
    return wk_fail(WK_INVALID, "wk_split: sizes that add up to %" PRId64 " cannot split axis %d of %s", total, *axis,
                   WK_SIZES_TEXT(x));
}

wk_status wk_split(wk_tensor *x, int axis, const int64_t *sizes, int count, wk_tensor **parts) {
    if (count < 0) return wk_fail(WK_INVALID, "wk_split: cannot make %d parts", count);
    if (count > 0 && !parts) return wk_fail(WK_INVALID, "wk_split: the list for the parts is NULL");

    wk_status status = check_split(x, &axis, count, sizes);
    int64_t start = 0;
    for (int i = 0; i < count; i++) {
        parts[i] = status == WK_OK ? wk_narrow(x, axis, start, sizes[i]) : wk_error_tensor();
        status = wk_check(parts[i]);
        start += wk_numel(parts[i]) > 0 ? sizes[i] : 0;
    }
    return status;
}

static int64_t clamp_bound(int64_t bound, int64_t size) {
    if (bound < 0) bound += size;
    return bound < 0 ? 0 : bound > size ? size : bound;
}

wk_tensor *wk_slice(wk_tensor *x, int axis, int64_t start, int64_t stop, int64_t step) {
    if (check_axis("wk_slice", x, &axis) != WK_OK) return wk_error_tensor();
    if (step <= 0) {
        wk_fail(WK_INVALID, "wk_slice: the step must be positive, not %" PRId64, step);
        return wk_error_tensor();
    }

    start = clamp_bound(start, wk_size(x, axis));
    stop = clamp_bound(stop, wk_size(x, axis));
    const int64_t length = stop > start ? (stop - start - 1) / step + 1 : 0;
    return part_of(WK_OP_SLICE, x, &(wk_part){axis, start, length, .step = step});
}

wk_tensor *wk_select(wk_tensor *x, int axis, int64_t index) {
    if (check_axis("wk_select", x, &axis) != WK_OK) return wk_error_tensor();

    const int64_t size = wk_size(x, axis);
    if (index < -size || index >= size) {
        wk_fail(WK_INVALID, "wk_select: index %" PRId64 " is out of range for axis %d of %s", index, axis,
                WK_SIZES_TEXT(x));
        return wk_error_tensor();
    }

    return part_of(WK_OP_SELECT, x, &(wk_part){axis, index < 0 ? index + size : index, 1, 1, .drops_axis = true});
}

wk_tensor *wk_squeeze(wk_tensor *x, int axis) {
    if (wk_check_any_operand("wk_squeeze", x) != WK_OK || wk_resolve_axis("wk_squeeze", wk_rank(x), &axis) != WK_OK)
        return wk_error_tensor();

    wk_view view = x->view;
    if (wk_size(x, axis) == 1) remove_axis(&view, axis);
    return wk_record_view(WK_OP_SQUEEZE, &wk_reshape_rule, x, &view, NULL);
}

wk_tensor *wk_unsqueeze(wk_tensor *x, int axis) {
    if (wk_check_any_operand("wk_unsqueeze", x) != WK_OK ||
        wk_resolve_axis("wk_unsqueeze", wk_rank(x) + 1, &axis) != WK_OK)
        return wk_error_tensor();
    if (wk_rank(x) == WK_MAX_RANK) {
        wk_fail(WK_INVALID, "wk_unsqueeze: rank %d is out of range (0 to %d)", WK_MAX_RANK + 1, WK_MAX_RANK);
        return wk_error_tensor();
    }

    wk_view view = x->view;
    for (int moved = view.rank++; moved > axis; moved--) {
        view.sizes[moved] = view.sizes[moved - 1];
        view.strides[moved] = view.strides[moved - 1];
    }
    view.sizes[axis] = 1;
    view.strides[axis] = axis + 1 < view.rank ? view.sizes[axis + 1] * view.strides[axis + 1] : 1;
    return wk_record_view(WK_OP_UNSQUEEZE, &wk_reshape_rule, x, &view, NULL);
}

wk_tensor *wk_expand(wk_tensor *x, wk_shape shape) {
    if (wk_check_any_operand("wk_expand", x) != WK_OK) return wk_error_tensor();

    const int added = shape.rank >= 0 && shape.rank <= WK_MAX_RANK ? shape.rank - wk_rank(x) : -1;
    for (int axis = added; added >= 0 && axis < shape.rank; axis++)
        if (shape.sizes[axis] == -1) shape.sizes[axis] = x->view.sizes[axis - added];

    if (wk_check_shape("wk_expand", shape) != WK_OK) return wk_error_tensor();
    if (!wk_broadcasts_to(wk_shape_of(x), shape)) {
        wk_fail(WK_INVALID, "wk_expand: cannot expand %s to %s", WK_SIZES_TEXT(x), WK_SHAPE_TEXT(shape));
        return wk_error_tensor();
    }

    wk_view view = x->view;
    view.rank = shape.rank;
    for (int axis = 0; axis < shape.rank; axis++) {
        const bool kept = axis >= added && x->view.sizes[axis - added] == shape.sizes[axis];
        view.sizes[axis] = shape.sizes[axis];
        view.strides[axis] = kept ? x->view.strides[axis - added] : 0;
    }
    return wk_record_view(WK_OP_EXPAND, &wk_identity_rule, x, &view, NULL);
}

wk_tensor *wk_unfold(wk_tensor *x, int axis, int64_t size, int64_t step) {
    if (wk_check_along("wk_unfold", WK_OP_UNFOLD, x, &axis) != WK_OK) return wk_error_tensor();
    if (size < 0 || size > wk_axis_size(x, axis) || step <= 0) {
        wk_fail(WK_INVALID, "wk_unfold: cannot take windows of %" PRId64 ", %" PRId64 " apart, along axis %d of %s",
                size, step, axis, WK_SIZES_TEXT(x));
        return wk_error_tensor();
    }

    wk_shape shape = wk_shape_of(x);
    shape.sizes[axis] = (wk_axis_size(x, axis) - size) / step + 1;
    if (shape.rank < WK_MAX_RANK) shape.sizes[shape.rank] = size;
    shape.rank++;
    if (wk_check_shape("wk_unfold", shape) != WK_OK) return wk_error_tensor();

    wk_view view = x->view;
    view.rank = shape.rank;
    memcpy(view.sizes, shape.sizes, sizeof view.sizes);
    view.strides[view.rank - 1] = wk_rank(x) > 0 ? view.strides[axis] : 1;
    if (view.sizes[axis] > 1) view.strides[axis] *= step;
    return wk_record_view(WK_OP_UNFOLD, &wk_unfold_rule, x, &view, &(wk_part){axis, .length = size, .step = step});
}

static wk_status check_strided(wk_tensor *x, wk_shape shape, wk_shape strides, int64_t offset) {
    wk_status status = wk_check_operand("wk_as_strided", x);
    if (status == WK_OK) status = wk_check_shape("wk_as_strided", shape);
    if (status != WK_OK) return status;

    // Even an empty view must leave its users room to count in bytes.
    const int64_t most = INT64_MAX / 256;
    bool fits = strides.rank == shape.rank && offset >= -x->view.offset && offset <= most;
    bool is_empty = false;
    int64_t last = fits ? x->view.offset + offset : 0;
    for (int axis = 0; fits && axis < shape.rank; axis++) {
        const int64_t size = shape.sizes[axis];
        is_empty |= size == 0;
        fits = strides.sizes[axis] >= 0 && strides.sizes[axis] <= most / (size > 0 ? size : 1);
        if (fits) last += (size - 1) * strides.sizes[axis];
    }

    const int64_t room = (int64_t)(x->view.storage->bytes / wk_dtype_bytes(x->view.dtype, 1));
    if (fits && (is_empty || last < room)) return WK_OK;
    return wk_fail(WK_INVALID,
                   "wk_as_strided: shape %s with strides %s and offset %" PRId64 " does not fit a storage of %" PRId64
                   " elements, where x starts at %" PRId64,
                   WK_SHAPE_TEXT(shape), WK_SHAPE_TEXT(strides), offset, room, x->view.offset);
}

wk_tensor *wk_as_strided(wk_tensor *x, wk_shape shape, wk_shape strides, int64_t offset) {
    if (check_strided(x, shape, strides, offset) != WK_OK) return wk_error_tensor();

    wk_view view = x->view;
    view.rank = shape.rank;
    view.offset += offset;
    memcpy(view.sizes, shape.sizes, sizeof view.sizes);
    memcpy(view.strides, strides.sizes, sizeof view.strides);
    return wk_record_view(WK_OP_AS_STRIDED, &wk_strided_rule, x, &view, NULL);
}
