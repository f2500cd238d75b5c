// What the ops that make a tensor from nothing share.
#ifndef WICK_OPS_CREATE_H
#define WICK_OPS_CREATE_H

#include "ops/operands.h"

// Fails for a missing device, a bad shape, and a dtype that `op` or the device lacks.
wk_status wk_check_creation(const char *function, wk_op op, const wk_device *device, wk_dtype dtype, wk_shape shape);

// One element's bytes, in the low end of `bits`. Fails if the value is out of an integer dtype's range.
wk_status wk_encode_value(const char *function, wk_dtype dtype, double value, uint64_t *bits);

#endif
