// Tokenizers from a SentencePiece model. Each family has its own ideas of ids, of spaces and of what frames a text.
#include <stdio.h>

#include "text/families.h"
#include "text/sentencepiece.h"

#define SQUEEZE_SPACES "{'type': 'Replace', 'pattern': {'Regex': ' {2,}'}, 'content': ' '}"
#define STRIP_END "{'type': 'Strip', 'strip_left': false, 'strip_right': true}"
#define METASPACE "{'type': 'Metaspace', 'replacement': '" WK_WORD_MARKER "', 'prepend_scheme': '%s', 'split': %s}"

static wk_scored_piece *pieces_of(const wk_sentencepiece *model) {
    return (wk_scored_piece *)model->pieces.data;
}

static void append_piece(wk_reader *reader, wk_sentencepiece *model, wk_span text, wk_piece_type type) {
    wk_bytes_append(&model->pieces, &(wk_scored_piece){text, 0, type}, sizeof(wk_scored_piece));
    wk_reader_check(reader, wk_bytes_status(&model->pieces));
}

static void fill_vocabulary(wk_reader *reader, const wk_sentencepiece *model, wk_vocabulary *vocabulary) {
    const size_t count = wk_piece_count(model);
    wk_reader_check(reader, wk_vocabulary_reserve(vocabulary, count, count));
    for (size_t id = 0; id < count && reader->status == WK_OK; id++)
        wk_reader_check(reader, wk_vocabulary_add(vocabulary, pieces_of(model)[id].text, (int32_t)id));
}

// SentencePiece itself spells text only with normal and user-defined pieces, and falls back on bytes if it was trained
// so. The tokenizers that transformers makes of it use every piece, and never bytes.
static void start_unigram(wk_reader *reader, const wk_sentencepiece *model, bool as_sentencepiece,
                          wk_tokenizer *tokenizer) {
    const wk_scored_piece *pieces = pieces_of(model);
    fill_vocabulary(reader, model, &tokenizer->vocabulary);
    if (reader->status != WK_OK) return;

    const int32_t count = tokenizer->vocabulary.size;
    wk_unigram_settings settings = {.byte_fallback = as_sentencepiece && model->byte_fallback};
    while (settings.unknown_id < count && pieces[settings.unknown_id].type != WK_PIECE_UNKNOWN) settings.unknown_id++;
    if (settings.unknown_id == count) wk_reader_fail(reader, WK_CORRUPT, "no piece stands for unknown text");

    tokenizer->kind = WK_MODEL_UNIGRAM;
    wk_reader_check(reader, wk_unigram_start(&tokenizer->unigram, &tokenizer->vocabulary, settings));
    for (int32_t id = 0; id < count && reader->status == WK_OK; id++)
        if (!as_sentencepiece || pieces[id].type == WK_PIECE_NORMAL || pieces[id].type == WK_PIECE_USER_DEFINED)
            wk_reader_check(reader, wk_unigram_set_score(&tokenizer->unigram, id, pieces[id].score));
}

static void append_extra(wk_reader *reader, json_object *extras, const wk_scored_piece *piece) {
    json_object *token = json_object_new_object();
    if (!wk_json_append(extras, token) ||
        !wk_json_set(token, "content", json_object_new_string_len(piece->text.data, (int)piece->text.length)) ||
        !wk_json_set(token, "normalized", json_object_new_boolean(false)) ||
        !wk_json_set(token, "special", json_object_new_boolean(piece->type == WK_PIECE_CONTROL)))
        wk_reader_fail(reader, WK_NO_MEMORY, "out of memory");
}

// Control pieces become added tokens, and for BPE the user-defined ones too.
static void add_tokens(wk_reader *reader, wk_tokenizer_settings *settings, const wk_sentencepiece *model,
                       wk_tokenizer *tokenizer) {
    json_object *extras = json_object_new_array();
    if (!extras) wk_reader_fail(reader, WK_NO_MEMORY, "out of memory");

    for (size_t id = 0; id < wk_piece_count(model) && reader->status == WK_OK; id++) {
        const wk_scored_piece *piece = &pieces_of(model)[id];
        if (piece->type == WK_PIECE_CONTROL ||
            (piece->type == WK_PIECE_USER_DEFINED && tokenizer->kind == WK_MODEL_BPE))
            append_extra(reader, extras, piece);
    }
    if (reader->status == WK_OK) wk_add_named_tokens(settings, extras, NULL, tokenizer);
    json_object_put(extras);
}

