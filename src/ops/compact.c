// The ops that keep what a mask marks. The marks are counted block by block, the host reads the total to size the
// result, and then each block knows where its share goes.
#include <wick/indexing.h>
#include <wick/reduce.h>

#include "autograd/record.h"
#include "core/capture.h"
#include "ops/operands.h"

static wk_status count_marks(wk_tensor *mask, wk_tensor **ends, int64_t *count) {
    const int64_t blocks = (wk_numel(mask) + WK_MASK_BLOCK - 1) / WK_MASK_BLOCK;
    *count = 0;
    *ends = mask;
    if (blocks == 0) return wk_check(mask);

    *ends = wk_apply(&(wk_application){
        .op = WK_OP_COUNT_MASK,
        .inputs = {mask},
        .outputs = {wk_empty(wk_device_of(mask), WK_I64, WK_SHAPE(blocks))},
    });
    if (blocks > 1) *ends = wk_cumsum(*ends, 0);
    return wk_read(wk_select(*ends, 0, -1), count, sizeof *count);
}

// The mask has the shape of x.
static wk_tensor *compact(wk_op op, wk_tensor *x, wk_tensor *mask) {
    mask = wk_reshape(wk_contiguous(mask), WK_SHAPE(wk_numel(mask)));

    wk_tensor *ends;
    int64_t count;
    if (count_marks(mask, &ends, &count) != WK_OK) return wk_error_tensor();

    wk_tensor *out = op == WK_OP_NONZERO ? wk_empty(wk_device_of(x), WK_I64, WK_SHAPE(count, wk_rank(x)))
                                         : wk_empty_as(x, WK_SHAPE(count));
    return wk_apply(&(wk_application){.op = op, .inputs = {mask, ends, x}, .outputs = {out}});
}

wk_tensor *wk_nonzero(wk_tensor *x) {
    if (wk_check_alike("wk_nonzero", WK_OP_NONZERO, 1, 1, &x) != WK_OK ||
        wk_check_accessible("wk_nonzero", x->view.storage) != WK_OK)
        return wk_error_tensor();

    const wk_scope scope = wk_scope_begin();
    return wk_scope_keep(scope, compact(WK_OP_NONZERO, x, wk_cast(x, WK_BOOL)));
}

static wk_status check_masked(const char *function, wk_tensor *x, wk_tensor *mask, wk_shape *shape) {
    wk_status status = wk_check_operands(function, 2, 2, (wk_tensor *[]){x, mask});
    if (status == WK_OK) status = wk_check_dtype(function, WK_OP_MASKED_SELECT, wk_dtype_of(x));
    if (status == WK_OK) status = wk_check_accessible(function, mask->view.storage);
    if (status != WK_OK) return status;

    if (wk_dtype_of(mask) != WK_BOOL)
        return wk_fail(WK_INVALID, "%s: the mask must be bool, not %s", function, wk_dtype_name(wk_dtype_of(mask)));
    if (!wk_broadcast_shapes(wk_shape_of(x), wk_shape_of(mask), shape))
        return wk_fail(WK_INVALID, "%s: cannot broadcast %s with %s", function, WK_SIZES_TEXT(x), WK_SIZES_TEXT(mask));
    return wk_check_shape(function, *shape);
}

wk_tensor *wk_masked_select(wk_tensor *x, wk_tensor *mask) {
    wk_shape shape = {0};
    if (check_masked("wk_masked_select", x, mask, &shape) != WK_OK) return wk_error_tensor();

    wk_record record = {WK_OP_MASKED_SELECT, &wk_masked_select_rule, {x, mask}, WK_NO_SETTINGS};
    wk_begin_record(&record);

    const wk_scope scope = wk_scope_begin();
    return wk_scope_keep(
        scope, wk_end_record(&record, compact(WK_OP_MASKED_SELECT, wk_expand(x, shape), wk_expand(mask, shape))));
}
