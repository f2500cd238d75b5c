// Finding a model's chat template, and the special tokens that it may use.
#ifndef WICK_TEXT_CHAT_FILES_H
#define WICK_TEXT_CHAT_FILES_H

#include <wick/source.h>

#include "text/reader.h"

// What a chat is made from. Starts zeroed. Any of the files may be missing.
typedef struct wk_chat_files {
    json_object *config;    // tokenizer_config.json
    json_object *token_map; // special_tokens_map.json
    char *template_file;
    wk_span template;
} wk_chat_files;

// WK_NOT_FOUND if there is no template; `config` is then read all the same. Free the files even after a failure.
wk_status wk_read_chat_files(wk_source *source, wk_chat_files *files);
void wk_free_chat_files(wk_chat_files *files);

#endif
