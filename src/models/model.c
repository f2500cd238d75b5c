// Opens a model: picks its architecture, checks that it is whole and that it fits, and loads it.
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "core/array.h"
#include "core/last_error.h"
#include "core/options.h"
#include "hub/paths.h"
#include "models/architecture.h"
#include "models/generation_config.h"
#include "models/gguf.h"
#include "models/mix.h"
#include "models/replay.h"

static const wk_architecture *const architecture_lists[] = {
    wk_encoder_architectures,
    wk_llama_architectures,
    wk_gpt2_architectures,
    wk_phi_architectures,
    wk_siglip_architectures,
    wk_moondream_architectures,
    NULL,
};

// Settings that would change any architecture's results.
static const char *const unsupported_keys[] = {"quantization_config", "per_layer_config", "pruned_heads", NULL};

typedef struct bytes_text {
    char text[48];
} bytes_text;

static bytes_text describe_bytes(double bytes) {
    bytes_text result;
    const bool large = bytes >= 0x1p30;
    snprintf(result.text, sizeof result.text, "%.1f %s", bytes / (large ? 0x1p30 : 0x1p20), large ? "GiB" : "MiB");
    return result;
}

static wk_status require(wk_device *device, wk_memory_kind kind, double bytes, const char *purpose) {
    const double room = (double)wk_device_memory(device, kind);
    if (bytes <= room) return WK_OK;
    return wk_fail(WK_NO_MEMORY, "not enough memory on %s for %s: %s is needed and %s is available",
                   wk_device_name(device), purpose, describe_bytes(bytes).text, describe_bytes(room).text);
}

wk_status wk_require_memory(wk_device *device, double bytes, const char *purpose) {
    return require(device, WK_MEMORY_AVAILABLE, bytes, purpose);
}

void *wk_new_network(wk_model *model, wk_config config, size_t bytes) {
    if (*config.status != WK_OK) return NULL;

    model->network = calloc(1, bytes);
    if (!model->network) wk_config_fail(config, WK_NO_MEMORY, "out of memory");
    return model->network;
}

const wk_weights *wk_peek_weights(wk_model *model, wk_config config) {
    if (*config.status != WK_OK || !model->source) return NULL;

    if (!model->parameters.weights) model->parameters.weights = wk_weights_from_source(model->source);
    if (!model->parameters.weights) *config.status = wk_last_status();
    return model->parameters.weights;
}

wk_tensor *wk_hold(wk_model *model, wk_tensor *tensor) {
    if (!wk_make_room((void *)&model->held, &model->held_capacity, model->held_count, sizeof(wk_tensor *))) {
        wk_out_of_memory();
        return wk_error_tensor();
    }
    return model->held[model->held_count++] = wk_retain(tensor);
}

static const wk_architecture *read_architecture(wk_config config) {
    if (!wk_config_has(config, "model_type")) wk_config_fail(config, WK_CORRUPT, "\"model_type\" is missing");
    const char *type = wk_config_text(config, "model_type", "");

    char known[256] = "";
    for (const wk_architecture *const *list = architecture_lists; *list; list++)
        for (const wk_architecture *architecture = *list; architecture->type; architecture++) {
            if (strcmp(type, architecture->type) == 0) return architecture;

            const size_t used = strlen(known);
            snprintf(known + used, sizeof known - used, "%s%s", used ? ", " : "", architecture->type);
        }

    wk_config_fail(config, WK_UNSUPPORTED, "\"model_type\" is \"%s\"; Wick runs %s", type, known);
    return NULL;
}

static bool is_model_dtype(wk_dtype dtype) {
    return dtype == WK_F32 || dtype == WK_F16 || dtype == WK_BF16;
}

// Stands in for the stored dtype where no weights are read.
static wk_dtype read_dtype(wk_config config) {
    const char *key = wk_config_has(config, "dtype") ? "dtype" : "torch_dtype";
    const char *name = wk_config_text(config, key, "float32");
    if (*config.status != WK_OK) return WK_NO_DTYPE;

    const wk_dtype dtype = wk_dtype_from_name(name);
    if (!is_model_dtype(dtype)) wk_config_refuse(config, key);
    return dtype;
}

