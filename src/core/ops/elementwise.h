// The rows of the elementwise ops and copies, and the forms of their operands.
//
//   unary, AFFINE   x -> out, of one shape. x has any strides, 0 included.
//   binary          a, b -> out, likewise. On bool, ADD and MAXIMUM are "or", MUL and MINIMUM "and".
//   COPY            x -> out, of one shape. Both have any strides and any dtype.
//   FILL            -> out, every element the low bytes of `bits`.
#ifndef WICK_CORE_OPS_ELEMENTWISE_H
#define WICK_CORE_OPS_ELEMENTWISE_H

#include <wick/tensor.h>

// Each row of the first four lists also gives a public entry point and its Python binding, and in the first two an
// in-place form. Predicates take one operand and comparisons two; both give bool.
#define WK_UNARY_OPS(X)                                                                                                \
    X(NEG, neg, WK_NUMBERS, WK_KEEPS, WK_GRADIENT, elementwise)                                                        \
    X(ABS, abs, WK_NUMBERS, WK_KEEPS, WK_GRADIENT, elementwise)                                                        \
    X(RELU, relu, WK_NUMBERS, WK_KEEPS, WK_GRADIENT, elementwise)                                                      \
    X(SQRT, sqrt, WK_ANY_DTYPE, WK_TO_FLOAT, WK_GRADIENT, elementwise)                                                 \
    X(RSQRT, rsqrt, WK_ANY_DTYPE, WK_TO_FLOAT, WK_GRADIENT, elementwise)                                               \
    X(EXP, exp, WK_ANY_DTYPE, WK_TO_FLOAT, WK_GRADIENT, elementwise)                                                   \
    X(LOG, log, WK_ANY_DTYPE, WK_TO_FLOAT, WK_GRADIENT, elementwise)                                                   \
    X(SIN, sin, WK_ANY_DTYPE, WK_TO_FLOAT, WK_GRADIENT, elementwise)                                                   \
    X(COS, cos, WK_ANY_DTYPE, WK_TO_FLOAT, WK_GRADIENT, elementwise)                                                   \
    X(TANH, tanh, WK_ANY_DTYPE, WK_TO_FLOAT, WK_GRADIENT, elementwise)                                                 \
    X(SIGMOID, sigmoid, WK_ANY_DTYPE, WK_TO_FLOAT, WK_GRADIENT, elementwise)                                           \
    X(SILU, silu, WK_FLOATS, WK_KEEPS, WK_GRADIENT, elementwise)                                                       \
    X(GELU, gelu, WK_FLOATS, WK_KEEPS, WK_GRADIENT, elementwise)                                                       \
    X(GELU_TANH, gelu_tanh, WK_FLOATS, WK_KEEPS, WK_GRADIENT, elementwise)

#define WK_BINARY_OPS(X)                                                                                               \
    X(ADD, add, WK_ANY_DTYPE, WK_KEEPS, WK_GRADIENT, elementwise)                                                      \
    X(SUB, sub, WK_NUMBERS, WK_KEEPS, WK_GRADIENT, elementwise)                                                        \
    X(MUL, mul, WK_ANY_DTYPE, WK_KEEPS, WK_GRADIENT, elementwise)                                                      \
    X(DIV, div, WK_ANY_DTYPE, WK_TO_FLOAT, WK_GRADIENT, elementwise)                                                   \
    X(MAXIMUM, maximum, WK_ANY_DTYPE, WK_KEEPS, WK_GRADIENT, elementwise)                                              \
    X(MINIMUM, minimum, WK_ANY_DTYPE, WK_KEEPS, WK_GRADIENT, elementwise)                                              \
    X(SWIGLU, swiglu, WK_FLOATS, WK_KEEPS, WK_GRADIENT, elementwise)

#define WK_PREDICATE_OPS(X)

#define WK_COMPARISON_OPS(X)

#define WK_ELEMENTWISE_OPS(X)                                                                                          \
    WK_UNARY_OPS(X)                                                                                                    \
    WK_BINARY_OPS(X) WK_PREDICATE_OPS(X) WK_COMPARISON_OPS(X) X(COPY, copy, WK_ANY_DTYPE, WK_KEEPS, WK_GRADIENT, copy) \
        X(FILL, fill, WK_ANY_DTYPE, WK_KEEPS, 0, fill)                                                                 \
            X(AFFINE, affine, WK_ANY_DTYPE, WK_TO_FLOAT, WK_GRADIENT, elementwise)

#define WK_ELEMENTWISE_COMPOSITES(X)

typedef union wk_elementwise_attributes {
    struct {
        float scale;
        float shift;
    } affine;
} wk_elementwise_attributes;

#endif
