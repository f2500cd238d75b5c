// The tokenizer.bin of llama2.c: the longest token's length, and then each token's score, length and text.
//
// It is a SentencePiece vocabulary with plain spaces for the word marker, and line breaks around the start and end
// tokens. Those two and the unknown token come first.
#include <inttypes.h>
#include <stdio.h>

#include "formats/llama2c.h"
#include "formats/read_file.h"

enum { UNKNOWN_TOKEN, START_TOKEN, END_TOKEN };

typedef struct token_start {
    float score;
    uint32_t length;
} token_start;

typedef struct token_lists {
    wk_bytes tokens;
    wk_bytes scores;
    wk_bytes types;
    wk_bytes spelling;
    int64_t count;
} token_lists;

static void add_token(token_lists *lists, wk_span text, float score) {
    const bool is_control = lists->count == START_TOKEN || lists->count == END_TOKEN;
    const bool is_byte = text.length == 6 && wk_span_starts_with(text, wk_span_of("<0x")) && text.data[5] == '>';
    const int32_t type = lists->count == UNKNOWN_TOKEN ? WK_TOKEN_UNKNOWN
                         : is_control                  ? WK_TOKEN_CONTROL
                         : is_byte                     ? WK_TOKEN_BYTE
                                                       : WK_TOKEN_NORMAL;

    lists->spelling.length = 0;
    for (size_t i = 0; i < text.length; i++) {
        if (is_control && text.data[i] == '\n') continue;
        wk_bytes_append_span(&lists->spelling, text.data[i] == ' ' ? wk_span_of("▁") : wk_span_part(text, i, i + 1));
    }

    wk_gguf_append_string(&lists->tokens, wk_span_of_bytes(&lists->spelling));
    lists->tokens.failed |= lists->spelling.failed;
    wk_bytes_append(&lists->scores, &score, sizeof score);
    wk_bytes_append(&lists->types, &type, sizeof type);
    lists->count++;
}

// Returns whether the file ends where a token does.
static bool add_tokens(token_lists *lists, wk_span file) {
    size_t at = sizeof(int32_t);
    while (at + sizeof(token_start) <= file.length) {
        token_start start;
        memcpy(&start, file.data + at, sizeof start);
        at += sizeof start;
        if (start.length > file.length - at) return false;

        add_token(lists, (wk_span){file.data + at, start.length}, start.score);
        at += start.length;
    }
    return at == file.length;
}

static wk_gguf *describe(const char *path, wk_span file, int64_t vocabulary) {
    token_lists lists = {0};
    const bool is_whole = add_tokens(&lists, file);
    free(lists.spelling.data);

    wk_gguf_builder builder = {0};
    wk_gguf_put_text(&builder, "tokenizer.ggml.model", wk_span_of("llama"));
    wk_gguf_put_list(&builder, "tokenizer.ggml.tokens", WK_GGUF_STRING, (size_t)lists.count, &lists.tokens);
    wk_gguf_put_list(&builder, "tokenizer.ggml.scores", WK_GGUF_F32, (size_t)lists.count, &lists.scores);
    wk_gguf_put_list(&builder, "tokenizer.ggml.token_type", WK_GGUF_I32, (size_t)lists.count, &lists.types);
    wk_gguf_put_size(&builder, "tokenizer.ggml.unknown_token_id", UNKNOWN_TOKEN);
    wk_gguf_put_size(&builder, "tokenizer.ggml.bos_token_id", START_TOKEN);
    wk_gguf_put_size(&builder, "tokenizer.ggml.eos_token_id", END_TOKEN);
    if (is_whole && lists.count == vocabulary) return wk_gguf_of_builder(&builder, path);

    free(builder.bytes.data);
    if (is_whole)
        wk_fail(WK_CORRUPT, "%s has %" PRId64 " tokens, but the model has %" PRId64, path, lists.count, vocabulary);
    else
        wk_fail(WK_CORRUPT, "%s is cut off after %" PRId64 " tokens, or is not a llama2.c tokenizer", path,
                lists.count);
    return NULL;
}

wk_status wk_llama2c_tokenizer(wk_source *source, int64_t vocabulary, wk_gguf **header) {
    *header = NULL;

    // llama2.c names a tokenizer that it has trained after its size.
    char own_name[32];
    snprintf(own_name, sizeof own_name, "tok%" PRId64 ".bin", vocabulary);

    const char *path;
    wk_status status = wk_source_file(source, own_name, &path);
    if (status == WK_NOT_FOUND) status = wk_source_file(source, "tokenizer.bin", &path);
    if (status == WK_NOT_FOUND) {
        status = wk_source_file(source, "tokenizer.json", &path);
        if (status != WK_NOT_FOUND) return status;
        return wk_fail(status, "%s is a llama2.c checkpoint, and needs its tokenizer.bin or %s beside it",
                       wk_source_name(source), own_name);
    }

    char *bytes = NULL;
    size_t length;
    if (status == WK_OK) status = wk_read_file(path, WK_GGUF_MAX_HEADER_BYTES, &bytes, &length);
    if (status == WK_OK) *header = describe(path, (wk_span){bytes, length}, vocabulary);
    free(bytes);
    return *header ? WK_OK : wk_last_status();
}
