// Writing a tokenizer.json in GGUF's terms, which can state only the usual kinds of tokenizer.
#include <inttypes.h>
#include <stdio.h>

#include "text/chat_files.h"
#include "text/gguf.h"

typedef struct writing {
    wk_gguf_builder *builder;
    const wk_tokenizer *tokenizer;
    wk_model_tokens model;
    wk_chat_files chat;
    wk_reader errors;
} writing;

static bool is_plain_split(const wk_step *step, const char *pattern) {
    return step->kind == WK_STEP_SPLIT && step->behavior == WK_SPLIT_ISOLATED && !step->invert &&
           wk_span_is(wk_span_of_bytes(&step->text), pattern);
}

// NFC is allowed, and left out: Qwen's tokenizers have it, and GGUF's "qwen2" stands for them without it.
static bool splits_as(const wk_tokenizer *tokenizer, const wk_gguf_split *split) {
    const wk_steps *normalizer = &tokenizer->normalizer;
    const bool only_composes = normalizer->count == 1 && normalizer->items[0].kind == WK_STEP_NORMAL_FORM &&
                               normalizer->items[0].form == UTF8PROC_COMPOSE;
    if (normalizer->count && !only_composes) return false;

    const wk_steps *steps = &tokenizer->pre_tokenizer;
    int count = 0;
    for (; split->patterns[count]; count++)
        if (count == steps->count || !is_plain_split(&steps->items[count], split->patterns[count])) return false;
    return steps->count == count + 1 && steps->items[count].kind == WK_STEP_SPELL_BYTES &&
           tokenizer->bpe.settings.ignore_merges == split->ignore_merges;
}

// Whether all that happens to text is that spaces become word markers, and perhaps that one is put in front.
static bool is_sentencepiece(const wk_tokenizer *tokenizer, bool *adds_space) {
    const wk_steps *both[] = {&tokenizer->normalizer, &tokenizer->pre_tokenizer};
    int replacements = 0;
    int prefixes = 0;
    for (int i = 0; i < 2; i++)
        for (const wk_step *step = both[i]->items; step < both[i]->items + both[i]->count; step++) {
            if (!wk_span_is(wk_span_of_bytes(&step->text), WK_WORD_MARKER) || step->kind == WK_STEP_SPLIT) return false;
            replacements += step->kind == WK_STEP_REPLACE;
            prefixes += step->kind == WK_STEP_PREPEND;
        }

    *adds_space = prefixes > 0;
    const wk_bpe_settings settings = tokenizer->bpe.settings;
    return replacements == 1 && prefixes <= 1 && settings.byte_fallback && !settings.ignore_merges;
}

static int32_t type_of(const wk_tokenizer *tokenizer, int32_t id) {
    if (tokenizer->bpe.settings.has_unknown && id == tokenizer->bpe.settings.unknown_id) return WK_TOKEN_UNKNOWN;

    for (int byte = 0; tokenizer->bpe.settings.byte_fallback && byte < 256; byte++)
        if (tokenizer->bpe.byte_ids[byte] == id) return WK_TOKEN_BYTE;
    if (wk_vocabulary_spelling(&tokenizer->added, id).data)
        return tokenizer->is_special[id] ? WK_TOKEN_CONTROL : WK_TOKEN_USER_DEFINED;
    return WK_TOKEN_NORMAL;
}

// llama.cpp takes the number of tokens for the size of the embedding table.
static void put_tokens(writing *job) {
    wk_bytes tokens = {0};
    wk_bytes types = {0};
    for (int32_t id = 0; id < job->model.vocabulary; id++) {
        char filler[32];
        const wk_span text = wk_tokenizer_spelling(job->tokenizer, id);
        if (!text.data) snprintf(filler, sizeof filler, "[PAD%" PRId32 "]", id);

        wk_gguf_append_string(&tokens, text.data ? text : wk_span_of(filler));
        wk_bytes_append(&types, &(int32_t){text.data ? type_of(job->tokenizer, id) : WK_TOKEN_UNUSED}, sizeof(int32_t));
    }

    const size_t count = (size_t)job->model.vocabulary;
    wk_gguf_put_list(job->builder, "tokenizer.ggml.tokens", WK_GGUF_STRING, count, &tokens);
    wk_gguf_put_list(job->builder, "tokenizer.ggml.token_type", WK_GGUF_I32, count, &types);
}

