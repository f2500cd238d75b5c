// The op table: every op that a back end runs, with the dtypes that it takes and the dtype that it gives.
//
// A row is (ID, name, dtypes, result). The unary and binary rows also produce their public entry points, their
// kernels' names and their place in the tests. What each op's operands look like is in call.h.
#ifndef WICK_CORE_OP_TABLE_H
#define WICK_CORE_OP_TABLE_H

#include <wick/tensor.h>

// Sets of dtypes, one bit each.
enum {
    WK_FLOATS = 1 << WK_F16 | 1 << WK_BF16 | 1 << WK_F32,
    WK_INTEGERS = 1 << WK_U8 | 1 << WK_I8 | 1 << WK_I16 | 1 << WK_I32 | 1 << WK_I64,
    WK_NUMBERS = WK_FLOATS | WK_INTEGERS,
    WK_NUMBERS_AND_BOOL = WK_NUMBERS | 1 << WK_BOOL,
    WK_ANY_DTYPE = WK_NUMBERS_AND_BOOL | 1 << WK_U32 | 1 << WK_F64,
};

typedef enum wk_result_rule {
    WK_KEEPS,    // the operands' common dtype
    WK_TO_FLOAT, // the same, but integers and bool become f32 first
} wk_result_rule;

#define WK_UNARY_OPS(X)                                                                                                \
    X(NEG, neg, WK_NUMBERS, WK_KEEPS)                                                                                  \
    X(ABS, abs, WK_NUMBERS, WK_KEEPS)                                                                                  \
    X(RELU, relu, WK_NUMBERS, WK_KEEPS)                                                                                \
    X(SQRT, sqrt, WK_NUMBERS_AND_BOOL, WK_TO_FLOAT)                                                                    \
    X(RSQRT, rsqrt, WK_NUMBERS_AND_BOOL, WK_TO_FLOAT)                                                                  \
    X(EXP, exp, WK_NUMBERS_AND_BOOL, WK_TO_FLOAT)                                                                      \
    X(LOG, log, WK_NUMBERS_AND_BOOL, WK_TO_FLOAT)                                                                      \
    X(SIN, sin, WK_NUMBERS_AND_BOOL, WK_TO_FLOAT)                                                                      \
    X(COS, cos, WK_NUMBERS_AND_BOOL, WK_TO_FLOAT)                                                                      \
    X(TANH, tanh, WK_NUMBERS_AND_BOOL, WK_TO_FLOAT)                                                                    \
    X(SIGMOID, sigmoid, WK_NUMBERS_AND_BOOL, WK_TO_FLOAT)                                                              \
    X(SILU, silu, WK_FLOATS, WK_KEEPS)                                                                                 \
    X(GELU, gelu, WK_FLOATS, WK_KEEPS)                                                                                 \
    X(GELU_TANH, gelu_tanh, WK_FLOATS, WK_KEEPS)

#define WK_BINARY_OPS(X)                                                                                               \
    X(ADD, add, WK_NUMBERS_AND_BOOL, WK_KEEPS)                                                                         \
    X(SUB, sub, WK_NUMBERS, WK_KEEPS)                                                                                  \
    X(MUL, mul, WK_NUMBERS_AND_BOOL, WK_KEEPS)                                                                         \
    X(DIV, div, WK_NUMBERS_AND_BOOL, WK_TO_FLOAT)                                                                      \
    X(MAXIMUM, maximum, WK_NUMBERS_AND_BOOL, WK_KEEPS)                                                                 \
    X(MINIMUM, minimum, WK_NUMBERS_AND_BOOL, WK_KEEPS)                                                                 \
    X(SWIGLU, swiglu, WK_FLOATS, WK_KEEPS)

#define WK_OTHER_OPS(X)                                                                                                \
    X(COPY, copy, WK_ANY_DTYPE, WK_KEEPS)                                                                              \
    X(FILL, fill, WK_ANY_DTYPE, WK_KEEPS)                                                                              \
    X(AFFINE, affine, WK_NUMBERS_AND_BOOL, WK_TO_FLOAT)                                                                \
    X(EMBEDDING, embedding, WK_ANY_DTYPE, WK_KEEPS)                                                                    \
    X(MATMUL, matmul, WK_FLOATS, WK_KEEPS)                                                                             \
    X(LINEAR, linear, WK_FLOATS, WK_KEEPS)                                                                             \
    X(SOFTMAX, softmax, WK_FLOATS, WK_KEEPS)                                                                           \
    X(RMS_NORM, rms_norm, WK_FLOATS, WK_KEEPS)                                                                         \
    X(LAYER_NORM, layer_norm, WK_FLOATS, WK_KEEPS)                                                                     \
    X(ARGMAX, argmax, WK_FLOATS, WK_KEEPS)                                                                             \
    X(TOPK, topk, WK_FLOATS, WK_KEEPS)                                                                                 \
    X(ROPE, rope, WK_FLOATS, WK_KEEPS)                                                                                 \
    X(CACHE_WRITE, cache_write, WK_FLOATS, WK_KEEPS)                                                                   \
    X(ROPE_AND_CACHE, rope_and_cache, WK_FLOATS, WK_KEEPS)                                                             \
    X(ATTENTION, attention, WK_FLOATS, WK_KEEPS)

#define WK_OPS(X) WK_UNARY_OPS(X) WK_BINARY_OPS(X) WK_OTHER_OPS(X)

#define WK_OP_ID(id, name, dtypes, result) WK_OP_##id,
typedef enum wk_op { WK_OPS(WK_OP_ID) WK_OP_COUNT } wk_op;
#undef WK_OP_ID

typedef struct wk_op_info {
    const char *name;
    unsigned dtypes;
    wk_result_rule result;
} wk_op_info;

extern const wk_op_info wk_op_table[WK_OP_COUNT];

#endif
