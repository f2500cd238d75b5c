// GPT-2.
#include <inttypes.h>
#include <math.h>

#include <wick/ops.h>
#include <wick/views.h>

#include "models/layer_parts.h"

typedef struct gpt2_layer {
    wk_weight_and_bias attention_norm;
    wk_weight_and_bias query_key_value;
    wk_weight_and_bias output;
    wk_weight_and_bias feed_forward_norm;
    wk_weight_and_bias up;
    wk_weight_and_bias down;
    double scale;
} gpt2_layer;

typedef struct gpt2 {
    int64_t heads;
    int64_t head_dim;
    double epsilon;
    wk_activation activate;
    wk_tensor *embeddings;
    wk_tensor *position_embeddings;
    wk_weight_and_bias norm;
    wk_tensor *head;
    gpt2_layer layers[];
} gpt2;

static wk_tensor *normalize(const gpt2 *network, wk_tensor *x, wk_weight_and_bias norm) {
    return wk_layer_norm(x, norm.weight, norm.bias, network->epsilon);
}

static wk_tensor *attention(const gpt2 *network, int64_t index, const wk_pass *pass, wk_tensor *x) {
    const gpt2_layer *layer = &network->layers[index];
    wk_scope scope = wk_scope_begin();

    wk_tensor *normed = normalize(network, x, layer->attention_norm);
    wk_tensor *all = wk_split_heads(wk_project(normed, layer->query_key_value), network->head_dim);
    wk_tensor *q = wk_narrow(all, 1, 0, network->heads);
    wk_tensor *k = wk_narrow(all, 1, network->heads, network->heads);
    wk_tensor *v = wk_narrow(all, 1, 2 * network->heads, network->heads);

    wk_tensor *attended = wk_attend(pass, index, q, k, v, layer->scale, 0);
    return wk_scope_keep(scope, wk_add(x, wk_project(attended, layer->output)));
}

static wk_tensor *feed_forward(const gpt2 *network, int64_t index, wk_tensor *x) {
    const gpt2_layer *layer = &network->layers[index];
    wk_scope scope = wk_scope_begin();

    wk_tensor *hidden = network->activate(wk_project(normalize(network, x, layer->feed_forward_norm), layer->up));
    return wk_scope_keep(scope, wk_add(x, wk_project(hidden, layer->down)));
}

static wk_tensor *block(const wk_model *model, const wk_pass *pass, int64_t index, wk_rotation unused, wk_tensor *x) {
    (void)unused;
    wk_span_id span = wk_span_begin("attention");
    x = attention(model->network, index, pass, x);
    if (index == model->layers - 1) x = wk_output_positions(pass, x);
    wk_span_end(span);

    span = wk_span_begin("feed-forward");
    x = feed_forward(model->network, index, x);
    wk_span_end(span);
    return x;
}

static wk_tensor *forward(const wk_model *model, const wk_pass *pass) {
    const gpt2 *network = model->network;
    wk_scope scope = wk_scope_begin();

    wk_tensor *x = wk_pass_inputs(model, pass, network->embeddings);
    x = wk_add(x, wk_embedding_as(pass->positions, network->position_embeddings, model->dtype));
    x = wk_run_layers(model, pass, block, (wk_rotation){0}, x);

    return wk_scope_keep(scope, wk_logits(pass, normalize(network, x, network->norm), network->head, NULL));
}

// Reading the config

// A size that transformers also takes under the name that other models have for it.
static int64_t read_size(wk_config config, const char *key, const char *common_key, int64_t fallback, int64_t most) {
    return wk_config_integer(config, wk_config_has(config, common_key) ? common_key : key, fallback, 1, most);
}

