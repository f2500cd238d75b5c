// Reading a tokenizer.json: its model, its added tokens and its post-processor. steps.c reads the other parts.
#include "text/tokenizer.h"

static void read_vocabulary(wk_reader *reader, json_object *tokens, wk_vocabulary *vocabulary) {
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
static bool split_merge(json_object *merge, wk_span *left, wk_span *right) {
    if (json_object_is_type(merge, json_type_array)) {
        *left = wk_span_of_json(json_object_array_get_idx(merge, 0));
        *right = wk_span_of_json(json_object_array_get_idx(merge, 1));
        return json_object_array_length(merge) == 2 && left->length && right->length;
    }

    const wk_span text = wk_span_of_json(merge);
    const char *space = memchr(text.data, ' ', text.length);
    if (!space) return false;
    *left = wk_span_part(text, 0, (size_t)(space - text.data));
    *right = wk_span_part(text, left->length + 1, text.length);
    return !memchr(right->data, ' ', right->length);
}

static void read_merges(wk_reader *reader, const json_object *merges, wk_bpe *model) {
    wk_bytes joined = {0};
    for (size_t i = 0; i < wk_reader_count(reader, merges); i++) {
        json_object *merge = json_object_array_get_idx(merges, i);
        if (wk_span_starts_with(wk_span_of_json(merge), wk_span_of("#version"))) continue;

        wk_span left;
        wk_span right;
        if (!split_merge(merge, &left, &right)) {
            wk_reader_fail(reader, WK_CORRUPT, "merge %zu is not a pair of tokens", i + 1);
            break;
        }

        joined.length = 0;
        wk_bytes_append_span(&joined, left);
        wk_bytes_append_span(&joined, right);
        wk_reader_check(reader, joined.failed ? wk_text_no_memory()
                                              : wk_bpe_add_merge(model, wk_span_of_bytes(&joined), left.length));
    }
    free(joined.data);
}

static void refuse_other_models(wk_reader *reader, json_object *model) {
    // The oldest files name no type, and are known by their members.
    json_object *type = wk_reader_optional(reader, model, "type", json_type_string);
    if (type ? !wk_span_is(wk_span_of_json(type), "BPE") : !json_object_object_get(model, "merges"))
        wk_reader_fail(reader, WK_UNSUPPORTED, "the model is %s, and only BPE is supported",
                       type ? json_object_get_string(type) : "one without merges");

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

static void read_model(wk_reader *reader, json_object *model, wk_tokenizer *tokenizer) {
    wk_vocabulary *vocabulary = &tokenizer->vocabulary;
    read_vocabulary(reader, wk_reader_required(reader, model, "vocab", json_type_object), vocabulary);

    const json_object *merges = wk_reader_required(reader, model, "merges", json_type_array);
    json_object *unknown = wk_reader_optional(reader, model, "unk_token", json_type_string);
    const wk_bpe_settings settings = {
        .has_unknown = unknown != NULL,
        .unknown_id = unknown ? wk_vocabulary_find(vocabulary, wk_span_of_json(unknown)) : -1,
        .fuse_unknown = wk_reader_flag(reader, model, "fuse_unk", false),
        .byte_fallback = wk_reader_flag(reader, model, "byte_fallback", false),
        .ignore_merges = wk_reader_flag(reader, model, "ignore_merges", false),
    };
    if (reader->status != WK_OK) return;

    wk_reader_check(reader, wk_bpe_start(&tokenizer->model, vocabulary, settings, wk_reader_count(reader, merges)));
    read_merges(reader, merges, &tokenizer->model);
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

static void read_added_tokens(wk_reader *reader, const json_object *list, wk_tokenizer *tokenizer) {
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

static void append_id(wk_reader *reader, json_object *value, wk_bytes *ids) {
    const int32_t id = wk_reader_id(reader, value);
    wk_bytes_append(ids, &id, sizeof id);
    if (ids->failed) wk_reader_fail(reader, WK_NO_MEMORY, "out of memory");
}

// Reads a member such as "cls": ["<s>", 0].
static void read_named_id(wk_reader *reader, const json_object *part, const char *key, wk_bytes *ids) {
    const json_object *pair = wk_reader_required(reader, part, key, json_type_array);
    if (pair) append_id(reader, json_object_array_get_idx(pair, 1), ids);
}

static void read_template(wk_reader *reader, const json_object *part, wk_tokenizer *tokenizer) {
    const json_object *pieces = wk_reader_required(reader, part, "single", json_type_array);
    const json_object *specials = wk_reader_required(reader, part, "special_tokens", json_type_object);

    size_t text_count = 0;
    for (size_t i = 0; i < wk_reader_count(reader, pieces); i++) {
        const json_object *piece = json_object_array_get_idx(pieces, i);
        if (wk_reader_optional(reader, piece, "Sequence", json_type_object)) {
            text_count++;
            continue;
        }

        const json_object *reference = wk_reader_required(reader, piece, "SpecialToken", json_type_object);
        const char *name = wk_reader_text(reader, reference, "id").data;
        const json_object *special = wk_reader_required(reader, specials, name, json_type_object);
        const json_object *ids = wk_reader_required(reader, special, "ids", json_type_array);
        for (size_t j = 0; j < wk_reader_count(reader, ids); j++)
            append_id(reader, json_object_array_get_idx(ids, j),
                      text_count ? &tokenizer->closing_ids : &tokenizer->opening_ids);
    }

    if (text_count != 1)
        wk_reader_fail(reader, WK_UNSUPPORTED, "a TemplateProcessing that holds the text %zu times is not supported",
                       text_count);
}

// The members that are allowed here and not read bear only on pairs of texts and on offsets.
static void read_post_processor(wk_reader *reader, json_object *part, wk_tokenizer *tokenizer) {
    const wk_span type = wk_reader_type(reader, part, "post-processor");

    if (wk_span_is(type, "Sequence")) {
        wk_reader_allow(reader, part, "type processors");
        const json_object *list = wk_reader_required(reader, part, "processors", json_type_array);
        for (size_t i = 0; i < wk_reader_count(reader, list); i++)
            read_post_processor(reader, json_object_array_get_idx(list, i), tokenizer);
    } else if (wk_span_is(type, "ByteLevel")) {
        wk_reader_allow(reader, part, "type add_prefix_space trim_offsets use_regex");
    } else if (tokenizer->opening_ids.length || tokenizer->closing_ids.length) {
        wk_reader_fail(reader, WK_UNSUPPORTED, "the post-processor \"%s\" is not supported after one that adds tokens",
                       type.data);
    } else if (wk_span_is(type, "TemplateProcessing")) {
        wk_reader_allow(reader, part, "type single pair special_tokens");
        read_template(reader, part, tokenizer);
    } else if (wk_span_is_among(type, "RobertaProcessing BertProcessing")) {
        wk_reader_allow(reader, part, "type cls sep trim_offsets add_prefix_space");
        read_named_id(reader, part, "cls", &tokenizer->opening_ids);
        read_named_id(reader, part, "sep", &tokenizer->closing_ids);
    } else {
        wk_reader_fail(reader, WK_UNSUPPORTED, "the post-processor \"%s\" is not supported", type.data);
    }
}

// Many fine-tuned models carry these two over from training. They are refused only where they would change a result.
static void read_lengths(wk_reader *reader, const json_object *root, wk_tokenizer *tokenizer) {
    const json_object *truncation = wk_reader_optional(reader, root, "truncation", json_type_object);
    tokenizer->truncation =
        truncation ? json_object_get_uint64(wk_reader_required(reader, truncation, "max_length", json_type_int))
                   : SIZE_MAX;

    const json_object *padding = wk_reader_optional(reader, root, "padding", json_type_object);
    if (padding && (!wk_span_is(wk_span_of_json(json_object_object_get(padding, "strategy")), "BatchLongest") ||
                    json_object_object_get(padding, "pad_to_multiple_of")))
        wk_reader_fail(reader, WK_UNSUPPORTED, "\"padding\" to a set length is not supported; change it to null");
}

static void read_root(wk_reader *reader, json_object *root, wk_tokenizer *tokenizer) {
    json_object *model = wk_reader_required(reader, root, "model", json_type_object);
    refuse_other_models(reader, model);

    wk_reader_allow(reader, root,
                    "version truncation padding added_tokens normalizer pre_tokenizer model post_processor decoder");
    json_object *version = wk_reader_optional(reader, root, "version", json_type_string);
    if (version && !wk_span_is(wk_span_of_json(version), "1.0"))
        wk_reader_fail(reader, WK_UNSUPPORTED, "version \"%s\" is not supported", json_object_get_string(version));

    read_lengths(reader, root, tokenizer);
    wk_read_normalizer(reader, wk_reader_optional(reader, root, "normalizer", json_type_object),
                       &tokenizer->normalizer);
    wk_read_pre_tokenizer(reader, wk_reader_optional(reader, root, "pre_tokenizer", json_type_object),
                          &tokenizer->pre_tokenizer);
    wk_read_decoder(reader, wk_reader_optional(reader, root, "decoder", json_type_object), &tokenizer->decoder);
    json_object *post_processor = wk_reader_optional(reader, root, "post_processor", json_type_object);
    if (post_processor) read_post_processor(reader, post_processor, tokenizer);

    read_model(reader, model, tokenizer);
    read_added_tokens(reader, wk_reader_optional(reader, root, "added_tokens", json_type_array), tokenizer);
}

wk_status wk_read_tokenizer_json(const char *path, wk_tokenizer *tokenizer) {
    json_object *root;
    wk_reader reader = {path, wk_json_read(path, &root)};
    if (reader.status == WK_OK) read_root(&reader, root, tokenizer);
    json_object_put(root);
    return reader.status;
}
