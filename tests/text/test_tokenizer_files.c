// Tokenizers from vocab.txt, merges.txt and SentencePiece models: whole, damaged, and asked for what cannot be done.
// The expected ids and offsets are transformers'.
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include <wick/wick.h>

#include "hub/scratch.h"

#define VALUES(...) (const int32_t[]){__VA_ARGS__}, sizeof((int32_t[]){__VA_ARGS__}) / sizeof(int32_t)
#define WORDS "[PAD]\n[UNK]\n[CLS]\n[SEP]\n[MASK]\nwick\n##s\ncafe\n!\n"

static wk_tokenizer *tokenizer;
static wk_encoding *encoding;

static bool reopen_by(const char *name) {
    wk_tokenizer_close(tokenizer);
    wk_source *source = wk_source_open(name, NULL);
    tokenizer = wk_tokenizer_open(source);
    wk_source_close(source);
    return tokenizer != NULL;
}

static bool reopen(void) {
    return reopen_by(".");
}

static void assert_refused(wk_status status, const char *file, const char *words) {
    assert_false(reopen());
    assert_error(status, file);
    assert_error(status, words);
}

static bool encode(const char *text, const wk_encode_options *options) {
    wk_encoding_free(encoding);
    encoding = wk_encode(tokenizer, text, strlen(text), options);
    return encoding != NULL;
}

static void assert_ids(const wk_encoding *window, const int32_t *ids, size_t count) {
    assert_int_equal(wk_encoding_length(window), count);
    assert_memory_equal(wk_encoding_ids(window), ids, count * sizeof *ids);
}

static void assert_detail(wk_token_detail detail, const int32_t *values, size_t count) {
    assert_int_equal(wk_encoding_length(encoding), count);
    assert_memory_equal(wk_encoding_detail(encoding, detail), values, count * sizeof *values);
}

static void a_pair_with_its_details(void **state) {
    (void)state;
    write_text("vocab.txt", WORDS);
    assert_true(reopen());
    assert_true(encode("CAFÉ Wicks灯",
                       WK_OPTIONS(wk_encode_options, .pair = " !", .pair_length = 2, .pad_to = 9, .details = true)));

    assert_ids(encoding, VALUES(2, 7, 5, 6, 1, 3, 8, 3, 0));
    assert_detail(WK_DETAIL_TYPE, VALUES(0, 0, 0, 0, 0, 0, 1, 1, 0));
    assert_detail(WK_DETAIL_ATTENTION, VALUES(1, 1, 1, 1, 1, 1, 1, 1, 0));
    assert_detail(WK_DETAIL_SPECIAL, VALUES(1, 0, 0, 0, 0, 1, 0, 1, 1));
    assert_detail(WK_DETAIL_SEQUENCE, VALUES(-1, 0, 0, 0, 0, -1, 1, -1, -1));
    assert_detail(WK_DETAIL_WORD, VALUES(-1, 0, 1, 1, 2, -1, 0, -1, -1));
    assert_detail(WK_DETAIL_START, VALUES(0, 0, 5, 9, 10, 0, 1, 0, 0));
    assert_detail(WK_DETAIL_END_BYTE, VALUES(0, 5, 10, 11, 14, 0, 2, 0, 0));
    assert_detail(WK_DETAIL_SUBWORD, VALUES(0, 0, 0, 1, 0, 0, 0, 0, 0));

    char *text = wk_decode_tokens(tokenizer, (const char *[]){"wick", "##s", "灯", "!"}, NULL, 4, NULL);
    assert_string_equal(text, "wicks 灯!");
    wk_free(text);
}

static void windows_overlap(void **state) {
    (void)state;
    write_text("vocab.txt", WORDS);
    assert_true(reopen());
    assert_true(encode("wicks cafe!", WK_OPTIONS(wk_encode_options, .max_length = 5, .stride = 1, .windows = true)));
    assert_ids(encoding, VALUES(2, 5, 6, 7, 3));
    assert_int_equal(wk_encoding_cut(encoding), 1);
    assert_ids(wk_encoding_next(encoding), VALUES(2, 7, 8, 3));
    assert_null(wk_encoding_next(wk_encoding_next(encoding)));

    assert_true(encode("wicks cafe!", WK_OPTIONS(wk_encode_options, .max_length = 2)));
    assert_ids(encoding, VALUES(2, 3));
    assert_null(wk_encoding_next(encoding));
}

