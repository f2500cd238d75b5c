// Type promotion.
#include "ops/promotion.h"

#include "ops/operands.h"

wk_dtype wk_promote(wk_dtype a, wk_dtype b) {
    if (a == b) return a;
    if (wk_kind_of(a) != wk_kind_of(b)) return wk_kind_of(a) > wk_kind_of(b) ? a : b;

    const wk_dtype other = a == WK_U32 ? b : a;
    if ((a == WK_U32 || b == WK_U32) && other != WK_U8) return WK_I64;

    const size_t a_bytes = wk_dtype_bytes(a, 1);
    const size_t b_bytes = wk_dtype_bytes(b, 1);
    if (a_bytes != b_bytes) return a_bytes > b_bytes ? a : b;
    return wk_kind_of(a) == WK_INTEGER_KIND ? WK_I16 : WK_F32;
}

// From the least say to the most.
enum { NUMBER, SCALAR, TENSOR, STANDINGS };

wk_dtype wk_common_dtype(wk_tensor *const *operands, int count) {
    const wk_dtype first = operands[0]->view.dtype;
    bool alike = !operands[0]->is_number;
    for (int i = 1; i < count; i++) alike &= operands[i]->view.dtype == first;
    if (alike) return first;

    wk_dtype joined[STANDINGS] = {WK_NO_DTYPE};
    for (int i = 0; i < count; i++) {
        const wk_view *view = &operands[i]->view;
        const int standing = operands[i]->is_number ? NUMBER : view->rank == 0 ? SCALAR : TENSOR;
        const wk_dtype dtype = standing == NUMBER && view->dtype == WK_F64 ? WK_F32 : view->dtype;
        joined[standing] = joined[standing] ? wk_promote(joined[standing], dtype) : dtype;
    }

    wk_dtype common = WK_NO_DTYPE;
    for (int standing = NUMBER; standing < STANDINGS; standing++)
        if (joined[standing] && wk_kind_of(joined[standing]) >= wk_kind_of(common)) common = joined[standing];
    return common;
}
