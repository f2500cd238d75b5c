// Indexing several axes at once, as NumPy does. The axes' indices are checked one by one, and summed into one offset.
#include <string.h>

#include <wick/elementwise.h>
#include <wick/indexing.h>

#include "autograd/record.h"
#include "ops/places.h"

// Python's a, :, b.
typedef struct subscript {
    wk_tensor *indices[WK_MAX_RANK]; // NULL for a colon
    int used;                        // how many are not NULL
    int first;                       // where the axes of `shape` stand in the result
    wk_shape shape;                  // that the indices broadcast to
    wk_shape result;
} subscript;

// The new axes take the place of the indexed ones if those are neighbours, and else come first.
static wk_status shape_result(const char *function, const wk_tensor *x, subscript *by) {
    while (by->used > 0 && !by->indices[by->first]) by->first++;
    for (int i = 0, first = by->first; i < by->used; i++)
        if (!by->indices[first + i]) by->first = 0;

    by->result.rank = wk_rank(x) - by->used + by->shape.rank;
    if (by->result.rank <= WK_MAX_RANK) {
        memcpy(by->result.sizes + by->first, by->shape.sizes, by->shape.rank * sizeof(int64_t));
        for (int axis = 0, kept = 0; axis < wk_rank(x); axis++) {
            if (by->indices[axis]) continue;
            by->result.sizes[kept < by->first ? kept : kept + by->shape.rank] = wk_size(x, axis);
            kept++;
        }
    }
    return wk_check_shape(function, by->result);
}

static wk_status read_subscript(const char *function, wk_op op, wk_tensor *x, int count, wk_tensor *const *indices,
                                subscript *by) {
    *by = (subscript){0};
    wk_status status = wk_check_alike(function, op, 1, 1, &x);
    if (status != WK_OK) return status;
    if (count < 0 || count > wk_rank(x))
        return wk_fail(WK_INVALID, "%s: cannot index %d axes of %s", function, count, WK_SIZES_TEXT(x));
    if (count > 0 && !indices) return wk_fail(WK_INVALID, "%s: the list of indices is NULL", function);

    for (int axis = 0; axis < count; axis++) {
        if (!indices[axis]) continue;
        status = wk_check_operands(function, 2, 2, (wk_tensor *[]){x, indices[axis]});
        if (status == WK_OK) status = wk_check_indices(function, "indices", indices[axis]);
        if (status != WK_OK) return status;

        const wk_shape so_far = by->shape;
        if (!wk_broadcast_shapes(so_far, wk_shape_of(indices[axis]), &by->shape))
            return wk_fail(WK_INVALID, "%s: cannot broadcast indices %s with %s", function, WK_SHAPE_TEXT(so_far),
                           WK_SIZES_TEXT(indices[axis]));
        by->indices[axis] = indices[axis];
        by->used++;
    }
    return shape_result(function, x, by);
}

// The largest stride that divides those of the indexed axes. Offsets count in it, which shows a kernel their alignment.
static int64_t common_stride(const wk_tensor *x, const subscript *by) {
    int64_t divisor = 0;
    for (int axis = 0; axis < wk_rank(x); axis++) {
        for (int64_t rest = by->indices[axis] && wk_size(x, axis) > 1 ? wk_stride(x, axis) : 0; rest != 0;) {
            const int64_t next = divisor % rest;
            divisor = rest;
            rest = next;
        }
    }
    return divisor > 0 ? divisor : 1;
}

// Sets the indices and the attributes. A lone index tensor serves as it is, and so does one on an empty axis, which
// fails.
static void join_indices(const wk_tensor *x, const subscript *by, unsigned fault, wk_places *places) {
    const int64_t unit = common_stride(x, by);
    places->indices = NULL;
    places->attributes = (wk_index_attributes){.size = 1, .stride = unit, .fault = fault};

    for (int axis = 0; axis < wk_rank(x); axis++) {
        if (!by->indices[axis]) continue;
        wk_index_attributes own = {wk_size(x, axis), wk_stride(x, axis), .fault = fault | WK_FAULT_FROM_END};
        if (by->used == 1 || own.size == 0) {
            places->indices = wk_expand(by->indices[axis], by->shape);
            places->attributes = own;
            return;
        }

        own.stride /= unit;
        places->attributes.size += (own.size - 1) * own.stride;
        if (wk_numel(x) > 0) places->indices = wk_locate(wk_expand(by->indices[axis], by->shape), places->indices, own);
    }

    // As in PyTorch, no index is looked at where nothing is picked.
    if (!places->indices) places->indices = wk_empty(wk_device_of(x), WK_I64, by->shape);
}

