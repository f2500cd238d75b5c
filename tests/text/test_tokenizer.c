// Tokenizers on two small files. The expected ids and texts are the tokenizers library's.
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include <wick/tokenizer.h>

#include "hub/scratch.h"

#define BYTE_LEVEL FIXTURES "/byte_level.json"
#define METASPACE FIXTURES "/metaspace.json"
#define BROKEN "\xEF\xBF\xBD"

// Arguments for a list of ids and its length.
#define IDS(...) (const int32_t[]){__VA_ARGS__}, sizeof((int32_t[]){__VA_ARGS__}) / sizeof(int32_t)

static wk_tokenizer *tokenizer;

// Opens a fixture with its first `old` changed to `new`, in place of the tokenizer before.
static bool try_variant(const char *fixture, const char *old, const char *new) {
    char text[4096] = {0};
    FILE *file = fopen(fixture, "rb");
    assert_non_null(file);
    assert_in_range(fread(text, 1, sizeof text, file), 1, sizeof text - 1);
    fclose(file);

    const char *place = strstr(text, old);
    assert_non_null(place);
    char changed[2 * sizeof text];
    snprintf(changed, sizeof changed, "%.*s%s%s", (int)(place - text), text, new, place + strlen(old));
    write_text("tokenizer.json", changed);

    wk_tokenizer_close(tokenizer);
    wk_source *source = wk_source_open(".", NULL);
    tokenizer = wk_tokenizer_open(source);
    wk_source_close(source);
    return tokenizer != NULL;
}

static void use_variant(const char *fixture, const char *old, const char *new) {
    if (!try_variant(fixture, old, new)) fail_msg("%s", wk_last_error());
}

static void use(const char *fixture) {
    use_variant(fixture, "", "");
}

static void assert_encoding(wk_encoding *encoding, const int32_t *ids, size_t count) {
    assert_non_null(encoding);
    assert_int_equal(wk_encoding_length(encoding), count);
    assert_memory_equal(wk_encoding_ids(encoding), ids, count * sizeof *ids);
    wk_encoding_free(encoding);
}

static void assert_ids(const char *text, const int32_t *ids, size_t count) {
    assert_encoding(wk_encode(tokenizer, text, strlen(text), NULL), ids, count);
}

static void assert_text(const int32_t *ids, size_t count, const char *expected) {
    size_t length;
    char *text = wk_decode(tokenizer, ids, count, NULL, &length);
    assert_string_equal(text, expected);
    assert_int_equal(length, strlen(expected));
    wk_free(text);
}

// `expected` has a bar after the piece for each id, and then what the end of the stream gives.
static void assert_stream(const int32_t *prompt, size_t prompt_count, const int32_t *ids, size_t count,
                          const char *expected) {
    char pieces[256];
    size_t length = 0;
    wk_decoder *decoder =
        wk_decoder_new(tokenizer, prompt, prompt_count, WK_OPTIONS(wk_decode_options, .skip_special_tokens = true));
    for (size_t i = 0; i < count; i++)
        length +=
            (size_t)snprintf(pieces + length, sizeof pieces - length, "%s|", wk_decoder_push(decoder, ids[i], NULL));
    snprintf(pieces + length, sizeof pieces - length, "%s", wk_decoder_finish(decoder, NULL));
    wk_decoder_free(decoder);
    assert_string_equal(pieces, expected);
}

static void byte_level_text(void **state) {
    (void)state;
    use(BYTE_LEVEL);
    assert_ids("wick wick", IDS(16, 17));
    assert_ids("3333+777", IDS(19, 5, 7, 6, 6, 6));
    assert_ids("e\xCC\x81", IDS(20));
    assert_ids("wick  <end> ik  wik", IDS(16, 22, 4, 23, 14, 3));
    assert_encoding(wk_encode(tokenizer, NULL, 0, NULL), NULL, 0);

    assert_text(IDS(16, 22, 99, 17), "wick<end> wick");
    assert_text(IDS(13, 10, 11), BROKEN BROKEN);
    assert_text(NULL, 0, "");
}

static void a_word_in_the_vocabulary_needs_ignore_merges(void **state) {
    (void)state;
    use(BYTE_LEVEL);
    assert_ids("kick", IDS(3, 1, 15));
    assert_ids("kick", IDS(3, 1, 15));

    use_variant(BYTE_LEVEL, "\"ignore_merges\": false", "\"ignore_merges\": true");
    assert_ids("kick", IDS(21));
}

