// SGD, Adam and AdamW by PyTorch's formulas, with schedules, clipping and loss scaling. docs/training.md is the manual.
//
//     wk_optimizer *optimizer = wk_optimizer_new(module, WK_ADAMW, NULL);
//     wk_optimizer_set(optimizer, "*.weight", WK_SETTING_WEIGHT_DECAY, 0.1);
//     ...
//     wk_optimizer_backward(optimizer, loss);
//     wk_optimizer_step(optimizer, NULL);
//
// Settings and counts live on the device and nothing waits for it, so a step can be captured, and its graph follows the
// schedule and later calls of wk_optimizer_set. One thread at a time may use an optimizer.
#ifndef WICK_OPTIMIZER_H
#define WICK_OPTIMIZER_H

#include <wick/module.h>

typedef struct wk_optimizer wk_optimizer;

typedef enum wk_algorithm {
    WK_SGD = 0,
    WK_ADAM = 1,  // weight decay joins the gradient, as in SGD
    WK_ADAMW = 2, // weight decay shrinks the parameter
} wk_algorithm;

// A schedule multiplies the learning rate of step n, from 0. It gives (n + 1) / warmup_steps during the warm-up, and
// from then on, if decay_steps is positive:
typedef enum wk_decay {
    WK_DECAY_COSINE = 0, // half a cosine from 1 to decay_to over decay_steps, and then decay_to
    WK_DECAY_LINEAR = 1, // the same along a line
    WK_DECAY_STEP = 2,   // a further factor of decay_to after every decay_steps
} wk_decay;

// How a loss scale follows the gradients.
typedef struct wk_scaling_options {
    size_t size;
    double growth;    // its factor after `interval` finite steps in a row; 2 by default
    double backoff;   // its factor after an overflow; 0.5 by default
    int64_t interval; // 2000 by default, and at most 2^24
} wk_scaling_options;

typedef struct wk_optimizer_options {
    size_t size;
    double learning_rate; // 0.001 by default
    double weight_decay;  // none by default, for AdamW too

    double momentum; // SGD's. Unless it starts above zero, there is no memory for it.
    bool nesterov;

    double beta1;   // Adam's; 0.9 by default
    double beta2;   // 0.999 by default
    double epsilon; // 1e-8 by default

    int64_t warmup_steps;
    int64_t decay_steps;
    double decay_to;
    wk_decay decay;

    double max_grad_norm;  // if positive, gradients count as scaled down to this norm, taken over them all
    double max_grad_value; // if positive, each element then counts as clamped to this magnitude

    double loss_scale; // if positive, the first value of a dynamic loss scale, as f16 needs; 65536 is usual
    const wk_scaling_options *scaling;
} wk_optimizer_options;

// An optimizer of the module's parameters that require a gradient now. They are f32, f16 or bf16, in any layout, on one
// device; those in f16 and bf16 get an f32 master. It keeps its own references to them. NULL on failure.
WK_API wk_optimizer *wk_optimizer_new(const wk_module *module, wk_algorithm algorithm,
                                      const wk_optimizer_options *options);

// NULL is allowed.
WK_API void wk_optimizer_free(wk_optimizer *optimizer);

// What each parameter has its own value of. Most start as the option of their name.
typedef enum wk_setting {
    WK_SETTING_LEARNING_RATE = 0,
    WK_SETTING_WEIGHT_DECAY = 1,
    WK_SETTING_MOMENTUM = 2,
    WK_SETTING_DAMPENING = 3, // of the momentum; starts at 0
    WK_SETTING_NESTEROV = 4,  // 0 or 1
    WK_SETTING_BETA1 = 5,
    WK_SETTING_BETA2 = 6,
    WK_SETTING_EPSILON = 7,
    WK_SETTING_MAXIMIZE = 8, // 1 to climb the gradient; starts at 0
    WK_SETTING_MAX_GRAD_VALUE = 9,
    WK_SETTING_WARMUP_STEPS = 10,
    WK_SETTING_DECAY_STEPS = 11,
    WK_SETTING_DECAY_TO = 12,
    WK_SETTING_DECAY = 13,
} wk_setting;

// Changes a setting for the group of parameters that a pattern (module.h) picks. Here zero means zero.
WK_API wk_status wk_optimizer_set(wk_optimizer *optimizer, const char *pattern, wk_setting setting, double value);

// wk_backward of `loss`, which has one element, times the loss scale. Several calls before a step add up.
WK_API wk_status wk_optimizer_backward(wk_optimizer *optimizer, wk_tensor *loss);

typedef struct wk_step_options {
    size_t size;
    double gradient_factor; // multiplies the gradients before they are clipped, as to average several; 1 by default
    wk_tensor *loss_scale;  // from wk_loss_scale: one that the caller keeps, in place of the optimizer's own
    bool keep_gradients;
} wk_step_options;

// Updates, in place, the parameters that have a gradient, and then removes the gradients; it never changes them. With a
// loss scale or max_grad_norm, a step whose gradients' norm is not finite updates nothing, but counts for the schedule.
WK_API wk_status wk_optimizer_step(wk_optimizer *optimizer, const wk_step_options *options);

// Each is a tensor of rank 0 on the device, which every step overwrites.

// i64: how many steps there have been.
WK_API wk_tensor *wk_optimizer_steps(const wk_optimizer *optimizer);

// f32: the scheduled learning rate of the last step, for the first parameter that the pattern picks.
WK_API wk_tensor *wk_optimizer_rate(const wk_optimizer *optimizer, const char *pattern);

// f32: the norm of the last step's gradients before clipping, without the loss scale. It is measured only with a loss
// scale or max_grad_norm, which may be INFINITY, and is else 0.
WK_API wk_tensor *wk_optimizer_grad_norm(const wk_optimizer *optimizer);

// All that the next steps depend on, as the buffers of a module that the optimizer owns. docs/checkpoints.md lists
// them. Writing to them changes the optimizer.
WK_API const wk_module *wk_optimizer_state(const wk_optimizer *optimizer);

// The parts, for use on their own

// The 2-norm, f32 [], of all the gradients that `count` tensors on one device have. They are f32, f16 or bf16.
WK_API wk_tensor *wk_grad_norm(wk_tensor *const *parameters, int count);

// Scales those gradients in place so that their norm is at most `max_norm`, and returns what it was.
WK_API wk_tensor *wk_clip_grad_norm_(wk_tensor *const *parameters, int count, double max_norm);

// A loss scale is f32 [2]: the scale, and how many steps have been finite since it last changed.
WK_API wk_tensor *wk_loss_scale(wk_device *device, double initial);

// Moves it on by a step whose gradients had the f32 `norm`, in place, and returns it.
WK_API wk_tensor *wk_update_loss_scale_(wk_tensor *loss_scale, wk_tensor *norm, const wk_scaling_options *options);

#endif
