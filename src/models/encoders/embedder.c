// Reads how a model makes embeddings, from the files that sentence-transformers saves beside it.
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include <wick/ops.h>
#include <wick/views.h>

#include "core/shape.h"
#include "hub/paths.h"
#include "models/encoders/network.h"

// Sets `*path` to NULL for a file that the source lacks.
static void find_file(const wk_model *model, const char *folder, const char *name, const char **path,
                      wk_status *status) {
    *path = NULL;
    if (*status != WK_OK) return;

    char *whole = wk_format_text("%s%s%s", folder, *folder ? "/" : "", name);
    const wk_status found = whole ? wk_source_file(model->source, whole, path) : WK_NO_MEMORY;
    free(whole);
    if (found != WK_OK) *path = NULL;
    if (found != WK_NOT_FOUND) *status = found;
}

// A file that is missing reads as empty.
static wk_config open_settings(const wk_model *model, const char *folder, const char *name, wk_status *status) {
    const char *path;
    find_file(model, folder, name, &path, status);
    return path ? wk_config_open(path, status) : (wk_config){.path = name, .status = status};
}

static wk_config open_module(const wk_model *model, wk_config module) {
    const char *folder = wk_config_text(module, "path", "");
    const wk_config config = open_settings(model, folder, "config.json", module.status);
    if (!config.object) wk_config_fail(module, WK_CORRUPT, "%.80s/config.json is missing", folder);
    return config;
}

static const char *after_last_dot(const char *name) {
    const char *dot = strrchr(name, '.');
    return dot ? dot + 1 : name;
}

static void read_poolings(wk_embedder *embedder, wk_config config) {
    static const struct {
        const char *name;
        const char *flag;
    } modes[WK_POOLINGS] = {
        [WK_POOL_FIRST] = {"cls", "pooling_mode_cls_token"},
        [WK_POOL_MAX] = {"max", "pooling_mode_max_tokens"},
        [WK_POOL_MEAN] = {"mean", "pooling_mode_mean_tokens"},
        [WK_POOL_ROOT_MEAN] = {"mean_sqrt_len_tokens", "pooling_mode_mean_sqrt_len_tokens"},
        [WK_POOL_WEIGHTED_MEAN] = {"weightedmean", "pooling_mode_weightedmean_tokens"},
        [WK_POOL_LAST] = {"lasttoken", "pooling_mode_lasttoken"},
    };

    const size_t named = wk_config_count(config, "pooling_mode");
    for (size_t i = 0; i < named && i < WK_POOLINGS; i++)
        for (wk_pooling mode = 0; mode < WK_POOLINGS; mode++)
            if (strcmp(wk_config_text_at(config, "pooling_mode", i), modes[mode].name) == 0)
                embedder->poolings[embedder->pooling_count++] = mode;
    if ((size_t)embedder->pooling_count != named) wk_config_refuse(config, "pooling_mode");

    for (wk_pooling mode = 0; !named && mode < WK_POOLINGS; mode++)
        if (wk_config_flag(config, modes[mode].flag, false)) embedder->poolings[embedder->pooling_count++] = mode;
    if (!embedder->pooling_count) embedder->poolings[embedder->pooling_count++] = WK_POOL_MEAN;
    embedder->skips_prompt = !wk_config_flag(config, "include_prompt", true);
}

static wk_activation read_dense_activation(wk_config config) {
    static const struct {
        const char *name;
        wk_activation function;
    } activations[] = {{"Identity", NULL}, {"Tanh", wk_tanh}, {"ReLU", wk_relu},
                       {"GELU", wk_gelu},  {"SiLU", wk_silu}, {"Sigmoid", wk_sigmoid}};

    const char *name = after_last_dot(wk_config_text(config, "activation_function", "Tanh"));
    for (size_t i = 0; i < sizeof activations / sizeof *activations; i++)
        if (strcmp(name, activations[i].name) == 0) return activations[i].function;

    wk_config_refuse(config, "activation_function");
    return NULL;
}

static wk_tensor *load(wk_model *model, wk_config config, const wk_weights *weights, const char *name, wk_shape shape) {
    if (*config.status != WK_OK) return NULL;

    wk_tensor *values = wk_hold(model, wk_to(wk_cast(wk_weights_get(weights, name), WK_F32), model->device));
    const wk_shape stored = wk_shape_of(values);
    if (wk_check(values) != WK_OK)
        *config.status = wk_last_status();
    else if (!wk_shapes_equal(stored, shape))
        wk_config_fail(config, WK_CORRUPT, "%s does not take %" PRId64 " values to \"out_features\"", name,
                       model->embedding_size);
    return values;
}