static void each_prepend_scheme(void **state) {
    (void)state;
    use(METASPACE);
    assert_ids("a<s>b", IDS(1, 7, 1, 6));
    use_variant(METASPACE, "first", "always");
    assert_ids("a<s>b", IDS(1, 7, 1, 8));
    use_variant(METASPACE, "first", "never");
    assert_ids("a<s>b", IDS(1, 5, 1, 6));
    use_variant(METASPACE, "\"prepend_scheme\": \"first\"", "\"add_prefix_space\": true");
    assert_ids("a<s>b", IDS(1, 7, 1, 8));
}

static void characters_without_a_token(void **state) {
    (void)state;
    use(METASPACE);
    assert_ids("a ќ", IDS(1, 7, 4, 2, 3));
    assert_ids("axyzb", IDS(1, 7, 0, 6));
    assert_text(IDS(7, 2, 3, 8), "aќ b");
    assert_text(IDS(2, 3, 2), BROKEN BROKEN BROKEN);

    const wk_encode_options *plain =
        WK_OPTIONS(wk_encode_options, .no_special_tokens = true, .split_special_tokens = true);
    assert_encoding(wk_encode(tokenizer, "a<s>b", 5, plain), IDS(7, 0, 6));

    use_variant(METASPACE, "\"unk_token\": \"<unk>\"", "\"unk_token\": \"?\"");
    assert_null(wk_encode(tokenizer, "x", 1, NULL));
    assert_error(WK_CORRUPT, "U+0078");
}

static void tokens_by_id_and_spelling(void **state) {
    (void)state;
    use_variant(METASPACE, "", "\xEF\xBB\xBF");
    assert_int_equal(wk_tokenizer_size(tokenizer), 11);
    assert_int_equal(wk_token_to_id(tokenizer, "a\0", 2), 10);
    assert_int_equal(wk_token_to_id(tokenizer, "a", 1), 5);
    assert_int_equal(wk_token_to_id(tokenizer, "c", 1), -1);
    assert_encoding(wk_encode(tokenizer, "ba\0", 3, NULL), IDS(1, 8, 10));

    size_t length;
    assert_memory_equal(wk_id_to_token(tokenizer, 10, &length), "a\0", 3);
    assert_int_equal(length, 2);
    assert_null(wk_id_to_token(tokenizer, 11, NULL));
    assert_null(wk_id_to_token(tokenizer, -1, NULL));
}

static void streams_keep_characters_whole(void **state) {
    (void)state;
    use(BYTE_LEVEL);
    assert_stream(NULL, 0, IDS(10, 11, 12, 13, 22, 17), "|||🤗|| wick|");
    assert_stream(NULL, 0, IDS(10, 11, 16, 10), "||" BROKEN "wick||" BROKEN);
    assert_stream(IDS(16, 10, 11), IDS(12, 13), "|🤗|");

    use(METASPACE);
    assert_stream(NULL, 0, IDS(1, 7, 2, 3, 8), "|a|||ќ b|");
    assert_stream(IDS(1), IDS(8), "b|");
    assert_stream(IDS(1, 7), IDS(8), " b|");
    assert_stream(IDS(1, 2, 3), IDS(8), " b|");
    assert_stream(IDS(1, 2, 3, 2), IDS(3), "|ќ");
}

static void a_finished_decoder_starts_anew(void **state) {
    (void)state;
    use(METASPACE);
    wk_decoder *decoder = wk_decoder_new(tokenizer, IDS(7), NULL);
    assert_string_equal(wk_decoder_finish(decoder, NULL), "");
    assert_string_equal(wk_decoder_push(decoder, 8, NULL), "b");
    wk_decoder_free(decoder);
}

// The run is `unit` many times over, after `head`.
static void assert_run_has_tokens(const char *head, const char *unit, size_t repeats, size_t tokens) {
    const size_t length = strlen(head) + repeats * strlen(unit);
    char *text = test_malloc(length + 1);
    char *end = stpcpy(text, head);
    for (size_t i = 0; i < repeats; i++) end = stpcpy(end, unit);

    wk_encoding *encoding = wk_encode(tokenizer, text, length, NULL);
    test_free(text);
    assert_non_null(encoding);
    assert_int_equal(wk_encoding_length(encoding), tokens);
    wk_encoding_free(encoding);
}

