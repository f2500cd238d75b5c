// Joining and tiling tensors, by copies into views of the result.
#include <wick/shapes.h>

#include "autograd/record.h"
#include "ops/quantized.h"

// Checks the list, and finds the result's dtype.
static wk_status check_parts(const char *function, int count, wk_tensor *const *tensors, wk_dtype *dtype) {
    if (count < 1 || !tensors) return wk_fail(WK_INVALID, "%s: there are no tensors to join", function);
    wk_status status = wk_check_any_operands(function, count, count, tensors);

    *dtype = wk_dtype_of(tensors[0]);
    for (int i = 0; status == WK_OK && i < count; i++) {
        const wk_dtype own = wk_dtype_of(tensors[i]);
        if (own != *dtype && (wk_is_quantized(own) || wk_is_quantized(*dtype)))
            return wk_fail(WK_UNSUPPORTED, "%s: cannot join %s and %s; a quantized dtype joins only itself", function,
                           wk_dtype_name(*dtype), wk_dtype_name(own));

        *dtype = wk_promote(*dtype, own);
        status = wk_check_block_rows(function, tensors[i]);
    }
    return status;
}

// `except` is an axis, or -1.
static bool same_sizes(const wk_tensor *a, const wk_tensor *b, int except) {
    if (wk_rank(a) != wk_rank(b)) return false;

    for (int axis = 0; axis < wk_rank(a); axis++)
        if (axis != except && wk_size(a, axis) != wk_size(b, axis)) return false;
    return true;
}

// Returns `out`, or an error tensor.
static wk_tensor *copy_into(wk_tensor *out, wk_tensor *place, wk_tensor *part) {
    wk_tensor *copied = wk_apply(&(wk_application){.op = WK_OP_COPY, .inputs = {part}, .outputs = {place}});
    return wk_check(copied) == WK_OK ? out : copied;
}

// As in PyTorch, an empty vector joins tensors of any shape.
static bool is_empty_vector(const wk_tensor *x) {
    return wk_rank(x) == 1 && wk_numel(x) == 0;
}

static wk_status joined_shape(int count, wk_tensor *const *tensors, int *axis, wk_shape *shape) {
    int model = 0;
    while (model < count - 1 && is_empty_vector(tensors[model])) model++;
    *shape = wk_shape_of(tensors[model]);
    if (is_empty_vector(tensors[model])) return WK_OK;
    if (shape->rank == 0) return wk_fail(WK_INVALID, "wk_cat: tensor %d is a scalar, which has no axis", model);

    const wk_status status = wk_resolve_axis("wk_cat", shape->rank, axis);
    if (status != WK_OK) return status;

    for (int i = model + 1; i < count; i++) {
        if (is_empty_vector(tensors[i])) continue;
        if (!same_sizes(tensors[model], tensors[i], *axis) ||
            __builtin_add_overflow(shape->sizes[*axis], wk_size(tensors[i], *axis), &shape->sizes[*axis]))
            return wk_fail(WK_INVALID, "wk_cat: cannot join %s and %s (tensors %d and %d) along axis %d",
                           WK_SIZES_TEXT(tensors[model]), WK_SIZES_TEXT(tensors[i]), model, i, *axis);
    }
    return wk_check_shape("wk_cat", *shape);
}

wk_tensor *wk_cat(wk_tensor *const *tensors, int count, int axis) {
    wk_dtype dtype = WK_NO_DTYPE;
    wk_shape shape = {0};
    if (check_parts("wk_cat", count, tensors, &dtype) != WK_OK || joined_shape(count, tensors, &axis, &shape) != WK_OK)
        return wk_error_tensor();

    wk_record record = {WK_OP_CAT, &wk_join_rule, .list = tensors, .list_count = count, WK_SETTINGS(axis)};
    wk_begin_record(&record);

    const wk_scope scope = wk_scope_begin();
    wk_tensor *out = wk_empty(wk_device_of(tensors[0]), dtype, shape);
    int64_t start = 0;
    for (int i = 0; i < count && wk_check(out) == WK_OK; i++) {
        if (wk_numel(tensors[i]) == 0) continue;

        out = copy_into(out, wk_narrow(out, axis, start, wk_size(tensors[i], axis)), tensors[i]);
        start += wk_size(tensors[i], axis);
    }
    return wk_scope_keep(scope, wk_end_record(&record, out));
}

