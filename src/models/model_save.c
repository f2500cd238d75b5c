// Saves a model as a folder in transformers' layout.
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

#include <wick/autograd.h>
#include <wick/finetune.h>
#include <wick/layers.h>
#include <wick/save.h>
#include <wick/views.h>

#include "core/last_error.h"
#include "core/options.h"
#include "formats/draft.h"
#include "formats/json.h"
#include "formats/read_file.h"
#include "hub/cache.h"
#include "hub/paths.h"
#include "models/architecture.h"

// In the order of writing. Those between the first and the last are copied, where the source has them.
static const char *const file_names[] = {
    WK_WEIGHTS_FILE,           "generation_config.json", "tokenizer.json",     "tokenizer_config.json",
    "special_tokens_map.json", "added_tokens.json",      "vocab.json",         "merges.txt",
    "tokenizer.model",         "chat_template.jinja",    "chat_template.json", "config.json",
};

enum { FILES = sizeof file_names / sizeof *file_names, WEIGHTS = 0, CONFIG = FILES - 1, MOST_FILE_BYTES = 1 << 30 };

typedef struct saving {
    const wk_model *model;
    wk_source *source;
    const char *folder;
    const char *originals[FILES]; // the source's; NULL for one that it lacks
    char *paths[FILES];
    char *config;
} saving;

static wk_status find_files(saving *job) {
    for (int i = 0; i < FILES; i++) {
        job->paths[i] = wk_format_text("%s/%s", job->folder, file_names[i]);
        if (!job->paths[i]) return WK_NO_MEMORY;

        // The source's weights matter only if there are some to replace.
        struct stat unused;
        if (i == WEIGHTS && stat(job->paths[i], &unused) != 0) continue;

        const wk_status status = wk_source_file(job->source, file_names[i], &job->originals[i]);
        if (status == WK_NOT_FOUND && i != CONFIG)
            job->originals[i] = NULL;
        else if (status != WK_OK)
            return status;
    }
    return WK_OK;
}

static bool set_dtype(json_object *config, wk_dtype dtype) {
    const char *name = dtype == WK_F32 ? "float32" : dtype == WK_F16 ? "float16" : "bfloat16";
    const bool has_old_key = json_object_object_get_ex(config, "torch_dtype", NULL);
    const bool gets_new_key = !has_old_key || json_object_object_get_ex(config, "dtype", NULL);
    return (!has_old_key || wk_json_set(config, "torch_dtype", json_object_new_string(name))) &&
           (!gets_new_key || wk_json_set(config, "dtype", json_object_new_string(name)));
}

static wk_status make_config(saving *job) {
    json_object *config;
    if (wk_json_read(job->originals[CONFIG], &config) != WK_OK) return wk_last_status();

    bool is_whole = set_dtype(config, job->model->dtype);
    json_object_object_del(config, "transformers_weights");
    for (size_t i = 0; i < job->model->parameters.count; i++) {
        const wk_parameter *parameter = &job->model->parameters.items[i];
        if (parameter->twin && *parameter->twin != *parameter->slot)
            is_whole &= wk_json_set(config, "tie_word_embeddings", json_object_new_boolean(false));
    }

    const char *text = is_whole ? wk_json_text(config, JSON_C_TO_STRING_PRETTY | JSON_C_TO_STRING_SPACED) : NULL;
    job->config = text ? wk_format_text("%s\n", text) : NULL;
    json_object_put(config);
    return job->config ? WK_OK : wk_out_of_memory();
}

static bool is_same_file(const char *first, const char *second) {
    struct stat a;
    struct stat b;
    return second && stat(first, &a) == 0 && stat(second, &b) == 0 && a.st_dev == b.st_dev && a.st_ino == b.st_ino;
}

static wk_status check_no_other_model(const saving *job) {
    char *text;
    size_t length;
    const wk_status status = wk_read_file(job->paths[CONFIG], WK_JSON_MAX_BYTES, &text, &length);
    if (status != WK_OK) return status == WK_NOT_FOUND ? WK_OK : status;

    const bool same = strcmp(text, job->config) == 0;
    free(text);
    return same ? WK_OK : wk_fail(WK_INVALID, "cannot save to %s: it holds another model", job->folder);
}

static wk_status check_folder(const saving *job) {
    for (int i = 0; i < FILES; i++)
        if (is_same_file(job->paths[i], job->originals[i]) ||
            is_same_file(job->paths[i], wk_source_chosen_file(job->source)))
            return wk_fail(WK_INVALID, "cannot save to %s: its %s is that of the source, %s", job->folder,
                           file_names[i], wk_source_name(job->source));

    wk_status status = wk_cache_make_parents(job->paths[CONFIG]);
    if (status == WK_OK) status = check_no_other_model(job);

    for (int i = 0; i < FILES && status == WK_OK; i++) {
        if (i != WEIGHTS && !job->originals[i]) continue;

        wk_draft trial;
        status = wk_draft_begin(&trial, job->paths[i]);
        wk_draft_end(&trial, WK_CANCELLED);
    }
    return status;
}

