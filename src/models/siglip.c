// SigLIP: a tower for images and one for texts, whose embeddings are close where the text fits the image.
#include "models/siglip.h"

#include <inttypes.h>

#include <wick/ops.h>
#include <wick/views.h>

#include "hub/paths.h"
#include "models/vision_tower.h"

// One learned query attends to all the patches.
typedef struct pooling_head {
    wk_tensor *probe;
    wk_weight_and_bias query_key_value;
    wk_weight_and_bias output;
    wk_weight_and_bias norm;
    wk_mlp feed_forward;

    // These follow from the first two.
    wk_tensor *query; // [1, heads, 1, head_dim]
    wk_weight_and_bias key_value;
} pooling_head;

typedef struct siglip {
    wk_vision_tower vision;
    pooling_head pool;

    wk_tower text;
    wk_tensor *embeddings;
    wk_tensor *positions;
    wk_weight_and_bias text_head;

    wk_tensor *logit_scale; // its logarithm
    wk_tensor *logit_bias;
    wk_tower_layer layers[];
} siglip;

// [batch, 1, width] as f32 [batch, width].
static wk_tensor *unit_rows(wk_tensor *x) {
    wk_tensor *rows = wk_cast(wk_squeeze(x, 1), WK_F32);
    return wk_div(rows, wk_norm(rows, 2, WK_AXES(1), true));
}

static wk_tensor *pool(const pooling_head *head, const wk_tower *tower, wk_tensor *patches) {
    wk_tensor *q = wk_expand(head->query, WK_SHAPE(wk_size(patches, 0), -1, -1, -1));
    wk_tensor *both = wk_split_heads(wk_project(patches, head->key_value), tower->width / tower->heads);
    wk_tensor *k = wk_narrow(both, 1, 0, tower->heads);
    wk_tensor *v = wk_narrow(both, 1, tower->heads, tower->heads);

    wk_tensor *x = wk_project(wk_merge_heads(wk_attention(q, k, v, NULL)), head->output);
    return wk_add(x, wk_run_mlp(&head->feed_forward, tower->activate, wk_tower_norm(tower, x, head->norm)));
}

static wk_tensor *image_pass(const wk_model *model, int variant, wk_tensor *pixels) {
    (void)variant;
    const siglip *network = model->network;
    return unit_rows(pool(&network->pool, &network->vision.tower, wk_see(&network->vision, pixels)));
}

// The model was trained to read a text's meaning at the last position, with its padding in full view.
wk_tensor *wk_siglip_text_pass(const wk_model *model, int variant, wk_tensor *ids) {
    (void)variant;
    const siglip *network = model->network;
    wk_tensor *x = wk_add(wk_embedding_as(ids, network->embeddings, model->dtype), network->positions);
    return unit_rows(wk_project(wk_run_tower(&network->text, x, 1), network->text_head));
}

wk_tensor *wk_siglip_logits(const wk_model *model, wk_tensor *images, wk_tensor *labels) {
    const siglip *network = model->network;
    wk_tensor *scale = wk_exp(wk_cast(network->logit_scale, WK_F32));
    return wk_add(wk_mul(wk_linear(images, labels, NULL), scale), wk_cast(network->logit_bias, WK_F32));
}

static wk_weight_and_bias rows_of(wk_weight_and_bias layer, int64_t first, int64_t count) {
    return (wk_weight_and_bias){.weight = wk_narrow(layer.weight, 0, first, count),
                                .bias = wk_narrow(layer.bias, 0, first, count)};
}

static wk_status prepare(wk_model *model) {
    siglip *network = model->network;
    pooling_head *head = &network->pool;
    const int64_t width = model->width;

    wk_tensor *query = wk_project(head->probe, rows_of(head->query_key_value, 0, width));
    const wk_weight_and_bias key_value = rows_of(head->query_key_value, width, 2 * width);
    head->query = wk_hold(model, wk_split_heads(query, width / network->vision.tower.heads));
    head->key_value.weight = wk_hold(model, key_value.weight);
    head->key_value.bias = wk_hold(model, key_value.bias);

    if (wk_check(head->query) != WK_OK || wk_check(head->key_value.weight) != WK_OK ||
        wk_check(head->key_value.bias) != WK_OK || wk_prepare_tower(model, &network->vision.tower) != WK_OK)
        return wk_last_status();
    return wk_prepare_tower(model, &network->text);
}

// Reading the config