static wk_status stacked_shape(int count, wk_tensor *const *tensors, int *axis, wk_shape *shape) {
    for (int i = 1; i < count; i++)
        if (!same_sizes(tensors[0], tensors[i], -1))
            return wk_fail(WK_INVALID, "wk_stack: cannot stack %s and %s (tensors 0 and %d)", WK_SIZES_TEXT(tensors[0]),
                           WK_SIZES_TEXT(tensors[i]), i);

    *shape = (wk_shape){.rank = wk_rank(tensors[0]) + 1};
    const wk_status status = wk_resolve_axis("wk_stack", shape->rank, axis);
    if (status != WK_OK) return status;
    if (wk_is_quantized(wk_dtype_of(tensors[0])) && *axis == shape->rank - 1)
        return wk_fail(WK_UNSUPPORTED, "wk_stack: a new last axis would cut through the blocks of %s",
                       wk_dtype_name(wk_dtype_of(tensors[0])));

    for (int i = 0; i < shape->rank && i < WK_MAX_RANK; i++)
        shape->sizes[i] = i == *axis ? count : wk_size(tensors[0], i < *axis ? i : i - 1);
    return wk_check_shape("wk_stack", *shape);
}

wk_tensor *wk_stack(wk_tensor *const *tensors, int count, int axis) {
    wk_dtype dtype = WK_NO_DTYPE;
    wk_shape shape = {0};
    if (check_parts("wk_stack", count, tensors, &dtype) != WK_OK ||
        stacked_shape(count, tensors, &axis, &shape) != WK_OK)
        return wk_error_tensor();

    wk_record record = {WK_OP_STACK, &wk_join_rule, .list = tensors, .list_count = count, WK_SETTINGS(axis)};
    wk_begin_record(&record);

    const wk_scope scope = wk_scope_begin();
    wk_tensor *out = wk_empty(wk_device_of(tensors[0]), dtype, shape);
    for (int i = 0; i < count && wk_check(out) == WK_OK; i++) out = copy_into(out, wk_select(out, axis, i), tensors[i]);
    return wk_scope_keep(scope, wk_end_record(&record, out));
}

static wk_status repeated_shape(wk_tensor *x, wk_shape counts, wk_shape *shape) {
    const wk_status status = wk_check_operand("wk_repeat", x);
    if (status != WK_OK) return status;

    *shape = counts;
    bool fits = counts.rank >= wk_rank(x) && counts.rank <= WK_MAX_RANK;
    for (int back = 1; fits && back <= wk_rank(x); back++) {
        int64_t *size = &shape->sizes[counts.rank - back];
        fits = *size >= 0 && !__builtin_mul_overflow(*size, wk_size(x, -back), size);
    }
    if (fits) return wk_check_shape("wk_repeat", *shape);
    return wk_fail(WK_INVALID, "wk_repeat: cannot repeat %s %s times", WK_SIZES_TEXT(x), WK_SHAPE_TEXT(counts));
}

// A view with an axis of stride 0 before each of x's own. False if that takes too many axes.
static bool tiled_view(const wk_tensor *x, wk_shape counts, wk_view *view) {
    *view = x->view;
    view->rank = 0;
    for (int i = 0; i < 2 * counts.rank; i++) {
        const int axis = i / 2 - (counts.rank - wk_rank(x));
        const int64_t size = i % 2 == 0 ? counts.sizes[i / 2] : axis >= 0 ? wk_size(x, axis) : 1;
        if (size == 1) continue;
        if (view->rank == WK_MAX_RANK) return false;

        view->sizes[view->rank] = size;
        view->strides[view->rank++] = i % 2 == 0 ? 0 : wk_stride(x, axis);
    }
    return true;
}

static wk_tensor *tile_axis_by_axis(wk_tensor *x, wk_shape counts) {
    const wk_shape shape = wk_shape_of(x);
    int64_t inner = 1;
    for (int back = 1; back <= counts.rank; back++) {
        const int64_t count = counts.sizes[counts.rank - back];
        inner *= back <= shape.rank ? shape.sizes[shape.rank - back] : 1;
        x = wk_contiguous(wk_expand(wk_reshape(x, WK_SHAPE(-1, 1, inner)), WK_SHAPE(-1, count, inner)));
        inner *= count;
    }
    return x;
}

wk_tensor *wk_repeat(wk_tensor *x, wk_shape counts) {
    wk_shape shape = {0};
    if (repeated_shape(x, counts, &shape) != WK_OK) return wk_error_tensor();

    wk_record record = {WK_OP_REPEAT, &wk_repeat_rule, {x}, WK_SETTINGS(counts)};
    wk_begin_record(&record);

    for (int axis = 0; axis < shape.rank; axis++)
        if (shape.sizes[axis] == 0) return wk_end_record(&record, wk_empty_as(x, shape));

    const wk_scope scope = wk_scope_begin();
    wk_view view;
    wk_tensor *tiled =
        tiled_view(x, counts, &view) ? wk_clone(wk_tensor_from_view(&view)) : tile_axis_by_axis(x, counts);
    return wk_scope_keep(scope, wk_end_record(&record, wk_reshape(tiled, shape)));
}
