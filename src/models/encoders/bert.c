// The families of text encoders: their configs, and the names of their weights.
#include <inttypes.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "models/encoders/network.h"

typedef struct layer_names {
    const char *layers;
    const char *projections[WK_PROJECTIONS];
    const char *output;
    const char *attention_norm;
    const char *up;
    const char *down;
    const char *feed_forward_norm;
} layer_names;

static layer_names names_in(const wk_encoder_family *family) {
    if (family->is_distilbert)
        return (layer_names){.layers = "transformer.layer",
                             .projections = {"attention.q_lin", "attention.k_lin", "attention.v_lin"},
                             .output = "attention.out_lin",
                             .attention_norm = "sa_layer_norm",
                             .up = "ffn.lin1",
                             .down = "ffn.lin2",
                             .feed_forward_norm = "output_layer_norm"};

    const bool deberta = family->is_deberta;
    return (layer_names){.layers = "encoder.layer",
                         .projections = {deberta ? "attention.self.query_proj" : "attention.self.query",
                                         deberta ? "attention.self.key_proj" : "attention.self.key",
                                         deberta ? "attention.self.value_proj" : "attention.self.value"},
                         .output = "attention.output.dense",
                         .attention_norm = "attention.output.LayerNorm",
                         .up = "intermediate.dense",
                         .down = "output.dense",
                         .feed_forward_norm = "output.LayerNorm"};
}

// DistilBERT has its own names for settings, and transformers takes the common ones too.
static const char *key_for(const wk_encoder_family *family, wk_config config, const char *common,
                           const char *distilled) {
    return family->is_distilbert && !wk_config_has(config, common) ? distilled : common;
}

static void refuse_other_forms(wk_config config) {
    if (wk_config_flag(config, "is_decoder", false)) wk_config_refuse(config, "is_decoder");
    if (wk_config_flag(config, "is_causal", false)) wk_config_refuse(config, "is_causal");
    if (wk_config_flag(config, "add_cross_attention", false)) wk_config_refuse(config, "add_cross_attention");
    if (strcmp(wk_config_text(config, "position_embedding_type", "absolute"), "absolute") != 0)
        wk_config_refuse(config, "position_embedding_type");
}

static void read_shape(wk_encoder *network, const wk_encoder_family *family, wk_config config) {
    const bool deberta = family->is_deberta;
    network->width = wk_config_size(config, key_for(family, config, "hidden_size", "dim"), deberta ? 1536 : 768);
    network->heads =
        wk_config_size(config, key_for(family, config, "num_attention_heads", "n_heads"), deberta ? 24 : 12);
    if (network->width % network->heads)
        wk_config_fail(config, WK_CORRUPT, "%" PRId64 " attention heads do not divide a width of %" PRId64,
                       network->heads, network->width);

    network->head_dim = network->width / network->heads;
    if (deberta) network->head_dim = wk_config_size(config, "attention_head_size", network->head_dim);
    if (network->head_dim > WK_MAX_HEAD_DIM)
        wk_config_fail(config, WK_UNSUPPORTED, "a head has %" PRId64 " channels, and Wick allows %d", network->head_dim,
                       WK_MAX_HEAD_DIM);
    if (network->head_dim * network->heads != network->width) wk_config_refuse(config, "attention_head_size");
    network->scale = 1 / sqrt((double)network->head_dim);

    const bool distilled = family->is_distilbert;
    network->types = distilled ? 0 : wk_config_integer(config, "type_vocab_size", family->types, 0, WK_MAX_CONFIG_SIZE);
    network->epsilon = distilled ? 1e-12 : wk_config_number(config, "layer_norm_eps", deberta ? 1e-7 : 1e-12);
    network->activate = wk_read_activation(config, distilled ? "activation" : "hidden_act", "gelu");
}

static void declare_embeddings(wk_model *model, const wk_encoder_family *family, wk_config config) {
    wk_encoder *network = model->network;
    const wk_path path = wk_path_at(&model->parameters, "%sembeddings.", family->base);
    const int64_t width =
        family->is_deberta ? wk_config_size(config, "embedding_size", network->width) : network->width;
    const int64_t positions = wk_config_size(config, "max_position_embeddings", 512);

    network->padding_id =
        family->counts_from_padding ? wk_config_integer(config, "pad_token_id", 1, 0, positions - 2) : -1;
    model->context = positions - network->padding_id - 1;
    if (model->context < 1)
        wk_config_fail(config, WK_CORRUPT, "\"max_position_embeddings\" leaves no room for a token");

    wk_declare_table(path, "word_embeddings", &network->word_embeddings, model->vocabulary, width);
    if (!family->is_deberta || wk_config_flag(config, "position_biased_input", true))
        wk_declare_tensor(path, "position_embeddings", "weight", &network->position_embeddings,
                          WK_SHAPE(positions, width));
    if (network->types)
        wk_declare_tensor(path, "token_type_embeddings", "weight", &network->type_embeddings,
                          WK_SHAPE(network->types, width));
    if (width != network->width)
        wk_declare_linear(path, "embed_proj", &network->embedding_projection, width, network->width, false);
    wk_declare_norm(path, "LayerNorm", &network->embedding_norm, network->width, true);
}

