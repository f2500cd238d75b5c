// Phi's decoder, for the models that are built on it.
#ifndef WICK_MODELS_PHI_H
#define WICK_MODELS_PHI_H

#include "models/layer_parts.h"

// The share of a head that RoPE turns, unless the config says otherwise.
#define WK_PHI_ROTARY_SHARE 0.5

typedef struct wk_phi_layer {
    wk_weight_and_bias norm;
    wk_weight_and_bias query_key_value; // in a checkpoint that stores the next three as one
    wk_weight_and_bias query;
    wk_weight_and_bias key;
    wk_weight_and_bias value;
    wk_weight_and_bias query_norm;
    wk_weight_and_bias key_norm;
    wk_weight_and_bias output;
    wk_weight_and_bias up;
    wk_weight_and_bias down;
} wk_phi_layer;

typedef struct wk_phi {
    int64_t heads;
    int64_t inner_width;
    double epsilon;
    double rope_magnitude;
    wk_activation activate;
    wk_tensor *embeddings;
    wk_weight_and_bias norm;
    wk_weight_and_bias head;
    wk_phi_layer *layers;
} wk_phi;

// The forward pass of a model whose network starts with a wk_phi.
wk_tensor *wk_phi_forward(const wk_model *model, const wk_pass *pass);

// These two are for Phi as it was laid out before transformers had it, under the type "phi-msft". The first sets the
// model's shape and gives the settings. The second needs them at the start of its network, with room for the layers.
wk_phi wk_read_older_phi(wk_model *model, wk_config config);
void wk_declare_older_phi(wk_model *model, const char *prefix);

#endif
