// A module: the named tensors of a network, with its random numbers and its mode. Layers (layers.h) put their tensors
// in one, and so can any other code. Optimizers and checkpoints work on it. docs/training.md is the manual.
//
// Names are PyTorch's paths, such as "blocks.3.norm.weight". A pattern picks some: it is a name, or a shell pattern
// whose * also covers dots, or NULL for all. One that picks nothing is an error (WK_NOT_FOUND).
//
// A module remembers the first addition that failed, so a network is built without checks: wk_module_check reports the
// cause, as do the optimizer and the checkpoints that get the module. One thread at a time may change a module.
#ifndef WICK_MODULE_H
#define WICK_MODULE_H

#include <wick/tensor.h>

typedef struct wk_module wk_module;

typedef struct wk_module_options {
    size_t size;
    uint64_t seed;  // of the generator that initialises layers and drives their dropout
    wk_dtype dtype; // of the layers' tensors; f32 by default
} wk_module_options;

// An empty module, in training mode. NULL on failure, which the other functions take as a failed module.
WK_API wk_module *wk_module_new(wk_device *device, const wk_module_options *options);

// Frees its layers too, and releases its tensors. NULL is allowed.
WK_API void wk_module_free(wk_module *module);

WK_API wk_status wk_module_check(const wk_module *module);

// Both keep a reference to `tensor`, of any dtype, layout and device, under a copy of `name`, which must be new. They
// return it as an in-place op does. A parameter must be a leaf of floats, and comes to require a gradient; a buffer is
// any other state. Tied weights are one tensor under two names.
WK_API wk_tensor *wk_module_add_parameter(wk_module *module, const char *name, wk_tensor *tensor);
WK_API wk_tensor *wk_module_add_buffer(wk_module *module, const char *name, wk_tensor *tensor);

// The names of the parameters and buffers, in the order of their addition. NULL for an index out of range.
WK_API int64_t wk_module_count(const wk_module *module);
WK_API const char *wk_module_name(const wk_module *module, int64_t index);

// The tensor itself, and no copy; an error tensor (WK_NOT_FOUND) if there is none of that name.
WK_API wk_tensor *wk_module_get(const wk_module *module, const char *name);
WK_API bool wk_module_has(const wk_module *module, const char *name);
WK_API bool wk_module_is_parameter(const wk_module *module, const char *name);

// Freezes the parameters that the pattern picks, or thaws them.
WK_API wk_status wk_module_set_requires_grad(wk_module *module, const char *pattern, bool requires_grad);

// Out of training mode, dropout does nothing and batch norms use their running statistics.
WK_API void wk_module_set_training(wk_module *module, bool training);
WK_API bool wk_module_is_training(const wk_module *module);

// The generator (random.h), which a checkpoint saves. Draw batches from it too, and a resumed run gets the same ones.
WK_API wk_tensor *wk_module_generator(const wk_module *module);

#endif
