// The rows of the reductions and norms, and the forms of their operands. A "line" is the elements of x that differ only
// along `axes`; none is empty. "Real" is f64 for an x of f64, else f32.
//
//   SUM ... ARGMIN  x, any layout -> out, one element for each line. ARGMAX and ARGMIN have one axis at most.
//   MOMENTS         x, any layout -> out real [3, lines]: the variances; the means; and what rounding took from those.
//   CUMSUM, SOFTMAX, LOG_SOFTMAX
//                   x, any layout, with one axis at most -> out, shaped like x.
//   RMS_NORM        x as rows; (weight [width], contiguous) -> out, rounded once.
//   LAYER_NORM      x as rows; (weight); (bias) -> out, rounded once. For a back end that accepts it, (residual) is
//                   first added in f32; then it and x are contiguous and alike.
//   CHANNEL_NORM    x [batch, channels, width]; (weight [channels]); (bias); variances, means, (drifts) real [count]
//                   -> out. All are contiguous. Row r of x takes statistic r / `group` % count.
//
// A norm's weight and bias share a dtype, which is x's or real.
#ifndef WICK_CORE_OPS_REDUCE_H
#define WICK_CORE_OPS_REDUCE_H

#include <wick/tensor.h>

#define WK_REDUCE_OPS(X)                                                                                               \
    X(SUM, sum, WK_ANY_DTYPE, WK_TO_WIDE, WK_GRADIENT, reduce)                                                         \
    X(PROD, prod, WK_ANY_DTYPE, WK_TO_WIDE, WK_GRADIENT, reduce)                                                       \
    X(MAX, max, WK_ANY_DTYPE, WK_KEEPS, WK_GRADIENT, reduce)                                                           \
    X(MIN, min, WK_ANY_DTYPE, WK_KEEPS, WK_GRADIENT, reduce)                                                           \
    X(ANY, any, WK_ANY_DTYPE, WK_TO_BOOL, 0, reduce)                                                                   \
    X(ALL, all, WK_ANY_DTYPE, WK_TO_BOOL, 0, reduce)                                                                   \
    X(MEAN, mean, WK_REALS, WK_KEEPS, WK_GRADIENT, reduce)                                                             \
    X(VAR, var, WK_REALS, WK_KEEPS, WK_GRADIENT, reduce)                                                               \
    X(STD, std, WK_REALS, WK_KEEPS, WK_GRADIENT, reduce)                                                               \
    X(LOGSUMEXP, logsumexp, WK_ANY_DTYPE, WK_TO_FLOAT, WK_GRADIENT, reduce)                                            \
    X(NORM, norm, WK_REALS, WK_KEEPS, WK_GRADIENT, reduce)                                                             \
    X(ARGMAX, argmax, WK_NUMBERS, WK_TO_INDEX, 0, reduce)                                                              \
    X(ARGMIN, argmin, WK_NUMBERS, WK_TO_INDEX, 0, reduce)                                                              \
    X(MOMENTS, moments, WK_REALS, WK_KEEPS, WK_INTERNAL, reduce)                                                       \
    X(CUMSUM, cumsum, WK_ANY_DTYPE, WK_TO_WIDE, WK_GRADIENT, cumsum)                                                   \
    X(SOFTMAX, softmax, WK_REALS, WK_KEEPS, WK_GRADIENT, softmax)                                                      \
    X(LOG_SOFTMAX, log_softmax, WK_REALS, WK_KEEPS, WK_GRADIENT, softmax)                                              \
    X(RMS_NORM, rms_norm, WK_REALS, WK_KEEPS, WK_GRADIENT, row_norm)                                                   \
    X(LAYER_NORM, layer_norm, WK_REALS, WK_KEEPS, WK_GRADIENT, row_norm)                                               \
    X(CHANNEL_NORM, channel_norm, WK_REALS, WK_KEEPS, WK_INTERNAL, channel_norm)

#define WK_REDUCE_COMPOSITES(X)                                                                                        \
    X(GROUP_NORM, group_norm, WK_REALS, WK_KEEPS, WK_GRADIENT, )                                                       \
    X(BATCH_NORM, batch_norm, WK_REALS, WK_KEEPS, WK_GRADIENT, )

// The norms' inputs.
enum { WK_NORM_X, WK_NORM_WEIGHT, WK_NORM_BIAS, WK_NORM_VARIANCES, WK_NORM_MEANS, WK_NORM_DRIFTS };
enum { WK_NORM_RESIDUAL = WK_NORM_BIAS + 1 };

typedef struct wk_reduce_attributes {
    union {
        unsigned axes; // a bit for each
        int64_t group; // CHANNEL_NORM
    };
    union {
        double divisor; // MEAN, VAR, STD, MOMENTS
        double order;   // NORM
        double epsilon;
    };
} wk_reduce_attributes;

#endif
