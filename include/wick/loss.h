// Losses, on floats, with PyTorch's meaning. None waits for the device. Sums are kept in f32 at least, and the result
// is rounded once. docs/losses.md has the formulas.
#ifndef WICK_LOSS_H
#define WICK_LOSS_H

#include <wick/tensor.h>

// The first two give a scalar. The mean of nothing is NaN.
typedef enum wk_reduction {
    WK_REDUCE_MEAN = 0,
    WK_REDUCE_SUM = 1,
    WK_REDUCE_NONE = 2,
} wk_reduction;

// `input` and `target` broadcast together, and their dtypes promote. `delta` is positive, and `beta` not negative.
WK_API wk_tensor *wk_mse_loss(wk_tensor *input, wk_tensor *target, wk_reduction reduction);
WK_API wk_tensor *wk_l1_loss(wk_tensor *input, wk_tensor *target, wk_reduction reduction);
WK_API wk_tensor *wk_huber_loss(wk_tensor *input, wk_tensor *target, double delta, wk_reduction reduction);
WK_API wk_tensor *wk_smooth_l1_loss(wk_tensor *input, wk_tensor *target, double beta, wk_reduction reduction);

// `target` has the first operand's shape, to which the weights broadcast; they may be NULL. `weight` scales each loss,
// and `positive_weight` the part of it that is for a target of 1. A probability outside 0 to 1 gives NaN.
WK_API wk_tensor *wk_binary_cross_entropy(wk_tensor *probabilities, wk_tensor *target, wk_tensor *weight,
                                          wk_reduction reduction);
WK_API wk_tensor *wk_binary_cross_entropy_with_logits(wk_tensor *logits, wk_tensor *target, wk_tensor *weight,
                                                      wk_tensor *positive_weight, wk_reduction reduction);

enum { WK_IGNORE_INDEX = -100 };

typedef struct wk_class_loss_options {
    size_t size;
    wk_tensor *weight;      // floats [classes]. With indices for targets, it cannot require a gradient.
    double label_smoothing; // from 0 to 1; for wk_cross_entropy

    // A target that equals WK_IGNORE_INDEX, or this if `has_ignore_index`, adds nothing to the loss or the gradient.
    int64_t ignore_index;
    bool has_ignore_index;

    bool f32_result; // for an input of f16 or bf16
    wk_reduction reduction;
} wk_class_loss_options;

// The input is [classes] or [batch, classes, ...]. `targets` are i64 or i32 indices, in its shape without the classes;
// one out of range is an error, as in indexing.h. Their mean is weighted, and leaves out those that are ignored.
//
// For wk_cross_entropy they may instead be probabilities, in the input's own shape.
WK_API wk_tensor *wk_cross_entropy(wk_tensor *logits, wk_tensor *targets, const wk_class_loss_options *options);
WK_API wk_tensor *wk_nll_loss(wk_tensor *log_probabilities, wk_tensor *targets, const wk_class_loss_options *options);

#endif
