// The history of a custom op's outputs, which it writes in place.
#ifndef WICK_AUTOGRAD_CUSTOM_OP_H
#define WICK_AUTOGRAD_CUSTOM_OP_H

#include "core/custom.h"

// Before the op runs: says whether it is to be recorded, and fails where a gradient would be lost.
wk_status wk_check_custom_op_history(const wk_custom_op *op, const wk_launch_options *launch, bool *records);

// After it has run, inside a scope. `values` are the inputs as the kernel saw them, and then the outputs.
wk_status wk_record_custom_op(wk_custom_work *work, const wk_launch_options *launch, wk_tensor *const *values);

#endif
