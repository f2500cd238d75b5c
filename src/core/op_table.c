// The op table as data, and the message for a bad index.
#include "core/op_table.h"

#include <inttypes.h>

#include "core/call.h"

#define OP_ROW(id, name, dtypes, result, traits, ...) {#name, dtypes, result, traits},
const wk_op_info wk_op_table[WK_OP_COUNT] = {WK_OPS(OP_ROW)};

wk_status wk_fail_index(unsigned fault, int64_t index, int64_t limit) {
    const bool writes_cache = fault == WK_OP_CACHE_WRITE || fault == WK_OP_ROPE_AND_CACHE;
    const wk_op op = writes_cache ? WK_OP_CACHE_WRITE : (wk_op)(fault % WK_FAULT_IN_PLACE);
    const char *name = wk_op_table[op].name;
    const char *suffix = writes_cache || fault & WK_FAULT_IN_PLACE ? "_" : "";
    if (fault & WK_FAULT_ZERO_DIVISOR) return wk_fail(WK_INVALID, "wk_%s%s: integer division by zero", name, suffix);

    const char *what = writes_cache                                        ? "start"
                       : op == WK_OP_EMBEDDING                             ? "id"
                       : op == WK_OP_CROSS_ENTROPY || op == WK_OP_NLL_LOSS ? "target"
                       : op == WK_OP_ATTENTION                             ? "key length"
                       : op == WK_OP_LINEAR_ATTENTION                      ? "length"
                                                                           : "index";
    return wk_fail(WK_INVALID, "wk_%s%s: %s %" PRId64 " is out of range (%" PRId64 " to %" PRId64 ")", name, suffix,
                   what, index, fault & WK_FAULT_FROM_END ? -limit - 1 : 0, limit);
}