static void normalize(wk_reader *reader, wk_tokenizer *tokenizer, const char *part) {
    wk_read_steps(reader, wk_read_normalizer, &tokenizer->normalizer, "%s", part);
}

static void mark_words(wk_reader *reader, wk_tokenizer *tokenizer, const char *scheme) {
    wk_read_steps(reader, wk_read_pre_tokenizer, &tokenizer->pre_tokenizer, METASPACE, scheme, "true");
    wk_read_steps(reader, wk_read_decoder, &tokenizer->decoder, METASPACE, scheme, "true");
}

void wk_read_deberta_files(wk_reader *reader, wk_tokenizer_settings *settings, wk_tokenizer *tokenizer) {
    wk_sentencepiece model = {0};
    wk_read_sentencepiece(reader, WK_SENTENCEPIECE_UNIGRAM, &model);
    start_unigram(reader, &model, false, tokenizer);

    if (wk_family_flag(settings, "do_lower_case", false)) normalize(reader, tokenizer, "{'type': 'Lowercase'}");
    if (model.charsmap.length) {
        wk_add_charsmap(reader, &tokenizer->normalizer, model.charsmap, false);
        normalize(reader, tokenizer, STRIP_END);
        normalize(reader, tokenizer, SQUEEZE_SPACES);
    } else {
        normalize(reader, tokenizer,
                  "{'type': 'Replace', 'pattern': {'Regex': '\\\\s{2,}|[\\n\\r\\t]'}, 'content': ' '}");
        normalize(reader, tokenizer, "{'type': 'NFC'}");
        normalize(reader, tokenizer, STRIP_END);
    }

    if (wk_family_flag(settings, "split_by_punct", false))
        wk_read_steps(reader, wk_read_pre_tokenizer, &tokenizer->pre_tokenizer, "{'type': 'Punctuation'}");
    mark_words(reader, tokenizer, wk_family_flag(settings, "add_prefix_space", true) ? "always" : "first");

    add_tokens(reader, settings, &model, tokenizer);
    if (reader->status == WK_OK)
        wk_family_frame(settings, WK_FRAME_BERT, WK_SPECIAL_CLASS, WK_SPECIAL_SEPARATOR, tokenizer);
    wk_free_sentencepiece(&model);
}

// What XLM-R and T5 share, once their pieces are in order.
static void finish_plain_unigram(wk_reader *reader, wk_tokenizer_settings *settings, const wk_sentencepiece *model,
                                 const char *scheme, const char *shape, wk_tokenizer *tokenizer) {
    start_unigram(reader, model, false, tokenizer);
    wk_add_charsmap(reader, &tokenizer->normalizer, model->charsmap, false);
    wk_read_steps(reader, wk_read_pre_tokenizer, &tokenizer->pre_tokenizer, "{'type': 'WhitespaceSplit'}");
    mark_words(reader, tokenizer, scheme);

    add_tokens(reader, settings, model, tokenizer);
    if (reader->status == WK_OK) wk_family_frame(settings, shape, WK_SPECIAL_START, WK_SPECIAL_END, tokenizer);
}

