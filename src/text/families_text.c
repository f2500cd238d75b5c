// Tokenizers from vocab.txt, and from vocab.json with merges.txt.
#include "formats/read_file.h"
#include "text/families.h"

// Returns the file's bytes for free(), and its lines as spans, without white space at their ends or empty lines at its
// own.
static char *read_lines(wk_reader *reader, wk_bytes *lines) {
    char *file = NULL;
    size_t length = 0;
    if (reader->status == WK_OK) reader->status = wk_read_file(reader->path, WK_JSON_MAX_BYTES, &file, &length);
    if (reader->status != WK_OK) return file;

    size_t filled = 0;
    for (size_t at = wk_utf8_mark_length(file, length); at < length && reader->status == WK_OK;) {
        const char *end = memchr(file + at, '\n', length - at);
        wk_span line = {file + at, end ? (size_t)(end - file) - at : length - at};
        at += line.length + 1;

        const size_t number = lines->length / sizeof line + 1;
        if (number > WK_MAX_TOKENS) wk_reader_fail(reader, WK_UNSUPPORTED, "it has more than %d lines", WK_MAX_TOKENS);
        if (wk_utf8_valid_length(line.data, line.length) < line.length) {
            wk_reader_fail(reader, WK_CORRUPT, "line %zu is not UTF-8", number);
            break;
        }

        while (line.length && wk_is_space(wk_utf8_code(line.data + wk_utf8_previous(line.data, line.length))))
            line.length = wk_utf8_previous(line.data, line.length);
        wk_bytes_append(lines, &line, sizeof line);
        wk_reader_check(reader, wk_bytes_status(lines));
        if (line.length) filled = lines->length;
    }
    lines->length = filled;
    return file;
}

// A token's id is the number of its line.
static void read_word_list(wk_reader *reader, wk_vocabulary *vocabulary) {
    wk_bytes lines = {0};
    char *file = read_lines(reader, &lines);
    const size_t count = lines.length / sizeof(wk_span);

    wk_reader_check(reader, wk_vocabulary_reserve(vocabulary, count, count));
    for (size_t id = 0; id < count && reader->status == WK_OK; id++)
        wk_reader_check(reader, wk_vocabulary_add(vocabulary, ((const wk_span *)lines.data)[id], (int32_t)id));
    free(lines.data);
    free(file);
}

static const char *json_flag(bool value) {
    return value ? "true" : "false";
}

void wk_read_bert_files(wk_reader *reader, wk_tokenizer_settings *settings, wk_tokenizer *tokenizer) {
    read_word_list(reader, &tokenizer->vocabulary);
    if (reader->status != WK_OK) return;

    const wk_span unknown = wk_special_spelling(settings, WK_SPECIAL_UNKNOWN);
    const wk_wordpiece_settings model = {.unknown_id = wk_vocabulary_find(&tokenizer->vocabulary, unknown),
                                         .longest_word = WK_USUAL_LONGEST_WORD};
    if (model.unknown_id < 0) wk_reader_fail(reader, WK_CORRUPT, "no line holds the unk_token, \"%s\"", unknown.data);
    tokenizer->kind = WK_MODEL_WORDPIECE;
    wk_reader_check(reader, wk_wordpiece_start(&tokenizer->wordpiece, &tokenizer->vocabulary, model, wk_span_of("##")));

    const bool lowers = wk_family_flag(settings, "do_lower_case", true);
    wk_read_steps(reader, wk_read_normalizer, &tokenizer->normalizer,
                  "{'type': 'BertNormalizer', 'handle_chinese_chars': %s, 'strip_accents': %s, 'lowercase': %s}",
                  json_flag(wk_family_flag(settings, "tokenize_chinese_chars", true)),
                  json_flag(wk_family_flag(settings, "strip_accents", lowers)), json_flag(lowers));
    wk_read_steps(reader, wk_read_pre_tokenizer, &tokenizer->pre_tokenizer, "{'type': 'BertPreTokenizer'}");
    wk_read_steps(reader, wk_read_decoder, &tokenizer->decoder, "{'type': 'WordPiece', 'prefix': '##'}");
    if (reader->status != WK_OK) return;

    wk_add_named_tokens(settings, NULL, NULL, tokenizer);
    wk_family_frame(settings, WK_FRAME_BERT, WK_SPECIAL_CLASS, WK_SPECIAL_SEPARATOR, tokenizer);
}

