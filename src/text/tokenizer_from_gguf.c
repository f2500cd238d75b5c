// Reading the tokenizer in a GGUF header: byte-level BPE with a list of merges, or SentencePiece's BPE with scores.
#include <math.h>

#include "formats/utf8.h"
#include "text/gguf.h"

#define TOKENS_KEY "tokenizer.ggml.tokens"

typedef struct reading {
    wk_reader reader;
    const wk_gguf *header;
    wk_tokenizer *tokenizer;
    const wk_gguf_entry *tokens;
    const wk_gguf_entry *types; // may be NULL
} reading;

static const wk_gguf_entry *find_strings(wk_reader *reader, const wk_gguf *header, const char *key) {
    const wk_gguf_entry *list = wk_gguf_find(header, key);
    if (list && list->is_list && list->type == WK_GGUF_STRING && list->count < WK_MAX_TOKENS) return list;

    wk_reader_fail(reader, WK_CORRUPT, "\"%s\" %s", key, list ? "must be a list of under 2^24 strings" : "is missing");
    return NULL;
}

// An optional list with a number for each token.
static const wk_gguf_entry *find_numbers(reading *job, const char *key) {
    const wk_gguf_entry *list = wk_gguf_find(job->header, key);
    if (!list || (list->count == job->tokens->count && list->type != WK_GGUF_STRING && list->type != WK_GGUF_LIST))
        return list;

    wk_reader_fail(&job->reader, WK_CORRUPT, "\"%s\" must have a number for each of the %zu tokens", key,
                   job->tokens->count);
    return NULL;
}

static wk_span read_setting(wk_reader *reader, const wk_gguf *header, const char *key) {
    return wk_span_of_json(wk_reader_optional(reader, header->settings, key, json_type_string));
}

// Some files write -1, or its bits, for no token.
static int32_t role_id(wk_reader *reader, const wk_gguf *header, const wk_gguf_role *role, size_t token_count) {
    const json_object *given = wk_reader_optional(reader, header->settings, role->key, json_type_int);
    const bool is_scored = wk_span_is(read_setting(reader, header, "tokenizer.ggml.model"), "llama");
    const int64_t id = given ? json_object_get_int64(given) : is_scored ? role->sentencepiece_id : -1;
    return id >= 0 && (uint64_t)id < token_count ? (int32_t)id : -1;
}

static bool is_text(wk_span text) {
    return wk_utf8_valid_length(text.data, text.length) == text.length;
}

wk_span wk_gguf_role_spelling(wk_reader *reader, const wk_gguf *header, const wk_gguf_role *role) {
    const wk_gguf_entry *tokens = find_strings(reader, header, TOKENS_KEY);
    const int32_t id = tokens ? role_id(reader, header, role, tokens->count) : -1;

    wk_span text = wk_span_of("");
    const char *item = tokens ? tokens->items : NULL;
    for (int32_t i = 0; item && i <= id; i++) text = wk_gguf_next_string(&item);
    if (is_text(text)) return text;

    wk_reader_fail(reader, WK_CORRUPT, "token %d is not UTF-8", id);
    return wk_span_of("");
}

static bool has_type(const reading *job, size_t id, wk_gguf_token_type type) {
    return (job->types ? wk_gguf_number(job->types, id) : WK_TOKEN_NORMAL) == type;
}

static bool is_special(const reading *job, size_t id) {
    return has_type(job, id, WK_TOKEN_CONTROL) || has_type(job, id, WK_TOKEN_UNKNOWN);
}

static bool is_added(const reading *job, size_t id) {
    return is_special(job, id) || has_type(job, id, WK_TOKEN_USER_DEFINED);
}

// An unused token only pads the vocabulary to the model's size, and has no text.
static wk_status add_token(reading *job, int32_t id, wk_span text) {
    wk_tokenizer *tokenizer = job->tokenizer;
    if (!text.length || has_type(job, (size_t)id, WK_TOKEN_UNUSED)) return WK_OK;
    if (!is_text(text)) return wk_fail(WK_CORRUPT, "token %d is not UTF-8", id);

    wk_status status = wk_vocabulary_add(&tokenizer->vocabulary, text, id);
    if (status != WK_OK || !is_added(job, (size_t)id)) return status;

    const wk_added_token token = {.id = id, .special = is_special(job, (size_t)id)};
    tokenizer->is_special[id] = token.special;
    status = wk_vocabulary_add(&tokenizer->added, text, id);
    return status == WK_OK ? wk_added_insert(&tokenizer->raw_added, text, token) : status;
}

