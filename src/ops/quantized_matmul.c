// Products with a quantized matrix. One that sums along the blocks is LINEAR. One that sums across them, as a linear
// layer's gradient does, dequantizes the matrix a slab at a time.
#include <wick/ops.h>

#include "ops/quantized.h"

// A slab is a multiple of every block wide, and holds at most this many values unless it is the narrowest.
enum { SLAB_COLUMNS = 256, CPU_SLAB_VALUES = 2 << 20, GPU_SLAB_VALUES = 32 << 20 };

wk_status wk_check_quantized_product(const char *function, wk_tensor *a, wk_tensor *b, wk_tensor *bias) {
    const wk_status status = wk_check_any_operands(function, 2, 3, (wk_tensor *[]){a, b, bias});
    if (status != WK_OK) return status;

    const wk_tensor *weight = wk_is_quantized(wk_dtype_of(b)) ? b : a;
    const wk_dtype dtype = wk_dtype_of(weight == b ? a : b);
    if (!(WK_FLOATS >> dtype & 1))
        return wk_fail(WK_UNSUPPORTED, "%s: %s can be multiplied by f32, f16 or bf16, but not by %s", function,
                       wk_dtype_name(wk_dtype_of(weight)), wk_dtype_name(dtype));
    if (wk_rank(weight) != 2)
        return wk_fail(WK_UNSUPPORTED, "%s: a quantized operand must be one matrix, not %s", function,
                       WK_SIZES_TEXT(weight));
    if (bias && wk_dtype_of(bias) != dtype)
        return wk_fail(WK_INVALID, "%s: the input and the bias have different dtypes, %s and %s", function,
                       wk_dtype_name(dtype), wk_dtype_name(wk_dtype_of(bias)));
    return WK_OK;
}

static wk_tensor *along_blocks(wk_tensor *x, wk_tensor *b, wk_tensor *bias, wk_tensor *out) {
    wk_application linear = {.op = WK_OP_LINEAR, .outputs = {out}};
    linear.inputs[WK_LINEAR_X] = x;
    linear.inputs[WK_LINEAR_WEIGHT] = wk_transpose(b, 0, 1);
    linear.inputs[WK_LINEAR_BIAS] = wk_contiguous_or_null(bias);
    return wk_apply(&linear);
}

// Each slab has all of the depth, so no partial sum is rounded to the dtype.
static wk_tensor *across_blocks(wk_tensor *x, wk_tensor *b, wk_tensor *bias, wk_tensor *out) {
    const int64_t values = wk_device_of(b) == wk_device_open("cpu") ? CPU_SLAB_VALUES : GPU_SLAB_VALUES;
    const int64_t steps = values / SLAB_COLUMNS / wk_size(b, 0);
    const int64_t width = SLAB_COLUMNS * (steps > 0 ? steps : 1);

    wk_status status = wk_check(out);
    for (int64_t first = 0; status == WK_OK && first < wk_size(b, 1); first += width) {
        const wk_scope scope = wk_scope_begin();
        wk_tensor *slab = wk_dequantized_rows(wk_slice(b, 1, first, first + width, 1), NULL, wk_dtype_of(x));
        wk_tensor *slab_bias = bias ? wk_slice(bias, 0, first, first + width, 1) : NULL;
        wk_tensor *part = wk_linear(x, wk_transpose(slab, 0, 1), slab_bias);
        status = wk_check(wk_copy_(wk_slice(out, 1, first, first + width, 1), part));
        wk_scope_end(scope);
    }
    return status == WK_OK ? out : wk_error_tensor();
}

wk_tensor *wk_quantized_product(wk_tensor *a, wk_tensor *b, wk_tensor *bias) {
    if (wk_check(a) != WK_OK || wk_check(b) != WK_OK) return wk_error_tensor();
    if (wk_is_quantized(wk_dtype_of(a))) {
        if (wk_rank(b) == 1) return wk_quantized_product(b, wk_transpose(a, 0, 1), NULL);

        wk_tensor *turned = wk_quantized_product(wk_transpose(b, -2, -1), wk_transpose(a, 0, 1), NULL);
        return wk_contiguous(wk_transpose(turned, -2, -1));
    }

    wk_shape shape = wk_shape_of(a);
    shape.sizes[shape.rank - 1] = wk_size(b, 1);
    if (wk_numel(a) == 0 || wk_numel(b) == 0)
        return bias ? wk_clone(wk_expand(bias, shape)) : wk_zeros(wk_device_of(a), wk_dtype_of(a), shape);

    wk_tensor *x = wk_as_rows(a);
    wk_tensor *out = wk_empty_as(x, WK_SHAPE(wk_size(x, 0), wk_size(b, 1)));
    out = wk_block_axis(&b->view) == 0 ? along_blocks(x, b, bias, out) : across_blocks(x, b, bias, out);
    return wk_reshape(out, shape);
}
