// Phi-1, Phi-1.5 and Phi-2. A layer's attention and feed-forward read the same norm, and RoPE turns only part of a
// head.
#include "models/phi.h"

#include <inttypes.h>

#include <wick/ops.h>
#include <wick/views.h>

static wk_tensor *normalize(const wk_phi *network, wk_tensor *x, wk_weight_and_bias norm) {
    return wk_layer_norm(x, norm.weight, norm.bias, network->epsilon);
}

// Up to the output projection.
static wk_tensor *attention(const wk_model *model, const wk_pass *pass, int64_t index, wk_rotation rotation,
                            wk_tensor *normed) {
    const wk_phi *network = model->network;
    const wk_phi_layer *layer = &network->layers[index];
    wk_scope scope = wk_scope_begin();

    wk_tensor *q;
    wk_tensor *k;
    wk_tensor *v;
    if (layer->query_key_value.weight) {
        wk_tensor *all = wk_split_heads(wk_project(normed, layer->query_key_value), model->head_dim);
        q = wk_narrow(all, 1, 0, network->heads);
        k = wk_narrow(all, 1, network->heads, model->kv_heads);
        v = wk_narrow(all, 1, network->heads + model->kv_heads, model->kv_heads);
    } else {
        q = wk_split_heads(wk_project(normed, layer->query), model->head_dim);
        k = wk_split_heads(wk_project(normed, layer->key), model->head_dim);
        v = wk_split_heads(wk_project(normed, layer->value), model->head_dim);
    }

    if (layer->query_norm.weight) {
        q = normalize(network, q, layer->query_norm);
        k = normalize(network, k, layer->key_norm);
    }
    q = wk_rope(q, rotation.cosines, rotation.sines, WK_ROPE_HALVES);
    k = wk_rope(k, rotation.cosines, rotation.sines, WK_ROPE_HALVES);
    return wk_scope_keep(scope, wk_attend(pass, index, q, k, v, 0, 0));
}

// Each sum follows a linear layer, so that it can fuse with that.
static wk_tensor *block(const wk_model *model, const wk_pass *pass, int64_t index, wk_rotation rotation, wk_tensor *x) {
    const wk_phi *network = model->network;
    const wk_phi_layer *layer = &network->layers[index];

    wk_tensor *normed = normalize(network, x, layer->norm);
    wk_span_id span = wk_span_begin("attention");
    wk_tensor *attended = attention(model, pass, index, rotation, normed);
    if (index == model->layers - 1) {
        x = wk_output_positions(pass, x);
        normed = wk_output_positions(pass, normed);
        attended = wk_output_positions(pass, attended);
    }

    x = wk_add(x, wk_project(attended, layer->output));
    wk_span_end(span);

    span = wk_span_begin("feed-forward");
    x = wk_add(x, wk_project(network->activate(wk_project(normed, layer->up)), layer->down));
    wk_span_end(span);
    return x;
}

wk_tensor *wk_phi_forward(const wk_model *model, const wk_pass *pass) {
    const wk_phi *network = model->network;
    wk_scope scope = wk_scope_begin();

    const wk_rotation rotation = wk_rotation_at(pass->positions, model->constants, network->rope_magnitude);
    wk_tensor *x = wk_run_layers(model, pass, block, rotation, wk_pass_inputs(model, pass, network->embeddings));

    x = normalize(network, x, network->norm);
    return wk_scope_keep(scope, wk_logits(pass, x, network->head.weight, network->head.bias));
}

// Reading the config

// What a layout calls its modules.
typedef struct phi_names {
    const char *embeddings;
    const char *layers;
    const char *layer_norm;
    const char *query_key_value;
    const char *output;
    const char *norm;
    const char *head;
} phi_names;

static void check_heads(const wk_model *model, wk_config config, int64_t heads) {
    if (heads % model->kv_heads)
        wk_config_fail(config, WK_CORRUPT, "%" PRId64 " key heads do not divide the %" PRId64 " query heads",
                       model->kv_heads, heads);
    if (model->head_dim < 2 || model->head_dim > WK_MAX_HEAD_DIM)
        wk_config_fail(config, WK_UNSUPPORTED, "a head has %" PRId64 " channels, and Wick allows from 2 to %d",
                       model->head_dim, WK_MAX_HEAD_DIM);
}

static void take_rope(wk_model *model, wk_phi *network, const wk_rope_table *rope) {
    model->context = rope->context;
    model->constants = wk_retain(wk_from_data(model->device, WK_F32, WK_SHAPE(rope->pairs), rope->frequencies));
    network->rope_magnitude = rope->magnitude;
}

static void declare_layer(wk_model *model, wk_path path, const phi_names *names, wk_phi_layer *layer, bool joined) {
    const wk_phi *network = model->network;
    const int64_t width = model->width;
    const int64_t query_width = network->heads * model->head_dim;
    const int64_t key_width = model->kv_heads * model->head_dim;

    wk_declare_norm(path, names->layer_norm, &layer->norm, width, true);
    if (joined) {
        wk_declare_linear(path, names->query_key_value, &layer->query_key_value, width, query_width + 2 * key_width,
                          true);
    } else {
        wk_declare_linear(path, "self_attn.q_proj", &layer->query, width, query_width, true);
        wk_declare_linear(path, "self_attn.k_proj", &layer->key, width, key_width, true);
        wk_declare_linear(path, "self_attn.v_proj", &layer->value, width, key_width, true);
    }
    wk_declare_linear(path, names->output, &layer->output, query_width, width, true);
    wk_declare_linear(path, "mlp.fc1", &layer->up, width, network->inner_width, true);
    wk_declare_linear(path, "mlp.fc2", &layer->down, network->inner_width, width, true);
}

