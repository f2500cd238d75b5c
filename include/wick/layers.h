// Layers, with PyTorch's tensors, names and initial distributions. docs/training.md is the manual.
//
//     wk_layer *hidden = wk_linear_layer(module, "hidden", 784, 128, NULL); // adds hidden.weight and hidden.bias
//     wk_tensor *y = wk_relu(wk_forward(hidden, x));
//
// A layer belongs to its module. On failure it is NULL, the module keeps the cause, and wk_forward gives an error.
#ifndef WICK_LAYERS_H
#define WICK_LAYERS_H

#include <wick/module.h>
#include <wick/recurrent.h>
#include <wick/spatial.h>

typedef struct wk_layer wk_layer;

// What the layer's op gives for x, in the module's mode.
WK_API wk_tensor *wk_forward(const wk_layer *layer, wk_tensor *x);

typedef struct wk_linear_layer_options {
    size_t size;
    bool no_bias;
} wk_linear_layer_options;

WK_API wk_layer *wk_linear_layer(wk_module *module, const char *name, int64_t in, int64_t out,
                                 const wk_linear_layer_options *options);

typedef struct wk_embedding_layer_options {
    size_t size;
    bool has_padding_index; // row `padding_index` starts at zero and gets no gradient
    int64_t padding_index;
} wk_embedding_layer_options;

WK_API wk_layer *wk_embedding_layer(wk_module *module, const char *name, int64_t entries, int64_t width,
                                    const wk_embedding_layer_options *options);

typedef struct wk_conv_layer_options {
    size_t size;
    wk_shape stride; // these five as in wk_conv_options
    wk_shape padding;
    wk_shape dilation;
    wk_shape output_padding;
    int64_t groups;
    bool transposed;
    bool no_bias;
} wk_conv_layer_options;

// A convolution over as many axes as `kernel` has sizes, one or two.
WK_API wk_layer *wk_conv_layer(wk_module *module, const char *name, int64_t in, int64_t out, wk_shape kernel,
                               const wk_conv_layer_options *options);

typedef struct wk_norm_layer_options {
    size_t size;
    double epsilon;  // 1e-5 by default; for the RMS norm, the machine epsilon of f32, or of f64
    double momentum; // of a batch norm's running statistics; 0.1 by default
    bool no_weight;  // and then no bias either
    bool no_bias;
} wk_norm_layer_options;

WK_API wk_layer *wk_layer_norm_layer(wk_module *module, const char *name, int64_t width,
                                     const wk_norm_layer_options *options);
WK_API wk_layer *wk_rms_norm_layer(wk_module *module, const char *name, int64_t width,
                                   const wk_norm_layer_options *options);
WK_API wk_layer *wk_group_norm_layer(wk_module *module, const char *name, int64_t groups, int64_t channels,
                                     const wk_norm_layer_options *options);
WK_API wk_layer *wk_batch_norm_layer(wk_module *module, const char *name, int64_t channels,
                                     const wk_norm_layer_options *options);

WK_API wk_layer *wk_dropout_layer(wk_module *module, double probability);

// wk_recur (recurrent.h) with weights of its own. The options' generator is not used: dropout draws from the module's.
// wk_forward starts from a state of zeros, and wk_forward_from starts from `state` and leaves the last one there.
WK_API wk_layer *wk_recurrent_layer(wk_module *module, const char *name, wk_cell cell, int64_t in, int64_t hidden,
                                    const wk_recurrent_options *options);
WK_API wk_tensor *wk_forward_from(const wk_layer *layer, wk_tensor *x, wk_recurrent_state *state);

// Low-rank adaptation

// What an adapter adds to a linear layer's result: x [..., in] through `a` [rank, in] and `b` [out, rank], times
// `scale`. It is computed in the adapter's dtype, and given in x's.
WK_API wk_tensor *wk_lora(wk_tensor *x, wk_tensor *a, wk_tensor *b, double scale);

// The weight [out, in] that does the work of both, in the dtype of `weight`, which must be dense: quantizing the sum
// would lose much of a small change.
WK_API wk_tensor *wk_lora_merge(wk_tensor *weight, wk_tensor *a, wk_tensor *b, double scale);

typedef struct wk_lora_layer_options {
    size_t size;
    double alpha;   // the scale is alpha / rank; the rank by default
    double dropout; // of the adapter's input
} wk_lora_layer_options;

// The linear layer of `weight` and `bias`, which may be NULL, with an adapter that starts out adding nothing. It keeps
// references to the two, and leaves them as they are. It adds NAME.lora_A.weight and NAME.lora_B.weight, as PEFT does.
// The weight may be quantized.
WK_API wk_layer *wk_lora_layer(wk_module *module, const char *name, wk_tensor *weight, wk_tensor *bias, int64_t rank,
                               const wk_lora_layer_options *options);

// wk_lora_merge of such a layer's tensors.
WK_API wk_tensor *wk_lora_merged_weight(const wk_layer *layer);

#endif
