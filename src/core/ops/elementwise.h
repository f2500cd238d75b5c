// The rows of the elementwise ops and copies, and the forms of their operands.
//
//   elementwise     (a), (b), (c) -> out, of one shape and any strides; an input's may be 0. Of the first `arity`
//                   inputs, each NULL one has its value in the attributes. An input may be the very view that out is.
//                   Inputs have the attributes' dtype, and so has out unless the row gives bool. WHERE's c, the
//                   condition, is bool. Kernels take bool for u8, so no op gets it that could then go beyond 1.
//   COPY            x -> out, of one shape. Both have any strides and any dtype.
//   FILL            -> out, with any strides, every element the low bytes of `bits`.
//   CHAIN           Several of these as one call, which fusion makes. See core/chain.h.
#ifndef WICK_CORE_OPS_ELEMENTWISE_H
#define WICK_CORE_OPS_ELEMENTWISE_H

#include <wick/tensor.h>

// Each row of the first four lists also gives a public entry point and its Python binding, and in the first two an
// in-place form. Predicates take one operand and comparisons two; both give bool.
#define WK_UNARY_OPS(X)                                                                                                \
    X(NEG, neg, WK_NUMBERS, WK_KEEPS, WK_GRADIENT, elementwise)                                                        \
    X(ABS, abs, WK_NUMBERS, WK_KEEPS, WK_GRADIENT, elementwise)                                                        \
    X(SIGN, sign, WK_ANY_DTYPE, WK_KEEPS, WK_GRADIENT, elementwise)                                                    \
    X(SQUARE, square, WK_NUMBERS, WK_KEEPS, WK_GRADIENT, elementwise)                                                  \
    X(FLOOR, floor, WK_NUMBERS, WK_KEEPS, WK_GRADIENT, elementwise)                                                    \
    X(CEIL, ceil, WK_NUMBERS, WK_KEEPS, WK_GRADIENT, elementwise)                                                      \
    X(ROUND, round, WK_NUMBERS, WK_KEEPS, WK_GRADIENT, elementwise)                                                    \
    X(TRUNC, trunc, WK_NUMBERS, WK_KEEPS, WK_GRADIENT, elementwise)                                                    \
    X(RELU, relu, WK_NUMBERS, WK_KEEPS, WK_GRADIENT, elementwise)                                                      \
    X(RECIPROCAL, reciprocal, WK_ANY_DTYPE, WK_TO_FLOAT, WK_GRADIENT, elementwise)                                     \
    X(SQRT, sqrt, WK_ANY_DTYPE, WK_TO_FLOAT, WK_GRADIENT, elementwise)                                                 \
    X(RSQRT, rsqrt, WK_ANY_DTYPE, WK_TO_FLOAT, WK_GRADIENT, elementwise)                                               \
    X(EXP, exp, WK_ANY_DTYPE, WK_TO_FLOAT, WK_GRADIENT, elementwise)                                                   \
    X(EXPM1, expm1, WK_ANY_DTYPE, WK_TO_FLOAT, WK_GRADIENT, elementwise)                                               \
    X(LOG, log, WK_ANY_DTYPE, WK_TO_FLOAT, WK_GRADIENT, elementwise)                                                   \
    X(LOG1P, log1p, WK_ANY_DTYPE, WK_TO_FLOAT, WK_GRADIENT, elementwise)                                               \
    X(SIN, sin, WK_ANY_DTYPE, WK_TO_FLOAT, WK_GRADIENT, elementwise)                                                   \
    X(COS, cos, WK_ANY_DTYPE, WK_TO_FLOAT, WK_GRADIENT, elementwise)                                                   \
    X(TANH, tanh, WK_ANY_DTYPE, WK_TO_FLOAT, WK_GRADIENT, elementwise)                                                 \
    X(ERF, erf, WK_ANY_DTYPE, WK_TO_FLOAT, WK_GRADIENT, elementwise)                                                   \
    X(SIGMOID, sigmoid, WK_ANY_DTYPE, WK_TO_FLOAT, WK_GRADIENT, elementwise)                                           \
    X(SILU, silu, WK_REALS, WK_KEEPS, WK_GRADIENT, elementwise)                                                        \
    X(GELU, gelu, WK_REALS, WK_KEEPS, WK_GRADIENT, elementwise)                                                        \
    X(GELU_TANH, gelu_tanh, WK_REALS, WK_KEEPS, WK_GRADIENT, elementwise)                                              \
    X(BITWISE_NOT, bitwise_not, WK_INTEGERS | 1 << WK_BOOL, WK_KEEPS, 0, elementwise)

