// The rows of the ops that create and rearrange tensors, and the forms of their operands.
//
//   ARANGE, LINSPACE   -> out [count]. Element i is start + i step, or from `turn` on, stop - (count - 1 - i) step.
//                      For integers, start and step are whole, `turn` is the count, and the values wrap.
//   ONE_HOT            ids i64 [count], contiguous -> out i64 [count, classes].
//   FLIP, ROLL, PAD,   x -> out, of one rank, at least 1. x has any strides and is not empty. Along each axis, entry i
//   TRIL, TRIU         comes from entry i - before of x, and the axis's rule says what happens where x has none. No
//                      entry wraps or reflects more than once. With `banded`, an element whose column less its row is
//                      not from `lowest` to `highest` is also filled.
//   UNIFORM, NORMAL,   -> out; generator i64 [2], in place, with any stride. RANDINT gives integers or bool.
//   RANDINT            gpu/kernels/random_stream.h defines the values.
#ifndef WICK_CORE_OPS_SHAPE_H
#define WICK_CORE_OPS_SHAPE_H

#include <wick/tensor.h>

#define WK_SHAPE_OPS(X)                                                                                                \
    X(ARANGE, arange, WK_NUMBERS, WK_KEEPS, 0, sequence)                                                               \
    X(LINSPACE, linspace, WK_NUMBERS, WK_KEEPS, 0, sequence)                                                           \
    X(ONE_HOT, one_hot, 1 << WK_I32 | 1 << WK_I64, WK_TO_INDEX, WK_CHECKS_INDICES, one_hot)                            \
    X(TRIL, tril, WK_ANY_DTYPE, WK_KEEPS, WK_GRADIENT, remap)                                                          \
    X(TRIU, triu, WK_ANY_DTYPE, WK_KEEPS, WK_GRADIENT, remap)                                                          \
    X(FLIP, flip, WK_ANY_DTYPE, WK_KEEPS, WK_GRADIENT, remap)                                                          \
    X(ROLL, roll, WK_ANY_DTYPE, WK_KEEPS, WK_GRADIENT, remap)                                                          \
    X(PAD, pad, WK_ANY_DTYPE, WK_KEEPS, WK_GRADIENT, remap)                                                            \
    X(UNIFORM, uniform, WK_REALS, WK_KEEPS, 0, draw)                                                                   \
    X(NORMAL, normal, WK_REALS, WK_KEEPS, 0, draw)                                                                     \
    X(RANDINT, randint, WK_ANY_DTYPE, WK_KEEPS, 0, draw)

#define WK_SHAPE_COMPOSITES(X)                                                                                         \
    X(EMPTY, empty, WK_ANY_DTYPE, WK_KEEPS, 0)                                                                         \
    X(ZEROS, zeros, WK_ANY_DTYPE, WK_KEEPS, 0)                                                                         \
    X(ONES, ones, WK_ANY_DTYPE, WK_KEEPS, 0)                                                                           \
    X(FULL, full, WK_ANY_DTYPE, WK_KEEPS, 0)                                                                           \
    X(EYE, eye, WK_ANY_DTYPE, WK_KEEPS, 0)                                                                             \
    X(RESHAPE, reshape, WK_ANY_DTYPE, WK_KEEPS, WK_GRADIENT)                                                           \
    X(FLATTEN, flatten, WK_ANY_DTYPE, WK_KEEPS, WK_GRADIENT)                                                           \
    X(SQUEEZE, squeeze, WK_ANY_DTYPE, WK_KEEPS, WK_GRADIENT)                                                           \
    X(UNSQUEEZE, unsqueeze, WK_ANY_DTYPE, WK_KEEPS, WK_GRADIENT)                                                       \
    X(TRANSPOSE, transpose, WK_ANY_DTYPE, WK_KEEPS, WK_GRADIENT)                                                       \
    X(PERMUTE, permute, WK_ANY_DTYPE, WK_KEEPS, WK_GRADIENT)                                                           \
    X(EXPAND, expand, WK_ANY_DTYPE, WK_KEEPS, WK_GRADIENT)                                                             \
    X(NARROW, narrow, WK_ANY_DTYPE, WK_KEEPS, WK_GRADIENT)                                                             \
    X(SLICE, slice, WK_ANY_DTYPE, WK_KEEPS, WK_GRADIENT)                                                               \
    X(SELECT, select, WK_ANY_DTYPE, WK_KEEPS, WK_GRADIENT)                                                             \
    X(UNFOLD, unfold, WK_ANY_DTYPE, WK_KEEPS, WK_GRADIENT)                                                             \
    X(AS_STRIDED, as_strided, WK_ANY_DTYPE, WK_KEEPS, WK_GRADIENT)                                                     \
    X(SPLIT, split, WK_ANY_DTYPE, WK_KEEPS, WK_GRADIENT)                                                               \
    X(CAT, cat, WK_ANY_DTYPE, WK_KEEPS, WK_GRADIENT)                                                                   \
    X(STACK, stack, WK_ANY_DTYPE, WK_KEEPS, WK_GRADIENT)                                                               \
    X(REPEAT, repeat, WK_ANY_DTYPE, WK_KEEPS, WK_GRADIENT)                                                             \
    X(CONTIGUOUS, contiguous, WK_ANY_DTYPE, WK_KEEPS, WK_GRADIENT)                                                     \
    X(CLONE, clone, WK_ANY_DTYPE, WK_KEEPS, WK_GRADIENT)                                                               \
    X(CAST, cast, WK_ANY_DTYPE, WK_KEEPS, WK_GRADIENT)                                                                 \
    X(TO, to, WK_ANY_DTYPE, WK_KEEPS, WK_GRADIENT)

typedef struct wk_remap_attributes {
    int64_t before[WK_MAX_RANK];
    uint8_t rules[WK_MAX_RANK]; // from gpu/kernels/shape_parameters.h
    uint64_t fill;              // in its low bytes
    bool banded;
    int64_t lowest;
    int64_t highest;
} wk_remap_attributes;

typedef union wk_shape_attributes {
    struct {
        double start;
        double stop;
        double step;
        int64_t turn;
    } sequence;
    wk_remap_attributes remap;
    // A value is shift + scale times a standard one, and a uniform one is then held from `lowest` to `highest`. Each is
    // the bits of an f32, of an f64 if that is the dtype, or for RANDINT of an integer.
    struct {
        uint64_t scale;
        uint64_t shift;
        uint64_t lowest;
        uint64_t highest;
    } draw;
} wk_shape_attributes;

#endif
