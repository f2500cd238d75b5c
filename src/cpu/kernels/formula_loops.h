// The elementwise ops' loops over packed operands, which single ops and chains share.
#ifndef WICK_CPU_KERNELS_FORMULA_LOOPS_H
#define WICK_CPU_KERNELS_FORMULA_LOOPS_H

#include "cpu/kernels/kernels.h"

enum { OUT, A, B, C, OPERANDS };

// All operands have the `computed` dtype, except that f16 and bf16 may stand for f32. Those past the op's arity repeat
// the first input.
typedef struct batch {
    wk_dtype computed;
    wk_dtype dtypes[OPERANDS];
    char *data[OPERANDS];
    int64_t count;
    wk_dtype rounding; // f16 or bf16 to round to, where all operands are f32; else none
} batch;

typedef void formula_loop(const batch *work);

formula_loop *ISA(loop_of)(wk_op op);

// For the cheapest ops on rows of floats, with no packing. `views` are OUT's, A's and B's, and `walk` is over them,
// with two axes or more.
bool ISA(suits_broadcast)(wk_op op, const wk_view *const *views, const wk_walk *walk);
wk_status ISA(broadcast)(wk_op op, const wk_view *const *views, const wk_walk *walk);

static inline wk_dtype computed_dtype(wk_dtype dtype) {
    if (is_float(dtype)) return WK_F32;
    if (dtype == WK_BOOL) return WK_U8;
    if (dtype == WK_I8 || dtype == WK_I16) return WK_I32;
    return dtype == WK_U32 ? WK_I64 : dtype;
}

// The dtype in which an operand reaches a loop.
static inline wk_dtype dtype_in_loop(wk_dtype dtype, wk_dtype computed) {
    return is_float(dtype) || (dtype == WK_BOOL && computed == WK_U8) ? dtype : computed;
}

#endif
