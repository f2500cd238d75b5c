// Gradients by reverse-mode differentiation, with PyTorch's meaning. docs/autograd.md is the manual.
//
//     wk_requires_grad_(weight, true);
//     wk_tensor *loss = wk_mean(wk_square(wk_sub(wk_linear(x, weight, NULL), y)), WK_ALL_AXES, false);
//     wk_backward(loss, NULL);
//     wk_tensor *gradient = wk_grad(weight);
//
// An op that meets a tensor that requires a gradient is recorded, and its floating result requires one too. The record
// lives as long as that result, or any made from it. Nothing here waits for the device, and all of it can be captured.
#ifndef WICK_AUTOGRAD_H
#define WICK_AUTOGRAD_H

#include <wick/tensor.h>

// Turns recording on or off for this thread, and returns the setting that held before. It starts on.
WK_API bool wk_set_grad_enabled(bool enabled);
WK_API bool wk_is_grad_enabled(void);

// Says whether a leaf, which must be of floats, gets a gradient, and returns it as an in-place op does.
WK_API wk_tensor *wk_requires_grad_(wk_tensor *tensor, bool requires_grad);
WK_API bool wk_requires_grad(const wk_tensor *tensor);

// A leaf is any tensor but the result of a recorded op.
WK_API bool wk_is_leaf(const wk_tensor *tensor);

// The name of the recorded op that made the tensor, or NULL for a leaf. It holds until the tensor changes or dies.
WK_API const char *wk_grad_fn(const wk_tensor *tensor);

// A leaf over the same memory, which requires no gradient.
WK_API wk_tensor *wk_detach(wk_tensor *tensor);

// Makes the tensor itself such a leaf, and returns it.
WK_API wk_tensor *wk_detach_(wk_tensor *tensor);

// Makes a leaf show the memory of `data`, with its dtype, shape and device. It keeps its gradient, and whether it
// requires one. Earlier views and graphs keep the old memory. No other thread may be using the tensor.
WK_API wk_status wk_set_data(wk_tensor *tensor, wk_tensor *data);

// The gradient that wk_backward has left, with the tensor's shape, dtype and device; an error tensor if there is none.
// It is no copy: the next wk_backward adds to it in place, and the caller may change it in place too.
WK_API wk_tensor *wk_grad(wk_tensor *tensor);
WK_API bool wk_has_grad(const wk_tensor *tensor);

// Makes the memory of `gradient` the tensor's gradient, or with NULL removes that.
WK_API wk_status wk_set_grad(wk_tensor *tensor, wk_tensor *gradient);

// Has wk_backward leave a gradient in a tensor that is not a leaf.
WK_API wk_status wk_retain_grad(wk_tensor *tensor);

// Called in wk_backward as soon as a leaf's gradient is complete, while earlier ops have yet to be differentiated. It
// runs inside a scope with recording off, and may change `gradient`, the leaf's own, in place. A failure ends the walk.
typedef wk_status (*wk_grad_hook)(void *context, wk_tensor *gradient);

// Adds a hook, after any others, to a leaf that requires a gradient. `release(context)`, unless NULL, is called exactly
// once, on any thread: when the hook is removed, when the leaf dies, or at once if this fails.
WK_API wk_status wk_add_grad_hook(wk_tensor *tensor, wk_grad_hook hook, void *context, void (*release)(void *context));
WK_API wk_status wk_remove_grad_hook(wk_tensor *tensor, wk_grad_hook hook, void *context);

// Called with the whole of a tensor's gradient in one walk, before that goes any further. It runs inside a scope with
// recording off, and returns the gradient to use, in the same shape; or an error tensor, which ends the walk. That may
// be `gradient` itself, which it may change in place.
typedef wk_tensor *(*wk_grad_filter)(void *context, wk_tensor *gradient);

