// Makes a model trainable: gives the chosen weights memory of their own, and linear layers their adapters.
#include <fnmatch.h>
#include <inttypes.h>
#include <math.h>
#include <stdio.h>
#include <string.h>

#include <wick/autograd.h>
#include <wick/finetune.h>
#include <wick/ops.h>
#include <wick/views.h>

#include "core/last_error.h"
#include "core/options.h"
#include "models/architecture.h"

static const char FUNCTION[] = "wk_model_make_trainable";

typedef struct patterns {
    const char *const *items;
    size_t count;
} patterns;

typedef struct name_text {
    char text[WK_PARAMETER_NAME_BYTES + sizeof ".lora_A.weight"];
} name_text;

// The name of a weight's layer, and then `ending`.
static name_text layer_name(const wk_parameter *weight, const char *ending) {
    name_text name;
    snprintf(name.text, sizeof name.text, "%.*s%s", (int)(strrchr(weight->name, '.') - weight->name), weight->name,
             ending);
    return name;
}

static bool picks(patterns list, const char *name) {
    for (size_t i = 0; i < list.count; i++)
        for (const char *part = name; *part; part++)
            if ((part == name || part[-1] == '.') && fnmatch(list.items[i], part, 0) == 0) return true;
    return false;
}

static bool picks_layer(patterns list, const wk_parameter *parameter) {
    return parameter->linear && picks(list, layer_name(parameter, "").text);
}

static bool picks_weight(patterns list, const wk_parameter *parameter) {
    return picks(list, parameter->name);
}

static wk_status check_patterns(const wk_parameters *parameters, patterns list, bool of_layers) {
    for (size_t i = 0; i < list.count; i++) {
        if (!list.items || !list.items[i]) return wk_fail(WK_INVALID, "%s: a pattern is NULL", FUNCTION);

        bool found = false;
        const wk_parameter *example = parameters->items;
        for (const wk_parameter *each = parameters->items; each < parameters->items + parameters->count; each++) {
            found |= (of_layers ? picks_layer : picks_weight)((patterns){&list.items[i], 1}, each);
            if (!example->linear) example = each;
        }
        if (!found)
            return wk_fail(WK_NOT_FOUND, "no %s of the model matches '%s'; their names are like %s",
                           of_layers ? "linear layer" : "weight", list.items[i],
                           layer_name(example, of_layers ? "" : ".weight").text);
    }
    return WK_OK;
}

static wk_status check_options(const wk_model *model, const wk_trainable_options *options) {
    if (wk_require_task(model, WK_TASK_GENERATE, FUNCTION) != WK_OK) return WK_INVALID;
    if (model->module) return wk_fail(WK_INVALID, "%s: the model is trainable already", FUNCTION);
    if (atomic_load(&model->references) > 1)
        return wk_fail(WK_INVALID, "%s: the model has states; free them first", FUNCTION);

    if (options->lora_rank < 0 || options->lora_rank > WK_MAX_CONFIG_SIZE)
        return wk_fail(WK_INVALID, "%s: lora_rank cannot be %" PRId64, FUNCTION, options->lora_rank);
    if (!isfinite(options->lora_alpha) || options->lora_alpha < 0)
        return wk_fail(WK_INVALID, "%s: lora_alpha cannot be %g", FUNCTION, options->lora_alpha);
    if (!options->lora_rank && (options->lora_alpha != 0 || options->lora_target_count))
        return wk_fail(WK_INVALID, "%s: lora_alpha and lora_targets need a lora_rank", FUNCTION);
    return WK_OK;
}

static wk_parameter *twin_of(const wk_parameters *parameters, const wk_parameter *parameter) {
    for (size_t i = 0; parameter->twin && i < parameters->count; i++)
        if (parameters->items[i].slot == parameter->twin) return &parameters->items[i];
    return NULL;
}

// Some checkpoints of tied models store both copies. If they are equal they train as one, as in transformers.
static wk_status tie_if_equal(wk_parameter *parameter) {
    const wk_scope scope = wk_scope_begin();
    bool differ = true;
    const wk_status status =
        wk_read(wk_any(wk_ne(*parameter->slot, *parameter->twin), WK_ALL_AXES, false), &differ, sizeof differ);
    wk_scope_end(scope);
    if (status != WK_OK || differ) return status;

    wk_release(*parameter->slot);
    *parameter->slot = wk_retain(*parameter->twin);
    parameter->takes_twin = true;
    return WK_OK;
}