// fairseq puts four tokens of its own in place of the model's first three, and the mask last.
void wk_read_xlm_roberta_files(wk_reader *reader, wk_tokenizer_settings *settings, wk_tokenizer *tokenizer) {
    enum { REPLACED = 3 };
    wk_sentencepiece model = {0};
    wk_read_sentencepiece(reader, WK_SENTENCEPIECE_UNIGRAM, &model);

    wk_sentencepiece shifted = {.charsmap = model.charsmap};
    append_piece(reader, &shifted, wk_special_spelling(settings, WK_SPECIAL_START), WK_PIECE_CONTROL);
    append_piece(reader, &shifted, wk_special_spelling(settings, WK_SPECIAL_PADDING), WK_PIECE_CONTROL);
    append_piece(reader, &shifted, wk_special_spelling(settings, WK_SPECIAL_END), WK_PIECE_CONTROL);
    append_piece(reader, &shifted, wk_special_spelling(settings, WK_SPECIAL_UNKNOWN), WK_PIECE_UNKNOWN);
    for (size_t id = REPLACED; id < wk_piece_count(&model); id++)
        wk_bytes_append(&shifted.pieces, &pieces_of(&model)[id], sizeof(wk_scored_piece));
    append_piece(reader, &shifted, wk_special_spelling(settings, WK_SPECIAL_MASK), WK_PIECE_CONTROL);

    const char *scheme = wk_family_flag(settings, "add_prefix_space", true) ? "always" : "never";
    finish_plain_unigram(reader, settings, &shifted, scheme, WK_FRAME_ROBERTA, tokenizer);
    wk_free_sentencepiece(&shifted);
    wk_free_sentencepiece(&model);
}

// The tokens that stand for masked spans follow the model's own, counting down.
void wk_read_t5_files(wk_reader *reader, wk_tokenizer_settings *settings, wk_tokenizer *tokenizer) {
    enum { USUAL_EXTRAS = 100, MOST_EXTRAS = 1 << 16, ROOM = sizeof "<extra_id_-2147483648>" };
    wk_sentencepiece model = {0};
    wk_read_sentencepiece(reader, WK_SENTENCEPIECE_UNIGRAM, &model);

    const json_object *given = wk_reader_optional(&settings->reader, settings->config, "extra_ids", json_type_int);
    const int32_t count = given ? json_object_get_int(given) : USUAL_EXTRAS;
    if (count < 0 || count > MOST_EXTRAS)
        wk_reader_fail(&settings->reader, WK_CORRUPT, "\"extra_ids\" must be from 0 to %d", MOST_EXTRAS);

    char *spellings = settings->reader.status == WK_OK ? malloc((size_t)count * ROOM + 1) : NULL;
    if (!spellings) wk_reader_fail(&settings->reader, WK_NO_MEMORY, "out of memory");
    for (int32_t i = 0; spellings && i < count; i++) {
        char *text = spellings + (size_t)i * ROOM;
        snprintf(text, ROOM, "<extra_id_%d>", count - 1 - i);
        append_piece(reader, &model, wk_span_of(text), WK_PIECE_CONTROL);
    }

    finish_plain_unigram(reader, settings, &model, "always", WK_FRAME_T5, tokenizer);
    free(spellings);
    wk_free_sentencepiece(&model);
}

#define CASED "[\\\\p{Lu}\\\\p{Ll}\\\\p{Lt}ªºⅠ-ⅿⒶ-ⓩ🄰-🅉🅐-🅩🅰-🆉]"
#define UNCASED "[\\\\p{Mn}\\\\p{Me}\\\\p{Cf}\\\\p{Lm}\\\\p{Sk}\\u0027.:·‘’]"

