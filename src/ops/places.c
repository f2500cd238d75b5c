// Reading and writing the elements that indices name.
#include "ops/places.h"

#include "ops/numbers.h"

wk_tensor *wk_locate(wk_tensor *indices, wk_tensor *earlier, wk_index_attributes attributes) {
    if (wk_check(indices) != WK_OK) return indices;
    return wk_apply(&(wk_application){
        .op = WK_OP_LOCATE,
        .inputs = {indices, earlier},
        .outputs = {wk_empty(wk_device_of(indices), WK_I64, wk_shape_of(indices))},
        .attributes.index = attributes,
    });
}

wk_tensor *wk_take(wk_op op, const wk_places *places) {
    const wk_shape shape = wk_shape_of_places(places);
    wk_tensor *out = wk_empty(places->x.storage->device, places->x.dtype, shape);

    // An empty axis has no memory for a kernel to point at, and no index is in its range.
    if (places->attributes.size == 0)
        return wk_check_only(places->indices, places->attributes) == WK_OK ? out : wk_error_tensor();

    return wk_apply(&(wk_application){
        .op = op,
        .inputs = {wk_tensor_from_view(&places->x), wk_expand(places->indices, shape)},
        .outputs = {out},
        .attributes.index = places->attributes,
    });
}

// An operand with the axes along which the indices choose joined into one, which comes first.
static wk_tensor *entries_first(wk_tensor *operand, const wk_places *places) {
    operand = wk_expand(operand, wk_shape_of_places(places));

    wk_shape order = {0};
    wk_shape joined = {.rank = 1, .sizes = {1}};
    for (int axis = places->first; axis < places->first + places->count; axis++) {
        order.sizes[order.rank++] = axis;
        joined.sizes[0] *= places->x.sizes[axis];
    }
    for (int axis = 0; axis < places->x.rank; axis++) {
        if (axis >= places->first && axis < places->first + places->count) continue;
        order.sizes[order.rank++] = axis;
        joined.sizes[joined.rank++] = places->x.sizes[axis];
    }
    return wk_reshape(wk_permute(operand, order), joined);
}

wk_status wk_put(const char *function, wk_op op, const wk_places *places, wk_tensor *source, bool adds) {
    if (places->attributes.size == 0) return wk_check_only(places->indices, places->attributes);
    if (wk_view_numel(&places->x) == 0) return wk_check(places->indices);

    // Its joined axes all have stride 0, so this is a view.
    wk_tensor *x = entries_first(wk_tensor_from_view(&places->x), places);
    if (wk_size(x, 0) > WK_MAX_SORTED)
        return wk_fail(WK_UNSUPPORTED, "%s: %" PRId64 " entries are past the limit of %" PRId64, function,
                       wk_size(x, 0), WK_MAX_SORTED);

    // If joining takes a copy, it is made before the indices are broadcast.
    wk_tensor *indices = places->count > 1 ? wk_contiguous(places->indices) : places->indices;
    wk_application put = {
        .op = op,
        .inputs = {entries_first(source, places), entries_first(indices, places)},
        .outputs = {x},
        .attributes.index = places->attributes,
    };
    put.attributes.index.adds = adds;
    return wk_check(wk_apply(&put));
}

wk_tensor *wk_apart_from(const wk_tensor *x, wk_tensor *operand) {
    return wk_views_overlap(&x->view, &operand->view) ? wk_clone(operand) : operand;
}

static wk_status source_for(const char *function, wk_tensor *x, wk_tensor **source) {
    wk_status status = wk_check_operand(function, *source);
    if (status != WK_OK) return status;

    if (!wk_goes_by_value(*source, wk_device_of(x)))
        return wk_check_alike(function, WK_OP_INDEX_PUT, 2, 2, (wk_tensor *[]){x, *source});

    status = wk_check_range(function, *source, wk_dtype_of(x));
    if (status != WK_OK) return status;

    *source = wk_copy_(wk_empty_as(x, WK_SHAPE()), *source);
    return wk_check(*source);
}

wk_status wk_prepare_put(const char *function, bool in_place, wk_tensor **x, wk_tensor **source) {
    wk_status status = in_place ? wk_check_writable(function, *x) : WK_OK;
    if (status == WK_OK) status = source_for(function, *x, source);
    if (status != WK_OK) return status;

    if (in_place)
        *source = wk_apart_from(*x, *source);
    else
        *x = wk_clone(*x);
    return wk_check(in_place ? *source : *x);
}