static wk_places places_of(const wk_tensor *x, const subscript *by, unsigned fault) {
    wk_places places = {.x = x->view, .first = by->first, .count = by->shape.rank};
    join_indices(x, by, fault, &places);

    wk_shape padded = by->result;
    places.x.rank = by->result.rank;
    for (int axis = 0, source = 0; axis < by->result.rank; axis++) {
        places.x.sizes[axis] = by->result.sizes[axis];
        places.x.strides[axis] = 0;
        if (axis >= places.first && axis < places.first + places.count) continue;

        while (by->indices[source]) source++;
        places.x.strides[axis] = wk_stride(x, source++);
        padded.sizes[axis] = 1;
    }
    places.indices = wk_reshape(places.indices, padded);
    return places;
}

wk_tensor *wk_index(wk_tensor *x, wk_tensor *const *indices, int count) {
    subscript by;
    if (read_subscript("wk_index", WK_OP_INDEX, x, count, indices, &by) != WK_OK) return wk_error_tensor();
    if (by.used == 0) return wk_clone(x);

    wk_tensor *listed[2 + WK_MAX_RANK] = {x};
    memcpy((void *)(listed + 2), (void *)by.indices, sizeof by.indices);
    wk_record record = {WK_OP_INDEX, &wk_index_rule, .list = listed, .list_count = 2 + count};
    wk_begin_record(&record);

    const wk_scope scope = wk_scope_begin();
    const wk_places places = places_of(x, &by, WK_OP_INDEX);
    return wk_scope_keep(scope, wk_end_record(&record, wk_take(WK_OP_INDEX, &places)));
}

static wk_status put_values(const char *function, bool in_place, wk_tensor **x, subscript *by, wk_tensor *values,
                            bool accumulate) {
    const wk_status status = wk_prepare_put(function, in_place, x, &values);
    if (status != WK_OK) return status;
    if (!wk_broadcasts_to(wk_shape_of(values), by->result))
        return wk_fail(WK_INVALID, "%s: cannot broadcast the values %s to %s", function, WK_SIZES_TEXT(values),
                       WK_SHAPE_TEXT(by->result));
    if (by->used == 0) return wk_check(wk_copy_(*x, accumulate ? wk_add(*x, values) : values));

    for (int axis = 0; axis < wk_rank(*x); axis++)
        if (by->indices[axis]) by->indices[axis] = wk_apart_from(*x, by->indices[axis]);
    const wk_places places = places_of(*x, by, WK_OP_INDEX_PUT | (in_place ? WK_FAULT_IN_PLACE : 0));
    return wk_put(function, WK_OP_INDEX_PUT, &places, values, accumulate);
}

static wk_tensor *index_put(const char *function, bool in_place, wk_tensor *x, int count, wk_tensor *const *indices,
                            wk_tensor *values, bool accumulate) {
    subscript by;
    if (read_subscript(function, WK_OP_INDEX_PUT, x, count, indices, &by) != WK_OK) return wk_error_tensor();

    wk_tensor *listed[2 + WK_MAX_RANK] = {x, values};
    memcpy((void *)(listed + 2), (void *)by.indices, sizeof by.indices);
    wk_record record = {WK_OP_INDEX_PUT,
                        &wk_index_put_rule,
                        .list = listed,
                        .list_count = 2 + count,
                        .destination = in_place ? x : NULL,
                        WK_SETTINGS(accumulate)};
    if (wk_begin_record_in_place(function, &record) != WK_OK) return wk_error_tensor();

    const wk_scope scope = wk_scope_begin();
    const wk_status status = put_values(function, in_place, &x, &by, values, accumulate);
    return wk_scope_keep(scope, wk_end_record(&record, status == WK_OK ? x : wk_error_tensor()));
}

wk_tensor *wk_index_put(wk_tensor *x, wk_tensor *const *indices, int count, wk_tensor *values, bool accumulate) {
    return index_put("wk_index_put", false, x, count, indices, values, accumulate);
}

wk_tensor *wk_index_put_(wk_tensor *x, wk_tensor *const *indices, int count, wk_tensor *values, bool accumulate) {
    return index_put("wk_index_put_", true, x, count, indices, values, accumulate);
}
