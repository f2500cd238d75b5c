// The Llama family: Llama 2 and 3, SmolLM2, Mistral, Qwen2 and Qwen3.
//
// A captured graph fuses neighbouring ops, so the order of the ops within a layer decides its speed.
#include <inttypes.h>
#include <string.h>

#include <wick/ops.h>

#include "models/architecture.h"
#include "models/rope.h"

typedef struct llama_layer {
    wk_weight_and_bias attention_norm;
    wk_weight_and_bias query;
    wk_weight_and_bias key;
    wk_weight_and_bias value;
    wk_weight_and_bias query_norm;
    wk_weight_and_bias key_norm;
    wk_weight_and_bias output;
    wk_weight_and_bias feed_forward_norm;
    wk_weight_and_bias gate;
    wk_weight_and_bias up;
    wk_weight_and_bias down;
    int64_t window; // 0 for full attention
} llama_layer;

typedef struct llama {
    int64_t head_dim;
    double epsilon;
    double rope_magnitude;
    wk_rope_pairing pairing;
    wk_tensor *embeddings;
    wk_weight_and_bias norm;
    wk_tensor *head;
    llama_layer layers[];
} llama;

static wk_tensor *attention(const llama *network, int64_t index, const wk_pass *pass, wk_rotation rotation,
                            wk_tensor *x) {
    const llama_layer *layer = &network->layers[index];
    wk_scope scope = wk_scope_begin();

    wk_tensor *normed = wk_rms_norm(x, layer->attention_norm.weight, network->epsilon);
    wk_tensor *q = wk_split_heads(wk_project(normed, layer->query), network->head_dim);
    wk_tensor *k = wk_split_heads(wk_project(normed, layer->key), network->head_dim);
    wk_tensor *v = wk_split_heads(wk_project(normed, layer->value), network->head_dim);

    if (layer->query_norm.weight) {
        q = wk_rms_norm(q, layer->query_norm.weight, network->epsilon);
        k = wk_rms_norm(k, layer->key_norm.weight, network->epsilon);
    }
    q = wk_rope(q, rotation.cosines, rotation.sines, network->pairing);
    k = wk_rope(k, rotation.cosines, rotation.sines, network->pairing);

    wk_tensor *attended = wk_attend(pass, index, q, k, v, 0, layer->window);
    return wk_scope_keep(scope, wk_add(x, wk_project(attended, layer->output)));
}

static wk_tensor *feed_forward(const llama *network, int64_t index, wk_tensor *x) {
    const llama_layer *layer = &network->layers[index];
    wk_scope scope = wk_scope_begin();

    wk_tensor *normed = wk_rms_norm(x, layer->feed_forward_norm.weight, network->epsilon);
    wk_tensor *gate = wk_project(normed, layer->gate);
    wk_tensor *up = wk_project(normed, layer->up);
    return wk_scope_keep(scope, wk_add(x, wk_project(wk_swiglu(gate, up), layer->down)));
}

static wk_tensor *block(const wk_model *model, const wk_pass *pass, int64_t index, wk_rotation rotation, wk_tensor *x) {
    wk_span_id span = wk_span_begin("attention");
    x = attention(model->network, index, pass, rotation, x);
    if (index == model->layers - 1) x = wk_output_positions(pass, x);
    wk_span_end(span);

    span = wk_span_begin("feed-forward");
    x = feed_forward(model->network, index, x);
    wk_span_end(span);
    return x;
}

static wk_tensor *forward(const wk_model *model, const wk_pass *pass) {
    const llama *network = model->network;
    wk_scope scope = wk_scope_begin();

    const wk_rotation rotation = wk_rotation_at(pass->positions, model->constants, network->rope_magnitude);
    wk_tensor *x = wk_pass_inputs(model, pass, network->embeddings);
    x = wk_run_layers(model, pass, block, rotation, x);

    x = wk_rms_norm(x, network->norm.weight, network->epsilon);
    return wk_scope_keep(scope, wk_logits(pass, x, network->head, NULL));
}

// Reading the config

typedef enum bias_rule { BIAS_NEVER, BIAS_ALWAYS, BIAS_IF_ASKED } bias_rule;
typedef enum window_rule { WINDOW_NEVER, WINDOW_EVERY_LAYER, WINDOW_IF_ASKED } window_rule;

// What sets a member of the family apart, with the defaults of its config class in transformers.
typedef struct llama_family {
    int64_t vocabulary;
    int64_t inner_width;
    int64_t context;
    int64_t kv_heads; // 0 for as many as the heads
    int64_t head_dim; // 0 for the width over the heads
    int32_t end_token;
    bias_rule attention_bias; // BIAS_ALWAYS leaves the output projection out
    bias_rule feed_forward_bias;
    window_rule window;
    bool head_norms;
} llama_family;

