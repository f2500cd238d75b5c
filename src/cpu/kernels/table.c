// The kernel of each op.
#include "cpu/kernels/kernels.h"

#define KERNEL_ROW(id, name, dtypes, result, traits, kernel) [WK_OP_##id] = ISA(kernel),

const wk_kernels ISA(kernels) = {{WK_KERNEL_OPS(KERNEL_ROW)}};
