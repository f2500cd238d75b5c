// Reading a tokenizer.json: its model and its added tokens. The other parts have their own readers.
#include "text/tokenizer.h"

void wk_read_vocabulary(wk_reader *reader, json_object *tokens, wk_vocabulary *vocabulary) {
    if (reader->status != WK_OK) return;

    json_object_iter token;
    size_t id_limit = 0;
    json_object_object_foreachC(tokens, token) {
        const size_t id = (size_t)wk_reader_id(reader, token.val);
        if (id >= id_limit) id_limit = id + 1;
    }
    if (reader->status != WK_OK) return;
    wk_reader_check(reader, wk_vocabulary_reserve(vocabulary, (size_t)json_object_object_length(tokens), id_limit));

    wk_bytes scratch = {0};
    json_object_object_foreachC(tokens, token) {
        if (reader->status != WK_OK) break;

        char *bytes = wk_bytes_reserve(&scratch, strlen(token.key));
        const wk_span spelling = {bytes, bytes ? wk_json_key_bytes(token.key, bytes) : 0};
        const int32_t id = json_object_get_int(token.val);
        wk_reader_check(reader, bytes ? wk_vocabulary_add(vocabulary, spelling, id) : wk_text_no_memory());
    }
    free(scratch.data);
}

// A merge is a list of two tokens or, in older files, one string with a space between them.
static bool split_merge(json_object *merge, wk_span pair[2]) {
    if (!json_object_is_type(merge, json_type_array)) return wk_split_merge(wk_span_of_json(merge), pair);

    for (size_t i = 0; i < 2; i++) pair[i] = wk_span_of_json(json_object_array_get_idx(merge, i));
    return json_object_array_length(merge) == 2 && pair[0].length && pair[1].length;
}

static void read_merges(wk_reader *reader, const json_object *merges, wk_bpe *model) {
    wk_bytes scratch = {0};
    for (size_t i = 0; i < wk_reader_count(reader, merges); i++) {
        json_object *merge = json_object_array_get_idx(merges, i);
        if (wk_span_starts_with(wk_span_of_json(merge), wk_span_of("#version"))) continue;

        wk_span pair[2];
        if (split_merge(merge, pair))
            wk_reader_check(reader, wk_bpe_add_merge(model, pair, &scratch));
        else
            wk_reader_fail(reader, WK_CORRUPT, "merge %zu is not a pair of tokens", i + 1);
    }
    free(scratch.data);
}

static void refuse_bpe_settings(wk_reader *reader, json_object *model) {
    wk_reader_allow(reader, model,
                    "type vocab merges unk_token fuse_unk byte_fallback ignore_merges dropout "
                    "continuing_subword_prefix end_of_word_suffix");
    if (json_object_get_double(wk_reader_optional(reader, model, "dropout", json_type_double)) != 0)
        wk_reader_fail(reader, WK_UNSUPPORTED, "the setting \"dropout\" is not supported");

    static const char *const affixes[] = {"continuing_subword_prefix", "end_of_word_suffix"};
    for (size_t i = 0; i < sizeof affixes / sizeof *affixes; i++)
        if (wk_span_of_json(wk_reader_optional(reader, model, affixes[i], json_type_string)).length)
            wk_reader_fail(reader, WK_UNSUPPORTED, "the setting \"%s\" is not supported", affixes[i]);
}

// Reads "vocab", and then looks up "unk_token" in it. Returns whether that names a token, there or not.
static bool read_tokens(wk_reader *reader, json_object *model, wk_tokenizer *tokenizer) {
    wk_read_vocabulary(reader, wk_reader_required(reader, model, "vocab", json_type_object), &tokenizer->vocabulary);

    json_object *name = wk_reader_optional(reader, model, "unk_token", json_type_string);
    if (name)
        tokenizer->special_ids[WK_SPECIAL_UNKNOWN] = wk_vocabulary_find(&tokenizer->vocabulary, wk_span_of_json(name));
    return name != NULL;
}

