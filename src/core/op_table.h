// The op table: every op, with the dtypes that it takes and the dtype that it gives. Each family keeps its rows in
// ops/.
//
// A row is (ID, name, dtypes, result, traits, kernel). The CPU runs it with ISA(kernel), and a GPU with wk_gpu_kernel.
// A composite is made of other ops, and its row has no kernel.
#ifndef WICK_CORE_OP_TABLE_H
#define WICK_CORE_OP_TABLE_H

#include "core/ops/collective.h"
#include "core/ops/custom.h"
#include "core/ops/elementwise.h"
#include "core/ops/gradient.h"
#include "core/ops/index.h"
#include "core/ops/loss.h"
#include "core/ops/quantized.h"
#include "core/ops/reduce.h"
#include "core/ops/shape.h"
#include "core/ops/spatial.h"
#include "core/ops/update.h"

// Sets of dtypes, one bit each.
enum {
    WK_FLOATS = 1 << WK_F16 | 1 << WK_BF16 | 1 << WK_F32, // those that are computed in f32
    WK_REALS = WK_FLOATS | 1 << WK_F64,
    WK_INTEGERS = 1 << WK_U8 | 1 << WK_I8 | 1 << WK_I16 | 1 << WK_I32 | 1 << WK_U32 | 1 << WK_I64,
    WK_NUMBERS = WK_REALS | WK_INTEGERS,
    WK_ANY_DTYPE = WK_NUMBERS | 1 << WK_BOOL,
    WK_QUANTIZED = (2 << WK_Q6_K) - (1 << WK_Q4_0), // not among "any"
};

typedef enum wk_result_rule {
    WK_KEEPS,    // the operands' common dtype
    WK_TO_FLOAT, // the same, but integers and bool become f32 first
    WK_TO_WIDE,  // the same, but integers and bool become i64
    WK_TO_BOOL,
    WK_TO_INDEX,  // i64
    WK_TO_CHOSEN, // an argument names it
} wk_result_rule;

// Traits.
enum {
    WK_GRADIENT = 1,       // its floating results have a derivative
    WK_CHECKS_INDICES = 2, // its kernel may meet a value that is out of range, and report it
    WK_INTERNAL = 4,       // a step of other ops, with no public function
};

#define WK_ATTENTION_OPS(X)                                                                                            \
    X(ROPE, rope, WK_FLOATS, WK_KEEPS, WK_GRADIENT, rope)                                                              \
    X(CACHE_WRITE, cache_write, WK_FLOATS, WK_KEEPS, WK_CHECKS_INDICES, cache_write)                                   \
    X(ROPE_AND_CACHE, rope_and_cache, WK_FLOATS, WK_KEEPS, WK_CHECKS_INDICES | WK_INTERNAL, rope)                      \
    X(ATTENTION, attention, WK_FLOATS, WK_KEEPS, WK_GRADIENT, attention)                                               \
    X(ATTENTION_BACKWARD, attention_backward, WK_FLOATS, WK_KEEPS, WK_INTERNAL, attention_backward)                    \
    X(LINEAR_ATTENTION, linear_attention, WK_FLOATS, WK_KEEPS, WK_GRADIENT, linear_attention)

#define WK_KERNEL_OPS(X)                                                                                               \
    WK_ELEMENTWISE_OPS(X)                                                                                              \
    WK_SHAPE_OPS(X)                                                                                                    \
    WK_REDUCE_OPS(X)                                                                                                   \
    WK_INDEX_OPS(X)                                                                                                    \
    WK_SPATIAL_OPS(X) WK_LOSS_OPS(X) WK_GRADIENT_OPS(X) WK_ATTENTION_OPS(X) WK_UPDATE_OPS(X) WK_QUANTIZED_OPS(X)
#define WK_COMPOSITE_OPS(X)                                                                                            \
    WK_ELEMENTWISE_COMPOSITES(X)                                                                                       \
    WK_SHAPE_COMPOSITES(X) WK_REDUCE_COMPOSITES(X) WK_INDEX_COMPOSITES(X) WK_SPATIAL_COMPOSITES(X) WK_LOSS_COMPOSITES(X)
#define WK_OPS(X) WK_KERNEL_OPS(X) WK_COMPOSITE_OPS(X) WK_COLLECTIVE_OPS(X) WK_CUSTOM_OPS(X)

#define WK_OP_ID(id, ...) WK_OP_##id,
typedef enum wk_op { WK_OPS(WK_OP_ID) WK_OP_COUNT } wk_op;
#undef WK_OP_ID

typedef struct wk_op_info {
    const char *name;
    unsigned dtypes;
    wk_result_rule result;
    unsigned traits;
} wk_op_info;

extern const wk_op_info wk_op_table[WK_OP_COUNT];

#endif
