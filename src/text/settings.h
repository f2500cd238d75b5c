// What the files beside a tokenizer's vocabulary say of it, and the families that transformers has classes for.
#ifndef WICK_TEXT_SETTINGS_H
#define WICK_TEXT_SETTINGS_H

#include "text/tokenizer.h"

typedef struct wk_tokenizer_settings {
    wk_source *source;
    wk_reader reader;    // for the values below
    json_object *config; // tokenizer_config.json, with special_tokens_map.json over it; never NULL once it is read
    json_object *model;  // config.json, if the family had to be looked up there
    wk_span name;        // the tokenizer's class or else the model's type; empty if neither is given
    const struct wk_family *family; // may be NULL
} wk_tokenizer_settings;

// How to make a tokenizer from a bare vocabulary, and the defaults for what tokenizer_config.json leaves out.
typedef struct wk_family {
    const char *names; // classes and model types, with spaces between them
    const char *file;
    void (*read)(wk_reader *reader, wk_tokenizer_settings *settings, wk_tokenizer *tokenizer); // from reader->path
    const char *tokens[WK_SPECIAL_COUNT];
    size_t max_length;
    bool pads_left;
    bool prefers_file; // even to a tokenizer.json
    bool needs_name;   // since others have a file of the same name
} wk_family;

// Ends with a row that has no names.
extern const wk_family wk_families[];

// Free the settings after a failure too.
wk_status wk_read_tokenizer_settings(wk_source *source, wk_tokenizer_settings *settings);
void wk_free_tokenizer_settings(wk_tokenizer_settings *settings);

// Empty if no token has the job.
wk_span wk_special_spelling(const wk_tokenizer_settings *settings, wk_special_token job);

// Adds the tokens that the settings and added_tokens.json name to a tokenizer whose normalizer and model are complete.
// `extras` is a list of special tokens for when the settings have none, or NULL. `overrides` is JSON text with
// members that each token takes on, or NULL.
void wk_add_named_tokens(wk_tokenizer_settings *settings, json_object *extras, const char *overrides,
                         wk_tokenizer *tokenizer);

// Gives a complete tokenizer the jobs of its tokens, its length and its sides.
wk_status wk_apply_tokenizer_settings(wk_tokenizer_settings *settings, wk_tokenizer *tokenizer);

#endif
