// Moondream 1: SigLIP's largest vision tower without its pooling, whose patches are projected to the inputs of a Phi.
#include <string.h>

#include <wick/ops.h>

#include "models/phi.h"
#include "models/vision_tower.h"

typedef struct moondream {
    wk_phi decoder; // first, for wk_phi_forward
    wk_vision_tower vision;
    wk_mlp projection;
    wk_tower_layer layers[]; // and the decoder's after them
} moondream;

static wk_tensor *image_pass(const wk_model *model, int variant, wk_tensor *pixels) {
    (void)variant;
    const moondream *network = model->network;
    return wk_run_mlp(&network->projection, wk_gelu, wk_see(&network->vision, pixels));
}

// Reading the config

// Moondream 2 kept the model_type, but crops images in other ways and has other prompts. Its configs show it.
static wk_config decoder_config(wk_config config) {
    const wk_config section = wk_config_section(config, "phi_config");
    if (strcmp(wk_config_text(section, "model_type", ""), "phi-msft") != 0)
        wk_config_fail(config, WK_UNSUPPORTED,
                       "Wick runs only the first Moondream, whose \"phi_config\" has the type \"phi-msft\"");
    return section;
}

// The model's own code fixes the tower as timm's vit_so400m_patch14_siglip_384, and resizes with Pillow.
static wk_vision_tower read_vision(wk_config config) {
    wk_vision_tower vision = {
        .tower = {.width = 1152, .inner_width = 4304, .heads = 16, .depth = 27, .epsilon = 1e-6, .activation = "gelu"},
        .patch_size = 14,
        .image_size = 378,
        .embed = image_pass};
    wk_read_vision_tower(&vision, wk_config_section(config, "vision_config"));
    vision.preparation.like_pillow = true;
    return vision;
}

static void declare_vision(wk_path path, wk_vision_tower *vision) {
    const int64_t width = vision->tower.width;
    const int64_t patch_values = WK_COLOURS * vision->patch_size * vision->patch_size;
    wk_declare_tensor(path, "patch_embed.linear", "weight", &vision->patches.weight, WK_SHAPE(width, patch_values));
    wk_declare_tensor(path, "patch_embed.linear", "bias", &vision->patches.bias, WK_SHAPE(width));
    wk_declare_tensor(path, "", "pos_embed", &vision->positions, WK_SHAPE(1, wk_trained_patches(vision), width));
    wk_declare_tower(&vision->tower, path, WK_TOWER_TIMM, "norm");
}

static void define(wk_model *model, wk_config config) {
    model->task = WK_TASK_DESCRIBE;
    const wk_phi decoder = wk_read_older_phi(model, decoder_config(config));
    const wk_vision_tower vision = read_vision(config);

    const size_t layer_bytes =
        (size_t)vision.tower.depth * sizeof(wk_tower_layer) + (size_t)model->layers * sizeof(wk_phi_layer);
    moondream *network = wk_new_network(model, config, sizeof(moondream) + layer_bytes);
    if (!network) return;

    network->vision = vision;
    network->vision.tower.layers = network->layers;
    network->decoder = decoder;
    network->decoder.layers = (wk_phi_layer *)(network->layers + vision.tower.depth);
    model->vision = &network->vision;

    wk_parameters *parameters = &model->parameters;
    parameters->base = "";
    declare_vision(wk_path_at(parameters, "vision_encoder.encoder.model.visual."), &network->vision);
    wk_declare_mlp(wk_path_at(parameters, "vision_encoder.projection."), "mlp", &network->projection,
                   vision.tower.width, 4 * model->width, model->width);
    wk_declare_older_phi(model, "text_model.");
}

const wk_architecture wk_moondream_architectures[] = {
    {.type = "moondream1", .define = define, .forward = wk_phi_forward},
    {0},
};