static void very_long_runs(void **state) {
    (void)state;
    enum { REPEATS = 200000 };
    use(BYTE_LEVEL);
    assert_run_has_tokens("", "wick", REPEATS, REPEATS);
    assert_run_has_tokens("", " ", REPEATS, REPEATS);

    // Two marks in the wrong order. The vocabulary has no token for their bytes.
    assert_run_has_tokens("3", "\xCC\x81\xCC\xA3", REPEATS, 1);
}

static void *encode_repeatedly(void *failures) {
    for (int i = 0; i < 2000; i++) {
        wk_encoding *encoding = wk_encode(tokenizer, "wick wick333", 12, NULL);
        const int32_t expected[] = {16, 17, 19};
        if (wk_encoding_length(encoding) != 3 || memcmp(wk_encoding_ids(encoding), expected, sizeof expected) != 0)
            ++*(int *)failures;
        wk_encoding_free(encoding);
    }
    return NULL;
}

static void threads_share_a_tokenizer(void **state) {
    (void)state;
    enum { THREADS = 4 };
    pthread_t threads[THREADS];
    int failures[THREADS] = {0};

    use(BYTE_LEVEL);
    for (int i = 0; i < THREADS; i++)
        assert_int_equal(pthread_create(&threads[i], NULL, encode_repeatedly, &failures[i]), 0);
    for (int i = 0; i < THREADS; i++) pthread_join(threads[i], NULL);
    for (int i = 0; i < THREADS; i++) assert_int_equal(failures[i], 0);
}

static void lengths_left_over_from_training_change_nothing(void **state) {
    (void)state;
    use_variant(BYTE_LEVEL, "\"truncation\": null", "\"truncation\": {\"max_length\": 2, \"direction\": \"Left\"}");
    assert_ids("kick", IDS(3, 1, 15));
    assert_encoding(wk_encode(tokenizer, "kick", 4, WK_OPTIONS(wk_encode_options, .max_length = 2)), IDS(1, 15));

    use_variant(BYTE_LEVEL, "\"padding\": null",
                "\"padding\": {\"strategy\": {\"Fixed\": 8}, \"direction\": \"Left\", \"pad_token\": \"<end>\"}");
    assert_ids("kick", IDS(3, 1, 15));
    assert_encoding(wk_encode(tokenizer, "kick", 4, WK_OPTIONS(wk_encode_options, .pad_to = 4)), IDS(22, 3, 1, 15));
}

static void wrong_calls(void **state) {
    (void)state;
    use(BYTE_LEVEL);
    static const char *const invalid[] = {"ab\xFF", "ab\xC3", "ab\xC0\x80", "ab\xED\xA0\x80", "ab\xF4\x90\x80\x80"};
    for (size_t i = 0; i < sizeof invalid / sizeof *invalid; i++) {
        assert_null(wk_encode(tokenizer, invalid[i], strlen(invalid[i]), NULL));
        assert_error(WK_INVALID, "at offset 2");
    }

    assert_null(wk_encode(tokenizer, "a", (size_t)1 << 31, NULL));
    assert_error(WK_INVALID, "the limit");
    assert_null(wk_decode(tokenizer, IDS(1, -5), NULL, NULL));
    assert_error(WK_INVALID, "-5");
    assert_null(wk_encode(NULL, "a", 1, NULL));
    assert_null(wk_decoder_push(NULL, 1, NULL));
    assert_null(wk_tokenizer_open(NULL));
}