// Adds a filter, after any others, to a tensor that requires a gradient. A leaf's lasts as a hook does. Any other is
// for the tensor's present value, even if it is then changed in place or dies, and is freed as what an op saves is.
WK_API wk_status wk_add_grad_filter(wk_tensor *tensor, wk_grad_filter filter, void *context,
                                    void (*release)(void *context));
WK_API wk_status wk_remove_grad_filter(wk_tensor *tensor, wk_grad_filter filter, void *context);

typedef struct wk_backward_options {
    size_t size;
    wk_tensor *gradient; // of `output`, in its shape; may be left out if that has one element
    bool retain_graph;   // keep what the ops saved, so that they can be differentiated again
    bool allow_unused;   // wk_gradients gives NULL, and does not fail, for an input that `output` does not depend on

    // If there are any, wk_backward adds to the gradients of these alone, which need not be leaves.
    int input_count;
    wk_tensor *const *inputs;
} wk_backward_options;

// Adds the gradient of `output` to that of every leaf that it depends on, and frees what the ops saved as it goes. It
// fails if that was freed before, or has been changed in place: before it changes anything, unless only wk_recompute's
// second run can tell. Gradients are not themselves differentiable.
WK_API wk_status wk_backward(wk_tensor *output, const wk_backward_options *options);

// Fills `gradients` with those of `output` for `count` inputs, which need not be leaves, and changes no tensor's own.
// Only the ops between the inputs and the output are differentiated. On failure the gradients are error tensors.
WK_API wk_status wk_gradients(wk_tensor *output, wk_tensor *const *inputs, int count,
                              const wk_backward_options *options, wk_tensor **gradients);

// Custom gradients

// What a custom gradient is given. Later releases may add fields at the end.
typedef struct wk_gradient_call {
    void *context;
    wk_tensor *const *saved;
    wk_tensor *const *output_grads; // zeros for an output that nothing used, NULL for one not of floats; do not write
    const bool *needs_input_grad;
    wk_tensor **input_grads; // to fill where needed, each in its input's shape; one left NULL counts as no gradient
} wk_gradient_call;

typedef struct wk_custom_gradient_options {
    size_t size;
    const char *name; // for messages; copied

    // Called inside a scope with recording off, on the thread that calls wk_backward. A failure sets the last error.
    wk_status (*backward)(const wk_gradient_call *call);

    // The tensors that `backward` needs. Changing one in place before then is an error. An entry may be NULL.
    int saved_count;
    wk_tensor *const *saved;

    // `release(context)`, unless NULL, is called exactly once, on any thread: when the record dies, or at once if
    // nothing is recorded.
    void *context;
    void (*release)(void *context);
} wk_custom_gradient_options;

// Records that `outputs`, which the caller has computed with recording off, came from `inputs`, of which any may be
// NULL. Each entry of `outputs` is replaced by a new result with the same values, or on failure by an error tensor.
WK_API wk_status wk_custom_gradient(wk_tensor *const *inputs, int input_count, wk_tensor **outputs, int output_count,
                                    const wk_custom_gradient_options *options);

// Recomputing, which PyTorch calls activation checkpointing

typedef wk_tensor *(*wk_recompute_function)(void *context, wk_tensor *const *inputs);

typedef struct wk_recompute_options {
    size_t size;

    // The generators that the function draws from, so that it draws the same numbers again.
    int generator_count;
    wk_tensor *const *generators;

    // Unless NULL, called with the context exactly once, on any thread, when the function will not run again.
    void (*release)(void *context);
} wk_recompute_options;

// Returns function(context, inputs), but keeps only the inputs where its ops would save more. wk_backward runs it again
// to get the rest, so it must then do the same ops, and `context` must last until then. Tensors that it reaches through
// `context`, such as weights, get their gradients too. It is called inside a scope. An input may be NULL.
WK_API wk_tensor *wk_recompute(wk_recompute_function function, void *context, wk_tensor *const *inputs, int count,
                               const wk_recompute_options *options);

#endif
