// Indexing along one axis: by a vector of entries, or with an index for each element. A scalar counts as a vector of
// one.
#include <wick/indexing.h>

#include "autograd/record.h"
#include "core/shape.h"
#include "ops/numbers.h"
#include "ops/places.h"

static wk_shape with_an_axis(const wk_tensor *x) {
    return wk_rank(x) > 0 ? wk_shape_of(x) : WK_SHAPE(1);
}

static wk_status check_indexed(const char *function, wk_op op, wk_tensor *x, int *axis, wk_tensor *indices) {
    wk_status status = wk_check_operands(function, 2, 2, (wk_tensor *[]){x, indices});
    if (status == WK_OK) status = wk_check_along(function, op, x, axis);
    return status == WK_OK ? wk_check_indices(function, "indices", indices) : status;
}

static wk_places places_along(unsigned fault, const wk_tensor *x, int axis, wk_tensor *indices, wk_shape shape) {
    wk_places places = {
        .x = x->view,
        .first = axis,
        .count = 1,
        .indices = indices,
        .attributes = {.size = wk_axis_size(x, axis), .stride = wk_rank(x) ? wk_stride(x, axis) : 0, .fault = fault},
    };
    places.x.rank = shape.rank;
    memcpy(places.x.sizes, shape.sizes, sizeof shape.sizes);
    places.x.strides[axis] = 0;
    return places;
}

// Whole entries

static wk_status check_entries(const char *function, wk_op op, wk_tensor *x, int *axis, wk_tensor *indices) {
    const wk_status status = check_indexed(function, op, x, axis, indices);
    if (status != WK_OK) return status;

    if (wk_rank(indices) > 1)
        return wk_fail(WK_INVALID, "%s: indices must be a vector, not %s", function, WK_SIZES_TEXT(indices));
    if (wk_rank(x) == 0 && wk_numel(indices) != 1)
        return wk_fail(WK_INVALID, "%s: a scalar takes one index, not %" PRId64, function, wk_numel(indices));
    return WK_OK;
}

static wk_places entry_places(unsigned fault, const wk_tensor *x, int axis, wk_tensor *indices) {
    wk_shape shape = with_an_axis(x);
    wk_shape column = {.rank = shape.rank};
    for (int i = 0; i < shape.rank; i++) column.sizes[i] = 1;
    shape.sizes[axis] = column.sizes[axis] = wk_numel(indices);
    return places_along(fault, x, axis, wk_reshape(indices, column), shape);
}

wk_tensor *wk_index_select(wk_tensor *x, int axis, wk_tensor *indices) {
    if (check_entries("wk_index_select", WK_OP_INDEX_SELECT, x, &axis, indices) != WK_OK) return wk_error_tensor();

    wk_record record = {WK_OP_INDEX_SELECT, &wk_index_select_rule, {x, NULL, indices}, WK_SETTINGS(axis)};
    wk_begin_record(&record);

    const wk_scope scope = wk_scope_begin();
    const wk_places places = entry_places(WK_OP_INDEX_SELECT, x, axis, indices);
    wk_status status = wk_check_shape("wk_index_select", wk_shape_of_places(&places));

    // As in PyTorch, the indices count even where the entries are empty.
    if (status == WK_OK && wk_numel(x) == 0) status = wk_check_only(indices, places.attributes);
    wk_tensor *out = status == WK_OK ? wk_take(WK_OP_INDEX_SELECT, &places) : wk_error_tensor();
    return wk_scope_keep(scope, wk_end_record(&record, wk_rank(x) > 0 ? out : wk_reshape(out, WK_SHAPE())));
}

static wk_status add_entries(const char *function, bool in_place, wk_tensor **x, int axis, wk_tensor *indices,
                             wk_tensor *source) {
    wk_status status = check_entries(function, WK_OP_INDEX_ADD, *x, &axis, indices);
    if (status == WK_OK) status = wk_prepare_put(function, in_place, x, &source);
    if (status != WK_OK) return status;

    wk_shape wanted = wk_shape_of(*x);
    wanted.sizes[axis] = wk_numel(indices);
    if (!wk_shapes_equal(wk_shape_of(source), wanted))
        return wk_fail(WK_INVALID, "%s: %" PRId64 " indices on axis %d of %s need a source of %s, not %s", function,
                       wk_numel(indices), axis, WK_SIZES_TEXT(*x), WK_SHAPE_TEXT(wanted), WK_SIZES_TEXT(source));

    const unsigned fault = WK_OP_INDEX_ADD | (in_place ? WK_FAULT_IN_PLACE : 0);
    indices = wk_apart_from(*x, indices);
    if (wk_check(indices) != WK_OK) return wk_check(indices);

    const wk_places places = entry_places(fault, *x, axis, indices);
    return wk_put(function, WK_OP_INDEX_ADD, &places, source, true);
}

static wk_tensor *index_add(const char *function, bool in_place, wk_tensor *x, int axis, wk_tensor *indices,
                            wk_tensor *source) {
    wk_record record = {WK_OP_INDEX_ADD,
                        &wk_index_add_rule,
                        {x, source, indices},
                        WK_SETTINGS(axis),
                        .destination = in_place ? x : NULL};
    if (wk_begin_record_in_place(function, &record) != WK_OK) return wk_error_tensor();

    const wk_scope scope = wk_scope_begin();
    const wk_status status = add_entries(function, in_place, &x, axis, indices, source);
    return wk_scope_keep(scope, wk_end_record(&record, status == WK_OK ? x : wk_error_tensor()));
}