static void files_that_are_refused(void **state) {
    (void)state;
    static const struct {
        const char *fixture;
        const char *old;
        const char *new;
        wk_status status;
        const char *words;
    } cases[] = {
        {BYTE_LEVEL, "\"BPE\"", "\"Other\"", WK_UNSUPPORTED, "the model \"Other\""},
        {BYTE_LEVEL, "NFC", "ByteLevel", WK_UNSUPPORTED, "normalizer \"ByteLevel\""},
        {BYTE_LEVEL, "\"NFC\"", "\"Precompiled\", \"precompiled_charsmap\": \"A!\"", WK_CORRUPT, "not Base64"},
        {BYTE_LEVEL, "\"NFC\"", "\"Precompiled\", \"precompiled_charsmap\": \"AAAA\"", WK_CORRUPT, "is damaged"},
        {BYTE_LEVEL, "Split", "UnicodeScripts", WK_UNSUPPORTED, "pre-tokenizer \"UnicodeScripts\""},
        {BYTE_LEVEL, "Isolated", "Apart", WK_UNSUPPORTED, "behavior \"Apart\""},
        {BYTE_LEVEL, "invert", "reverse", WK_UNSUPPORTED, "setting \"reverse\""},
        {BYTE_LEVEL, "1.0", "2.0", WK_UNSUPPORTED, "version \"2.0\""},
        {BYTE_LEVEL, "\"dropout\": null", "\"dropout\": 0.1", WK_UNSUPPORTED, "dropout"},
        {BYTE_LEVEL, "suffix\": \"\"", "suffix\": \"</w>\"", WK_UNSUPPORTED, "end_of_word_suffix"},
        {BYTE_LEVEL, "p{L}", "p{Han}", WK_UNSUPPORTED, "\\p{Han}"},
        {BYTE_LEVEL, "p{L}", "w", WK_UNSUPPORTED, "\\w"},
        {BYTE_LEVEL, "{1,3}", "{1,3}+", WK_UNSUPPORTED, "{1,3}+"},
        {BYTE_LEVEL, "{L}+", "{L}*", WK_UNSUPPORTED, "can match empty text"},
        {BYTE_LEVEL, "{L}+", "{L}+)", WK_CORRUPT, "is not valid"},
        {BYTE_LEVEL, "\"i\": 1", "\"i\": 0", WK_CORRUPT, "two tokens have the id 0"},
        {BYTE_LEVEL, "\"i\": 1", "\"i\": 4000000000", WK_CORRUPT, "4000000000 is not a token id"},
        {BYTE_LEVEL, "\"i\": 1", "\"i\": null", WK_CORRUPT, "null is not a token id"},
        {BYTE_LEVEL, "[\"c\", \"k\"]", "[\"k\", \"c\"]", WK_CORRUPT, "merge 2 needs the token \"kc\""},
        {BYTE_LEVEL, "[\"c\", \"k\"]", "[\"c\"]", WK_CORRUPT, "merge 2 is not a pair"},
        {BYTE_LEVEL, "\"lstrip\": true", "\"lstrip\": 1", WK_CORRUPT, "\"lstrip\" must be true or false"},
        {BYTE_LEVEL, "\"model\"", "\"mode\"", WK_CORRUPT, "\"model\" is missing"},
        {BYTE_LEVEL, "\"NFC\"", "null", WK_CORRUPT, "a normalizer has no \"type\""},
        {METASPACE, "\"TemplateProcessing\"", "null", WK_CORRUPT, "a post-processor has no \"type\""},
        {METASPACE, "TemplateProcessing", "Other", WK_UNSUPPORTED, "post-processor \"Other\""},
        {METASPACE, "ByteFallback", "CTC", WK_UNSUPPORTED, "decoder \"CTC\""},
        {METASPACE, "{\"type\": \"Fuse\"}", "{\"type\": \"Fuse\"}, {\"type\": \"ByteFallback\"}", WK_UNSUPPORTED,
         "after Fuse"},
        {METASPACE, "\"stop\": 0", "\"stop\": 1", WK_UNSUPPORTED, "\"stop\""},
        {METASPACE, "\"▁\"", "\"\"", WK_CORRUPT, "\"replacement\" must be one character"},
        {METASPACE, "\"▁ a\"", "\"▁ a b\"", WK_CORRUPT, "merge 1 is not a pair"},
    };

    for (size_t i = 0; i < sizeof cases / sizeof *cases; i++) {
        assert_false(try_variant(cases[i].fixture, cases[i].old, cases[i].new));
        assert_error(cases[i].status, cases[i].words);
        assert_error(cases[i].status, "tokenizer.json");
    }
}

static int finish(void **state) {
    wk_tokenizer_close(tokenizer);
    return leave_scratch(state);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(byte_level_text),
        cmocka_unit_test(a_word_in_the_vocabulary_needs_ignore_merges),
        cmocka_unit_test(each_prepend_scheme),
        cmocka_unit_test(characters_without_a_token),
        cmocka_unit_test(tokens_by_id_and_spelling),
        cmocka_unit_test(streams_keep_characters_whole),
        cmocka_unit_test(a_finished_decoder_starts_anew),
        cmocka_unit_test(very_long_runs),
        cmocka_unit_test(threads_share_a_tokenizer),
        cmocka_unit_test(lengths_left_over_from_training_change_nothing),
        cmocka_unit_test(wrong_calls),
        cmocka_unit_test(files_that_are_refused),
    };
    return cmocka_run_group_tests(tests, enter_scratch, finish);
}