static void read_bpe(wk_reader *reader, json_object *model, wk_tokenizer *tokenizer) {
    refuse_bpe_settings(reader, model);
    const bool has_unknown = read_tokens(reader, model, tokenizer);

    const json_object *merges = wk_reader_required(reader, model, "merges", json_type_array);
    const wk_bpe_settings settings = {
        .has_unknown = has_unknown,
        .unknown_id = tokenizer->special_ids[WK_SPECIAL_UNKNOWN],
        .fuse_unknown = wk_reader_flag(reader, model, "fuse_unk", false),
        .byte_fallback = wk_reader_flag(reader, model, "byte_fallback", false),
        .ignore_merges = wk_reader_flag(reader, model, "ignore_merges", false),
    };
    if (reader->status != WK_OK) return;

    wk_reader_check(reader,
                    wk_bpe_start(&tokenizer->bpe, &tokenizer->vocabulary, settings, wk_reader_count(reader, merges)));
    read_merges(reader, merges, &tokenizer->bpe);
}

static void read_wordpiece(wk_reader *reader, json_object *model, bool whole_words, wk_tokenizer *tokenizer) {
    wk_reader_allow(reader, model, "type vocab unk_token continuing_subword_prefix max_input_chars_per_word");
    read_tokens(reader, model, tokenizer);

    json_object *prefix = wk_reader_optional(reader, model, "continuing_subword_prefix", json_type_string);
    const json_object *longest = wk_reader_optional(reader, model, "max_input_chars_per_word", json_type_int);
    const wk_wordpiece_settings settings = {
        .unknown_id = tokenizer->special_ids[WK_SPECIAL_UNKNOWN],
        .longest_word = whole_words ? SIZE_MAX
                        : longest   ? json_object_get_uint64(longest)
                                    : WK_USUAL_LONGEST_WORD,
        .whole_words = whole_words,
    };
    if (reader->status != WK_OK) return;

    tokenizer->kind = WK_MODEL_WORDPIECE;
    wk_reader_check(reader, wk_wordpiece_start(&tokenizer->wordpiece, &tokenizer->vocabulary, settings,
                                               prefix ? wk_span_of_json(prefix) : wk_span_of("##")));
}

// Each entry is a spelling and a score, and its place is its id.
static void read_scored_tokens(wk_reader *reader, const json_object *list, wk_vocabulary *vocabulary) {
    const size_t count = wk_reader_count(reader, list);
    if (count > WK_MAX_TOKENS) wk_reader_fail(reader, WK_UNSUPPORTED, "it has more than %d tokens", WK_MAX_TOKENS);
    if (reader->status == WK_OK) wk_reader_check(reader, wk_vocabulary_reserve(vocabulary, count, count));

    for (size_t id = 0; id < wk_reader_count(reader, list); id++) {
        const json_object *entry = json_object_array_get_idx(list, id);
        const bool is_pair = json_object_is_type(entry, json_type_array) && json_object_array_length(entry) == 2;
        json_object *text = is_pair ? json_object_array_get_idx(entry, 0) : NULL;
        const json_type score = json_object_get_type(is_pair ? json_object_array_get_idx(entry, 1) : NULL);

        if (json_object_is_type(text, json_type_string) && (score == json_type_double || score == json_type_int))
            wk_reader_check(reader, wk_vocabulary_add(vocabulary, wk_span_of_json(text), (int32_t)id));
        else
            wk_reader_fail(reader, WK_CORRUPT, "token %zu is not a spelling and a score", id);
    }
}