wk_tensor *wk_index_add(wk_tensor *x, int axis, wk_tensor *indices, wk_tensor *source) {
    return index_add("wk_index_add", false, x, axis, indices, source);
}

wk_tensor *wk_index_add_(wk_tensor *x, int axis, wk_tensor *indices, wk_tensor *source) {
    return index_add("wk_index_add_", true, x, axis, indices, source);
}

// Single elements

// Whether the indices have the rank of `x`, and are no longer on any axis but `free_axis`.
static bool fits_within(const wk_tensor *indices, const wk_tensor *x, int free_axis) {
    const wk_shape inner = with_an_axis(indices);
    const wk_shape outer = with_an_axis(x);
    for (int axis = 0; inner.rank == outer.rank && axis < inner.rank; axis++)
        if (axis != free_axis && inner.sizes[axis] > outer.sizes[axis]) return false;
    return inner.rank == outer.rank;
}

// As in PyTorch, empty indices may have any shape.
static wk_status check_elements(const char *function, wk_op op, wk_tensor *x, int *axis, wk_tensor *indices) {
    const wk_status status = check_indexed(function, op, x, axis, indices);
    if (status != WK_OK || wk_numel(indices) == 0 || fits_within(indices, x, *axis)) return status;
    return wk_fail(WK_INVALID, "%s: indices %s must have the rank of %s, and be no longer except on axis %d", function,
                   WK_SIZES_TEXT(indices), WK_SIZES_TEXT(x), *axis);
}

wk_tensor *wk_gather(wk_tensor *x, int axis, wk_tensor *indices) {
    if (check_elements("wk_gather", WK_OP_GATHER, x, &axis, indices) != WK_OK) return wk_error_tensor();

    wk_record record = {WK_OP_GATHER, &wk_gather_rule, {x, NULL, indices}, WK_SETTINGS(axis)};
    wk_begin_record(&record);
    if (wk_numel(indices) == 0) return wk_end_record(&record, wk_empty_as(x, wk_shape_of(indices)));

    const wk_scope scope = wk_scope_begin();
    const wk_places places = places_along(WK_OP_GATHER, x, axis, indices, with_an_axis(indices));
    wk_tensor *out = wk_take(WK_OP_GATHER, &places);
    return wk_scope_keep(scope, wk_end_record(&record, wk_rank(indices) > 0 ? out : wk_reshape(out, WK_SHAPE())));
}

static wk_status put_elements(const char *function, unsigned fault, wk_tensor **x, int axis, wk_tensor *indices,
                              wk_tensor *source) {
    const wk_op op = (wk_op)(fault & ~WK_FAULT_IN_PLACE);
    wk_status status = check_elements(function, op, *x, &axis, indices);
    if (status == WK_OK) status = wk_check_operand(function, source);
    if (status != WK_OK) return status;

    const bool is_number = wk_goes_by_value(source, wk_device_of(*x));
    status = wk_prepare_put(function, fault & WK_FAULT_IN_PLACE, x, &source);
    if (status != WK_OK || wk_numel(indices) == 0) return status;
    if (!is_number && !fits_within(indices, source, -1))
        return wk_fail(WK_INVALID, "%s: indices %s must have the rank of the source %s, and be no longer", function,
                       WK_SIZES_TEXT(indices), WK_SIZES_TEXT(source));

    wk_view used = source->view;
    for (int i = 0; i < used.rank; i++) used.sizes[i] = wk_axis_size(indices, i);
    const wk_places places = places_along(fault, *x, axis, wk_apart_from(*x, indices), with_an_axis(indices));
    return wk_put(function, op, &places, wk_tensor_from_view(&used), op == WK_OP_SCATTER_ADD);
}

static wk_tensor *scatter(const char *function, unsigned fault, wk_tensor *x, int axis, wk_tensor *indices,
                          wk_tensor *source) {
    wk_record record = {(wk_op)(fault & ~WK_FAULT_IN_PLACE),
                        &wk_scatter_rule,
                        {x, source, indices},
                        WK_SETTINGS(axis),
                        .destination = fault & WK_FAULT_IN_PLACE ? x : NULL};
    if (wk_begin_record_in_place(function, &record) != WK_OK) return wk_error_tensor();

    const wk_scope scope = wk_scope_begin();
    const wk_status status = put_elements(function, fault, &x, axis, indices, source);
    return wk_scope_keep(scope, wk_end_record(&record, status == WK_OK ? x : wk_error_tensor()));
}

wk_tensor *wk_scatter(wk_tensor *x, int axis, wk_tensor *indices, wk_tensor *source) {
    return scatter("wk_scatter", WK_OP_SCATTER, x, axis, indices, source);
}

wk_tensor *wk_scatter_(wk_tensor *x, int axis, wk_tensor *indices, wk_tensor *source) {
    return scatter("wk_scatter_", WK_OP_SCATTER | WK_FAULT_IN_PLACE, x, axis, indices, source);
}

wk_tensor *wk_scatter_add(wk_tensor *x, int axis, wk_tensor *indices, wk_tensor *source) {
    return scatter("wk_scatter_add", WK_OP_SCATTER_ADD, x, axis, indices, source);
}

wk_tensor *wk_scatter_add_(wk_tensor *x, int axis, wk_tensor *indices, wk_tensor *source) {
    return scatter("wk_scatter_add_", WK_OP_SCATTER_ADD | WK_FAULT_IN_PLACE, x, axis, indices, source);
}