// The merges by rank. One that a later merge of the same pair has replaced is left as zeros.
static wk_merge *merges_in_order(writing *job) {
    const wk_bpe *model = &job->tokenizer->bpe;
    wk_merge *merges = calloc((size_t)model->merge_count + 1, sizeof *merges);
    if (!merges) wk_reader_fail(&job->errors, WK_NO_MEMORY, "out of memory");

    for (size_t slot = 0; merges && slot <= model->merge_mask; slot++)
        if (model->merges[slot].rank) merges[model->merges[slot].rank - 1] = model->merges[slot];
    return merges;
}

static void put_merges(writing *job) {
    const wk_vocabulary *vocabulary = &job->tokenizer->vocabulary;
    wk_merge *merges = merges_in_order(job);
    wk_bytes list = {0};
    wk_bytes pair = {0};
    size_t count = 0;

    for (uint32_t i = 0; merges && i < job->tokenizer->bpe.merge_count; i++) {
        if (!merges[i].rank) continue;

        pair.length = 0;
        wk_bytes_append_span(&pair, wk_vocabulary_spelling(vocabulary, merges[i].left));
        wk_bytes_append(&pair, " ", 1);
        wk_bytes_append_span(&pair, wk_vocabulary_spelling(vocabulary, merges[i].right));
        wk_gguf_append_string(&list, wk_span_of_bytes(&pair));
        count++;
    }

    list.failed |= pair.failed;
    wk_gguf_put_list(job->builder, "tokenizer.ggml.merges", WK_GGUF_STRING, count, &list);
    free(pair.data);
    free(merges);
}

// The merges of such a tokenizer.json were made from scores, so a token's first merge gives its place among them.
static void put_scores(writing *job) {
    const size_t count = (size_t)job->model.vocabulary;
    const uint32_t merge_count = job->tokenizer->bpe.merge_count;
    wk_merge *merges = merges_in_order(job);

    wk_bytes list = {0};
    for (size_t id = 0; id < count; id++) wk_bytes_append(&list, &(float){-(float)merge_count - 1}, sizeof(float));
    for (uint32_t i = merge_count; merges && list.data && !list.failed && i-- > 0;)
        if (merges[i].rank) ((float *)list.data)[merges[i].result] = -(float)merges[i].rank;

    wk_gguf_put_list(job->builder, "tokenizer.ggml.scores", WK_GGUF_F32, count, &list);
    free(merges);
}

static void put_model(writing *job) {
    const wk_gguf_split *split = wk_gguf_splits;
    while (split->names && !splits_as(job->tokenizer, split)) split++;

    bool adds_space;
    if (split->names) {
        wk_gguf_put_text(job->builder, "tokenizer.ggml.model", wk_span_of("gpt2"));
        wk_gguf_put_text(job->builder, "tokenizer.ggml.pre", (wk_span){split->names, strcspn(split->names, " ")});
        put_merges(job);
    } else if (is_sentencepiece(job->tokenizer, &adds_space)) {
        wk_gguf_put_text(job->builder, "tokenizer.ggml.model", wk_span_of("llama"));
        wk_gguf_put_text(job->builder, "tokenizer.ggml.pre", wk_span_of("default"));
        wk_gguf_put_flag(job->builder, "tokenizer.ggml.add_space_prefix", adds_space);
        put_scores(job);
    } else {
        wk_reader_fail(&job->errors, WK_UNSUPPORTED,
                       "Wick knows no name in GGUF for the normalizer and pre-tokenizer of its tokenizer.json");
    }
}

// The token that tokenizer_config.json or special_tokens_map.json names, as text or as an object that holds the text.
static int32_t named_token(const writing *job, const char *name) {
    json_object *token = json_object_object_get(job->chat.token_map, name);
    if (!token) token = json_object_object_get(job->chat.config, name);
    if (json_object_is_type(token, json_type_object)) token = json_object_object_get(token, "content");

    const wk_span text = wk_span_of_json(token);
    return text.length ? wk_token_to_id(job->tokenizer, text.data, text.length) : -1;
}

// The token that encoding adds at one end, or -1.
static int32_t put_surrounding_token(writing *job, const char *key, bool at_end) {
    const wk_slot *slots = (const wk_slot *)job->tokenizer->frame.single.data;
    size_t text = 0;
    while (slots[text].sequence < 0) text++;

    const size_t count = at_end ? wk_slot_count(&job->tokenizer->frame.single) - text - 1 : text;
    if (count > 1)
        wk_reader_fail(&job->errors, WK_UNSUPPORTED, "GGUF cannot state that several tokens are added at one end");

    wk_gguf_put_flag(job->builder, key, count > 0);
    return count ? slots[at_end ? text + 1 : 0].id : -1;
}

