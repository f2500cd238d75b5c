// Tokenizers as a GGUF header holds them.
#ifndef WICK_TEXT_GGUF_H
#define WICK_TEXT_GGUF_H

#include "formats/gguf.h"
#include "text/tokenizer.h"

// A GGUF file does not say how a byte-level tokenizer splits text into words. It gives a name.
typedef struct wk_gguf_split {
    const char *names; // with spaces between them; the first is the one to write
    const char *patterns[6];
    bool ignore_merges;
    bool adds_start; // unless the file says
} wk_gguf_split;

// Ends with a row that has no names.
extern const wk_gguf_split wk_gguf_splits[];

// A special token's job.
typedef struct wk_gguf_role {
    const char *key;
    wk_special_token job;
    int32_t sentencepiece_id; // where a file of that kind names none, or -1
} wk_gguf_role;

// Ends with a row that has no key.
enum { WK_ROLE_START, WK_ROLE_END, WK_ROLE_UNKNOWN };
extern const wk_gguf_role wk_gguf_roles[];

// Empty if the header gives no token the role.
wk_span wk_gguf_role_spelling(wk_reader *reader, const wk_gguf *header, const wk_gguf_role *role);

// Fills a zeroed tokenizer. After a failure it is fit only for wk_tokenizer_close().
wk_status wk_read_gguf_tokenizer(const wk_gguf *header, wk_tokenizer *tokenizer);

// What a model's other settings say of its tokens.
typedef struct wk_model_tokens {
    int64_t vocabulary;
    int32_t start; // or -1
    const int32_t *ends;
    size_t end_count;
} wk_model_tokens;

// Puts the source's tokenizer.json, its special tokens and its chat template, or that it has no tokenizer.
wk_status wk_put_gguf_tokenizer(wk_gguf_builder *builder, wk_source *source, wk_model_tokens model);

#endif
