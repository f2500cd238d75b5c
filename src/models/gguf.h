// Models in GGUF's terms: its settings, and its names for the weights.
#ifndef WICK_MODELS_GGUF_H
#define WICK_MODELS_GGUF_H

#include "formats/gguf.h"
#include "models/config.h"
#include "models/parameters.h"

#define WK_GGUF_EMBEDDINGS "token_embd.weight"
#define WK_GGUF_OUTPUT "output.weight"
#define WK_GGUF_ROPE_FACTORS "rope_freqs.weight"

struct wk_model;

typedef struct wk_gguf_name {
    char text[WK_PARAMETER_NAME_BYTES]; // such as "blk.3.attn_q.weight"
    const char *module;                 // such as "attn_q"
    int64_t layer;                      // or -1
} wk_gguf_name;

// GGUF's name for a parameter. An output layer that stands in for the embeddings goes by their name.
wk_gguf_name wk_gguf_name_of(const wk_parameters *parameters, const wk_parameter *parameter);

// A key under an architecture's name, such as "llama.block_count".
typedef struct wk_gguf_key {
    char text[96];
} wk_gguf_key;

wk_gguf_key wk_gguf_key_of(const char *architecture, const char *setting);

// The header's settings as a config.json would have them, for wk_config_close. It also sets the model's RoPE pairing.
// The header must outlive the config.
wk_config wk_gguf_config(struct wk_model *model, const wk_gguf *header, const wk_weights *weights, wk_status *status);

// For a model whose parameters have been found: applies the file's RoPE factors, and refuses any other tensor that the
// model would leave out.
wk_status wk_take_other_gguf_tensors(struct wk_model *model, const char *path);

// Puts the settings of a model that was defined by `config`, and fails through that. Returns how many RoPE factors it
// has left in `factors`, which must then be written as a tensor.
int64_t wk_put_gguf_settings(wk_gguf_builder *builder, const struct wk_model *model, wk_config config, float *factors);

// GGUF's name for the model's architecture.
const char *wk_gguf_architecture(const struct wk_model *model);

#endif