// llama.cpp stops at the end token, and at those that end a turn and a message. The list has room for more.
static void put_other_ends(writing *job, int32_t end) {
    static const char *const keys[] = {"tokenizer.ggml.eot_token_id", "tokenizer.ggml.eom_token_id"};
    wk_bytes list = {0};
    size_t count = 0;

    for (size_t i = 0; i < job->model.end_count; i++) {
        const int32_t *id = &job->model.ends[i];
        if (*id == end || *id >= job->model.vocabulary) continue;
        if (count < sizeof keys / sizeof *keys) wk_gguf_put_size(job->builder, keys[count], *id);
        wk_bytes_append(&list, id, sizeof *id);
        count++;
    }
    if (count) wk_gguf_put_list(job->builder, "tokenizer.ggml.eos_token_ids", WK_GGUF_I32, count, &list);
}

static void put_roles(writing *job) {
    const wk_bpe_settings settings = job->tokenizer->bpe.settings;
    const int32_t certain[] = {
        [WK_ROLE_START] = put_surrounding_token(job, "tokenizer.ggml.add_bos_token", false),
        [WK_ROLE_END] = put_surrounding_token(job, "tokenizer.ggml.add_eos_token", true),
        [WK_ROLE_UNKNOWN] = settings.has_unknown ? settings.unknown_id : -1,
    };

    for (int role = 0; wk_gguf_roles[role].key; role++) {
        int32_t id = role <= WK_ROLE_UNKNOWN ? certain[role] : -1;
        if (id < 0) id = named_token(job, wk_special_token_keys[wk_gguf_roles[role].job]);
        if (id < 0 && role == WK_ROLE_START) id = job->model.start;
        if (id < 0 && role == WK_ROLE_END && job->model.end_count) id = job->model.ends[0];

        if (id >= 0 && id < job->model.vocabulary) wk_gguf_put_size(job->builder, wk_gguf_roles[role].key, id);
        if (role == WK_ROLE_END) put_other_ends(job, id);
    }
}

// Whether the model comes with no tokenizer at all, as against one that Wick cannot read.
static bool has_no_tokenizer(wk_source *source) {
    static const char *const names[] = {"tokenizer.json", "tokenizer_config.json", "tokenizer.model", "vocab.json"};
    const char *path;
    for (size_t i = 0; i < sizeof names / sizeof *names; i++)
        if (wk_source_file(source, names[i], &path) != WK_NOT_FOUND) return false;
    return true;
}

wk_status wk_put_gguf_tokenizer(wk_gguf_builder *builder, wk_source *source, wk_model_tokens model) {
    if (has_no_tokenizer(source)) {
        wk_gguf_put_text(builder, "tokenizer.ggml.model", wk_span_of("none"));
        put_other_ends(&(writing){.builder = builder, .model = model}, -1);
        return WK_OK;
    }

    wk_tokenizer *tokenizer = wk_tokenizer_open(source);
    if (!tokenizer) return wk_last_status();

    writing job = {
        .builder = builder, .tokenizer = tokenizer, .model = model, .errors = {.path = wk_source_name(source)}};
    const wk_status found = wk_read_chat_files(source, &job.chat);
    if (found != WK_NOT_FOUND) job.errors.status = found;
    if (tokenizer->kind != WK_MODEL_BPE)
        wk_reader_fail(&job.errors, WK_UNSUPPORTED, "Wick writes only BPE tokenizers to GGUF");
    if (wk_tokenizer_size(tokenizer) > model.vocabulary)
        wk_reader_fail(&job.errors, WK_CORRUPT, "the tokenizer has %" PRId32 " tokens, but the model only %" PRId64,
                       wk_tokenizer_size(tokenizer), model.vocabulary);

    if (job.errors.status == WK_OK) {
        put_model(&job);
        put_tokens(&job);
        put_roles(&job);
        if (job.chat.template.length) wk_gguf_put_text(builder, "tokenizer.chat_template", job.chat.template);
    }

    wk_free_chat_files(&job.chat);
    wk_tokenizer_close(tokenizer);
    return job.errors.status;
}
