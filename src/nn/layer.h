// A layer's inside, and how one is put together.
#ifndef WICK_NN_LAYER_H
#define WICK_NN_LAYER_H

#include <wick/layers.h>

#include "nn/module.h"
#include "ops/operands.h"

typedef wk_tensor *wk_layer_function(const wk_layer *layer, wk_tensor *x);

struct wk_layer {
    wk_module *module;
    wk_layer *previous; // in the module
    wk_layer_function *forward;
    const char *name; // for its span; it lies after the tensors
    union {
        wk_embedding_layer_options embedding;
        wk_conv_options convolution;
        double probability;
        struct {
            double epsilon;
            double momentum;
            int64_t groups;
        } norm;
        struct {
            wk_cell cell;
            wk_recurrent_options options;
        } recurrent;
        struct {
            double scale;
            double dropout;
        } lora;
    };
    int count;
    wk_tensor *tensors[]; // references, in the order in which they were added; NULL for those left out
};

// A layer in the making. Failures go to the module, and wk_end_layer then gives NULL.
typedef struct wk_builder {
    const char *function;
    const char *name;
    wk_module *module;
    wk_layer *layer;
    wk_scope scope;
} wk_builder;

// Opens a scope, and makes a layer with room for `count` tensors, unless `checked` is a failure. False if there is
// none.
bool wk_begin_layer(wk_builder *builder, wk_status checked, wk_layer_function *forward, int count);
wk_layer *wk_end_layer(const wk_builder *builder);

// Each takes the layer's next tensor. The first two name it in the module, unless it is NULL.
void wk_add_layer_parameter(const wk_builder *builder, const char *name, wk_tensor *tensor);
void wk_add_layer_buffer(const wk_builder *builder, const char *name, wk_tensor *tensor);
void wk_hold_in_layer(const wk_builder *builder, wk_tensor *tensor);

// Uniform within 1 / sqrt(fan_in) of zero, which is what PyTorch's layers come to.
wk_tensor *wk_first_weights(const wk_module *module, wk_shape shape, double fan_in);

// Fails unless all of `sizes` are from 1 to 2^31 - 1.
wk_status wk_check_layer_sizes(const wk_builder *builder, wk_shape sizes);

wk_status wk_check_probability(const char *function, double probability);

// x after dropout if the module is training, else x itself.
wk_tensor *wk_module_dropout(const wk_module *module, wk_tensor *x, double probability);

#endif