static void declare(wk_model *model, const char *prefix, const phi_names *names, bool joined, bool head_norms) {
    wk_phi *network = model->network;
    const wk_path root = wk_path_at(&model->parameters, "%s", prefix);

    wk_declare_table(root, names->embeddings, &network->embeddings, model->vocabulary, model->width);
    for (int64_t index = 0; index < model->layers; index++) {
        wk_phi_layer *layer = &network->layers[index];
        const wk_path path = wk_path_at(&model->parameters, "%s%s.%" PRId64 ".", prefix, names->layers, index);
        declare_layer(model, path, names, layer, joined);
        if (!head_norms) continue;

        wk_declare_norm(path, "self_attn.q_layernorm", &layer->query_norm, model->head_dim, true);
        wk_declare_norm(path, "self_attn.k_layernorm", &layer->key_norm, model->head_dim, true);
    }
    wk_declare_norm(root, names->norm, &network->norm, model->width, true);
    wk_declare_table(root, names->head, &network->head.weight, model->vocabulary, model->width);
    wk_declare_tensor(root, names->head, "bias", &network->head.bias, WK_SHAPE(model->vocabulary));
}

static wk_phi read_settings(wk_model *model, wk_config config) {
    const wk_phi settings = {.heads = wk_config_size(config, "num_attention_heads", 32),
                             .inner_width = wk_config_size(config, "intermediate_size", 8192),
                             .epsilon = wk_config_number(config, "layer_norm_eps", 1e-5),
                             .activate = wk_read_activation(config, "hidden_act", "gelu_new")};
    model->width = wk_config_size(config, "hidden_size", 2048);
    model->kv_heads = wk_config_size(config, "num_key_value_heads", settings.heads);
    model->head_dim = wk_config_size(config, "head_dim", model->width / settings.heads);
    model->vocabulary = wk_config_size(config, "vocab_size", 51200);
    model->context = wk_config_size(config, "max_position_embeddings", 2048);
    model->layers = wk_config_integer(config, "num_hidden_layers", 24, 1, WK_MAX_LAYERS);
    model->default_end_token = 2;
    check_heads(model, config, settings.heads);
    return settings;
}

static void define(wk_model *model, wk_config config) {
    static const phi_names names = {.embeddings = "model.embed_tokens",
                                    .layers = "model.layers",
                                    .layer_norm = "input_layernorm",
                                    .query_key_value = "self_attn.Wqkv",
                                    .output = "self_attn.dense",
                                    .norm = "model.final_layernorm",
                                    .head = "lm_head"};

    const wk_phi settings = read_settings(model, config);
    wk_phi *network = wk_new_network(model, config, sizeof(wk_phi) + (size_t)model->layers * sizeof(wk_phi_layer));
    if (!network) return;
    *network = settings;
    network->layers = (wk_phi_layer *)(network + 1);

    const wk_rope_table rope = wk_read_partial_rope(config, model->head_dim, WK_PHI_ROTARY_SHARE, model->context);
    take_rope(model, network, &rope);

    // GGUF files that were made from the older layout kept its one matrix.
    wk_parameters *parameters = &model->parameters;
    const bool joined = parameters->has_gguf_form && wk_weights_has(parameters->weights, "blk.0.attn_qkv.weight");
    parameters->base = "model.";
    declare(model, "", &names, joined, wk_config_flag(config, "qk_layernorm", false));
    if (wk_config_flag(config, "tie_word_embeddings", false))
        wk_tie(parameters, &network->embeddings, &network->head.weight);
}

wk_phi wk_read_older_phi(wk_model *model, wk_config config) {
    model->width = wk_config_size(config, "n_embd", 2048);
    wk_phi settings = {.heads = wk_config_size(config, "n_head", 32),
                       .inner_width = wk_config_size(config, "n_inner", 4 * model->width),
                       .epsilon = wk_config_number(config, "layer_norm_epsilon", 1e-5),
                       .activate = wk_read_activation(config, "activation_function", "gelu_new")};

    const int64_t multiple = wk_config_size(config, "pad_vocab_size_multiple", 64);
    model->vocabulary = (wk_config_size(config, "vocab_size", 51200) + multiple - 1) / multiple * multiple;
    model->kv_heads = wk_config_size(config, "n_head_kv", settings.heads);
    model->head_dim = model->width / settings.heads;
    model->context = wk_config_size(config, "n_positions", 2048);
    model->layers = wk_config_integer(config, "n_layer", 24, 1, WK_MAX_LAYERS);
    model->default_end_token = 50256;
    check_heads(model, config, settings.heads);
    if (wk_config_flag(config, "tie_word_embeddings", false)) wk_config_refuse(config, "tie_word_embeddings");

    const int64_t asked = wk_config_size(config, "rotary_dim", 32);
    const int64_t turned = asked < model->head_dim ? asked : model->head_dim;
    if (turned % 2) wk_config_refuse(config, "rotary_dim");
    if (*config.status != WK_OK) return settings;

    // This layout has no settings of RoPE besides its width.
    const wk_rope_table rope = wk_read_rope((wk_config){NULL, config.path, config.status}, turned, model->context);
    take_rope(model, &settings, &rope);
    return settings;
}

void wk_declare_older_phi(wk_model *model, const char *prefix) {
    static const phi_names names = {.embeddings = "transformer.embd.wte",
                                    .layers = "transformer.h",
                                    .layer_norm = "ln",
                                    .query_key_value = "mixer.Wqkv",
                                    .output = "mixer.out_proj",
                                    .norm = "lm_head.ln",
                                    .head = "lm_head.linear"};
    declare(model, prefix, &names, true, false);
}

const wk_architecture wk_phi_architectures[] = {
    {.type = "phi", .define = define, .forward = wk_phi_forward},
    {0},
};