static void declare_vision(wk_path path, wk_vision_tower *vision) {
    const int64_t width = vision->tower.width;
    const int64_t side = vision->patch_size;
    wk_declare_tensor(path, "embeddings.patch_embedding", "weight", &vision->patches.weight,
                      WK_SHAPE(width, WK_COLOURS, side, side));
    wk_declare_tensor(path, "embeddings.patch_embedding", "bias", &vision->patches.bias, WK_SHAPE(width));
    wk_declare_tensor(path, "embeddings.position_embedding", "weight", &vision->positions,
                      WK_SHAPE(wk_trained_patches(vision), width));
    wk_declare_tower(&vision->tower, path, WK_TOWER_TRANSFORMERS, "post_layernorm");
}

static void declare_pool(wk_path path, pooling_head *head, const wk_tower *tower) {
    const int64_t width = tower->width;
    wk_declare_tensor(path, "", "probe", &head->probe, WK_SHAPE(1, 1, width));
    wk_declare_tensor(path, "attention", "in_proj_weight", &head->query_key_value.weight, WK_SHAPE(3 * width, width));
    wk_declare_tensor(path, "attention", "in_proj_bias", &head->query_key_value.bias, WK_SHAPE(3 * width));
    wk_declare_linear(path, "attention.out_proj", &head->output, width, width, true);
    wk_declare_norm(path, "layernorm", &head->norm, width, true);
    wk_declare_mlp(path, "mlp", &head->feed_forward, width, tower->inner_width, width);
}

static void declare_text(wk_path path, siglip *network, const wk_model *model) {
    const int64_t width = network->text.width;
    wk_declare_table(path, "embeddings.token_embedding", &network->embeddings, model->vocabulary, width);
    wk_declare_tensor(path, "embeddings.position_embedding", "weight", &network->positions,
                      WK_SHAPE(model->context, width));
    wk_declare_tower(&network->text, path, WK_TOWER_TRANSFORMERS, "final_layer_norm");
    wk_declare_linear(path, "head", &network->text_head, width, model->width, true);
}

static void read_towers(wk_model *model, wk_config config, wk_vision_tower *vision, wk_tower *text) {
    static const wk_tower base = {.width = 768,
                                  .inner_width = 3072,
                                  .heads = 12,
                                  .depth = 12,
                                  .epsilon = 1e-6,
                                  .activation = "gelu_pytorch_tanh"};

    const wk_config vision_config = wk_config_section(config, "vision_config");
    *vision = (wk_vision_tower){.tower = base, .patch_size = 16, .image_size = 224, .embed = image_pass};
    wk_read_vision_tower(vision, vision_config);
    if (!wk_config_flag(vision_config, "vision_use_head", true)) wk_config_refuse(vision_config, "vision_use_head");

    const wk_config text_config = wk_config_section(config, "text_config");
    *text = base;
    wk_read_tower(text, text_config);
    model->vocabulary = wk_config_size(text_config, "vocab_size", 32000);
    model->context = wk_config_size(text_config, "max_position_embeddings", 64);
    model->width = wk_config_size(text_config, "projection_size", text->width);

    if (model->width != vision->tower.width)
        wk_config_fail(config, WK_CORRUPT, "texts are embedded in %" PRId64 " values, but images in %" PRId64,
                       model->width, vision->tower.width);
}

static void define(wk_model *model, wk_config config) {
    model->task = WK_TASK_ZERO_SHOT;
    const char *head = wk_config_text_at(config, "architectures", 0);
    if (wk_ends_with(head, "ForImageClassification")) wk_config_refuse(config, "architectures");

    wk_vision_tower vision;
    wk_tower text;
    read_towers(model, config, &vision, &text);
    if (*config.status == WK_OK && model->source) {
        const wk_status status = wk_image_read_preparation(model->source, &vision.preparation);
        if (status != WK_NOT_FOUND) *config.status = status;
    }

    const size_t layers = (size_t)(vision.tower.depth + text.depth);
    siglip *network = wk_new_network(model, config, sizeof(siglip) + layers * sizeof(wk_tower_layer));
    if (!network) return;

    network->vision = vision;
    network->vision.tower.layers = network->layers;
    network->text = text;
    network->text.layers = network->layers + vision.tower.depth;
    model->vision = &network->vision;

    wk_parameters *parameters = &model->parameters;
    const wk_path root = {.parameters = parameters};
    parameters->base = "";
    declare_vision(wk_path_at(parameters, "vision_model."), &network->vision);
    declare_pool(wk_path_at(parameters, "vision_model.head."), &network->pool, &vision.tower);
    declare_text(wk_path_at(parameters, "text_model."), network, model);
    wk_declare_tensor(root, "", "logit_scale", &network->logit_scale, WK_SHAPE(1));
    wk_declare_tensor(root, "", "logit_bias", &network->logit_bias, WK_SHAPE(1));
}

const wk_architecture wk_siglip_architectures[] = {
    {.type = "siglip", .define = define, .prepare = prepare},
    {0},
};