static void read_merge_list(wk_reader *reader, wk_tokenizer *tokenizer) {
    wk_bytes lines = {0};
    char *file = read_lines(reader, &lines);
    const size_t count = lines.length / sizeof(wk_span);
    if (!count) wk_reader_fail(reader, WK_CORRUPT, "the file is empty");
    if (reader->status == WK_OK)
        wk_reader_check(reader, wk_bpe_start(&tokenizer->bpe, &tokenizer->vocabulary, (wk_bpe_settings){0}, count));

    wk_bytes joined = {0};
    for (size_t i = 0; i < count && reader->status == WK_OK; i++) {
        const wk_span line = ((const wk_span *)lines.data)[i];
        if (!line.length || wk_span_starts_with(line, wk_span_of("#version"))) continue;

        wk_span pair[2];
        if (wk_split_merge(line, pair))
            wk_reader_check(reader, wk_bpe_add_merge(&tokenizer->bpe, pair, &joined));
        else
            wk_reader_fail(reader, WK_CORRUPT, "line %zu is not a pair of tokens", i + 1);
    }
    free(joined.data);
    free(lines.data);
    free(file);
}

static void read_byte_level(wk_reader *reader, wk_tokenizer_settings *settings, bool splits, wk_tokenizer *tokenizer) {
    json_object *tokens = NULL;
    if (reader->status == WK_OK) reader->status = wk_json_read(reader->path, &tokens);
    wk_read_vocabulary(reader, tokens, &tokenizer->vocabulary);
    json_object_put(tokens);

    if (reader->status == WK_OK) reader->status = wk_source_file(settings->source, "merges.txt", &reader->path);
    read_merge_list(reader, tokenizer);

    wk_read_steps(reader, wk_read_pre_tokenizer, &tokenizer->pre_tokenizer,
                  "{'type': 'ByteLevel', 'add_prefix_space': %s, 'use_regex': %s}",
                  json_flag(wk_family_flag(settings, "add_prefix_space", false)), json_flag(splits));
    wk_read_steps(reader, wk_read_decoder, &tokenizer->decoder, "{'type': 'ByteLevel'}");
    if (reader->status == WK_OK) wk_add_named_tokens(settings, NULL, NULL, tokenizer);
}

void wk_read_gpt2_files(wk_reader *reader, wk_tokenizer_settings *settings, wk_tokenizer *tokenizer) {
    read_byte_level(reader, settings, true, tokenizer);
    if (reader->status == WK_OK) wk_family_frame_as_asked(settings, tokenizer);
}

void wk_read_roberta_files(wk_reader *reader, wk_tokenizer_settings *settings, wk_tokenizer *tokenizer) {
    read_byte_level(reader, settings, true, tokenizer);
    if (reader->status != WK_OK) return;

    wk_family_frame(settings, WK_FRAME_ROBERTA, WK_SPECIAL_CLASS, WK_SPECIAL_SEPARATOR, tokenizer);
    tokenizer->frame.trims = wk_family_flag(settings, "trim_offsets", true);
    tokenizer->frame.has_prefix = wk_family_flag(settings, "add_prefix_space", false);
}

void wk_read_qwen_files(wk_reader *reader, wk_tokenizer_settings *settings, wk_tokenizer *tokenizer) {
    wk_read_steps(reader, wk_read_normalizer, &tokenizer->normalizer, "{'type': 'NFC'}");
    wk_add_isolating_split(reader, &tokenizer->pre_tokenizer, wk_span_of(WK_QWEN_PATTERN));
    read_byte_level(reader, settings, false, tokenizer);
    if (reader->status == WK_OK) wk_family_frame_as_asked(settings, tokenizer);
}