// The weight may be mapped from its file, or shared with the host, so it moves to a copy. A tied pair is one tensor,
// and moves together. The copy is packed as [out, in], whichever way round it is named.
static wk_status add_weight(wk_model *model, wk_parameter *parameter) {
    wk_tensor *weight = *parameter->slot;
    if (wk_dtype_of(weight) != model->dtype)
        return wk_fail(WK_UNSUPPORTED, "the weight %s is stored as %s, which cannot train; LoRA can adapt it",
                       parameter->name, wk_dtype_name(wk_dtype_of(weight)));

    const bool turns = parameter->kind == WK_PARAMETER_TRANSPOSED;
    if (!wk_requires_grad(weight) && !(turns && parameter->linear->transposed)) {
        // The weight is given up only for a copy that is known to be whole.
        wk_tensor *copy = wk_clone(weight);
        if (wk_check(copy) != WK_OK || wk_synchronize(model->device) != WK_OK) return wk_last_status();
        if (wk_set_data(weight, turns ? wk_transpose(copy, 0, 1) : copy) != WK_OK) return wk_last_status();
        if (turns) parameter->linear->transposed = true;
    }
    return wk_check(wk_module_add_parameter(model->module, parameter->name, weight));
}

// The first values are PEFT's: PyTorch's for a linear layer in A, and zeros in B.
static wk_status add_adapter(wk_model *model, const wk_parameter *weight, const wk_trainable_options *options) {
    const int64_t out = weight->shape.sizes[0];
    const int64_t in = weight->shape.sizes[1];
    const int64_t rank = options->lora_rank;
    const double bound = 1 / sqrt((double)in);
    wk_tensor *a = wk_uniform(wk_module_generator(model->module), model->dtype, WK_SHAPE(rank, in), -bound, bound);
    wk_tensor *b = wk_zeros(model->device, model->dtype, WK_SHAPE(out, rank));

    wk_weight_and_bias *layer = weight->linear;
    layer->lora_a = wk_module_add_parameter(model->module, layer_name(weight, ".lora_A.weight").text, a);
    layer->lora_b = wk_module_add_parameter(model->module, layer_name(weight, ".lora_B.weight").text, b);
    layer->lora_scale = options->lora_alpha != 0 ? options->lora_alpha / (double)rank : 1;
    return wk_module_check(model->module);
}

static wk_status fill_module(wk_model *model, patterns weights, patterns layers, const wk_trainable_options *options) {
    const wk_parameters *parameters = &model->parameters;
    wk_parameter *const end = parameters->items + parameters->count;

    wk_status status = WK_OK;
    for (wk_parameter *each = parameters->items; each < end && status == WK_OK; each++) {
        const wk_parameter *twin = twin_of(parameters, each);
        if (twin && twin < each && *each->slot != *twin->slot && wk_dtype_of(*each->slot) == model->dtype &&
            wk_dtype_of(*twin->slot) == model->dtype)
            status = tie_if_equal(each);
    }

    for (wk_parameter *each = parameters->items; each < end && status == WK_OK; each++) {
        const wk_scope scope = wk_scope_begin();
        if (picks_weight(weights, each)) status = add_weight(model, each);
        if (status == WK_OK && picks_layer(layers, each)) status = add_adapter(model, each, options);
        wk_scope_end(scope);
    }
    return status == WK_OK ? wk_synchronize(model->device) : status;
}

static void take_back(wk_model *model) {
    const wk_scope scope = wk_scope_begin();
    for (size_t i = 0; i < model->parameters.count; i++) {
        const wk_parameter *parameter = &model->parameters.items[i];
        if (parameter->linear) parameter->linear->lora_a = parameter->linear->lora_b = NULL;
        wk_requires_grad_(*parameter->slot, false);
    }
    wk_scope_end(scope);

    wk_module_free(model->module);
    model->module = NULL;
}

wk_module *wk_model_make_trainable(wk_model *model, const wk_trainable_options *given) {
    if (!model) {
        wk_fail_null(FUNCTION, "model");
        return NULL;
    }

    wk_trainable_options options;
    if (wk_read_options(FUNCTION, &options, sizeof options, given) != WK_OK || check_options(model, &options) != WK_OK)
        return NULL;

    const patterns all = {(const char *[]){"*"}, 1};
    patterns weights = {options.weights, options.weight_count};
    patterns layers = {options.lora_targets, options.lora_target_count};
    if (!options.lora_rank && !weights.count) weights = all;
    if (options.lora_rank && !layers.count) layers = all;
    if (check_patterns(&model->parameters, weights, false) != WK_OK ||
        check_patterns(&model->parameters, layers, true) != WK_OK)
        return NULL;

    model->module =
        wk_module_new(model->device, WK_OPTIONS(wk_module_options, .seed = options.seed, .dtype = model->dtype));
    if (!model->module) return NULL;

    const bool recording = wk_set_grad_enabled(false);
    if (fill_module(model, weights, layers, &options) != WK_OK) take_back(model);
    wk_set_grad_enabled(recording);
    return model->module;
}
