// Which dtype an op computes in when its operands differ.
#ifndef WICK_OPS_PROMOTION_H
#define WICK_OPS_PROMOTION_H

#include "core/op_table.h"

typedef enum wk_kind { WK_BOOL_KIND, WK_INTEGER_KIND, WK_FLOAT_KIND } wk_kind;

static inline wk_kind wk_kind_of(wk_dtype dtype) {
    return WK_REALS >> dtype & 1 ? WK_FLOAT_KIND : WK_INTEGERS >> dtype & 1 ? WK_INTEGER_KIND : WK_BOOL_KIND;
}

// PyTorch's result_type: a tensor of rank 0 counts beside larger ones only if it is of a higher kind, and so does a
// number beside any tensor.
wk_dtype wk_common_dtype(wk_tensor *const *operands, int count);

#endif