static void read_unigram(wk_reader *reader, json_object *model, wk_tokenizer *tokenizer) {
    wk_reader_allow(reader, model, "type vocab unk_id byte_fallback");
    const json_object *list = wk_reader_required(reader, model, "vocab", json_type_array);
    read_scored_tokens(reader, list, &tokenizer->vocabulary);

    json_object *unknown = wk_reader_optional(reader, model, "unk_id", json_type_int);
    const wk_unigram_settings settings = {.unknown_id = unknown ? wk_reader_id(reader, unknown) : -1,
                                          .byte_fallback = wk_reader_flag(reader, model, "byte_fallback", false)};
    if (settings.unknown_id >= tokenizer->vocabulary.size)
        wk_reader_fail(reader, WK_CORRUPT, "\"unk_id\" is %d, which is past the last token", settings.unknown_id);
    if (reader->status != WK_OK) return;

    tokenizer->kind = WK_MODEL_UNIGRAM;
    tokenizer->special_ids[WK_SPECIAL_UNKNOWN] = settings.unknown_id;
    wk_reader_check(reader, wk_unigram_start(&tokenizer->unigram, &tokenizer->vocabulary, settings));
    for (size_t id = 0; id < wk_reader_count(reader, list); id++) {
        const double score = json_object_get_double(json_object_array_get_idx(json_object_array_get_idx(list, id), 1));
        wk_reader_check(reader, wk_unigram_set_score(&tokenizer->unigram, (int32_t)id, score));
    }
}

// The oldest files name no type, and are known by their members.
static wk_span model_type(wk_reader *reader, const json_object *model) {
    json_object *type = wk_reader_optional(reader, model, "type", json_type_string);
    if (type) return wk_span_of_json(type);
    if (json_object_object_get(model, "merges")) return wk_span_of("BPE");
    if (json_object_object_get(model, "max_input_chars_per_word")) return wk_span_of("WordPiece");
    return wk_span_of(json_object_is_type(json_object_object_get(model, "vocab"), json_type_array) ? "Unigram"
                                                                                                   : "WordLevel");
}

static void read_model(wk_reader *reader, json_object *model, wk_tokenizer *tokenizer) {
    const wk_span type = model_type(reader, model);
    if (wk_span_is(type, "BPE"))
        read_bpe(reader, model, tokenizer);
    else if (wk_span_is(type, "Unigram"))
        read_unigram(reader, model, tokenizer);
    else if (wk_span_is_among(type, "WordPiece WordLevel"))
        read_wordpiece(reader, model, wk_span_is(type, "WordLevel"), tokenizer);
    else
        wk_reader_fail(reader, WK_UNSUPPORTED, "the model \"%s\" is not supported", type.data);
}

static wk_status add_normalized_token(wk_tokenizer *tokenizer, wk_span content, wk_added_token token) {
    wk_bytes normalized = {0};
    wk_status status = wk_normalize(tokenizer, content, &normalized);

    const wk_span spelling = wk_span_of_bytes(&normalized);
    if (status == WK_OK) status = wk_added_insert(&tokenizer->normalized_added, spelling, token);
    if (status == WK_OK && !wk_span_equal(spelling, content) &&
        !wk_vocabulary_spelling(&tokenizer->decoded, token.id).data)
        status = wk_vocabulary_add(&tokenizer->decoded, spelling, token.id);
    free(normalized.data);
    return status;
}

// The tokenizers library, which the model was trained with, does not go by the id in the file: a token keeps the id
// that it has in the vocabulary, or takes the next one.
static void read_added_token(wk_reader *reader, json_object *entry, wk_tokenizer *tokenizer) {
    wk_reader_allow(reader, entry, "id content special single_word lstrip rstrip normalized");
    const wk_span content = wk_reader_text(reader, entry, "content");
    wk_added_token token = {
        .id = wk_token_to_id(tokenizer, content.data, content.length),
        .special = wk_reader_flag(reader, entry, "special", false),
        .single_word = wk_reader_flag(reader, entry, "single_word", false),
        .strip_left = wk_reader_flag(reader, entry, "lstrip", false),
        .strip_right = wk_reader_flag(reader, entry, "rstrip", false),
    };
    const bool normalized = wk_reader_flag(reader, entry, "normalized", !token.special);
    if (reader->status != WK_OK || !content.length) return;

    wk_vocabulary *added = &tokenizer->added;
    if (token.id < 0) token.id = added->size > tokenizer->vocabulary.count ? added->size : tokenizer->vocabulary.count;
    if (wk_vocabulary_find(added, content) < 0) wk_reader_check(reader, wk_vocabulary_add(added, content, token.id));
    if (reader->status != WK_OK) return;

    tokenizer->is_special[token.id] |= token.special;
    wk_reader_check(reader, normalized ? add_normalized_token(tokenizer, content, token)
                                       : wk_added_insert(&tokenizer->raw_added, content, token));
}

