// PyTorch's forms of ops where they take more than one call of Wick's.
#include "adapters.h"

#include <inttypes.h>
#include <stdio.h>
#include <string.h>

#include "core/tensor.h"

typedef struct shape_text {
    char text[WK_MAX_RANK * 22 + 4];
} shape_text;

static shape_text sizes_of(const wk_tensor *x) {
    shape_text result = {"["};
    int length = 1;
    for (int axis = 0; axis < wk_rank(x); axis++)
        length += snprintf(result.text + length, sizeof result.text - (size_t)length, "%s%" PRId64, axis ? ", " : "",
                           wk_size(x, axis));
    result.text[length] = ']';
    return result;
}

// Promotes as x does, and holds next to nothing.
static wk_tensor *token(wk_tensor *x) {
    if (x->is_number) return x;
    return wk_zeros(cpu, wk_dtype_of(x), wk_rank(x) == 0 ? WK_SHAPE() : WK_SHAPE(0));
}

wk_tensor *promoted(wk_tensor *a, wk_tensor *b) {
    return wk_mul(token(a), token(b));
}

static wk_dtype working_dtype(wk_dtype dtype) {
    return dtype == WK_F16 || dtype == WK_BF16 ? WK_F32 : dtype;
}

static wk_tensor *product_as(wk_tensor *x, wk_tensor *alpha, wk_dtype dtype) {
    if (wk_rank(alpha) > 0) return INVALID("alpha must be a number");
    if (is_floating(wk_dtype_of(alpha)) && !is_floating(dtype))
        return INVALID("alpha must not be a float when the tensors are %s", wk_dtype_name(dtype));
    return wk_cast(wk_mul(wk_cast(x, dtype), alpha), dtype);
}

wk_tensor *times(wk_tensor *x, wk_tensor *alpha) {
    return alpha ? product_as(x, alpha, wk_dtype_of(x)) : x;
}

// Half types are rounded once, at the end.
wk_tensor *scaled(binary_op *op, wk_tensor *a, wk_tensor *b, wk_tensor *alpha) {
    if (!alpha) return op(a, b);

    const wk_dtype dtype = wk_dtype_of(promoted(a, b));
    return wk_cast(op(wk_cast(a, working_dtype(dtype)), product_as(b, alpha, working_dtype(dtype))), dtype);
}

wk_tensor *scaled_in_place(binary_op *op, wk_tensor *a, wk_tensor *b, wk_tensor *alpha) {
    return op(a, alpha ? product_as(b, alpha, working_dtype(wk_dtype_of(promoted(a, b)))) : b);
}

wk_tensor *divide(wk_tensor *a, wk_tensor *b, const char *rounding, bool in_place) {
    if (!rounding) return in_place ? wk_div_(a, b) : wk_div(a, b);

    binary_op *floor_divide = in_place ? wk_floor_divide_ : wk_floor_divide;
    if (strcmp(rounding, "floor") == 0) return floor_divide(a, b);
    if (strcmp(rounding, "trunc") != 0)
        return INVALID("div: rounding_mode must be None, 'trunc' or 'floor', not '%s'", rounding);

    const wk_dtype dtype = wk_dtype_of(promoted(a, b));
    if (is_floating(dtype)) return wk_trunc_(divide(a, b, NULL, in_place));

    // The floor of a quotient that is negative and not whole lies one below its truncation.
    wk_tensor *zero = wk_integer(0);
    wk_tensor *negative = wk_ne(wk_lt(wk_cast(a, dtype), zero), wk_lt(wk_cast(b, dtype), zero));
    wk_tensor *short_by_one = wk_logical_and(negative, wk_remainder(a, b));
    return wk_check(short_by_one) == WK_OK ? wk_add_(floor_divide(a, b), short_by_one) : short_by_one;
}

wk_tensor *fill(wk_tensor *x, wk_tensor *value) {
    if (wk_rank(value) > 0) return INVALID("the value to fill with must be a number, not %s", sizes_of(value).text);
    return wk_copy_(x, value);
}

wk_tensor *full(wk_device *device, wk_dtype dtype, wk_shape shape, wk_tensor *value) {
    if (dtype == WK_NO_DTYPE) dtype = is_floating(wk_dtype_of(value)) ? WK_F32 : wk_dtype_of(value);
    return fill(wk_empty(device, dtype, shape), value);
}

wk_tensor *either(wk_tensor *src, wk_tensor *value) {
    if (!src == !value) return INVALID("scatter: exactly one of src and value must be given");
    return src ? src : value;
}

wk_tensor *view(wk_tensor *x, wk_shape shape) {
    wk_tensor *reshaped = wk_reshape(x, shape);
    if (wk_check(reshaped) != WK_OK || reshaped->view.storage == x->view.storage) return reshaped;
    return INVALID("view: the strides of this %s tensor allow no view as %s; use reshape", sizes_of(x).text,
                   sizes_of(reshaped).text);
}