static void requests_that_are_refused(void **state) {
    (void)state;
    write_text("vocab.txt", WORDS);
    assert_true(reopen());

    static const struct {
        wk_encode_options options;
        const char *words;
    } cases[] = {
        {{.max_length = 1}, "no room for the 2 special tokens"},
        {{.max_length = 4, .stride = 2, .windows = true}, "stride of 2"},
        {{.truncation = WK_TRUNCATE_SECOND}, "there is only one"},
        {{.max_length = 6, .pair = "!", .pair_length = 1, .truncation = WK_TRUNCATE_SECOND}, "only the second text"},
        {{.pair = "\xFF", .pair_length = 1}, "pair: the text is not valid UTF-8"},
        {{.pair_length = 1}, "the text is NULL"},
        {{.pair = "!", .pair_length = 1 << 27, .details = true}, "the limit for offsets"},
        {{.pad_to = SIZE_MAX}, "the limit for padding"},
        {{.max_length = 3, .pad_to = 1 << 25, .windows = true}, "4 windows"},
        {{.padding_side = (wk_side)3}, "no such"},
    };
    for (size_t i = 0; i < sizeof cases / sizeof *cases; i++) {
        wk_encode_options options = cases[i].options;
        options.size = sizeof options;
        assert_false(encode("wicks cafe!", &options));
        assert_error(WK_INVALID, cases[i].words);
    }

    assert_true(encode("wick", NULL));
    assert_null(wk_encoding_detail(encoding, WK_DETAIL_START));
    assert_error(WK_INVALID, "`details`");
    assert_null(wk_decode_tokens(tokenizer, (const char *[]){"\xC3"}, NULL, 1, NULL));
    assert_error(WK_INVALID, "UTF-8");

    write_text("tokenizer_config.json", "{\"pad_token\": null}");
    assert_true(reopen());
    assert_false(encode("wick", WK_OPTIONS(wk_encode_options, .pad_to = 8)));
    assert_error(WK_INVALID, "pad_token");
}

static void a_named_vocabulary_is_not_replaced_by_its_neighbour(void **state) {
    (void)state;
    write_text("vocab.txt", WORDS);
    assert_true(reopen_by("vocab.txt"));

    for (const char *const *name = (const char *[]){"mine.txt", "mine.model", NULL}; *name; name++) {
        write_text(*name, "[UNK]\nother\n");
        assert_false(reopen_by(*name));
        assert_error(WK_INVALID, "would not be read");
    }

    wk_tensor *weight = wk_zeros(wk_device_open("cpu"), WK_F32, WK_SHAPE(2));
    assert_int_equal(wk_save("best.model", (const char *[]){"weight"}, &weight, 1, NULL), WK_OK);
    wk_release(weight);
    assert_true(reopen_by("best.model"));
}

static void text_files_that_are_refused(void **state) {
    (void)state;
    assert_refused(WK_NOT_FOUND, "no vocab.txt", "has no tokenizer.json");
    write_text("vocab.json", "{\"a\": 0, \"b\": 1, \"ab\": 2}");
    assert_refused(WK_UNSUPPORTED, "vocab.json", "tokenizer_class");
    write_text("config.json", "{\"model_type\": \"clip\"}");
    assert_refused(WK_UNSUPPORTED, "vocab.json", "\"clip\"");
    write_text("config.json", "{\"model_type\": \"gpt2\"}");
    assert_refused(WK_NOT_FOUND, ".", "has no merges.txt");
    write_text("merges.txt", "#version: 0.2\na b\nab\n");
    assert_refused(WK_CORRUPT, "merges.txt", "line 3 is not a pair");
    write_text("merges.txt", "b a\n");
    assert_refused(WK_CORRUPT, "merges.txt", "\"ba\"");

    write_text("tokenizer_config.json", "{\"tokenizer_class\": \"BertTokenizerFast\"}");
    write_text("vocab.txt", "[UNK]\ncaf\xE9\n");
    assert_refused(WK_CORRUPT, "vocab.txt", "line 2 is not UTF-8");
    write_text("vocab.txt", "");
    assert_refused(WK_CORRUPT, "vocab.txt", "[UNK]");
    write_text("vocab.txt", WORDS);
    write_text("added_tokens.json", "{\"lamp\": \"9\"}");
    assert_refused(WK_CORRUPT, "added_tokens.json", "not a token id");
    write_text("added_tokens.json", "{\"lamp\": 9}");
    write_text("tokenizer_config.json", "{\"tokenizer_class\": \"BertTokenizer\", \"do_lower_case\": \"no\"}");
    assert_refused(WK_CORRUPT, "tokenizer_config.json", "do_lower_case");
}

typedef struct model_file {
    unsigned char bytes[1400];
    size_t length;
} model_file;