static void read_tokens(reading *job) {
    wk_reader *reader = &job->reader;
    wk_tokenizer *tokenizer = job->tokenizer;
    const size_t count = job->tokens->count;

    size_t added = 0;
    for (size_t id = 0; id < count; id++) added += is_added(job, id);

    tokenizer->is_special = calloc(count + 1, sizeof *tokenizer->is_special);
    wk_reader_check(reader, tokenizer->is_special ? WK_OK : wk_text_no_memory());
    wk_reader_check(reader, wk_vocabulary_reserve(&tokenizer->vocabulary, count, count));
    wk_reader_check(reader, wk_vocabulary_reserve(&tokenizer->added, added, count));
    wk_reader_check(reader, wk_vocabulary_reserve(&tokenizer->decoded, 0, 0));

    const char *item = job->tokens->items;
    for (size_t id = 0; id < count && reader->status == WK_OK; id++)
        wk_reader_check(reader, add_token(job, (int32_t)id, wk_gguf_next_string(&item)));
}

// Byte-level BPE

// Files from before the name was recorded lack it. Some can be told by their architecture or their vocabulary.
static wk_span split_name(reading *job) {
    const wk_span name = read_setting(&job->reader, job->header, "tokenizer.ggml.pre");
    if (name.length) return name;

    const wk_span architecture = read_setting(&job->reader, job->header, "general.architecture");
    if (wk_span_is_among(architecture, "gpt2 phi2")) return wk_span_of("gpt-2");
    if (wk_span_is_among(architecture, "qwen2 qwen3")) return wk_span_of("qwen2");
    if (wk_span_is(wk_tokenizer_spelling(job->tokenizer, 128000), "<|begin_of_text|>")) return wk_span_of("llama-bpe");

    wk_reader_fail(&job->reader, WK_UNSUPPORTED,
                   "\"tokenizer.ggml.pre\" is missing, so it is not known how to split text; convert the model again");
    return name;
}

static void read_merges(reading *job, bool ignore_merges) {
    wk_reader *reader = &job->reader;
    wk_tokenizer *tokenizer = job->tokenizer;
    const wk_gguf_entry *merges = find_strings(reader, job->header, "tokenizer.ggml.merges");
    if (!merges || reader->status != WK_OK) return;

    const wk_bpe_settings settings = {.unknown_id = -1, .ignore_merges = ignore_merges};
    wk_reader_check(reader, wk_bpe_start(&tokenizer->bpe, &tokenizer->vocabulary, settings, merges->count));

    wk_bytes joined = {0};
    const char *item = merges->items;
    for (size_t i = 0; i < merges->count && reader->status == WK_OK; i++) {
        const wk_span merge = wk_gguf_next_string(&item);
        const char *space = merge.length > 2 ? memchr(merge.data + 1, ' ', merge.length - 2) : NULL;
        if (!space || !is_text(merge)) {
            wk_reader_fail(reader, WK_CORRUPT, "merge %zu is not a pair of tokens", i + 1);
            break;
        }

        const size_t split = (size_t)(space - merge.data);
        const wk_span pair[] = {wk_span_part(merge, 0, split), wk_span_part(merge, split + 1, merge.length)};
        wk_reader_check(reader, wk_bpe_add_merge(&tokenizer->bpe, pair, &joined));
    }
    free(joined.data);
}

// Returns whether such a tokenizer adds a start token, unless its file says.
static bool read_byte_level(reading *job) {
    wk_reader *reader = &job->reader;
    wk_tokenizer *tokenizer = job->tokenizer;

    const wk_span name = split_name(job);
    const wk_gguf_split *split = wk_gguf_splits;
    while (split->names && !wk_span_is_among(name, split->names)) split++;
    if (!split->names)
        wk_reader_fail(reader, WK_UNSUPPORTED, "the pre-tokenizer \"%.80s\" is not supported", name.data);

    for (const char *const *pattern = split->patterns; *pattern; pattern++)
        wk_add_isolating_split(reader, &tokenizer->pre_tokenizer, wk_span_of(*pattern));

    wk_read_steps(reader, wk_read_pre_tokenizer, &tokenizer->pre_tokenizer,
                  "{'type': 'ByteLevel', 'add_prefix_space': false, 'use_regex': false}");
    wk_read_steps(reader, wk_read_decoder, &tokenizer->decoder, "{'type': 'ByteLevel'}");
    read_merges(job, split->ignore_merges);
    return split->adds_start;
}

// SentencePiece

// Orders scores from the highest down, and is never 0.
static uint32_t rank_of(double score) {
    const float value = isnan(score) ? -INFINITY : (float)score + 0.0f;
    uint32_t bits;
    memcpy(&bits, &value, sizeof bits);
    return bits >> 31 ? bits : INT32_MAX - bits;
}

// The token with the highest score is made first.
static void list_merges(const reading *job, const wk_gguf_entry *scores, wk_bytes *merges) {
    const wk_vocabulary *vocabulary = &job->tokenizer->vocabulary;
    for (int32_t id = 0; id < vocabulary->size; id++)
        if (has_type(job, (size_t)id, WK_TOKEN_NORMAL))
            wk_list_merges(vocabulary, id, rank_of(scores ? wk_gguf_number(scores, (size_t)id) : 0), merges);
}

