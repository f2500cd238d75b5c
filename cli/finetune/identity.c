// All that a run's weights depend on. A checkpoint keeps it as its notes, so that only the same run resumes from it.
//
// The keys, and how their values are made, are part of the stored format.
#include <inttypes.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "../output.h"
#include "job.h"

#define VERSION_KEY "wick_finetune"
#define VERSION "1"

// FNV-1a.
#define FIRST_HASH UINT64_C(0xcbf29ce484222325)

static uint64_t hash_bytes(uint64_t hash, const void *bytes, size_t count) {
    for (size_t i = 0; i < count; i++) hash = (hash ^ ((const unsigned char *)bytes)[i]) * UINT64_C(0x100000001b3);
    return hash;
}

static void add_value(json_object *identity, const char *key, const char *format, ...) WK_PRINTF(3);

static void add_value(json_object *identity, const char *key, const char *format, ...) {
    char text[32];
    va_list values;
    va_start(values, format);
    vsnprintf(text, sizeof text, format, values);
    va_end(values);
    add_json_text(identity, key, text);
}

// Reading all of a large model would take long. Any further training changes every row of a matrix, so one will do.
static uint64_t hash_first_row(uint64_t hash, wk_tensor *weight) {
    while (wk_rank(weight) > 1) weight = wk_select(weight, 0, 0);

    const size_t bytes = wk_dtype_bytes(wk_dtype_of(weight), wk_numel(weight));
    void *row = bytes ? malloc(bytes) : NULL;
    if (row && wk_read(weight, row, bytes) == WK_OK) hash = hash_bytes(hash, row, bytes);
    free(row);
    return hash;
}

static wk_status hash_config(wk_source *source, uint64_t *hash) {
    const char *path;
    const wk_status status = wk_source_file(source, "config.json", &path);
    if (status != WK_OK) return status == WK_NOT_FOUND ? WK_OK : status;

    FILE *config = fopen(path, "rb");
    if (!config) return wk_fail(WK_IO, "cannot read %s", path);
    for (int byte = getc(config); byte != EOF; byte = getc(config)) *hash = hash_bytes(*hash, &(char){(char)byte}, 1);
    fclose(config);
    return WK_OK;
}

static wk_status hash_model(wk_source *source, uint64_t *hash) {
    wk_weights *weights = hash_config(source, hash) == WK_OK ? wk_weights_from_source(source) : NULL;
    if (!weights) return wk_last_status();

    for (int64_t i = 0; i < wk_weights_count(weights); i++) {
        const wk_scope scope = wk_scope_begin();
        *hash = hash_first_row(*hash, wk_weights_get(weights, wk_weights_name(weights, i)));
        wk_scope_end(scope);
    }
    wk_weights_close(weights);
    return WK_OK;
}

// Which layers the patterns picked.
static uint64_t hash_names(const wk_module *module) {
    uint64_t hash = FIRST_HASH;
    for (int64_t i = 0; i < wk_module_count(module); i++)
        hash = hash_bytes(hash, wk_module_name(module, i), strlen(wk_module_name(module, i)) + 1);
    return hash;
}

// A flag's key is its name. Flags come before those whose defaults follow from them.
wk_status describe_identity(tuning_job *job) {
    const tuning_flags *settings = &job->settings;
    const wk_encoding *tokens = job->text.encoding;
    uint64_t model = FIRST_HASH;
    if (hash_model(job->current.source, &model) != WK_OK) return wk_last_status();

    json_object *identity = job->identity = json_object_new_object();
    if (!identity) return wk_fail(WK_NO_MEMORY, "out of memory");

    add_json_text(identity, VERSION_KEY, VERSION);
    add_value(identity, "model", "%016" PRIx64, model);
    add_value(identity, "text", "%016" PRIx64,
              hash_bytes(FIRST_HASH, wk_encoding_ids(tokens), wk_encoding_length(tokens) * sizeof(int32_t)));
    add_json_text(identity, "--dtype", wk_dtype_name(wk_model_dtype(job->current.model)));
    if (job->current.given->quantization) add_json_text(identity, "--quantize", job->current.given->quantization);
    add_value(identity, "--lora-rank", "%" PRId64, settings->lora_rank);
    add_value(identity, "--lora-alpha", "%.15g", settings->lora_alpha);
    add_value(identity, "choice of layers", "%016" PRIx64, hash_names(job->module));
    add_value(identity, "--context", "%" PRId64, settings->context);
    add_value(identity, "--batch", "%" PRId64, settings->batch);
    add_value(identity, "--accumulate", "%" PRId64, settings->accumulate);
    add_value(identity, "count of ranks", "%d", job->ranks);
    add_value(identity, "--steps", "%" PRId64, settings->steps);
    add_value(identity, "--learning-rate", "%.15g", settings->learning_rate);
    add_json_text(identity, "--schedule", settings->schedule);
    add_value(identity, "--warmup", "%" PRId64, settings->warmup);
    add_value(identity, "--weight-decay", "%.15g", settings->weight_decay);
    add_value(identity, "--clip", "%.15g", settings->clip);
    add_value(identity, "--seed", "%" PRIu64, settings->seed);
    return WK_OK;
}

uint64_t hash_identity(const tuning_job *job) {
    uint64_t hash = FIRST_HASH;
    json_object_object_foreach(job->identity, key, value) {
        (void)key;
        hash = hash_bytes(hash, json_object_get_string(value), (size_t)json_object_get_string_len(value) + 1);
    }
    return hash;
}

static wk_status compare(const tuning_job *job, json_object *stored) {
    static const char ADVICE[] = "run that command again, or choose another --output";
    const char *version = json_object_get_string(json_object_object_get(stored, VERSION_KEY));
    if (!version) return wk_fail(WK_INVALID, "%s is not from wick finetune; choose another --output", job->checkpoint);
    if (strcmp(version, VERSION) != 0)
        return wk_fail(WK_UNSUPPORTED, "%s is from a later release of wick finetune", job->checkpoint);

    json_object_object_foreach(job->identity, key, value) {
        const char *now = json_object_get_string(value);
        const char *then = json_object_get_string(json_object_object_get(stored, key));
        if (then && strcmp(then, now) == 0) continue;

        if (key[0] != '-' || !then)
            return wk_fail(WK_INVALID, "%s is from a run with another %s; %s", job->checkpoint, key, ADVICE);
        return wk_fail(WK_INVALID, "%s is from a run with %s %.32s, not %s; %s", job->checkpoint, key, then, now,
                       ADVICE);
    }
    return WK_OK;
}

wk_status check_identity(const tuning_job *job) {
    wk_weights *file = wk_weights_open(job->checkpoint);
    if (!file) return wk_last_status();

    const char *notes = wk_weights_metadata(file, "notes");
    json_object *stored = notes ? json_tokener_parse(notes) : NULL;
    const wk_status status = compare(job, stored);
    json_object_put(stored);
    wk_weights_close(file);
    return status;
}