static void put(model_file *file, const void *bytes, size_t count) {
    memcpy(file->bytes + file->length, bytes, count);
    file->length += count;
}

static void put_piece(model_file *file, const char *text, float score, unsigned char type) {
    const unsigned char length = (unsigned char)strlen(text);
    put(file, (unsigned char[]){0x0A, (unsigned char)(length + 9), 0x0A, length}, 4);
    put(file, text, length);
    put(file, "\x15", 1);
    put(file, &score, sizeof score);
    put(file, (unsigned char[]){0x18, type}, 2);
}

// Its one rule of normalization turns "B" into "ab".
static model_file small_model(void) {
    enum { UNKNOWN = 2, CONTROL = 3, UNITS = 256, MAP_BYTES = 4 + 4 * UNITS + 3 };
    model_file file = {.length = 0};
    put_piece(&file, "[PAD]", 0, CONTROL);
    put_piece(&file, "[CLS]", 0, CONTROL);
    put_piece(&file, "[SEP]", 0, CONTROL);
    put_piece(&file, "[UNK]", 0, UNKNOWN);
    const char *texts[] = {"▁", "a", "b", "▁a", "ab"};
    const float scores[] = {-1, -3, -3, -2, -2.5f};
    for (int i = 0; i < 5; i++) put_piece(&file, texts[i], scores[i], 1);

    const uint32_t units[1 + UNITS] = {4 * UNITS, 128 << 10, [1 + (128 ^ 'B')] = 1 << 10 | 0x100 | 'B',
                                       [1 + (128 ^ 'B' ^ 1)] = 1U << 31};
    put(&file, (unsigned char[]){0x12, 0, 0x1A, 0x80 | ((MAP_BYTES + 3) & 0x7F), (MAP_BYTES + 3) >> 7}, 5);
    put(&file, (unsigned char[]){0x12, 0x80 | (MAP_BYTES & 0x7F), MAP_BYTES >> 7}, 3);
    put(&file, units, sizeof units);
    put(&file, "ab", 3);
    return file;
}

static void a_sentencepiece_model(void **state) {
    (void)state;
    const model_file file = small_model();
    write_bytes("spm.model", file.bytes, file.length);
    assert_true(reopen());
    assert_true(encode("a  B éé[MASK]", WK_OPTIONS(wk_encode_options, .details = true)));
    assert_ids(encoding, VALUES(1, 7, 4, 8, 4, 3, 9, 2));
    assert_detail(WK_DETAIL_START, VALUES(0, 0, 2, 3, 4, 5, 7, 0));

    write_text("spm.model", "version https://git-lfs.github.com/spec/v1\n");
    assert_refused(WK_CORRUPT, "spm.model", "not a SentencePiece model");
    write_text("tokenizer_config.json", "{\"tokenizer_class\": \"LlamaTokenizer\"}");
    write_bytes("tokenizer.model", file.bytes, file.length);
    assert_refused(WK_UNSUPPORTED, "tokenizer.model", "needs a BPE model");
}

static void damaged_sentencepiece_models(void **state) {
    (void)state;
    enum { FIELDS_END = 150 }; // after which most bytes are empty units of the trie
    const model_file whole = small_model();

    for (size_t at = 0; at < whole.length; at += at < FIELDS_END ? 1 : 7) {
        write_bytes("spm.model", whole.bytes, at);
        assert_refused(WK_CORRUPT, "spm.model", "cut off");

        model_file file = whole;
        file.bytes[at] ^= (unsigned char)(1 << at % 8 | 0x80 >> at % 3);
        write_bytes("spm.model", file.bytes, file.length);
        if (reopen())
            assert_true(encode("a  B é\xCC\x81 \x02", WK_OPTIONS(wk_encode_options, .details = true)));
        else
            assert_non_null(strstr(wk_last_error(), "spm.model"));
    }
}

static int finish(void **state) {
    wk_encoding_free(encoding);
    wk_tokenizer_close(tokenizer);
    encoding = NULL;
    tokenizer = NULL;
    return leave_scratch(state);
}

#define FILES_TEST(name) cmocka_unit_test_setup_teardown(name, enter_scratch, finish)

int main(void) {
    const struct CMUnitTest tests[] = {
        FILES_TEST(a_pair_with_its_details),
        FILES_TEST(windows_overlap),
        FILES_TEST(requests_that_are_refused),
        FILES_TEST(text_files_that_are_refused),
        FILES_TEST(a_named_vocabulary_is_not_replaced_by_its_neighbour),
        FILES_TEST(a_sentencepiece_model),
        FILES_TEST(damaged_sentencepiece_models),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