// Where no weights are read, the source's chosen file may be the config itself, under any name.
static wk_status find_config(wk_source *source, bool random_weights, const char **path) {
    *path = random_weights ? wk_source_chosen_file(source) : NULL;
    const bool is_config = *path && wk_ends_with(*path, ".json") && !wk_ends_with(*path, ".index.json");
    return is_config ? WK_OK : wk_source_file(source, "config.json", path);
}

// Closes the config. Without `neighbours`, no other files are read.
static wk_status define(wk_model *model, wk_config config, wk_source *neighbours, bool needs_dtype) {
    model->architecture = read_architecture(config);
    for (const char *const *key = unsupported_keys; *key; key++)
        if (wk_config_has(config, *key)) wk_config_refuse(config, *key);
    const bool decodes = model->architecture && model->architecture->forward;
    if (decodes && !wk_config_flag(config, "is_causal", true)) wk_config_refuse(config, "is_causal");

    model->source = neighbours;
    if (model->architecture) model->architecture->define(model, config);
    model->source = NULL;
    if (model->parameters.out_of_memory) wk_config_fail(config, WK_NO_MEMORY, "out of memory");
    if (needs_dtype) model->dtype = read_dtype(config);
    if (decodes) wk_read_generation_config(model, config, neighbours);

    wk_config_close(config);
    return *config.status == WK_OK && model->constants ? wk_check(model->constants) : *config.status;
}

static wk_status define_by_config(wk_model *model, wk_source *source, const wk_model_options *options) {
    const char *path;
    wk_status status = find_config(source, options->random_weights, &path);
    if (status != WK_OK) return status;

    return define(model, wk_config_open(path, &status), options->random_weights ? NULL : source,
                  options->random_weights && !model->dtype && !options->quantization);
}

// Such a file's tensors say what its header leaves out, so they are found even where random ones will replace them.
static wk_status define_by_header(wk_model *model, wk_source *source, const wk_gguf *header) {
    wk_parameters *parameters = &model->parameters;
    parameters->has_gguf_form = true;
    parameters->weights = wk_weights_from_source(source);
    if (!parameters->weights) return wk_last_status();

    wk_status status = WK_OK;
    status = define(model, wk_gguf_config(model, header, parameters->weights, &status), NULL, false);
    if (status == WK_OK) status = wk_parameters_find(parameters, wk_source_name(source));
    return status == WK_OK ? wk_take_other_gguf_tensors(model, wk_source_name(source)) : status;
}

static wk_status define_by_source(wk_model *model, wk_source *source, const wk_model_options *options) {
    wk_gguf *header;
    wk_status status = wk_gguf_of_source(source, &header);
    if (status == WK_OK)
        status = header ? define_by_header(model, source, header) : define_by_config(model, source, options);
    wk_gguf_close(header);
    if (status == WK_OK) status = wk_require_task(model, options->task, wk_source_name(source));
    if (status == WK_OK && options->label_count && !model->label_count)
        return wk_fail(WK_INVALID, "%s is not a classifier, so it has no labels to name", wk_source_name(source));
    return status;
}

static void plan_quantization(wk_model *model, const char *name) {
    const wk_mix *mix = name ? wk_find_mix(name) : NULL;
    for (size_t i = 0; mix && i < model->parameters.count; i++) {
        wk_parameter *parameter = &model->parameters.items[i];
        const wk_dtype dtype = wk_mix_dtype(mix, model, parameter);
        parameter->quantized = wk_dtype_is_quantized(dtype) ? dtype : WK_NO_DTYPE;
    }
}

// Refuses, before a long download, a model that could not fit in whichever dtype its weights turn out to have.
static wk_status check_least_fit(const wk_model *model) {
    const double bytes = wk_parameters_bytes(&model->parameters, model->dtype ? model->dtype : WK_BF16);
    const double values = wk_parameters_values(&model->parameters);

    char purpose[96];
    snprintf(purpose, sizeof purpose, "%.0f million parameters in %.2g bits", values / 1e6, 8 * bytes / values);
    return require(model->device, WK_MEMORY_TOTAL, bytes, purpose);
}

static wk_status find_weights(wk_model *model, wk_source *source) {
    if (!model->parameters.weights) model->parameters.weights = wk_weights_from_source(source);
    return model->parameters.weights ? wk_parameters_find(&model->parameters, wk_source_name(source))
                                     : wk_last_status();
}

bool wk_is_on_host(const wk_model *model) {
    return strcmp(wk_device_name(model->device), "cpu") == 0;
}