typedef struct llama_shape {
    int64_t width;
    int64_t inner_width;
    int64_t heads;
    bool attention_bias;
    bool feed_forward_bias;
} llama_shape;

static bool read_bias(wk_config config, const char *key, bias_rule rule) {
    const bool bias = wk_config_flag(config, key, rule == BIAS_ALWAYS);
    if (rule != BIAS_IF_ASKED && bias != (rule == BIAS_ALWAYS)) wk_config_refuse(config, key);
    return bias;
}

static llama_shape read_shape(wk_model *model, wk_config config, const llama_family *family) {
    llama_shape shape;
    shape.width = wk_config_size(config, "hidden_size", 4096);
    shape.inner_width = wk_config_size(config, "intermediate_size", family->inner_width);
    shape.heads = wk_config_size(config, "num_attention_heads", 32);
    shape.attention_bias = read_bias(config, "attention_bias", family->attention_bias);
    shape.feed_forward_bias = read_bias(config, "mlp_bias", family->feed_forward_bias);

    const bool grouped = family->kv_heads && !wk_config_is_null(config, "num_key_value_heads");
    model->kv_heads = wk_config_size(config, "num_key_value_heads", grouped ? family->kv_heads : shape.heads);
    model->head_dim =
        wk_config_size(config, "head_dim", family->head_dim ? family->head_dim : shape.width / shape.heads);
    model->width = shape.width;
    model->vocabulary = wk_config_size(config, "vocab_size", family->vocabulary);
    model->context = wk_config_size(config, "max_position_embeddings", family->context);
    model->layers = wk_config_integer(config, "num_hidden_layers", 32, 1, WK_MAX_LAYERS);
    model->default_end_token = family->end_token;

    if (shape.heads % model->kv_heads)
        wk_config_fail(config, WK_CORRUPT,
                       "\"num_key_value_heads\" (%" PRId64 ") does not divide \"num_attention_heads\" (%" PRId64 ")",
                       model->kv_heads, shape.heads);
    if (model->head_dim == 0 || model->head_dim % 2 || model->head_dim > WK_MAX_HEAD_DIM)
        wk_config_fail(config, WK_UNSUPPORTED, "\"head_dim\" comes to %" PRId64 "; it must be even, from 2 to %d",
                       model->head_dim, WK_MAX_HEAD_DIM);

    const char *activation = wk_config_text(config, "hidden_act", "silu");
    if (strcmp(activation, "silu") != 0 && strcmp(activation, "swish") != 0) wk_config_refuse(config, "hidden_act");
    return shape;
}

// The width of the window in the layers that have one, or 0.
static int64_t read_window(const wk_model *model, wk_config config, window_rule rule) {
    if (rule == WINDOW_NEVER) {
        if (wk_config_size(config, "sliding_window", model->context) < model->context)
            wk_config_refuse(config, "sliding_window");
        return 0;
    }

    if (rule == WINDOW_IF_ASKED && !wk_config_flag(config, "use_sliding_window", false)) return 0;
    return wk_config_is_null(config, "sliding_window") ? 0 : wk_config_size(config, "sliding_window", 4096);
}

static void read_windows(const wk_model *model, wk_config config, window_rule rule) {
    llama *network = model->network;
    const int64_t window = read_window(model, config, rule);

    if (!wk_config_has(config, "layer_types")) {
        const int64_t first =
            rule == WINDOW_IF_ASKED ? wk_config_integer(config, "max_window_layers", 28, 0, WK_MAX_CONFIG_SIZE) : 0;
        for (int64_t index = first; index < model->layers; index++) network->layers[index].window = window;
        return;
    }

    if (wk_config_count(config, "layer_types") != (size_t)model->layers)
        wk_config_fail(config, WK_CORRUPT, "\"layer_types\" lists %zu layers, but the model has %" PRId64,
                       wk_config_count(config, "layer_types"), model->layers);

    for (int64_t index = 0; index < model->layers; index++) {
        const char *type = wk_config_text_at(config, "layer_types", (size_t)index);
        if (strcmp(type, "full_attention") == 0) continue;

        if (strcmp(type, "sliding_attention") != 0)
            wk_config_fail(config, WK_UNSUPPORTED, "\"layer_types\" holds \"%s\", which Wick does not implement", type);
        if (!window)
            wk_config_fail(config, WK_CORRUPT, "\"layer_types\" holds \"%s\", but no sliding window is in use", type);
        network->layers[index].window = window;
    }
}

int64_t wk_llama_window(const wk_model *model, int64_t layer) {
    return ((const llama *)model->network)->layers[layer].window;
}