// Returns the width.
static int64_t read_shape(wk_model *model, wk_config config) {
    const int64_t width = read_size(config, "n_embd", "hidden_size", 768, WK_MAX_CONFIG_SIZE);
    model->kv_heads = read_size(config, "n_head", "num_attention_heads", 12, WK_MAX_CONFIG_SIZE);
    model->layers = read_size(config, "n_layer", "num_hidden_layers", 12, WK_MAX_LAYERS);
    model->context = read_size(config, "n_positions", "max_position_embeddings", 1024, WK_MAX_CONFIG_SIZE);
    model->vocabulary = wk_config_size(config, "vocab_size", 50257);
    model->width = width;
    model->head_dim = width / model->kv_heads;
    model->default_end_token = 50256;

    if (width % model->kv_heads)
        wk_config_fail(config, WK_CORRUPT, "\"n_head\" (%" PRId64 ") does not divide \"n_embd\" (%" PRId64 ")",
                       model->kv_heads, width);
    if (model->head_dim > WK_MAX_HEAD_DIM)
        wk_config_fail(config, WK_UNSUPPORTED, "a head has %" PRId64 " channels, and Wick allows %d", model->head_dim,
                       WK_MAX_HEAD_DIM);
    if (wk_config_flag(config, "add_cross_attention", false)) wk_config_refuse(config, "add_cross_attention");
    return width;
}

// reorder_and_upcast_attn needs no code: it asks for scores in f32, which is how wk_attention always keeps them.
static double read_scale(wk_config config, int64_t head_dim, int64_t index) {
    const double scale = wk_config_flag(config, "scale_attn_weights", true) ? 1 / sqrt((double)head_dim) : 1;
    return wk_config_flag(config, "scale_attn_by_inverse_layer_idx", false) ? scale / (double)(index + 1) : scale;
}

static void declare_layer(wk_path path, gpt2_layer *layer, int64_t width, int64_t inner_width) {
    wk_declare_norm(path, "ln_1", &layer->attention_norm, width, true);
    wk_declare_conv1d(path, "attn.c_attn", &layer->query_key_value, width, 3 * width);
    wk_declare_conv1d(path, "attn.c_proj", &layer->output, width, width);

    wk_declare_norm(path, "ln_2", &layer->feed_forward_norm, width, true);
    wk_declare_conv1d(path, "mlp.c_fc", &layer->up, width, inner_width);
    wk_declare_conv1d(path, "mlp.c_proj", &layer->down, inner_width, width);
}

static void define(wk_model *model, wk_config config) {
    const int64_t width = read_shape(model, config);
    const int64_t inner_width = wk_config_size(config, "n_inner", 4 * width);
    gpt2 *network = wk_new_network(model, config, sizeof(gpt2) + (size_t)model->layers * sizeof(gpt2_layer));
    if (!network) return;

    network->heads = model->kv_heads;
    network->head_dim = model->head_dim;
    network->epsilon = wk_config_number(config, "layer_norm_epsilon", 1e-5);
    network->activate = wk_read_activation(config, "activation_function", "gelu_new");

    wk_parameters *parameters = &model->parameters;
    const wk_path root = {.parameters = parameters};
    parameters->base = "transformer.";
    wk_declare_table(root, "transformer.wte", &network->embeddings, model->vocabulary, width);
    wk_declare_table(root, "transformer.wpe", &network->position_embeddings, model->context, width);
    for (int64_t index = 0; index < model->layers; index++) {
        gpt2_layer *layer = &network->layers[index];
        layer->scale = read_scale(config, model->head_dim, index);
        declare_layer(wk_path_at(parameters, "transformer.h.%" PRId64 ".", index), layer, width, inner_width);
    }
    wk_declare_norm(root, "transformer.ln_f", &network->norm, width, true);
    wk_declare_table(root, "lm_head", &network->head, model->vocabulary, width);
    if (wk_config_flag(config, "tie_word_embeddings", true)) wk_tie(parameters, &network->embeddings, &network->head);
}

const wk_architecture wk_gpt2_architectures[] = {
    {.type = "gpt2", .define = define, .forward = forward},
    {0},
};
