// The rows of the optimizers' ops, and the forms of their operands. A dense tensor fills a stretch of memory, with its
// axes in any order; the others here are contiguous. "Several" are up to WK_BUNDLE of one dtype, none empty, and then
// NULL: taking them together saves launches.
//
//   SQUARES      several dense tensors -> sums f32 [parts]. Each sum is of the squares of WK_SQUARES_SPAN elements, or
//                of a tensor's last ones.
//   PLAN_UPDATE  settings f32 [count, WK_COLUMNS]; present bool [count]; loss scale f32 [2]; (sums f32 [parts]) ->
//   plans
//                f32 [count, WK_PLAN_SIZE]; norm f32 []; in place, updates i64 [count] and steps i64 []. It works out
//                what each parameter's elements share, and counts the step. With sums it clips, and may skip.
//   UPDATE       several dense gradients; at WK_BUNDLE, plans -> as many parameters, each laid out as its gradient; at
//                WK_BUNDLE, (state f32 [size]); all in place. A parameter's state is its moments and then, for f16 and
//                bf16, its master, each laid out as it is. The master stands for it wherever it rounds to it.
//   RESCALE      norm f32 [] -> loss scale f32 [2], in place.
#ifndef WICK_CORE_OPS_UPDATE_H
#define WICK_CORE_OPS_UPDATE_H

#include <wick/tensor.h>

#include "gpu/kernels/update_parameters.h"

#define WK_UPDATE_OPS(X)                                                                                               \
    X(SQUARES, squares, WK_FLOATS, WK_KEEPS, WK_INTERNAL, squares)                                                     \
    X(PLAN_UPDATE, plan_update, 1 << WK_F32, WK_KEEPS, WK_INTERNAL, plan_update)                                       \
    X(UPDATE, update, WK_FLOATS, WK_KEEPS, WK_INTERNAL, update)                                                        \
    X(RESCALE, rescale, 1 << WK_F32, WK_KEEPS, WK_INTERNAL, rescale)

typedef union wk_update_attributes {
    wk_plan_parameters plan;
    wk_rescale_parameters rescale;
    struct {
        int64_t starts[WK_BUNDLE]; // of each parameter's state
        int rows[WK_BUNDLE];       // of the plans
        int moments;               // which names the rule: plain SGD, SGD with momentum, or Adam
    } bundle;
} wk_update_attributes;

// From one part of a parameter's state to the next.
static inline int64_t wk_state_stride(int64_t count) {
    return (count + WK_STATE_ALIGNMENT - 1) / WK_STATE_ALIGNMENT * WK_STATE_ALIGNMENT;
}

#endif