// transformers tidies the text in Python, and then runs SentencePiece itself. Only the text's start gets a word marker.
static void read_siglip_steps(wk_reader *reader, wk_tokenizer_settings *settings, const wk_sentencepiece *model,
                              wk_tokenizer *tokenizer) {
    normalize(reader, tokenizer, "{'type': 'Replace', 'pattern': {'String': '" WK_WORD_MARKER "'}, 'content': ' '}");
    wk_add_prefix_at_start(reader, &tokenizer->normalizer, wk_span_of(WK_WORD_MARKER));

    // Python's lower case has another sigma for the end of a word.
    if (wk_family_flag(settings, "do_lower_case", true)) {
        normalize(reader, tokenizer,
                  "{'type': 'Replace', 'content': 'ς', 'pattern': {'Regex': '(?<=" CASED "|" CASED UNCASED
                  "|" CASED UNCASED UNCASED ")Σ(?!" UNCASED "*" CASED ")'}}");
        normalize(reader, tokenizer, "{'type': 'Lowercase'}");
    }
    normalize(reader, tokenizer, "{'type': 'Replace', 'pattern': {'Regex': '[!-/:-@\\\\[-`{-~]'}, 'content': ''}");
    normalize(reader, tokenizer,
              "{'type': 'Replace', 'pattern': {'Regex': '[\\\\s\\u001c-\\u001f]+'}, 'content': ' '}");
    normalize(reader, tokenizer, "{'type': 'Strip', 'strip_left': true, 'strip_right': true}");

    wk_add_charsmap(reader, &tokenizer->normalizer, model->charsmap, true);
    normalize(reader, tokenizer, "{'type': 'Replace', 'pattern': {'Regex': ' +'}, 'content': '" WK_WORD_MARKER "'}");
    normalize(reader, tokenizer, "{'type': 'Replace', 'pattern': {'Regex': '" WK_WORD_MARKER "+$'}, 'content': ''}");
    wk_read_steps(reader, wk_read_decoder, &tokenizer->decoder, METASPACE, "always", "true");
}

void wk_read_siglip_files(wk_reader *reader, wk_tokenizer_settings *settings, wk_tokenizer *tokenizer) {
    wk_sentencepiece model = {0};
    wk_read_sentencepiece(reader, WK_SENTENCEPIECE_UNIGRAM, &model);
    if (model.keeps_extra_spaces)
        wk_reader_fail(reader, WK_UNSUPPORTED, "SigLIP is not supported without \"remove_extra_whitespaces\"");
    start_unigram(reader, &model, true, tokenizer);
    read_siglip_steps(reader, settings, &model, tokenizer);
    wk_free_sentencepiece(&model);
    if (reader->status != WK_OK) return;

    wk_add_named_tokens(settings, NULL, "{\"normalized\": false}", tokenizer);
    wk_family_frame(settings, WK_FRAME_T5, WK_SPECIAL_START, WK_SPECIAL_END, tokenizer);
    tokenizer->ends_once = true;
}

// The earlier a piece is, the sooner it is made.
static void start_bpe(wk_reader *reader, const wk_sentencepiece *model, wk_tokenizer *tokenizer) {
    fill_vocabulary(reader, model, &tokenizer->vocabulary);
    if (reader->status != WK_OK) return;

    wk_bytes list = {0};
    for (int32_t id = 0; id < tokenizer->vocabulary.size; id++) wk_list_merges(&tokenizer->vocabulary, id, 0, &list);
    const size_t count = list.length / sizeof(wk_merge);
    wk_reader_check(reader, wk_bytes_status(&list));

    const wk_bpe_settings settings = {.fuse_unknown = true, .byte_fallback = true};
    wk_reader_check(reader, wk_bpe_start(&tokenizer->bpe, &tokenizer->vocabulary, settings, count));
    for (size_t i = 0; i < count && reader->status == WK_OK; i++) {
        wk_merge merge = ((const wk_merge *)list.data)[i];
        merge.rank = (uint32_t)i + 1;
        wk_bpe_put_merge(&tokenizer->bpe, merge);
    }
    free(list.data);
}

void wk_read_llama_files(wk_reader *reader, wk_tokenizer_settings *settings, wk_tokenizer *tokenizer) {
    wk_sentencepiece model = {0};
    wk_read_sentencepiece(reader, WK_SENTENCEPIECE_BPE, &model);
    start_bpe(reader, &model, tokenizer);

    const bool adds_space = wk_family_flag(settings, "add_prefix_space", true);
    const char *scheme = !adds_space ? "never" : wk_family_flag(settings, "legacy", false) ? "always" : "first";
    wk_read_steps(reader, wk_read_pre_tokenizer, &tokenizer->pre_tokenizer, METASPACE, scheme, "false");
    wk_add_sentencepiece_decoder(reader, &tokenizer->decoder, adds_space);

    add_tokens(reader, settings, &model, tokenizer);
    if (reader->status == WK_OK) wk_family_frame_as_asked(settings, tokenizer);
    wk_free_sentencepiece(&model);
}
