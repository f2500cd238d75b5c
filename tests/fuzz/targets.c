// The targets that read files: which file each starts from, and what is done with it.
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "fuzz/fuzz.h"

typedef struct path {
    char text[4096];
} path;

static path beside(const char *file, const char *name) {
    path result;
    snprintf(result.text, sizeof result.text, "%.*s/%s", (int)(strrchr(file, '/') - file), file, name);
    return result;
}

static bool use_safetensors(const char *file) {
    const path index = beside(file, "model.safetensors.index.json");
    return use_weights(access(index.text, F_OK) == 0 ? index.text : file);
}

// A split model's parts are known by their names.
static bool use_gguf(const char *file) {
    const path first = beside(file, "model-00001-of-00002.gguf");
    const bool is_split = access(beside(file, "model-00002-of-00002.gguf").text, F_OK) == 0;
    if (is_split) require(rename(file, first.text) == 0, "a file can be renamed");

    const char *chosen = is_split ? first.text : file;
    const bool opens = use_weights(chosen);
    if (opens) {
        use_tokenizer(chosen);
        use_chat(chosen);
        use_model(chosen, false);
    }
    if (is_split) unlink(first.text);
    return opens;
}

// A changed header would never fit the file's size, so the file is given the size that the error asks for.
static bool use_llama2c(const char *file) {
    enum { LARGEST = 1 << 18 };
    bool opens = use_weights(file);
    const char *wanted = opens ? NULL : strstr(wk_last_error(), "calls for ");
    const double size = wanted ? strtod(wanted + strlen("calls for "), NULL) : 0;
    if (wanted && size <= LARGEST) opens = truncate(file, (off_t)size) == 0 && use_weights(file);
    if (!opens) return false;

    const bool has_tokenizer = use_tokenizer(file);
    return use_model(file, false) && has_tokenizer;
}

// Each family has its own name for the file.
static bool use_sentencepiece(const char *file) {
    static const char *const others[] = {"sentencepiece.bpe.model", "spiece.model", "tokenizer.model"};
    enum { COUNT = sizeof others / sizeof *others };

    for (int i = 0; i < COUNT; i++) require(link(file, beside(file, others[i]).text) == 0, "a file can be linked");
    const bool opens = use_tokenizer(file);
    for (int i = 0; i < COUNT; i++) unlink(beside(file, others[i]).text);
    return opens;
}

// An empty tokenizer.json stands for none, which leads to the older files.
static bool use_tokenizer_files(const char *file) {
    FILE *stream = fopen(file, "rb");
    if (stream && fgetc(stream) == EOF) unlink(file);
    if (stream) fclose(stream);
    return use_tokenizer(beside(file, "").text);
}

// With no weights to agree with, a config's sizes can be anything.
static bool use_config(const char *file) {
    return use_model(file, access(beside(file, "model.safetensors").text, F_OK) != 0);
}

static bool use_image(const char *file) {
    wk_tensor *image = wk_image_load(file, WK_OPTIONS(wk_image_options, .max_pixels = 1 << 14));
    if (!use_tensor(image)) return false;

    wk_image_preparation steps = {.size = sizeof steps, .shortest_edge = 4};
    wk_source *source = wk_source_open(file, NULL);
    went_well(wk_image_read_preparation(source, &steps) == WK_OK);
    wk_source_close(source);

    // A size within the limit can still take minutes.
    if ((steps.height | steps.width | steps.shortest_edge | steps.crop_height | steps.crop_width) >> 5) return true;
    return use_tensor(wk_image_prepare(image, wk_device_open("cpu"), &steps));
}

static const target targets[] = {
    {"safetensors", "model.safetensors", use_safetensors},
    {"gguf", "model.gguf", use_gguf},
    {"pickle", "pytorch_model.bin", use_weights},
    {"npy", "arrays.npz", use_weights},
    {"tokenizer", "tokenizer.json", use_tokenizer_files},
    {"spm", "spm.model", use_sentencepiece},
    {"config", "config.json", use_config},
    {"llama2c", "stories.bin", use_llama2c},
    {"jinja", "chat_template.jinja", use_chat},
    {"image", "picture", use_image},
};

const target *find_target(const char *name) {
    for (size_t i = 0; i < sizeof targets / sizeof *targets; i++)
        if (strcmp(name, targets[i].name) == 0) return &targets[i];
    return NULL;
}
