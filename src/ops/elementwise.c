// Elementwise ops: type promotion, broadcasting, and the entry points that follow from the op table.
#include <wick/ops.h>

#include "ops/operands.h"

typedef enum category { BOOLEAN, INTEGER, FLOATING } category;

static category category_of(wk_dtype dtype) {
    return dtype == WK_BOOL ? BOOLEAN : WK_INTEGERS >> dtype & 1 ? INTEGER : FLOATING;
}

wk_dtype wk_promote(wk_dtype a, wk_dtype b) {
    if (category_of(a) != category_of(b)) return category_of(a) > category_of(b) ? a : b;

    const size_t a_bytes = wk_dtype_bytes(a, 1);
    const size_t b_bytes = wk_dtype_bytes(b, 1);
    if (a == b || a_bytes != b_bytes) return a_bytes > b_bytes ? a : b;
    return category_of(a) == INTEGER ? WK_I16 : WK_F32;
}

// A scalar widens the result only when it is of a higher category than the tensor beside it.
static wk_dtype common_dtype(const wk_tensor *a, const wk_tensor *b) {
    const wk_dtype a_dtype = wk_dtype_of(a);
    const wk_dtype b_dtype = wk_dtype_of(b);
    if ((wk_rank(a) == 0) != (wk_rank(b) == 0) && category_of(a_dtype) == category_of(b_dtype))
        return wk_rank(a) > 0 ? a_dtype : b_dtype;
    return wk_promote(a_dtype, b_dtype);
}

static wk_dtype result_dtype(wk_op op, wk_dtype dtype) {
    return wk_op_table[op].result == WK_TO_FLOAT && category_of(dtype) != FLOATING ? WK_F32 : dtype;
}

static wk_tensor *unary(const char *function, wk_op op, wk_tensor *x, wk_attributes attributes) {
    if (wk_check_alike(function, op, 1, 1, &x) != WK_OK) return wk_error_tensor();

    const wk_scope scope = wk_scope_begin();
    x = wk_cast(x, result_dtype(op, wk_dtype_of(x)));
    wk_tensor *out = wk_empty_as(x, wk_shape_of(x));
    return wk_scope_keep(
        scope, wk_apply(&(wk_application){.op = op, .inputs = {x}, .outputs = {out}, .attributes = attributes}));
}

static wk_tensor *binary(const char *function, wk_op op, wk_tensor *a, wk_tensor *b) {
    if (wk_check_operands(function, 2, 2, (wk_tensor *[]){a, b}) != WK_OK ||
        wk_check_dtype(function, op, wk_dtype_of(a)) != WK_OK || wk_check_dtype(function, op, wk_dtype_of(b)) != WK_OK)
        return wk_error_tensor();

    wk_shape shape;
    if (!wk_broadcast_shapes(wk_shape_of(a), wk_shape_of(b), &shape)) {
        wk_fail(WK_INVALID, "%s: cannot broadcast %s with %s", function, WK_SIZES_TEXT(a), WK_SIZES_TEXT(b));
        return wk_error_tensor();
    }
    if (wk_check_shape(function, shape) != WK_OK) return wk_error_tensor();

    const wk_scope scope = wk_scope_begin();
    const wk_dtype dtype = result_dtype(op, common_dtype(a, b));
    a = wk_expand(wk_cast(a, dtype), shape);
    b = wk_expand(wk_cast(b, dtype), shape);
    wk_tensor *out = wk_empty_as(a, shape);
    return wk_scope_keep(scope, wk_apply(&(wk_application){.op = op, .inputs = {a, b}, .outputs = {out}}));
}

#define UNARY_ENTRY(id, name, dtypes, result, ...)                                                                     \
    wk_tensor *wk_##name(wk_tensor *x) {                                                                               \
        return unary("wk_" #name, WK_OP_##id, x, (wk_attributes){0});                                                  \
    }
WK_UNARY_OPS(UNARY_ENTRY)

#define BINARY_ENTRY(id, name, dtypes, result, ...)                                                                    \
    wk_tensor *wk_##name(wk_tensor *a, wk_tensor *b) {                                                                 \
        return binary("wk_" #name, WK_OP_##id, a, b);                                                                  \
    }
WK_BINARY_OPS(BINARY_ENTRY)

wk_tensor *wk_affine(wk_tensor *x, double scale, double shift) {
    return unary("wk_affine", WK_OP_AFFINE, x, (wk_attributes){.elementwise.affine = {(float)scale, (float)shift}});
}