void wk_read_added_tokens(wk_reader *reader, const json_object *list, wk_tokenizer *tokenizer) {
    if (reader->status != WK_OK) return;

    const size_t count = wk_reader_count(reader, list);
    const size_t id_limit = (size_t)tokenizer->vocabulary.size + count;
    tokenizer->is_special = calloc(id_limit + 1, sizeof *tokenizer->is_special);
    wk_reader_check(reader, tokenizer->is_special ? WK_OK : wk_text_no_memory());
    wk_reader_check(reader, wk_vocabulary_reserve(&tokenizer->added, count, id_limit));
    wk_reader_check(reader, wk_vocabulary_reserve(&tokenizer->decoded, count, id_limit));

    for (size_t i = 0; i < wk_reader_count(reader, list); i++)
        read_added_token(reader, json_object_array_get_idx(list, i), tokenizer);
}

static bool goes_left(wk_reader *reader, const json_object *part) {
    return wk_span_is(wk_span_of_json(wk_reader_optional(reader, part, "direction", json_type_string)), "Left");
}

// Many fine-tuned models carry these two over from training. As in transformers, they cut and pad nothing themselves,
// and only say how that is done when it is asked for.
static void read_lengths(wk_reader *reader, const json_object *root, wk_tokenizer *tokenizer) {
    const json_object *padding = wk_reader_optional(reader, root, "padding", json_type_object);
    tokenizer->truncates_left = goes_left(reader, wk_reader_optional(reader, root, "truncation", json_type_object));
    tokenizer->pads_left = goes_left(reader, padding);

    json_object *name = wk_reader_optional(reader, padding, "pad_token", json_type_string);
    const wk_span text = wk_span_of_json(name);
    if (name) tokenizer->special_ids[WK_SPECIAL_PADDING] = wk_token_to_id(tokenizer, text.data, text.length);
}

static void read_root(wk_reader *reader, json_object *root, wk_tokenizer *tokenizer) {
    json_object *model = wk_reader_required(reader, root, "model", json_type_object);
    wk_reader_allow(reader, root,
                    "version truncation padding added_tokens normalizer pre_tokenizer model post_processor decoder");
    json_object *version = wk_reader_optional(reader, root, "version", json_type_string);
    if (version && !wk_span_is(wk_span_of_json(version), "1.0"))
        wk_reader_fail(reader, WK_UNSUPPORTED, "version \"%s\" is not supported", json_object_get_string(version));

    wk_read_normalizer(reader, wk_reader_optional(reader, root, "normalizer", json_type_object),
                       &tokenizer->normalizer);
    wk_read_pre_tokenizer(reader, wk_reader_optional(reader, root, "pre_tokenizer", json_type_object),
                          &tokenizer->pre_tokenizer);
    wk_read_decoder(reader, wk_reader_optional(reader, root, "decoder", json_type_object), &tokenizer->decoder);
    wk_read_frame(reader, wk_reader_optional(reader, root, "post_processor", json_type_object), &tokenizer->frame);

    read_model(reader, model, tokenizer);
    wk_read_added_tokens(reader, wk_reader_optional(reader, root, "added_tokens", json_type_array), tokenizer);
    read_lengths(reader, root, tokenizer);
}

wk_status wk_read_tokenizer_json(const char *path, wk_tokenizer *tokenizer) {
    json_object *root;
    wk_reader reader = {path, wk_json_read(path, &root)};
    if (reader.status == WK_OK) read_root(&reader, root, tokenizer);
    json_object_put(root);
    return reader.status;
}