#define WK_BINARY_OPS(X)                                                                                               \
    X(ADD, add, WK_ANY_DTYPE, WK_KEEPS, WK_GRADIENT, elementwise)                                                      \
    X(SUB, sub, WK_NUMBERS, WK_KEEPS, WK_GRADIENT, elementwise)                                                        \
    X(MUL, mul, WK_ANY_DTYPE, WK_KEEPS, WK_GRADIENT, elementwise)                                                      \
    X(DIV, div, WK_ANY_DTYPE, WK_TO_FLOAT, WK_GRADIENT, elementwise)                                                   \
    X(FLOOR_DIVIDE, floor_divide, WK_NUMBERS, WK_KEEPS, WK_CHECKS_INDICES, elementwise)                                \
    X(REMAINDER, remainder, WK_NUMBERS, WK_KEEPS, WK_GRADIENT | WK_CHECKS_INDICES, elementwise)                        \
    X(POW, pow, WK_NUMBERS, WK_KEEPS, WK_GRADIENT, elementwise)                                                        \
    X(MAXIMUM, maximum, WK_ANY_DTYPE, WK_KEEPS, WK_GRADIENT, elementwise)                                              \
    X(MINIMUM, minimum, WK_ANY_DTYPE, WK_KEEPS, WK_GRADIENT, elementwise)                                              \
    X(SWIGLU, swiglu, WK_REALS, WK_KEEPS, WK_GRADIENT, elementwise)                                                    \
    X(GEGLU, geglu, WK_REALS, WK_KEEPS, WK_GRADIENT, elementwise)                                                      \
    X(GEGLU_TANH, geglu_tanh, WK_REALS, WK_KEEPS, WK_GRADIENT, elementwise)                                            \
    X(BITWISE_AND, bitwise_and, WK_INTEGERS | 1 << WK_BOOL, WK_KEEPS, 0, elementwise)                                  \
    X(BITWISE_OR, bitwise_or, WK_INTEGERS | 1 << WK_BOOL, WK_KEEPS, 0, elementwise)                                    \
    X(BITWISE_XOR, bitwise_xor, WK_INTEGERS | 1 << WK_BOOL, WK_KEEPS, 0, elementwise)

// Derivatives, for the ops above that have no rule of their own in autograd/rules. For each operand a row says which of
// the operands and the result (A, B, Y) must be saved, and makes a new tensor from those (a, b, y).
#define WK_DERIVATIVES(X)                                                                                              \
    X(ABS, A, wk_sign(a), 0, NULL)                                                                                     \
    X(SQUARE, A, wk_add(a, a), 0, NULL)                                                                                \
    X(RECIPROCAL, Y, wk_neg_(wk_square(y)), 0, NULL)                                                                   \
    X(RSQRT, Y, wk_affine_(wk_pow(y, wk_integer(3)), -0.5, 0), 0, NULL)                                                \
    X(EXPM1, Y, wk_affine(y, 1, 1), 0, NULL)                                                                           \
    X(SIN, A, wk_cos(a), 0, NULL)                                                                                      \
    X(COS, A, wk_neg_(wk_sin(a)), 0, NULL)                                                                             \
    X(ERF, A, wk_affine_(wk_exp_(wk_neg_(wk_square(wk_widened(a)))), M_2_SQRTPI, 0), 0, NULL)                          \
    X(REMAINDER, 0, wk_integer(1), A | B, wk_neg_(wk_floor_divide(a, b)))

#define WK_PREDICATE_OPS(X)                                                                                            \
    X(ISNAN, isnan, WK_ANY_DTYPE, WK_TO_BOOL, 0, elementwise)                                                          \
    X(ISINF, isinf, WK_ANY_DTYPE, WK_TO_BOOL, 0, elementwise)                                                          \
    X(ISFINITE, isfinite, WK_ANY_DTYPE, WK_TO_BOOL, 0, elementwise)                                                    \
    X(LOGICAL_NOT, logical_not, WK_ANY_DTYPE, WK_TO_BOOL, 0, elementwise)

#define WK_COMPARISON_OPS(X)                                                                                           \
    X(EQ, eq, WK_ANY_DTYPE, WK_TO_BOOL, 0, elementwise)                                                                \
    X(NE, ne, WK_ANY_DTYPE, WK_TO_BOOL, 0, elementwise)                                                                \
    X(LT, lt, WK_ANY_DTYPE, WK_TO_BOOL, 0, elementwise)                                                                \
    X(LE, le, WK_ANY_DTYPE, WK_TO_BOOL, 0, elementwise)                                                                \
    X(GT, gt, WK_ANY_DTYPE, WK_TO_BOOL, 0, elementwise)                                                                \
    X(GE, ge, WK_ANY_DTYPE, WK_TO_BOOL, 0, elementwise)                                                                \
    X(LOGICAL_AND, logical_and, WK_ANY_DTYPE, WK_TO_BOOL, 0, elementwise)                                              \
    X(LOGICAL_OR, logical_or, WK_ANY_DTYPE, WK_TO_BOOL, 0, elementwise)                                                \
    X(LOGICAL_XOR, logical_xor, WK_ANY_DTYPE, WK_TO_BOOL, 0, elementwise)