static void read_scores(reading *job) {
    wk_reader *reader = &job->reader;
    wk_tokenizer *tokenizer = job->tokenizer;
    const wk_gguf_entry *scores = find_numbers(job, "tokenizer.ggml.scores");
    const wk_bpe_settings settings = {
        .has_unknown = true,
        .unknown_id = role_id(reader, job->header, &wk_gguf_roles[WK_ROLE_UNKNOWN], job->tokens->count),
        .fuse_unknown = true,
        .byte_fallback = true,
    };
    if (reader->status != WK_OK) return;

    wk_bytes merges = {0};
    list_merges(job, scores, &merges);
    const size_t count = merges.length / sizeof(wk_merge);
    wk_reader_check(reader, wk_bytes_status(&merges));
    wk_reader_check(reader, wk_bpe_start(&tokenizer->bpe, &tokenizer->vocabulary, settings, count));
    for (size_t i = 0; i < count && reader->status == WK_OK; i++)
        wk_bpe_put_merge(&tokenizer->bpe, ((const wk_merge *)merges.data)[i]);
    free(merges.data);
}

static void read_sentencepiece(reading *job) {
    wk_reader *reader = &job->reader;
    wk_steps *normalizer = &job->tokenizer->normalizer;
    const bool adds_space = wk_reader_flag(reader, job->header->settings, "tokenizer.ggml.add_space_prefix", true);

    if (adds_space) wk_read_steps(reader, wk_read_normalizer, normalizer, "{'type': 'Prepend', 'prepend': ' '}");
    wk_read_steps(reader, wk_read_normalizer, normalizer,
                  "{'type': 'Replace', 'pattern': {'String': ' '}, 'content': '" WK_WORD_MARKER "'}");
    wk_add_sentencepiece_decoder(reader, &job->tokenizer->decoder, adds_space);
    read_scores(job);
}

// The token that encoding adds at one end, or -1.
static int32_t read_surrounding_token(reading *job, const char *key, bool otherwise, int role) {
    if (!wk_reader_flag(&job->reader, job->header->settings, key, otherwise)) return -1;

    const int32_t id = job->tokenizer->special_ids[wk_gguf_roles[role].job];
    if (id < 0)
        wk_reader_fail(&job->reader, WK_CORRUPT, "\"%s\" is true, but \"%s\" names no token", key,
                       wk_gguf_roles[role].key);
    return id;
}

static void refuse_other_kinds(reading *job, wk_span model) {
    wk_reader *reader = &job->reader;
    if (!wk_span_is_among(model, "gpt2 llama"))
        wk_reader_fail(reader, WK_UNSUPPORTED, "the tokenizer is of the kind \"%.80s\"; Wick reads gpt2 and llama",
                       model.data);

    const char *tidies = "tokenizer.ggml.remove_extra_whitespaces";
    const char *prefixes = "tokenizer.ggml.add_space_prefix";
    const char *maps = "tokenizer.ggml.precompiled_charsmap";
    const wk_gguf_entry *map = wk_gguf_find(job->header, maps);
    const char *lacking = map && map->count ? maps : NULL;
    if (wk_reader_flag(reader, job->header->settings, tidies, false)) lacking = tidies;
    if (wk_span_is(model, "gpt2") && wk_reader_flag(reader, job->header->settings, prefixes, false)) lacking = prefixes;
    if (lacking) wk_reader_fail(reader, WK_UNSUPPORTED, "the setting \"%s\" is not supported", lacking);
}

wk_status wk_read_gguf_tokenizer(const wk_gguf *header, wk_tokenizer *tokenizer) {
    reading job = {.reader = {header->path, WK_OK}, .header = header, .tokenizer = tokenizer};
    const wk_span model = wk_reader_text(&job.reader, header->settings, "tokenizer.ggml.model");
    refuse_other_kinds(&job, model);

    job.tokens = find_strings(&job.reader, header, TOKENS_KEY);
    if (job.tokens) job.types = find_numbers(&job, "tokenizer.ggml.token_type");
    if (!job.tokens || job.reader.status != WK_OK) return job.reader.status;
    read_tokens(&job);

    bool adds_start = true;
    if (wk_span_is(model, "llama"))
        read_sentencepiece(&job);
    else
        adds_start = read_byte_level(&job);

    for (const wk_gguf_role *role = wk_gguf_roles; role->key; role++)
        tokenizer->special_ids[role->job] = role_id(&job.reader, header, role, job.tokens->count);
    const int32_t start = read_surrounding_token(&job, "tokenizer.ggml.add_bos_token", adds_start, WK_ROLE_START);
    const int32_t end = read_surrounding_token(&job, "tokenizer.ggml.add_eos_token", false, WK_ROLE_END);
    wk_reader_check(&job.reader, wk_frame_set(&tokenizer->frame, WK_FRAME_EACH, start, end));
    return job.reader.status;
}