static void declare_layer(wk_model *model, const llama_family *family, llama_shape shape, int64_t index) {
    llama_layer *layer = &((llama *)model->network)->layers[index];
    const wk_path path = wk_path_at(&model->parameters, "model.layers.%" PRId64 ".", index);
    const int64_t query_width = shape.heads * model->head_dim;
    const int64_t key_width = model->kv_heads * model->head_dim;
    const bool output_bias = shape.attention_bias && family->attention_bias == BIAS_IF_ASKED;

    wk_declare_norm(path, "input_layernorm", &layer->attention_norm, shape.width, false);
    wk_declare_linear(path, "self_attn.q_proj", &layer->query, shape.width, query_width, shape.attention_bias);
    wk_declare_linear(path, "self_attn.k_proj", &layer->key, shape.width, key_width, shape.attention_bias);
    wk_declare_linear(path, "self_attn.v_proj", &layer->value, shape.width, key_width, shape.attention_bias);
    wk_declare_linear(path, "self_attn.o_proj", &layer->output, query_width, shape.width, output_bias);
    if (family->head_norms) {
        wk_declare_norm(path, "self_attn.q_norm", &layer->query_norm, model->head_dim, false);
        wk_declare_norm(path, "self_attn.k_norm", &layer->key_norm, model->head_dim, false);
    }

    wk_declare_norm(path, "post_attention_layernorm", &layer->feed_forward_norm, shape.width, false);
    wk_declare_linear(path, "mlp.gate_proj", &layer->gate, shape.width, shape.inner_width, shape.feed_forward_bias);
    wk_declare_linear(path, "mlp.up_proj", &layer->up, shape.width, shape.inner_width, shape.feed_forward_bias);
    wk_declare_linear(path, "mlp.down_proj", &layer->down, shape.inner_width, shape.width, shape.feed_forward_bias);
}

static void define(wk_model *model, wk_config config) {
    const llama_family *family = model->architecture->family;
    const llama_shape shape = read_shape(model, config, family);
    llama *network = wk_new_network(model, config, sizeof(llama) + (size_t)model->layers * sizeof(llama_layer));
    if (!network) return;

    const wk_rope_table rope = wk_read_rope(config, model->head_dim, model->context);
    model->context = rope.context;
    model->constants = wk_retain(wk_from_data(model->device, WK_F32, WK_SHAPE(rope.pairs), rope.frequencies));
    network->rope_magnitude = rope.magnitude;
    network->pairing = model->pairing;
    network->head_dim = model->head_dim;
    network->epsilon = wk_config_number(config, "rms_norm_eps", 1e-6);
    read_windows(model, config, family->window);

    const wk_path root = {.parameters = &model->parameters};
    model->parameters.base = "model.";
    wk_declare_table(root, "model.embed_tokens", &network->embeddings, model->vocabulary, shape.width);
    for (int64_t index = 0; index < model->layers; index++) declare_layer(model, family, shape, index);
    wk_declare_norm(root, "model.norm", &network->norm, shape.width, false);
    wk_declare_table(root, "lm_head", &network->head, model->vocabulary, shape.width);
    if (wk_config_flag(config, "tie_word_embeddings", false))
        wk_tie(&model->parameters, &network->embeddings, &network->head);
}

static const llama_family original = {.vocabulary = 32000,
                                      .inner_width = 11008,
                                      .context = 2048,
                                      .end_token = 2,
                                      .attention_bias = BIAS_IF_ASKED,
                                      .feed_forward_bias = BIAS_IF_ASKED};

static const llama_family mistral = {.vocabulary = 32000,
                                     .inner_width = 14336,
                                     .context = 131072,
                                     .kv_heads = 8,
                                     .end_token = 2,
                                     .window = WINDOW_EVERY_LAYER};

static const llama_family qwen2 = {.vocabulary = 151936,
                                   .inner_width = 22016,
                                   .context = 32768,
                                   .kv_heads = 32,
                                   .end_token = WK_NO_TOKEN,
                                   .attention_bias = BIAS_ALWAYS,
                                   .window = WINDOW_IF_ASKED};

static const llama_family qwen3 = {.vocabulary = 151936,
                                   .inner_width = 22016,
                                   .context = 32768,
                                   .kv_heads = 32,
                                   .head_dim = 128,
                                   .end_token = WK_NO_TOKEN,
                                   .attention_bias = BIAS_IF_ASKED,
                                   .window = WINDOW_IF_ASKED,
                                   .head_norms = true};

const wk_architecture wk_llama_architectures[] = {
    {.type = "llama", .family = &original, .define = define, .forward = forward},
    {.type = "mistral", .family = &mistral, .define = define, .forward = forward},
    // How transformers saves a Mistral that has layer_types.
    {.type = "ministral", .family = &mistral, .define = define, .forward = forward},
    {.type = "qwen2", .family = &qwen2, .define = define, .forward = forward},
    {.type = "qwen3", .family = &qwen3, .define = define, .forward = forward},
    {0},
};