// Beside quantized weights, the CPU's kernels read f32. A GPU's matrix units need 16 bits, and f16 could overflow.
static wk_dtype default_dtype(const wk_model *model) {
    if (!wk_parameters_quantized_dtype(&model->parameters)) return wk_parameters_stored_dtype(&model->parameters);
    return wk_is_on_host(model) ? WK_F32 : WK_BF16;
}

static wk_status check_fit(const wk_model *model, const wk_model_options *options) {
    const double weights = wk_parameters_bytes(&model->parameters, model->dtype);
    const int64_t length = options->planned_length < model->context ? options->planned_length : model->context;
    const double tokens = (double)length * (double)(options->planned_batch ? options->planned_batch : 1);
    const double cache = tokens * (double)wk_model_size(model, WK_MODEL_CACHE_BYTES);

    char purpose[160];
    snprintf(purpose, sizeof purpose, "%s of %s weights and %s of KV cache", describe_bytes(weights).text,
             wk_dtype_name(wk_model_weight_dtype(model)), describe_bytes(cache).text);

    // Mapped weights live in the system's file cache, which may already hold them, so they need only fit the total.
    const bool maps = wk_is_on_host(model) && !options->random_weights;
    const double mapped = maps ? wk_parameters_mapped_bytes(&model->parameters, model->dtype) : 0;
    const wk_status status = require(model->device, WK_MEMORY_AVAILABLE, weights - mapped + cache, purpose);
    return status == WK_OK ? require(model->device, WK_MEMORY_TOTAL, weights + cache, purpose) : status;
}

static wk_status load(wk_model *model, wk_source *source, const wk_model_options *options) {
    wk_status status = define_by_source(model, source, options);
    if (status == WK_OK && !options->random_weights && !model->parameters.has_gguf_form) {
        plan_quantization(model, options->quantization);
        status = check_least_fit(model);
        if (status == WK_OK) status = find_weights(model, source);
    }
    if (status != WK_OK) return status;

    // Which weights are tied is known only now.
    plan_quantization(model, options->quantization);
    if (!model->dtype) model->dtype = default_dtype(model);
    if (check_fit(model, options) != WK_OK) return WK_NO_MEMORY;

    status = options->random_weights
                 ? wk_parameters_invent(&model->parameters, model->device, model->dtype)
                 : wk_parameters_load(&model->parameters, model->device, model->dtype, wk_source_name(source));
    wk_weights_close(model->parameters.weights);
    model->parameters.weights = NULL;

    if (status == WK_OK && model->architecture->prepare) status = model->architecture->prepare(model);

    // What the weights passed through on their way would otherwise stay in the pool.
    if (wk_parameters_quantized_dtype(&model->parameters) || model->held_count) {
        wk_empty_cache(model->device);
        wk_empty_cache(wk_device_open("cpu"));
    }

    // Other threads may then use the model at once.
    return status == WK_OK ? wk_synchronize(model->device) : status;
}

static wk_status describe(wk_model *model, wk_source *source, const wk_model_options *options) {
    const wk_status status = define_by_source(model, source, options);
    return status == WK_OK && !model->parameters.has_gguf_form ? find_weights(model, source) : status;
}

static wk_status read_options(wk_model_options *options, const wk_model_options *given) {
    if (wk_read_options("wk_model_open", options, sizeof *options, given) != WK_OK) return wk_last_status();

    if (options->dtype && !is_model_dtype(options->dtype))
        return wk_fail(WK_INVALID, "a model runs in f32, f16 or bf16, not in %s", wk_dtype_name(options->dtype));
    if (!wk_is_task(options->task)) return wk_fail(WK_INVALID, "wk_model_open: there is no task %d", options->task);
    for (size_t i = 0; i < options->label_count; i++)
        if (!options->labels || !options->labels[i]) return wk_fail(WK_INVALID, "wk_model_open: label %zu is NULL", i);
    if (options->planned_batch < 0 || options->planned_length < 0)
        return wk_fail(WK_INVALID, "wk_model_open: the planned batch and length must not be negative");

    const wk_mix *mix = options->quantization ? wk_find_mix(options->quantization) : NULL;
    if (options->quantization && !mix) return wk_last_status();
    if (mix && !wk_dtype_is_quantized(mix->dtype))
        return wk_fail(WK_INVALID, "%s is not a quantized type; give it as the model's dtype", mix->name);

    if (!options->device) options->device = wk_device_open("auto");
    return options->device ? WK_OK : wk_last_status();
}

