// Values that reach a kernel in its call instead of in memory.
#ifndef WICK_OPS_NUMBERS_H
#define WICK_OPS_NUMBERS_H

#include "core/backend.h"
#include "core/tensor.h"

// Whether `operand` goes by value to an op on `device`: a number does, and so does a CPU tensor of rank 0 on its way
// to another device.
static inline bool wk_goes_by_value(const wk_tensor *operand, const wk_device *device) {
    const wk_device *own = operand->view.storage->device;
    return operand->is_number || (own != device && own->host_memory && operand->view.rank == 0);
}

// The value of such an operand, cast to `dtype`, in the low bytes of `bits`.
wk_status wk_value_as(const char *function, const wk_tensor *operand, wk_dtype dtype, uint64_t *bits);

// Fails if such an operand is outside the range of `dtype`, where that is an integer's.
wk_status wk_check_range(const char *function, const wk_tensor *operand, wk_dtype dtype);

#endif
