// What the losses' entry points share.
#ifndef WICK_OPS_LOSSES_H
#define WICK_OPS_LOSSES_H

#include <wick/loss.h>

#include "ops/operands.h"

wk_status wk_check_reduction(const char *function, wk_reduction reduction);

// The losses themselves, their sum or their mean.
wk_tensor *wk_reduce_losses(wk_tensor *losses, wk_reduction reduction);

// The dtype that floats are summed in.
static inline wk_dtype wk_real_dtype(wk_dtype dtype) {
    return dtype == WK_F64 ? WK_F64 : WK_F32;
}

#endif
