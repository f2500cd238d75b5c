// Making quantized tensors from floats, turning them back, and moving their blocks.
#include "ops/quantized.h"

#include <wick/quantize.h>

#include "core/backend.h"

wk_status wk_check_whole_blocks(const char *function, wk_dtype dtype, wk_shape shape) {
    if (!wk_is_quantized(dtype)) return WK_OK;

    const int64_t block = wk_dtype_block_size(dtype);
    if (shape.rank > 0 && shape.sizes[shape.rank - 1] % block == 0) return WK_OK;
    return wk_fail(WK_INVALID,
                   "%s: the last axis of a %s tensor must be a multiple of %" PRId64 ", but the shape is %s", function,
                   wk_dtype_name(dtype), block, WK_SHAPE_TEXT(shape));
}

wk_status wk_check_block_rows(const char *function, const wk_tensor *x) {
    if (!wk_is_quantized(wk_dtype_of(x)) || wk_block_axis(&x->view) == wk_rank(x) - 1) return WK_OK;
    return wk_fail(WK_UNSUPPORTED, "%s: the blocks of %s %s do not lie along its last axis; transpose it back first",
                   function, wk_dtype_name(wk_dtype_of(x)), WK_SIZES_TEXT(x));
}

static bool is_repacked(const wk_tensor *x) {
    return x->status == WK_OK && x->view.storage->repacked_width > 0;
}

wk_tensor *wk_unpacked(wk_tensor *x) {
    if (!is_repacked(x)) return x;
    return wk_apply(&(wk_application){.op = WK_OP_REPACK, .inputs = {x}, .outputs = {wk_empty_as(x, wk_shape_of(x))}});
}

// The same memory as u8. x has its blocks along the last axis.
static wk_tensor *as_bytes(wk_tensor *x) {
    if (x->status != WK_OK) return x;

    wk_view bytes = x->view;
    const int last = bytes.rank - 1;
    bytes.dtype = WK_U8;
    bytes.offset = (int64_t)wk_dtype_bytes(x->view.dtype, x->view.offset);
    bytes.sizes[last] = (int64_t)wk_dtype_bytes(x->view.dtype, bytes.sizes[last]);
    for (int axis = 0; axis < last; axis++)
        bytes.strides[axis] = (int64_t)wk_dtype_bytes(x->view.dtype, bytes.strides[axis]);
    return wk_tensor_from_view(&bytes);
}

wk_tensor *wk_copy_blocks(wk_tensor *destination, wk_tensor *source) {
    const wk_scope scope = wk_scope_begin();
    const wk_application copy = {
        .op = WK_OP_COPY, .inputs = {as_bytes(wk_unpacked(source))}, .outputs = {as_bytes(destination)}};
    const wk_status status = wk_check(wk_apply(&copy));
    wk_scope_end(scope);
    return status == WK_OK ? destination : wk_error_tensor();
}

static wk_status check_quantize(wk_tensor *x, wk_dtype dtype) {
    const wk_status status = wk_check_alike("wk_quantize", WK_OP_QUANTIZE, 1, 1, &x);
    if (status != WK_OK) return status;

    if (!wk_dtype_is_quantized(dtype))
        return wk_fail(WK_INVALID, "wk_quantize: %s is not a quantized dtype", wk_dtype_name(dtype));
    return wk_check_whole_blocks("wk_quantize", dtype, wk_shape_of(x));
}

wk_tensor *wk_quantize(wk_tensor *x, wk_dtype dtype) {
    if (check_quantize(x, dtype) != WK_OK) return wk_error_tensor();

    const wk_scope scope = wk_scope_begin();
    wk_tensor *rows = wk_as_rows(x);
    wk_tensor *out = wk_check(rows) == WK_OK ? wk_empty(wk_device_of(x), dtype, wk_shape_of(rows)) : rows;
    out = wk_apply(&(wk_application){.op = WK_OP_QUANTIZE, .inputs = {rows}, .outputs = {out}});
    return wk_scope_keep(scope, wk_reshape(out, wk_shape_of(x)));
}

wk_tensor *wk_dequantized_rows(wk_tensor *table, wk_tensor *ids, wk_dtype dtype) {
    if (wk_check(table) != WK_OK) return wk_error_tensor();

    const int64_t count = ids ? wk_numel(ids) : wk_size(table, 0);
    wk_tensor *out = wk_empty(wk_device_of(table), dtype, WK_SHAPE(count, wk_size(table, 1)));
    return wk_apply(&(wk_application){.op = WK_OP_DEQUANTIZE, .inputs = {table, ids}, .outputs = {out}});
}

static wk_status check_dequantize(wk_tensor *x, wk_dtype dtype) {
    const wk_status status = wk_check_any_operand("wk_dequantize", x);
    if (status != WK_OK) return status;

    if (!wk_is_quantized(wk_dtype_of(x)))
        return wk_fail(WK_INVALID, "wk_dequantize: the tensor is %s, which is not quantized",
                       wk_dtype_name(wk_dtype_of(x)));
    if (dtype != WK_F32 && dtype != WK_F16 && dtype != WK_BF16)
        return wk_fail(WK_INVALID, "wk_dequantize: the result must be f32, f16 or bf16, not %s", wk_dtype_name(dtype));
    return WK_OK;
}

wk_tensor *wk_dequantize(wk_tensor *x, wk_dtype dtype) {
    if (check_dequantize(x, dtype) != WK_OK) return wk_error_tensor();
    if (wk_numel(x) == 0) return wk_empty(wk_device_of(x), dtype, wk_shape_of(x));

    const wk_scope scope = wk_scope_begin();
    const int axis = wk_block_axis(&x->view);
    wk_tensor *rows = wk_dequantized_rows(wk_rows_along(x, axis), NULL, dtype);
    return wk_scope_keep(scope, wk_restore_axes(rows, x, axis, wk_size(x, axis)));
}

wk_tensor *wk_repack(wk_tensor *weight) {
    if (wk_check_any_operand("wk_repack", weight) != WK_OK) return wk_error_tensor();
    if (!wk_is_quantized(wk_dtype_of(weight)) || !wk_device_of(weight)->host_memory || wk_rank(weight) != 2 ||
        wk_numel(weight) == 0 || wk_block_axis(&weight->view) != 1 || is_repacked(weight))
        return wk_tensor_again(weight);

    const wk_scope scope = wk_scope_begin();
    const int64_t rows = wk_size(weight, 0);
    const int64_t width = wk_size(weight, 1);
    const int64_t room = (rows + WK_REPACKED_ROWS - 1) / WK_REPACKED_ROWS * WK_REPACKED_ROWS;
    wk_tensor *out = wk_narrow(wk_empty_as(weight, WK_SHAPE(room, width)), 0, 0, rows);
    if (wk_check(out) == WK_OK) {
        out->view.storage->repacked_width = width;
        out->view.storage->read_only = true;
    }
    return wk_scope_keep(scope, wk_apply(&(wk_application){.op = WK_OP_REPACK, .inputs = {weight}, .outputs = {out}}));
}
