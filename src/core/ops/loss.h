// The rows of the losses and of dropout, and the forms of their operands. "Real" is f64 for an x of f64, else f32.
//
//   PAIR_LOSS            x, targets [count], contiguous -> out [count], or with `reduces` their sum, as a scalar.
//   PAIR_LOSS_GRADIENT   the same two; the gradient of that out, contiguous -> x's.
//   CLASS_LOSS           x as rows, at most INT32_MAX wide; targets i64 [rows], contiguous; (weights real [width],
//                        contiguous) -> out [rows] or a scalar, real or of x's dtype; records real [rows + 1, 2].
//                        A row's record is its largest element, and the factor that makes exp(x - largest) the
//                        softmax's part of its gradient. If the op `averages`, the last one starts with the divisor.
//   CLASS_LOSS_GRADIENT  the same three; the gradient of that out, contiguous; records -> x's, as rows, each of which
//                        starts as far into WK_SECTOR_BYTES as x's does. It may be x itself.
//   DROPOUT              x [count], contiguous; a generator, contiguous, which stays as it is -> out; (a generator with
//                        any stride, in place, which gets the counter that follows the draw).
#ifndef WICK_CORE_OPS_LOSS_H
#define WICK_CORE_OPS_LOSS_H

#include <wick/tensor.h>

#define WK_LOSS_OPS(X)                                                                                                 \
    X(PAIR_LOSS, pair_loss, WK_REALS, WK_KEEPS, WK_INTERNAL, pair_loss)                                                \
    X(PAIR_LOSS_GRADIENT, pair_loss_gradient, WK_REALS, WK_KEEPS, WK_INTERNAL, pair_loss_gradient)                     \
    X(CLASS_LOSS, class_loss, WK_REALS, WK_KEEPS, WK_CHECKS_INDICES | WK_INTERNAL, class_loss)                         \
    X(CLASS_LOSS_GRADIENT, class_loss_gradient, WK_REALS, WK_KEEPS, WK_INTERNAL, class_loss_gradient)                  \
    X(DROPOUT, dropout, WK_REALS, WK_KEEPS, WK_GRADIENT, dropout)

#define WK_LOSS_COMPOSITES(X)                                                                                          \
    X(MSE_LOSS, mse_loss, WK_REALS, WK_KEEPS, WK_GRADIENT, )                                                           \
    X(L1_LOSS, l1_loss, WK_REALS, WK_KEEPS, WK_GRADIENT, )                                                             \
    X(HUBER_LOSS, huber_loss, WK_REALS, WK_KEEPS, WK_GRADIENT, )                                                       \
    X(SMOOTH_L1_LOSS, smooth_l1_loss, WK_REALS, WK_KEEPS, WK_GRADIENT, )                                               \
    X(BINARY_CROSS_ENTROPY, binary_cross_entropy, WK_REALS, WK_KEEPS, WK_GRADIENT, )                                   \
    X(BINARY_CROSS_ENTROPY_WITH_LOGITS, binary_cross_entropy_with_logits, WK_REALS, WK_KEEPS, WK_GRADIENT, )           \
    X(CROSS_ENTROPY, cross_entropy, WK_REALS, WK_KEEPS, WK_GRADIENT, )                                                 \
    X(NLL_LOSS, nll_loss, WK_REALS, WK_KEEPS, WK_GRADIENT, )

// The losses' inputs.
enum { WK_LOSS_X, WK_LOSS_TARGETS, WK_LOSS_WEIGHTS, WK_LOSS_GRADIENT, WK_LOSS_RECORDS };

typedef union wk_loss_attributes {
    struct {
        int kind; // from gpu/kernels/loss_parameters.h
        bool reduces;
        double delta;
        double scale; // of each loss
    } pairs;
    struct {
        bool logits; // else x holds log-probabilities, and there is no smoothing
        bool reduces;
        bool averages;
        double smoothing;
        int64_t ignored;
    } classes;
    struct {
        uint32_t threshold; // an element is kept if the top 24 bits of its word of the stream reach this
        double scale;
    } dropout;
} wk_loss_attributes;

#endif
