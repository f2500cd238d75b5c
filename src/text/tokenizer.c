// Opening and closing a tokenizer, and looking up its tokens.
#include "text/tokenizer.h"

#ifdef __GLIBC__
#include <malloc.h>
#endif

#include "hub/source.h"
#include "text/gguf.h"

static wk_status read_source(wk_source *source, wk_tokenizer *tokenizer) {
    wk_gguf *header;
    wk_status status = wk_gguf_tokenizer_of_source(source, &header);
    if (header) {
        status = wk_read_gguf_tokenizer(header, tokenizer);
        wk_gguf_close(header);
        return status;
    }

    const char *path;
    if (status == WK_OK) status = wk_source_check_choice(source);
    if (status == WK_OK) status = wk_source_file(source, "tokenizer.json", &path);
    return status == WK_OK ? wk_read_tokenizer_json(path, tokenizer) : status;
}

wk_tokenizer *wk_tokenizer_open(wk_source *source) {
    wk_tokenizer *tokenizer = calloc(1, sizeof *tokenizer);
    const wk_status status = tokenizer ? read_source(source, tokenizer) : wk_text_no_memory();

#ifdef __GLIBC__
    // The parsed file was several times the tokenizer's size, in blocks so small that glibc would keep them resident.
    malloc_trim(0);
#endif

    if (status == WK_OK) return tokenizer;
    wk_tokenizer_close(tokenizer);
    return NULL;
}

void wk_tokenizer_close(wk_tokenizer *tokenizer) {
    if (!tokenizer) return;

    free(tokenizer->raw_added.nodes.data);
    wk_steps_free(&tokenizer->normalizer);
    free(tokenizer->normalized_added.nodes.data);
    wk_steps_free(&tokenizer->pre_tokenizer);
    wk_bpe_free(&tokenizer->model);
    free(tokenizer->opening_ids.data);
    free(tokenizer->closing_ids.data);

    wk_vocabulary_free(&tokenizer->vocabulary);
    wk_vocabulary_free(&tokenizer->added);
    wk_vocabulary_free(&tokenizer->decoded);
    free(tokenizer->is_special);
    wk_steps_free(&tokenizer->decoder);
    free(tokenizer);
}

int32_t wk_tokenizer_size(const wk_tokenizer *tokenizer) {
    if (!tokenizer) return 0;
    return tokenizer->added.size > tokenizer->vocabulary.size ? tokenizer->added.size : tokenizer->vocabulary.size;
}

int32_t wk_token_to_id(const wk_tokenizer *tokenizer, const char *token, size_t length) {
    if (!tokenizer || !token) return -1;

    const int32_t id = wk_vocabulary_find(&tokenizer->added, (wk_span){token, length});
    return id >= 0 ? id : wk_vocabulary_find(&tokenizer->vocabulary, (wk_span){token, length});
}

wk_span wk_tokenizer_spelling(const wk_tokenizer *tokenizer, int32_t id) {
    const wk_span added = wk_vocabulary_spelling(&tokenizer->added, id);
    return added.data ? added : wk_vocabulary_spelling(&tokenizer->vocabulary, id);
}

const char *wk_id_to_token(const wk_tokenizer *tokenizer, int32_t id, size_t *length) {
    const wk_span spelling = tokenizer ? wk_tokenizer_spelling(tokenizer, id) : (wk_span){0};
    if (length) *length = spelling.length;
    return spelling.data;
}
