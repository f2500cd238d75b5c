// Normalization layers, on floats. Statistics are kept in f32 at least, and the result is rounded once. `weight` and
// `bias` may be NULL. They and the running statistics share one dtype: x's, or f32 for an x of f16 or bf16.
#ifndef WICK_NORMS_H
#define WICK_NORMS_H

#include <wick/tensor.h>

// x / sqrt(mean(x^2) + epsilon) * weight, over the last axis. `weight` is [width].
WK_API wk_tensor *wk_rms_norm(wk_tensor *x, wk_tensor *weight, double epsilon);

// (x - mean) / sqrt(variance + epsilon) * weight + bias, over the last axis. `weight` and `bias` are [width].
WK_API wk_tensor *wk_layer_norm(wk_tensor *x, wk_tensor *weight, wk_tensor *bias, double epsilon);

// wk_layer_norm of x + residual, which have one shape and dtype. The sum is not rounded to a half type.
WK_API wk_tensor *wk_add_layer_norm(wk_tensor *x, wk_tensor *residual, wk_tensor *weight, wk_tensor *bias,
                                    double epsilon);

// wk_layer_norm for x [batch, channels, ...], over each of `groups` runs of channels and all the later axes. `weight`
// and `bias` are [channels].
WK_API wk_tensor *wk_group_norm(wk_tensor *x, int64_t groups, wk_tensor *weight, wk_tensor *bias, double epsilon);

// The same for each channel of x [batch, channels, ...]; the other tensors are [channels]. With `training` it uses the
// batch's own statistics, and moves the running ones, unless NULL, toward them by `momentum`, in place. That
// needs more than one value for each channel, and the running variance takes the unbiased estimate.
WK_API wk_tensor *wk_batch_norm(wk_tensor *x, wk_tensor *running_mean, wk_tensor *running_variance, wk_tensor *weight,
                                wk_tensor *bias, bool training, double momentum, double epsilon);

#endif
