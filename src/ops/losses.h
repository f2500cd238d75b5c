// What the losses and dropout share with one another, and with their gradients.
#ifndef WICK_OPS_LOSSES_H
#define WICK_OPS_LOSSES_H

#include <wick/loss.h>

#include "ops/operands.h"

wk_status wk_check_reduction(const char *function, wk_reduction reduction);

// The losses themselves, their sum or their mean.
wk_tensor *wk_reduce_losses(wk_tensor *losses, wk_reduction reduction);

// DROPOUT of x in any layout, inside a scope. It draws from `start`, and moves `generator` on unless that is NULL.
wk_tensor *wk_drop(wk_tensor *x, wk_tensor *start, wk_tensor *generator, const wk_loss_attributes *how);

// The dtype that floats are summed in.
static inline wk_dtype wk_real_dtype(wk_dtype dtype) {
    return dtype == WK_F64 ? WK_F64 : WK_F32;
}

#endif
