// Writing a config.json's settings in GGUF's terms. What the format cannot state is refused.
#include <math.h>

#include "models/architecture.h"
#include "models/gguf.h"
#include "models/phi.h"
#include "models/rope.h"

typedef struct writing {
    wk_gguf_builder *builder;
    const wk_model *model;
    wk_config config;
    const char *architecture;
} writing;

static void put_size(const writing *job, const char *setting, int64_t value) {
    wk_gguf_put_size(job->builder, wk_gguf_key_of(job->architecture, setting).text, value);
}

static void put_float(const writing *job, const char *setting, double value) {
    wk_gguf_put_float(job->builder, wk_gguf_key_of(job->architecture, setting).text, value);
}

static void refuse(wk_config config, const char *key) {
    wk_config_fail(config, WK_UNSUPPORTED, "GGUF cannot state this model's \"%s\"", key);
}

static wk_shape shape_of(const wk_model *model, const char *module) {
    const wk_parameter *parameter = model->parameters.items;
    while (strcmp(wk_gguf_name_of(&model->parameters, parameter).module, module) != 0) parameter++;
    return parameter->shape;
}

static void put_scaling(const writing *job, const char *type, double factor) {
    wk_gguf_put_text(job->builder, wk_gguf_key_of(job->architecture, "rope.scaling.type").text, wk_span_of(type));
    put_float(job, "rope.scaling.factor", factor);
}

// llama.cpp runs these architectures with YaRN's usual ramp, whatever a file says.
static void put_yarn(const writing *job, const wk_rope_table *rope) {
    const double fast = wk_config_number(rope->section, "beta_fast", 0);
    const double slow = wk_config_number(rope->section, "beta_slow", 0);
    if (fast != 0 && fast != 32) refuse(job->config, "beta_fast");
    if (slow != 0 && slow != 1) refuse(job->config, "beta_slow");
    if (!wk_config_flag(rope->section, "truncate", true)) refuse(job->config, "truncate");

    const double stretch = (double)job->model->context / (double)rope->trained_context;
    const double factor = wk_config_number(rope->section, "factor", stretch);
    put_scaling(job, "yarn", factor);
    put_size(job, "rope.scaling.original_context_length", rope->trained_context);

    const double beyond_usual = rope->magnitude / (factor > 1 ? 1 + 0.1 * log(factor) : 1);
    if ((float)beyond_usual != 1) put_float(job, "rope.scaling.attn_factor", beyond_usual);
}

static bool is_phi(const writing *job) {
    return strcmp(job->architecture, "phi2") == 0;
}

static int64_t put_rope(const writing *job, float *factors) {
    const int64_t context = wk_config_size(job->config, "max_position_embeddings", job->model->context);
    const wk_rope_table rope =
        wk_read_partial_rope(job->config, job->model->head_dim, is_phi(job) ? WK_PHI_ROTARY_SHARE : 1, context);
    put_size(job, "rope.dimension_count", 2 * rope.pairs);
    put_float(job, "rope.freq_base", rope.theta);

    if (strcmp(rope.scaling, "linear") == 0) put_scaling(job, "linear", wk_config_number(rope.section, "factor", 1));
    if (strcmp(rope.scaling, "yarn") == 0) put_yarn(job, &rope);
    if (strcmp(rope.scaling, "llama3") != 0) return 0;

    if (strcmp(job->architecture, "llama") != 0) refuse(job->config, "rope_type");
    for (int64_t pair = 0; pair < rope.pairs; pair++) factors[pair] = rope.unscaled[pair] / rope.frequencies[pair];
    return rope.pairs;
}

static void put_windows(const writing *job) {
    wk_bytes pattern = {0};
    int64_t window = 0;
    int64_t sliding_layers = 0;
    for (int64_t layer = 0; layer < job->model->layers; layer++) {
        const int64_t width = wk_llama_window(job->model, layer);
        const bool slides = width && width < job->model->context;
        if (slides) window = width;
        sliding_layers += slides;
        wk_bytes_append(&pattern, &slides, 1);
    }

    if (window) put_size(job, "attention.sliding_window", window);
    if (window && sliding_layers < job->model->layers)
        wk_gguf_put_list(job->builder, wk_gguf_key_of(job->architecture, "attention.sliding_window_pattern").text,
                         WK_GGUF_BOOL, (size_t)job->model->layers, &pattern);
    free(pattern.data);
}

static void put_heads(const writing *job) {
    put_size(job, "attention.head_count_kv", job->model->kv_heads);
    put_size(job, "attention.key_length", job->model->head_dim);
    put_size(job, "attention.value_length", job->model->head_dim);
}

static int64_t put_llama(const writing *job, float *factors) {
    put_heads(job);
    put_float(job, "attention.layer_norm_rms_epsilon", wk_config_number(job->config, "rms_norm_eps", 1e-6));
    put_windows(job);
    return put_rope(job, factors);
}

static void require_tanh_gelu(const writing *job, const char *key) {
    const char *activation = wk_config_text(job->config, key, "gelu_new");
    if (!wk_span_is_among(wk_span_of(activation), "gelu_new gelu_fast gelu_pytorch_tanh")) refuse(job->config, key);
}

// llama.cpp's Phi always has an output layer of its own.
static int64_t put_phi(const writing *job, float *factors) {
    require_tanh_gelu(job, "hidden_act");
    if (wk_config_flag(job->config, "qk_layernorm", false)) refuse(job->config, "qk_layernorm");
    if (wk_config_flag(job->config, "tie_word_embeddings", false)) refuse(job->config, "tie_word_embeddings");
    if (job->model->width != shape_of(job->model, "attn_q").sizes[0]) refuse(job->config, "head_dim");

    put_heads(job);
    put_float(job, "attention.layer_norm_epsilon", wk_config_number(job->config, "layer_norm_eps", 1e-5));
    return put_rope(job, factors);
}

static void put_gpt2(const writing *job) {
    require_tanh_gelu(job, "activation_function");
    if (!wk_config_flag(job->config, "scale_attn_weights", true)) refuse(job->config, "scale_attn_weights");
    if (wk_config_flag(job->config, "scale_attn_by_inverse_layer_idx", false))
        refuse(job->config, "scale_attn_by_inverse_layer_idx");

    put_float(job, "attention.layer_norm_epsilon", wk_config_number(job->config, "layer_norm_epsilon", 1e-5));
}

int64_t wk_put_gguf_settings(wk_gguf_builder *builder, const wk_model *model, wk_config config, float *factors) {
    const writing job = {builder, model, config, wk_gguf_architecture(model)};
    const wk_shape output = shape_of(model, "attn_output");

    wk_gguf_put_text(builder, "general.architecture", wk_span_of(job.architecture));
    put_size(&job, "vocab_size", model->vocabulary);
    put_size(&job, "context_length", model->context);
    put_size(&job, "block_count", model->layers);
    put_size(&job, "embedding_length", output.sizes[0]);
    put_size(&job, "feed_forward_length", shape_of(model, "ffn_up").sizes[0]);
    put_size(&job, "attention.head_count", output.sizes[1] / model->head_dim);

    if (is_phi(&job)) return put_phi(&job, factors);
    if (strcmp(job.architecture, "gpt2") != 0) return put_llama(&job, factors);
    put_gpt2(&job);
    return 0;
}