// A module may be set to work on each token's values, as ColBERT's are.
static void require_pooled_input(wk_config config) {
    static const char *const keys[] = {"module_input_name", "module_output_name"};
    for (size_t i = 0; i < sizeof keys / sizeof *keys; i++)
        if (strcmp(wk_config_text(config, keys[i], "sentence_embedding"), "sentence_embedding") != 0)
            wk_config_refuse(config, keys[i]);
}

static void read_dense(wk_model *model, wk_config module, struct wk_embedding_step *step) {
    const char *folder = wk_config_text(module, "path", "");
    const wk_config config = open_module(model, module);
    const int64_t out = wk_config_size(config, "out_features", model->embedding_size);
    require_pooled_input(config);
    step->activate = read_dense_activation(config);
    if (wk_config_flag(config, "use_residual", false)) wk_config_refuse(config, "use_residual");

    const char *path;
    find_file(model, folder, WK_WEIGHTS_FILE, &path, config.status);
    if (!path) find_file(model, folder, "pytorch_model.bin", &path, config.status);
    if (!path) wk_config_fail(module, WK_CORRUPT, "%.80s has no weights", folder);

    wk_weights *weights = path ? wk_weights_open(path) : NULL;
    if (path && !weights) *config.status = wk_last_status();
    step->dense.weight = load(model, config, weights, "linear.weight", WK_SHAPE(out, model->embedding_size));
    if (wk_config_flag(config, "bias", true))
        step->dense.bias = load(model, config, weights, "linear.bias", WK_SHAPE(out));

    model->embedding_size = out;
    wk_weights_close(weights);
    wk_config_close(config);
}

static void read_module(wk_model *model, wk_config module, size_t index) {
    wk_encoder *network = model->network;
    wk_embedder *embedder = &network->embedder;
    const char *type = after_last_dot(wk_config_text(module, "type", ""));
    const bool has_room = index > 1 && embedder->step_count < WK_MAX_EMBEDDING_STEPS;

    if (index == 0 && strcmp(type, "Transformer") == 0) {
        if (*wk_config_text(module, "path", "")) wk_config_refuse(module, "path");
    } else if (index == 1 && strcmp(type, "Pooling") == 0) {
        const wk_config config = open_module(model, module);
        read_poolings(embedder, config);
        wk_config_close(config);
        model->embedding_size = embedder->pooling_count * network->width;
    } else if (has_room && strcmp(type, "Dense") == 0) {
        read_dense(model, module, &embedder->steps[embedder->step_count++]);
    } else if (has_room && strcmp(type, "Normalize") == 0) {
        const wk_config config = open_settings(model, wk_config_text(module, "path", ""), "config.json", module.status);
        require_pooled_input(config);
        wk_config_close(config);
        embedder->step_count++;
    } else if (strcmp(type, "Dropout") != 0 || index < 2) {
        wk_config_refuse(module, "type");
    }
}

static void read_text_settings(const wk_model *model, wk_embedder *embedder, wk_status *status) {
    wk_config config = open_settings(model, "", "sentence_bert_config.json", status);
    embedder->max_length = wk_config_size(config, "max_seq_length", 0);
    embedder->lowers_case = wk_config_flag(config, "do_lower_case", false);
    wk_config_close(config);

    config = open_settings(model, "", "config_sentence_transformers.json", status);
    const char *name = wk_config_text(config, "default_prompt_name", NULL);
    if (name) embedder->prompt = wk_format_text("%s", wk_config_text(wk_config_section(config, "prompts"), name, ""));
    if (name && !embedder->prompt) *status = WK_NO_MEMORY;
    if (wk_config_has(config, "truncate_dim")) wk_config_refuse(config, "truncate_dim");
    wk_config_close(config);
}

void wk_define_embedder(wk_model *model, wk_config config) {
    wk_encoder *network = model->network;
    wk_embedder *embedder = &network->embedder;
    model->embedding_size = network->width;

    const char *path = NULL;
    if (model->source) find_file(model, "", WK_MODULES_FILE, &path, config.status);
    if (*config.status == WK_NETWORK)
        wk_fail(WK_NETWORK, "%s; it says how to pool, so if the model has none, name its folder in the cache instead",
                wk_last_error());
    if (path) {
        const wk_config file = wk_config_open_list(path, "modules", config.status);
        for (size_t index = 0; index < wk_config_count(file, "modules"); index++)
            read_module(model, wk_config_section_at(file, "modules", index), index);
        wk_config_close(file);
        read_text_settings(model, embedder, config.status);
    }
    if (!embedder->pooling_count) embedder->poolings[embedder->pooling_count++] = WK_POOL_MEAN;
}