wk_tensor *squeeze(wk_tensor *x, const wk_shape *axes) {
    const int rank = wk_rank(x) > 0 ? wk_rank(x) : 1;
    unsigned chosen = axes ? 0 : ~0U;
    for (int i = 0; axes && i < axes->rank; i++) {
        const int64_t axis = axes->sizes[i];
        if (axis < -rank || axis >= rank)
            return INVALID("squeeze: axis %" PRId64 " is out of range (%d to %d)", axis, -rank, rank - 1);

        const unsigned bit = 1U << (axis + rank) % rank;
        if (chosen & bit) return INVALID("squeeze: axis %" PRId64 " is given twice", axis);
        chosen |= bit;
    }

    for (int axis = wk_rank(x) - 1; axis >= 0; axis--)
        if (chosen >> axis & 1) x = wk_squeeze(x, axis);
    return x;
}

wk_tensor *truth(wk_tensor *(*op)(wk_tensor *, wk_shape, bool), wk_tensor *x, const wk_shape *axes, bool keepdim) {
    wk_tensor *result = axes && axes->rank == 0 ? wk_ne(x, wk_integer(0)) : op(x, axes ? *axes : WK_ALL_AXES, keepdim);
    return wk_dtype_of(x) == WK_U8 ? wk_cast(result, WK_U8) : result;
}

wk_tensor *position(wk_tensor *(*op)(wk_tensor *, int, bool), wk_tensor *x, const int *axis, bool keepdim) {
    if (axis) return op(x, *axis, keepdim);

    wk_tensor *found = op(wk_reshape(x, WK_SHAPE(wk_numel(x))), 0, false);
    while (keepdim && wk_check(found) == WK_OK && wk_rank(found) < wk_rank(x)) found = wk_unsqueeze(found, 0);
    return found;
}

static wk_status check_mask(const wk_tensor *x, int axis, const wk_tensor *mask) {
    for (int i = 0; i < wk_rank(mask); i++)
        if (wk_size(mask, i) != wk_size(x, axis + i))
            return wk_fail(WK_INVALID, "a mask of shape %s does not match, from axis %d, a tensor of shape %s",
                           sizes_of(mask).text, axis, sizes_of(x).text);
    return WK_OK;
}

// Gives one integer tensor or NULL for each leading axis of x, on its device. Returns how many, or -1.
static int spell_out(wk_tensor *x, int count, wk_tensor *const *indices, wk_tensor **spelled) {
    int axis = 0;
    for (int i = 0; i < count; i++) {
        wk_tensor *index = indices[i];
        const int width = is_mask(index) ? wk_rank(index) : 1;
        if (index && wk_check(index) != WK_OK) return -1;
        if (width == 0 || axis + width > wk_rank(x)) {
            wk_fail(WK_INVALID, "too many indices for a tensor of shape %s", sizes_of(x).text);
            return -1;
        }
        if (is_mask(index) && check_mask(x, axis, index) != WK_OK) return -1;

        wk_tensor *places = is_mask(index) ? wk_nonzero(index) : index;
        if (wk_device_of(places) == cpu) places = wk_to(places, wk_device_of(x));
        for (int column = 0; column < width; column++)
            spelled[axis++] = is_mask(index) ? wk_select(places, 1, column) : places;
    }
    return axis;
}

wk_tensor *take(wk_tensor *x, int count, wk_tensor *const *indices) {
    wk_tensor *spelled[WK_MAX_RANK];
    count = wk_check(x) == WK_OK ? spell_out(x, count, indices, spelled) : -1;
    return count < 0 ? wk_error_tensor() : wk_index(x, spelled, count);
}

// The one index, if it is a mask that fits, with an axis of 1 for each later one of x. Else NULL.
static wk_tensor *lone_mask(wk_tensor *x, int count, wk_tensor *const *indices) {
    for (int i = 0; i < count - 1; i++)
        if (indices[i]) return NULL;

    wk_tensor *mask = count > 0 ? indices[count - 1] : NULL;
    if (wk_dtype_of(mask) != WK_BOOL || wk_device_of(mask) != wk_device_of(x) || wk_rank(mask) == 0 ||
        check_mask(x, count - 1, mask) != WK_OK)
        return NULL;

    for (int axis = count - 1 + wk_rank(mask); axis < wk_rank(x); axis++) mask = wk_unsqueeze(mask, -1);
    return mask;
}

wk_tensor *put(wk_tensor *x, int count, wk_tensor *const *indices, wk_tensor *values, bool accumulate) {
    if (wk_check(x) != WK_OK) return x;

    // One value under one mask needs no positions, and so no wait for the device.
    wk_tensor *mask = wk_rank(values) == 0 && !accumulate ? lone_mask(x, count, indices) : NULL;
    if (mask) return wk_masked_fill_(x, mask, values);

    wk_tensor *spelled[WK_MAX_RANK];
    count = spell_out(x, count, indices, spelled);
    if (count < 0) return wk_error_tensor();

    if (!values->is_number && wk_device_of(values) == cpu) values = wk_to(values, wk_device_of(x));
    return wk_index_put_(x, spelled, count, values, accumulate);
}