// A new tensor goes to the host, so that the device need not hold the model twice.
static wk_tensor *stored_form(const wk_model *model, const wk_parameter *parameter) {
    const wk_scope scope = wk_scope_begin();
    const wk_weight_and_bias *layer = parameter->linear;
    wk_tensor *values = *parameter->slot;
    const bool is_new = wk_dtype_of(values) != model->dtype || (layer && layer->lora_a);

    values = wk_convert_weight(values, model->dtype);
    if (layer && layer->transposed) values = wk_transpose(values, 0, 1);
    if (layer && layer->lora_a) values = wk_lora_merge(values, layer->lora_a, layer->lora_b, layer->lora_scale);
    if (is_new) values = wk_to(values, wk_device_open("cpu"));
    return wk_scope_keep(scope, parameter->kind == WK_PARAMETER_TRANSPOSED ? wk_transpose(values, 0, 1) : values);
}

// A tied pair is stored once, under its first name.
static bool repeats_earlier(const wk_parameters *parameters, size_t index) {
    for (size_t i = 0; parameters->items[index].twin && i < index; i++)
        if (*parameters->items[i].slot == *parameters->items[index].slot) return true;
    return false;
}

static wk_status write_weights(const saving *job) {
    const wk_parameters *parameters = &job->model->parameters;
    const char **names = (const char **)wk_new(parameters->count * sizeof(char *));
    wk_tensor **tensors = (wk_tensor **)wk_new(parameters->count * sizeof(wk_tensor *));
    wk_status status = names && tensors ? WK_OK : WK_NO_MEMORY;

    const wk_scope scope = wk_scope_begin();
    const bool recording = wk_set_grad_enabled(false);
    int64_t count = 0;
    for (size_t i = 0; i < parameters->count && status == WK_OK; i++) {
        if (repeats_earlier(parameters, i)) continue;

        names[count] = parameters->items[i].name;
        tensors[count] = stored_form(job->model, &parameters->items[i]);
        status = wk_check(tensors[count++]);
    }
    if (status == WK_OK) status = wk_save(job->paths[WEIGHTS], names, tensors, count, NULL);

    wk_set_grad_enabled(recording);
    wk_scope_end(scope);
    free((void *)names);
    free((void *)tensors);
    return status;
}

static wk_status write_file(const char *path, const char *bytes, size_t length) {
    wk_draft draft;
    const wk_status status = wk_draft_begin(&draft, path);
    return wk_draft_end(&draft, status == WK_OK ? wk_draft_write(&draft, bytes, length) : status);
}

static wk_status copy_file(const char *original, const char *path) {
    char *bytes;
    size_t length;
    wk_status status = wk_read_file(original, MOST_FILE_BYTES, &bytes, &length);
    if (status == WK_OK) status = write_file(path, bytes, length);
    free(bytes);
    return status;
}

static wk_status write_files(const saving *job) {
    wk_status status = write_weights(job);
    for (int i = WEIGHTS + 1; i < CONFIG && status == WK_OK; i++)
        if (job->originals[i]) status = copy_file(job->originals[i], job->paths[i]);
    return status == WK_OK ? write_file(job->paths[CONFIG], job->config, strlen(job->config)) : status;
}

wk_status wk_save_model(const char *folder, const wk_model *model, wk_source *source,
                        const wk_save_model_options *given) {
    wk_save_model_options options;
    if (wk_read_options("wk_save_model", &options, sizeof options, given) != WK_OK) return wk_last_status();
    if (!model || !source) return wk_fail_null("wk_save_model", model ? "source" : "model");
    if (wk_require_task(model, WK_TASK_GENERATE, "wk_save_model") != WK_OK) return WK_INVALID;
    if (!folder || !*folder) return wk_fail(WK_INVALID, "wk_save_model: the folder has no name");
    if (model->parameters.has_gguf_form)
        return wk_fail(WK_UNSUPPORTED, "cannot save to %s: %s has no config.json to save the model with", folder,
                       wk_source_name(source));

    const wk_earlier_error earlier = wk_remember_error();
    saving job = {.model = model, .source = source, .folder = folder};
    wk_status status = find_files(&job);
    if (status == WK_OK) status = make_config(&job);
    if (status == WK_OK) status = check_folder(&job);
    if (status == WK_OK && !options.check_only) status = write_files(&job);

    for (int i = 0; i < FILES; i++) free(job.paths[i]);
    free(job.config);
    return wk_restore_error(&earlier, status);
}