// These have entry points of their own, or none. A plain argument, such as a slope, is an operand that goes by value.
#define WK_OTHER_ELEMENTWISE_OPS(X)                                                                                    \
    X(AFFINE, affine, WK_ANY_DTYPE, WK_TO_FLOAT, WK_GRADIENT, elementwise)                                             \
    X(LEAKY_RELU, leaky_relu, WK_REALS, WK_KEEPS, WK_GRADIENT, elementwise)                                            \
    X(ELU, elu, WK_REALS, WK_KEEPS, WK_GRADIENT, elementwise)                                                          \
    X(SOFTPLUS, softplus, WK_REALS, WK_KEEPS, WK_GRADIENT, elementwise)                                                \
    X(CLAMP, clamp, WK_ANY_DTYPE, WK_KEEPS, WK_GRADIENT, elementwise)                                                  \
    X(WHERE, where, WK_ANY_DTYPE, WK_KEEPS, WK_GRADIENT, elementwise)                                                  \
    X(CUBE, cube, WK_NUMBERS, WK_KEEPS, WK_INTERNAL, elementwise)                                                      \
    X(INVERSE_SQUARE, inverse_square, WK_REALS, WK_KEEPS, WK_INTERNAL, elementwise)

// The activations' gradients take that of the result, then the result (relu, sigmoid, tanh) or else the input, and then
// any plain argument.
#define WK_SLOPE_OPS(X)                                                                                                \
    X(RELU_GRADIENT, relu_gradient, WK_REALS, WK_KEEPS, WK_INTERNAL, elementwise)                                      \
    X(LEAKY_RELU_GRADIENT, leaky_relu_gradient, WK_REALS, WK_KEEPS, WK_INTERNAL, elementwise)                          \
    X(ELU_GRADIENT, elu_gradient, WK_REALS, WK_KEEPS, WK_INTERNAL, elementwise)                                        \
    X(SIGMOID_GRADIENT, sigmoid_gradient, WK_REALS, WK_KEEPS, WK_INTERNAL, elementwise)                                \
    X(TANH_GRADIENT, tanh_gradient, WK_REALS, WK_KEEPS, WK_INTERNAL, elementwise)                                      \
    X(SILU_GRADIENT, silu_gradient, WK_REALS, WK_KEEPS, WK_INTERNAL, elementwise)                                      \
    X(GELU_GRADIENT, gelu_gradient, WK_REALS, WK_KEEPS, WK_INTERNAL, elementwise)                                      \
    X(GELU_TANH_GRADIENT, gelu_tanh_gradient, WK_REALS, WK_KEEPS, WK_INTERNAL, elementwise)

#define WK_COPY_OPS(X)                                                                                                 \
    X(COPY, copy, WK_ANY_DTYPE, WK_KEEPS, WK_GRADIENT, copy)                                                           \
    X(FILL, fill, WK_ANY_DTYPE, WK_KEEPS, WK_INTERNAL, fill)

// The ops that each back end has a formula for.
#define WK_FORMULA_OPS(X)                                                                                              \
    WK_UNARY_OPS(X)                                                                                                    \
    WK_BINARY_OPS(X) WK_PREDICATE_OPS(X) WK_COMPARISON_OPS(X) WK_OTHER_ELEMENTWISE_OPS(X) WK_SLOPE_OPS(X)

#define WK_ELEMENTWISE_OPS(X)                                                                                          \
    WK_FORMULA_OPS(X) WK_COPY_OPS(X) X(CHAIN, chain, WK_ANY_DTYPE, WK_KEEPS, WK_INTERNAL, chain)

#define WK_ELEMENTWISE_COMPOSITES(X) X(MASKED_FILL, masked_fill, WK_ANY_DTYPE, WK_KEEPS, WK_GRADIENT, )

enum { WK_MAX_ARITY = 3, WK_WHERE_CONDITION = 2 };

typedef struct wk_elementwise_attributes {
    uint64_t values[WK_MAX_ARITY]; // the bits of an f32 for f16, bf16 and f32, of an f64 for f64, else of an i64
    wk_dtype dtype;
    uint8_t arity;
    bool in_place; // for the name in a fault's message
} wk_elementwise_attributes;

enum { WK_CHAIN_INPUTS = 16, WK_CHAIN_OUTPUTS = 8 };

struct wk_view;

typedef struct wk_chain_attributes {
    struct wk_chain *steps;                // the graph's
    const struct wk_view *const *operands; // all the inputs and outputs, of which the call itself has only the first
} wk_chain_attributes;

#endif
