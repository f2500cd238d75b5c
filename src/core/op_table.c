// The op table as data.
#include "core/op_table.h"

#include <inttypes.h>

#include "core/call.h"

#define OP_ROW(id, name, dtypes, result, traits, ...) {#name, dtypes, result, traits},
const wk_op_info wk_op_table[WK_OP_COUNT] = {WK_OPS(OP_ROW)};

wk_status wk_fail_index(wk_op op, int64_t index, int64_t limit) {
    const char *what = op == WK_OP_EMBEDDING   ? "wk_embedding: id"
                       : op == WK_OP_ATTENTION ? "wk_attention: key length"
                                               : "wk_cache_write_: start";
    return wk_fail(WK_INVALID, "%s %" PRId64 " is out of range (0 to %" PRId64 ")", what, index, limit);
}
