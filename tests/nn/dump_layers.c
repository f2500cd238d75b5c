// Builds each kind of layer, and saves its tensors, an input, its outputs and its gradients for a comparison with
// PyTorch: dump_layers DEVICE FILE
#include <stdio.h>

#include <wick/wick.h>

static wk_module *dump;

static void keep(const char *layer, const char *kind, const char *name, wk_tensor *tensor) {
    char path[128];
    snprintf(path, sizeof path, "%s/%s/%s", layer, kind, name);
    wk_module_add_buffer(dump, path, wk_clone(wk_detach(tensor)));
}

// The loss is the sum of the sines of the output. The parameters are first moved off their initial values.
static void try_layer(const char *name, wk_module *module, const wk_layer *layer, wk_tensor *x) {
    for (int64_t i = 0; i < wk_module_count(module); i++) {
        const char *key = wk_module_name(module, i);
        wk_tensor *own = wk_detach(wk_module_get(module, key));
        keep(name, "initial", key, own);
        if (wk_module_is_parameter(module, key))
            wk_add_(own, wk_normal(wk_module_generator(dump), WK_F32, wk_shape_of(own), 0, 0.1));
        keep(name, "state", key, own);
    }

    wk_tensor *y = wk_forward(layer, x);
    if (wk_backward(wk_sum(wk_sin(y), WK_ALL_AXES, false), NULL) != WK_OK) y = wk_error_tensor();
    keep(name, "io", "x", x);
    keep(name, "io", "training", y);
    wk_module_set_training(module, false);
    keep(name, "io", "eval", wk_forward(layer, x));

    for (int64_t i = 0; i < wk_module_count(module); i++) {
        const char *key = wk_module_name(module, i);
        wk_tensor *own = wk_module_get(module, key);
        keep(name, "after", key, wk_module_is_parameter(module, key) ? wk_grad(own) : own);
    }
    wk_module_free(module);
}

static wk_tensor *input(wk_shape shape) {
    return wk_normal(wk_module_generator(dump), WK_F32, shape, 0, 1);
}

#define TRY(name, layer, x)                                                                                            \
    module = wk_module_new(device, NULL);                                                                              \
    try_layer(name, module, layer, x)

static void try_plain_layers(wk_device *device) {
    wk_module *module;
    TRY("linear", wk_linear_layer(module, "", 40, 30, NULL), input(WK_SHAPE(2, 3, 40)));
    TRY("linear_without_bias", wk_linear_layer(module, "", 5, 3, WK_OPTIONS(wk_linear_layer_options, .no_bias = true)),
        input(WK_SHAPE(2, 5)));
    TRY("embedding",
        wk_embedding_layer(module, "", 5, 200,
                           WK_OPTIONS(wk_embedding_layer_options, .has_padding_index = true, .padding_index = -2)),
        wk_from_data(device, WK_I64, WK_SHAPE(5), (int64_t[]){3, 0, 4, 0, 3}));
    TRY("conv1d",
        wk_conv_layer(module, "", 3, 4, WK_SHAPE(3), WK_OPTIONS(wk_conv_layer_options, .dilation = WK_SHAPE(2))),
        input(WK_SHAPE(2, 3, 9)));
    TRY("conv2d",
        wk_conv_layer(module, "", 12, 24, WK_SHAPE(3, 2),
                      WK_OPTIONS(wk_conv_layer_options, .stride = WK_SHAPE(2, 1), .padding = WK_SHAPE(1), .groups = 2)),
        input(WK_SHAPE(2, 12, 5, 4)));
    TRY("conv_transpose1d",
        wk_conv_layer(module, "", 3, 2, WK_SHAPE(3),
                      WK_OPTIONS(wk_conv_layer_options, .transposed = true, .no_bias = true)),
        input(WK_SHAPE(2, 3, 4)));
    TRY("conv_transpose2d",
        wk_conv_layer(module, "", 12, 24, WK_SHAPE(3, 2),
                      WK_OPTIONS(wk_conv_layer_options, .transposed = true, .stride = WK_SHAPE(2),
                                 .output_padding = WK_SHAPE(1), .groups = 2)),
        input(WK_SHAPE(2, 12, 3, 2)));
    TRY("layer_norm", wk_layer_norm_layer(module, "", 7, NULL), input(WK_SHAPE(3, 7)));
    TRY("rms_norm", wk_rms_norm_layer(module, "", 7, NULL), wk_affine(input(WK_SHAPE(3, 7)), 1e-3, 0));
    TRY("group_norm", wk_group_norm_layer(module, "", 2, 6, WK_OPTIONS(wk_norm_layer_options, .epsilon = 0.1)),
        input(WK_SHAPE(2, 6, 5)));
    TRY("batch_norm", wk_batch_norm_layer(module, "", 3, NULL), input(WK_SHAPE(4, 3, 2, 2)));
}

static void try_composite_layers(wk_device *device) {
    wk_module *module;
    TRY("lstm",
        wk_recurrent_layer(module, "", WK_LSTM, 5, 16,
                           WK_OPTIONS(wk_recurrent_options, .layers = 2, .bidirectional = true)),
        input(WK_SHAPE(4, 3, 5)));
    TRY("gru",
        wk_recurrent_layer(module, "", WK_GRU, 5, 6,
                           WK_OPTIONS(wk_recurrent_options, .layers = 2, .batch_first = true, .no_bias = true)),
        input(WK_SHAPE(3, 4, 5)));

    wk_tensor *weight = input(WK_SHAPE(6, 300));
    keep("lora", "io", "base", weight);
    TRY("lora", wk_lora_layer(module, "", weight, NULL, 4, WK_OPTIONS(wk_lora_layer_options, .alpha = 8)),
        wk_affine(input(WK_SHAPE(3, 300)), 0.1, 0));
}

int main(int argc, char **argv) {
    if (argc != 3) return 2;

    const wk_scope scope = wk_scope_begin();
    wk_device *device = wk_device_open(argv[1]);
    dump = wk_module_new(device, WK_OPTIONS(wk_module_options, .seed = 1));
    try_plain_layers(device);
    try_composite_layers(device);

    const wk_status status = wk_save_module(argv[2], dump);
    if (status != WK_OK) fprintf(stderr, "%s\n", wk_last_error());
    wk_module_free(dump);
    wk_scope_end(scope);
    return status != WK_OK;
}
