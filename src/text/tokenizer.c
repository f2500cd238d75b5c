// Opening and closing a tokenizer, and looking up its tokens.
#include "text/tokenizer.h"

#ifdef __GLIBC__
#include <malloc.h>
#endif

#include <wick/weights.h>

#include "core/last_error.h"
#include "hub/paths.h"
#include "hub/source.h"
#include "text/gguf.h"
#include "text/settings.h"

static wk_status read_family(wk_tokenizer_settings *settings, const wk_family *family, const char *path,
                             wk_tokenizer *tokenizer) {
    wk_reader reader = {path, WK_OK};
    settings->family = family;
    tokenizer->pads_left = family->pads_left;
    family->read(&reader, settings, tokenizer);
    return reader.status != WK_OK ? reader.status : settings->reader.status;
}

// Where the files name no family that Wick knows, the vocabulary's own name may tell.
static wk_status read_unnamed(wk_tokenizer_settings *settings, wk_tokenizer *tokenizer) {
    const char *path;
    for (const wk_family *family = wk_families; family->names; family++) {
        const wk_status status = wk_source_file(settings->source, family->file, &path);
        if (status == WK_NOT_FOUND) continue;
        if (status != WK_OK) return status;

        if (settings->name.length)
            return wk_fail(WK_UNSUPPORTED,
                           "%s: Wick cannot make the tokenizer of \"%.*s\" from this file; "
                           "load it in transformers and call save_pretrained",
                           path, (int)settings->name.length, settings->name.data);
        if (family->needs_name)
            return wk_fail(
                WK_UNSUPPORTED,
                "%s: several kinds of tokenizer have such a file; name the tokenizer_class in tokenizer_config.json",
                path);
        return read_family(settings, family, path, tokenizer);
    }

    const wk_status status = wk_source_file(settings->source, "tokenizer.json", &path);
    if (status != WK_NOT_FOUND) return status;
    const char *others = settings->family ? settings->family->file : "vocab.txt, vocab.json or SentencePiece model";
    return wk_fail(status, "there is no %s, and %s", others, wk_last_error());
}

static wk_status read_files(wk_tokenizer_settings *settings, wk_tokenizer *tokenizer) {
    const wk_family *family = settings->family;
    const char *path;
    wk_status status =
        family && family->prefers_file ? wk_source_file(settings->source, family->file, &path) : WK_NOT_FOUND;

    if (status == WK_NOT_FOUND) {
        status = wk_source_file(settings->source, "tokenizer.json", &path);
        if (status == WK_OK) return wk_read_tokenizer_json(path, tokenizer);
        if (status == WK_NOT_FOUND && family) status = wk_source_file(settings->source, family->file, &path);
    }

    if (status == WK_NOT_FOUND) return read_unnamed(settings, tokenizer);
    return status == WK_OK ? read_family(settings, family, path, tokenizer) : status;
}

// A vocabulary is found by its usual name, so one of another name would be silently replaced by its neighbour.
static wk_status check_choice(const wk_source *source) {
    const char *chosen = wk_source_chosen_file(source);
    if (!chosen) return WK_OK;

    const char *slash = strrchr(chosen, '/');
    const char *name = slash ? slash + 1 : chosen;
    for (const wk_family *family = wk_families; family->names; family++)
        if (strcmp(name, family->file) == 0) return WK_OK;
    if (!wk_ends_with(name, ".txt") && !wk_ends_with(name, ".model")) return wk_source_check_choice(source);

    // People give checkpoints such names too.
    wk_weights *weights = wk_weights_open(chosen);
    const bool is_checkpoint = weights;
    wk_weights_close(weights);
    if (is_checkpoint) return WK_OK;
    return wk_fail(
        WK_INVALID,
        "%s would not be read: name a list of words vocab.txt, and a SentencePiece model as its family does, "
        "such as spm.model",
        chosen);
}

static wk_status read_source(wk_source *source, wk_tokenizer *tokenizer) {
    for (int job = 0; job < WK_SPECIAL_COUNT; job++) tokenizer->special_ids[job] = -1;

    wk_gguf *header;
    wk_status status = wk_gguf_tokenizer_of_source(source, &header);
    if (header) {
        status = wk_read_gguf_tokenizer(header, tokenizer);
        wk_gguf_close(header);
        return status;
    }

    wk_tokenizer_settings settings = {0};
    if (status == WK_OK) status = check_choice(source);
    if (status == WK_OK) status = wk_read_tokenizer_settings(source, &settings);
    if (status == WK_OK) status = read_files(&settings, tokenizer);
    if (status == WK_OK) status = wk_apply_tokenizer_settings(&settings, tokenizer);
    wk_free_tokenizer_settings(&settings);
    return status;
}

wk_tokenizer *wk_tokenizer_open(wk_source *source) {
    if (!source) {
        wk_fail_null("wk_tokenizer_open", "source");
        return NULL;
    }

    const wk_earlier_error earlier = wk_remember_error();
    wk_tokenizer *tokenizer = calloc(1, sizeof *tokenizer);
    const wk_status status = tokenizer ? read_source(source, tokenizer) : wk_text_no_memory();

#ifdef __GLIBC__
    // The parsed file was several times the tokenizer's size, in blocks so small that glibc would keep them resident.
    malloc_trim(0);
#endif

    if (wk_restore_error(&earlier, status) == WK_OK) return tokenizer;
    wk_tokenizer_close(tokenizer);
    return NULL;
}

void wk_tokenizer_close(wk_tokenizer *tokenizer) {
    if (!tokenizer) return;

    free(tokenizer->raw_added.nodes.data);
    wk_steps_free(&tokenizer->normalizer);
    free(tokenizer->normalized_added.nodes.data);
    wk_steps_free(&tokenizer->pre_tokenizer);
    wk_bpe_free(&tokenizer->bpe);
    wk_unigram_free(&tokenizer->unigram);
    free(tokenizer->wordpiece.trie.edges);
    free(tokenizer->frame.single.data);
    free(tokenizer->frame.pair.data);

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

size_t wk_tokenizer_max_length(const wk_tokenizer *tokenizer) {
    return tokenizer ? tokenizer->max_length : 0;
}

int32_t wk_special_token_id(const wk_tokenizer *tokenizer, wk_special_token job) {
    return tokenizer && (unsigned)job < WK_SPECIAL_COUNT ? tokenizer->special_ids[job] : -1;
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
