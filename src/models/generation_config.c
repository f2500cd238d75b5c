// What a model's files say about generating: the tokens that end a text, and rules of decoding that Wick lacks.
#include "models/generation_config.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "models/architecture.h"

static void add_end_token(wk_model *model, wk_config config, int32_t token) {
    enum { MOST_END_TOKENS = 1024 };

    for (size_t i = 0; i < model->end_token_count; i++)
        if (model->end_tokens[i] == token) return;

    if (model->end_token_count == MOST_END_TOKENS) {
        wk_config_fail(config, WK_UNSUPPORTED, "\"eos_token_id\" lists more than %d tokens", MOST_END_TOKENS);
        return;
    }

    int32_t *tokens = realloc(model->end_tokens, (model->end_token_count + 1) * sizeof *tokens);
    if (!tokens) {
        wk_config_fail(config, WK_NO_MEMORY, "out of memory");
        return;
    }
    tokens[model->end_token_count++] = token;
    model->end_tokens = tokens;
}

static void add_end_tokens(wk_model *model, wk_config config) {
    for (size_t i = 0; i < wk_config_count(config, "eos_token_id") && *config.status == WK_OK; i++) {
        const int32_t token = wk_config_token_at(config, "eos_token_id", i);
        if (token != WK_NO_TOKEN) add_end_token(model, config, token);
    }
}

// Each rule, with the number that turns it off, or NAN where only an empty value does. Temperature, penalties, limits
// on length and the like are not here: those are preferences, which the caller's own options replace.
static const struct {
    const char *key;
    double off;
} decoding_rules[] = {
    {"bad_words_ids", NAN},
    {"begin_suppress_tokens", NAN},
    {"force_words_ids", NAN},
    {"forced_bos_token_id", NAN},
    {"forced_eos_token_id", NAN},
    {"sequence_bias", NAN},
    {"stop_strings", NAN},
    {"suppress_tokens", NAN},
    {"min_length", 0},
    {"min_new_tokens", 0},
    {"no_repeat_ngram_size", 0},
    {"num_beams", 1},
    {"constraints", NAN},
    {"dola_layers", NAN},
    {"watermarking_config", NAN},
    {"encoder_no_repeat_ngram_size", 0},
    {"guidance_scale", 1},
    {"penalty_alpha", 0},
};

static void read_decoding(wk_model *model, wk_config config) {
    add_end_tokens(model, config);

    for (size_t i = 0; i < sizeof decoding_rules / sizeof *decoding_rules; i++) {
        const char *key = decoding_rules[i].key;
        const double off = decoding_rules[i].off;
        if (isnan(off) ? wk_config_count(config, key) > 0 : wk_config_number(config, key, off) != off)
            wk_config_refuse(config, key);
    }
    if (wk_config_flag(config, "token_healing", false)) wk_config_refuse(config, "token_healing");
}

// An added token is written as its text, or as an object that holds the text.
static void read_end_token_name(wk_model *model, wk_config config) {
    const char *name = wk_config_is_section(config, "eos_token")
                           ? wk_config_text(wk_config_section(config, "eos_token"), "content", NULL)
                           : wk_config_text(config, "eos_token", NULL);
    model->end_token_name = name ? strdup(name) : NULL;
    if (name && !model->end_token_name) wk_config_fail(config, WK_NO_MEMORY, "out of memory");
}

// Returns whether the source has the file.
static bool read_optional_file(wk_model *model, wk_source *source, const char *name, wk_status *status,
                               void (*read)(wk_model *model, wk_config config)) {
    if (*status != WK_OK) return false;

    const char *path;
    const wk_status found = wk_source_file(source, name, &path);
    if (found != WK_OK) {
        if (found != WK_NOT_FOUND) *status = found;
        return false;
    }

    const wk_config config = wk_config_open(path, status);
    read(model, config);
    wk_config_close(config);
    return true;
}

void wk_read_generation_config(wk_model *model, wk_config config, wk_source *source) {
    add_end_tokens(model, config);

    if (source) {
        // Models from before generation_config.json keep its settings in config.json.
        if (!read_optional_file(model, source, "generation_config.json", config.status, read_decoding))
            read_decoding(model, config);
        read_optional_file(model, source, "tokenizer_config.json", config.status, read_end_token_name);
    }

    const bool mentioned =
        model->end_token_count || wk_config_has(config, "eos_token_id") || wk_config_is_null(config, "eos_token_id");
    if (!mentioned && model->default_end_token != WK_NO_TOKEN) add_end_token(model, config, model->default_end_token);
}