static wk_model *open_with(wk_source *source, wk_model_options options,
                           wk_status (*fill)(wk_model *, wk_source *, const wk_model_options *)) {
    wk_model *model = calloc(1, sizeof *model);
    if (!model) {
        wk_fail(WK_NO_MEMORY, "wk_model_open: out of memory");
        return NULL;
    }
    atomic_init(&model->references, 1);
    model->device = options.device;
    model->dtype = options.dtype;
    model->task = WK_TASK_GENERATE;
    model->wanted_task = options.task;
    model->given_labels = options.labels;
    model->given_label_count = options.label_count;
    model->replays = wk_replays_new();

    const wk_earlier_error earlier = wk_remember_error();
    wk_scope scope = wk_scope_begin();
    const wk_status status = model->replays ? fill(model, source, &options) : WK_NO_MEMORY;
    wk_scope_end(scope);
    if (wk_restore_error(&earlier, status) == WK_OK) return model;

    wk_model_close(model);
    return NULL;
}

wk_model *wk_model_open(wk_source *source, const wk_model_options *given) {
    if (!source) {
        wk_fail_null("wk_model_open", "source");
        return NULL;
    }

    wk_model_options options;
    return read_options(&options, given) == WK_OK ? open_with(source, options, load) : NULL;
}

wk_status wk_check_task(wk_source *source, wk_task task) {
    if (!source) return wk_fail_null("wk_check_task", "source");
    if (!wk_is_task(task)) return wk_fail(WK_INVALID, "wk_check_task: there is no task %d", task);

    wk_device *cpu = wk_device_open("cpu");
    wk_model *model = cpu ? open_with(source, (wk_model_options){.device = cpu, .task = task}, define_by_source) : NULL;
    if (!model) return wk_last_status();

    wk_model_close(model);
    return WK_OK;
}

wk_model *wk_model_describe(wk_source *source) {
    wk_device *cpu = wk_device_open("cpu");
    return cpu ? open_with(source, (wk_model_options){.device = cpu, .task = WK_TASK_GENERATE}, describe) : NULL;
}

void wk_model_close(wk_model *model) {
    if (!model || atomic_fetch_sub(&model->references, 1) > 1) return;

    wk_replays_free(model->replays);
    if (model->network && model->architecture->release) model->architecture->release(model);
    for (size_t i = 0; i < model->held_count; i++) wk_release(model->held[i]);
    free((void *)model->held);

    wk_module_free(model->module);
    wk_parameters_free(&model->parameters);
    wk_release(model->constants);
    free(model->network);
    free(model->end_tokens);
    free(model->end_token_name);
    free(model);
}

const char *wk_model_type(const wk_model *model) {
    return model ? model->architecture->type : NULL;
}

wk_device *wk_model_device(const wk_model *model) {
    return model ? model->device : NULL;
}

wk_dtype wk_model_dtype(const wk_model *model) {
    return model ? model->dtype : WK_NO_DTYPE;
}

wk_dtype wk_model_weight_dtype(const wk_model *model) {
    const wk_dtype quantized = model ? wk_parameters_quantized_dtype(&model->parameters) : WK_NO_DTYPE;
    return quantized ? quantized : wk_model_dtype(model);
}

int64_t wk_model_size(const wk_model *model, wk_model_size_kind kind) {
    if (!model) return -1;

    switch (kind) {
    case WK_MODEL_VOCABULARY:
        return model->vocabulary;
    case WK_MODEL_CONTEXT:
        return model->context;
    case WK_MODEL_PARAMETERS:
        return (int64_t)wk_parameters_values(&model->parameters);
    case WK_MODEL_WEIGHT_BYTES:
        return (int64_t)wk_parameters_bytes(&model->parameters, model->dtype);
    case WK_MODEL_LABELS:
        return model->label_count ? model->label_count : -1;
    case WK_MODEL_EMBEDDING:
        return model->embedding_size ? model->embedding_size : -1;
    case WK_MODEL_CACHE_BYTES:
        return (int64_t)wk_dtype_bytes(model->dtype, 2 * model->layers * model->kv_heads * model->head_dim);
    }
    return -1;
}

const int32_t *wk_model_end_tokens(const wk_model *model, size_t *count) {
    if (count) *count = model ? model->end_token_count : 0;
    return model ? model->end_tokens : NULL;
}
