// GGUF's names for architectures, settings and weights.
#include <inttypes.h>
#include <stdio.h>

#include "hub/paths.h"
#include "models/architecture.h"
#include "models/gguf.h"

// By the end of a module's name in transformers.
static const struct {
    const char *ending;
    const char *module;
} modules[] = {
    {"embed_tokens", "token_embd"},
    {"model.norm", "output_norm"},
    {"lm_head", "output"},
    {"input_layernorm", "attn_norm"},
    {"q_proj", "attn_q"},
    {"k_proj", "attn_k"},
    {"v_proj", "attn_v"},
    {"o_proj", "attn_output"},
    {"q_norm", "attn_q_norm"},
    {"k_norm", "attn_k_norm"},
    {"post_attention_layernorm", "ffn_norm"},
    {"gate_proj", "ffn_gate"},
    {"up_proj", "ffn_up"},
    {"down_proj", "ffn_down"},

    {"wte", "token_embd"},
    {"wpe", "position_embd"},
    {"ln_f", "output_norm"},
    {"ln_1", "attn_norm"},
    {"attn.c_attn", "attn_qkv"},
    {"attn.c_proj", "attn_output"},
    {"ln_2", "ffn_norm"},
    {"mlp.c_fc", "ffn_up"},
    {"mlp.c_proj", "ffn_down"},

    {"final_layernorm", "output_norm"},
    {"lm_head.linear", "output"},
    {"Wqkv", "attn_qkv"},
    {"self_attn.dense", "attn_output"},
    {"mlp.fc1", "ffn_up"},
    {"mlp.fc2", "ffn_down"},
};

wk_gguf_name wk_gguf_name_of(const wk_parameters *parameters, const wk_parameter *parameter) {
    const char *leaf = strrchr(parameter->name, '.');
    if (!leaf) leaf = "";
    char path[WK_PARAMETER_NAME_BYTES];
    snprintf(path, sizeof path, "%.*s", (int)(strlen(parameter->name) - strlen(leaf)), parameter->name);

    wk_gguf_name name = {.module = "", .layer = -1};
    for (size_t i = 0; i < sizeof modules / sizeof *modules; i++)
        if (wk_ends_with(path, modules[i].ending)) name.module = modules[i].module;
    if (wk_is_shared(parameters, parameter)) name.module = "token_embd";

    const char *digits = strpbrk(path, "0123456789");
    if (digits && digits[-1] == '.') name.layer = strtoll(digits, NULL, 10);

    if (name.layer < 0)
        snprintf(name.text, sizeof name.text, "%s%s", name.module, leaf);
    else
        snprintf(name.text, sizeof name.text, "blk.%" PRId64 ".%s%s", name.layer, name.module, leaf);
    return name;
}

wk_gguf_key wk_gguf_key_of(const char *architecture, const char *setting) {
    wk_gguf_key key;
    snprintf(key.text, sizeof key.text, "%s.%s", architecture, setting);
    return key;
}

const char *wk_gguf_architecture(const wk_model *model) {
    const char *type = model->architecture->type;
    if (strcmp(type, "phi") == 0) return "phi2";
    return wk_span_is_among(wk_span_of(type), "mistral ministral") ? "llama" : type;
}