static void declare_layers(wk_model *model, const wk_encoder_family *family, wk_config config) {
    wk_encoder *network = model->network;
    const layer_names names = names_in(family);
    const int64_t width = network->width;
    const int64_t inner_width = wk_config_size(config, family->is_distilbert ? "hidden_dim" : "intermediate_size",
                                               family->is_deberta ? 6144 : 3072);

    for (int64_t index = 0; index < model->layers; index++) {
        wk_encoder_layer *layer = &network->layers[index];
        const wk_path path = wk_path_at(&model->parameters, "%s%s.%" PRId64 ".", family->base, names.layers, index);
        for (int part = 0; part < WK_PROJECTIONS; part++)
            wk_declare_linear(path, names.projections[part], &layer->projections.parts[part], width, width, true);
        wk_declare_linear(path, names.output, &layer->output, width, width, true);
        wk_declare_norm(path, names.attention_norm, &layer->attention_norm, width, true);

        wk_declare_linear(path, names.up, &layer->up, width, inner_width, true);
        wk_declare_linear(path, names.down, &layer->down, inner_width, width, true);
        wk_declare_norm(path, names.feed_forward_norm, &layer->feed_forward_norm, width, true);
    }
}

static void define(wk_model *model, wk_config config) {
    const wk_encoder_family *family = model->architecture->family;
    refuse_other_forms(config);
    model->vocabulary = wk_config_size(config, "vocab_size", family->vocabulary);
    model->layers = wk_config_integer(config, key_for(family, config, "num_hidden_layers", "n_layers"),
                                      family->is_deberta      ? 24
                                      : family->is_distilbert ? 6
                                                              : 12,
                                      1, WK_MAX_LAYERS);

    const size_t bytes = sizeof(wk_encoder) + (size_t)model->layers * sizeof(wk_encoder_layer);
    if (!wk_new_network(model, config, bytes)) return;

    model->parameters.base = family->base;
    read_shape(model->network, family, config);
    declare_embeddings(model, family, config);
    declare_layers(model, family, config);
    if (family->is_deberta) wk_define_deberta(model, config);
    wk_define_head(model, config);
}

static wk_status prepare(wk_model *model) {
    wk_encoder *network = model->network;
    wk_status status = wk_project_relative_embeddings(model);
    for (int64_t index = 0; index < model->layers && status == WK_OK; index++)
        status = wk_join_projections(model, &network->layers[index].projections);
    return status;
}

static void release(wk_model *model) {
    wk_encoder *network = model->network;
    for (int64_t index = 0; network->classifier.labels && index < model->label_count; index++)
        free(network->classifier.labels[index]);
    free((void *)network->classifier.labels);
    free(network->embedder.prompt);
}

static const wk_encoder_family bert = {.base = "bert.",
                                       .vocabulary = 30522,
                                       .types = 2,
                                       .pooler = "bert.pooler.dense",
                                       .classifier = "classifier",
                                       .pooler_activation = "tanh"};

static const wk_encoder_family roberta = {.base = "roberta.",
                                          .vocabulary = 50265,
                                          .types = 2,
                                          .counts_from_padding = true,
                                          .pooler = "classifier.dense",
                                          .classifier = "classifier.out_proj",
                                          .pooler_activation = "tanh"};

static const wk_encoder_family xlm_roberta = {.base = "roberta.",
                                              .vocabulary = 30522,
                                              .types = 2,
                                              .counts_from_padding = true,
                                              .pooler = "classifier.dense",
                                              .classifier = "classifier.out_proj",
                                              .pooler_activation = "tanh"};

static const wk_encoder_family distilbert = {.base = "distilbert.",
                                             .vocabulary = 30522,
                                             .is_distilbert = true,
                                             .pooler = "pre_classifier",
                                             .classifier = "classifier",
                                             .pooler_activation = "relu"};

static const wk_encoder_family deberta = {.base = "deberta.",
                                          .vocabulary = 128100,
                                          .is_deberta = true,
                                          .pooler = "pooler.dense",
                                          .classifier = "classifier",
                                          .pooler_activation = "gelu"};

const wk_architecture wk_encoder_architectures[] = {
    {.type = "bert", .family = &bert, .define = define, .prepare = prepare, .release = release},
    {.type = "roberta", .family = &roberta, .define = define, .prepare = prepare, .release = release},
    {.type = "xlm-roberta", .family = &xlm_roberta, .define = define, .prepare = prepare, .release = release},
    {.type = "camembert", .family = &xlm_roberta, .define = define, .prepare = prepare, .release = release},
    {.type = "distilbert", .family = &distilbert, .define = define, .prepare = prepare, .release = release},
    {.type = "deberta-v2", .family = &deberta, .define = define, .prepare = prepare, .release = release},
    {0},
};
