// The text encoders' C functions: batches, replayed passes, threads, ownership and wrong calls. Their values are
// compared with transformers' in tests/parity.
#include <math.h>
#include <pthread.h>
#include <stdio.h>
#include <string.h>

#include "models/tiny_model.h"

enum { LIMIT = 24, LABELS = 2, WORDS = 9 };

static const char *const names[LABELS] = {"I-ONE", "I-TWO"};

// A DeBERTa with random weights and no config for its head, which is then the one that the task needs.
static wk_model *open_encoder(wk_task task) {
    write_text(TINY "/config.json",
               "{\"model_type\": \"deberta-v2\", \"vocab_size\": 9, \"hidden_size\": 16, \"num_hidden_layers\": 2,"
               " \"num_attention_heads\": 2, \"intermediate_size\": 24, \"max_position_embeddings\": 24,"
               " \"relative_attention\": true, \"position_buckets\": 4, \"pos_att_type\": \"p2c|c2p\","
               " \"conv_kernel_size\": 3, \"type_vocab_size\": 2}");
    write_text(TINY "/vocab.txt", "[PAD]\n[UNK]\n[CLS]\n[SEP]\n[MASK]\na\nb\n##b\n日\n");
    write_text(TINY "/tokenizer_config.json", "{\"tokenizer_class\": \"BertTokenizer\"}");

    wk_model *model = try_model(WK_OPTIONS(wk_model_options, .random_weights = true, .task = task, .labels = names,
                                           .label_count = task == WK_TASK_EMBED ? 0 : LABELS));
    if (!model) fail_msg("%s", wk_last_error());
    return model;
}

static wk_text text_of(const char *text) {
    return (wk_text){text, strlen(text)};
}

static bool run_row(wk_model *model, size_t length, float *logits) {
    int32_t ids[LIMIT];
    for (size_t i = 0; i < length; i++) ids[i] = (int32_t)((i * i + length) % WORDS);

    wk_tensor *output = wk_run_encoder(model, ids, 1, length, NULL);
    const wk_status status = wk_read(output, logits, length * LABELS * sizeof *logits);
    wk_release(output);
    return status == WK_OK;
}

static float first_results[LIMIT + 1][LIMIT * LABELS];

// There are more lengths than kept passes, and each comes three times in a row.
static void *repeat_every_length(void *model) {
    for (size_t step = 0; step < (size_t)3 * LIMIT; step++) {
        const size_t length = 1 + step / 3;
        float logits[LIMIT * LABELS];
        if (!run_row(model, length, logits)) return NULL;
        for (size_t i = 0; i < length * LABELS; i++)
            if (logits[i] != first_results[length][i]) return NULL;
    }
    return model;
}

static void threads_share_a_model_and_its_passes(void **unused) {
    (void)unused;
    wk_model *model = open_encoder(WK_TASK_NER);
    for (size_t length = 1; length <= LIMIT; length++) assert_true(run_row(model, length, first_results[length]));

    pthread_t threads[3];
    for (int i = 0; i < 3; i++) assert_int_equal(pthread_create(&threads[i], NULL, repeat_every_length, model), 0);
    for (int i = 0; i < 3; i++) {
        void *result;
        assert_int_equal(pthread_join(threads[i], &result), 0);
        assert_ptr_equal(result, model);
    }

    wk_model_close(model);
    assert_int_equal(wk_device_memory(test_device(), WK_MEMORY_USED), 0);
}

static void a_result_outlasts_the_next_replay(void **unused) {
    (void)unused;
    wk_model *model = open_encoder(WK_TASK_EMBED);
    const wk_scope scope = wk_scope_begin();
    wk_tensor *first = wk_run_encoder(model, (int32_t[]){5, 6}, 1, 2, NULL);
    wk_tensor *second = wk_run_encoder(model, (int32_t[]){7, 8}, 1, 2, NULL);
    wk_model_close(model);

    bool differ = false;
    assert_int_equal(wk_read(wk_any(wk_ne(first, second), WK_ALL_AXES, false), &differ, sizeof differ), WK_OK);
    assert_true(differ);
    wk_scope_end(scope);
}

static void every_token_of_a_long_text_is_labelled_once(void **unused) {
    (void)unused;
    enum { REPEATS = 40 };
    char text[REPEATS * sizeof "日 "] = "";
    for (size_t i = 0; i < REPEATS; i++) memcpy(text + 4 * i, "日 ", sizeof "日 ");

    wk_model *model = open_encoder(WK_TASK_NER);
    wk_tokenizer *tokenizer = open_tokenizer();
    const wk_text texts[] = {{NULL, 0}, text_of(text), text_of("abb")};
    wk_predictions *tokens = wk_find_entities(model, tokenizer, texts, 3, NULL);
    wk_predictions *words =
        wk_find_entities(model, tokenizer, texts, 3, WK_OPTIONS(wk_entity_options, .grouping = WK_GROUP_WORDS));
    wk_tokenizer_close(tokenizer);
    wk_model_close(model);

    for (size_t i = 0; i < REPEATS; i++) {
        const wk_entity *entity = wk_predictions_entity(tokens, 1, i);
        assert_non_null(entity);
        assert_string_equal(entity->word, "日");
        assert_true(strcmp(entity->label, names[0]) == 0 || strcmp(entity->label, names[1]) == 0);
        assert_true(entity->index == i + 1 && entity->start == 2 * i && entity->end == 2 * i + 1);
        assert_true(entity->start_byte == 4 * i && entity->end_byte == 4 * i + 3);
    }
    assert_null(wk_predictions_entity(tokens, 1, REPEATS));
    assert_null(wk_predictions_entity(tokens, 0, 0));
    assert_null(wk_predictions_entity(tokens, 3, 0));
    assert_null(wk_predictions_values(tokens, 1, NULL));
    assert_int_equal(wk_predictions_cut(tokens, 1), 0);
    assert_string_equal(wk_predictions_entity(words, 2, 0)->word, "abb");

    wk_predictions_free(tokens);
    wk_predictions_free(words);
}

static void a_text_in_a_batch_gives_what_it_gives_alone(void **unused) {
    (void)unused;
    wk_model *model = open_encoder(WK_TASK_EMBED);
    wk_tokenizer *tokenizer = open_tokenizer();
    const wk_text texts[] = {text_of("a b"), text_of(""), text_of("abbbbbbbbbbbbbbbbbbbbbbbb"), text_of("b a 日")};
    wk_predictions *batch = wk_embed(model, tokenizer, texts, 4, NULL);

    for (size_t i = 0; i < 4; i++) {
        size_t count;
        wk_predictions *alone = wk_embed(model, tokenizer, &texts[i], 1, NULL);
        const float *values = wk_predictions_values(batch, i, &count);
        assert_int_equal(count, wk_model_size(model, WK_MODEL_EMBEDDING));
        for (size_t j = 0; j < count; j++)
            assert_true(fabsf(values[j] - wk_predictions_values(alone, 0, NULL)[j]) < 1e-5F);
        assert_int_equal(wk_predictions_cut(batch, i), i == 2 ? 3 : 0);
        wk_predictions_free(alone);
    }

    wk_predictions_free(batch);
    wk_tokenizer_close(tokenizer);
    wk_model_close(model);
}

static void assert_fails(wk_tensor *result, const char *words) {
    assert_int_equal(wk_check(result), WK_INVALID);
    assert_error(WK_INVALID, words);
    wk_release(result);
}

static void wrong_calls_name_their_cause(void **unused) {
    (void)unused;
    wk_model *model = open_encoder(WK_TASK_CLASSIFY);
    wk_tokenizer *tokenizer = open_tokenizer();
    const int32_t ids[LIMIT + 1] = {1, WORDS};
    assert_int_equal(wk_model_task(model), WK_TASK_CLASSIFY);
    assert_string_equal(wk_model_label(model, 1), "I-TWO");
    assert_null(wk_model_label(model, LABELS));

    assert_fails(wk_run_encoder(NULL, ids, 1, 1, NULL), "the model is NULL");
    assert_fails(wk_run_encoder(model, ids, 0, 1, NULL), "no tokens");
    assert_fails(wk_run_encoder(model, ids, 1, 2, NULL), "token id 9 is outside");
    assert_fails(wk_run_encoder(model, ids, 1, LIMIT + 1, NULL), "context of 24");
    assert_fails(wk_run_encoder(model, ids, SIZE_MAX, 2, NULL), "a pass takes up to");
    assert_fails(wk_run_encoder(model, ids, 1, 1, WK_OPTIONS(wk_encoder_options, .types = (int32_t[]){2})), "type 2");
    assert_fails(wk_run_encoder(model, ids, 1, 1, WK_OPTIONS(wk_encoder_options, .lengths = (int32_t[]){0})), "not 0");
    assert_fails(wk_run_encoder(model, ids, 1, 1, WK_OPTIONS(wk_encoder_options, .lengths = (int32_t[]){2})), "not 2");

    const wk_text texts[] = {text_of("a"), text_of("\xff")};
    assert_null(wk_classify(model, tokenizer, texts, 2, NULL));
    assert_error(WK_INVALID, "texts[1]: ");
    assert_null(wk_classify(model, NULL, texts, 1, NULL));
    assert_error(WK_INVALID, "the tokenizer is NULL");
    assert_null(wk_embed(model, tokenizer, texts, 1, NULL));
    assert_error(WK_INVALID, "use 'wick classify', or wk_classify in C");
    assert_null(wk_state_new(model, NULL));
    assert_error(WK_INVALID, "this is a text classifier (deberta-v2), not a language model");
    assert_null(wk_model_make_trainable(model, NULL));
    assert_error(WK_INVALID, "not a language model");

    wk_predictions *none = wk_classify(model, tokenizer, NULL, 0, NULL);
    assert_non_null(none);
    assert_int_equal(wk_predictions_label(none, 0), -1);
    wk_predictions_free(none);
    wk_tokenizer_close(tokenizer);
    wk_model_close(model);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        SCRATCH_TEST(threads_share_a_model_and_its_passes),
        SCRATCH_TEST(a_result_outlasts_the_next_replay),
        SCRATCH_TEST(every_token_of_a_long_text_is_labelled_once),
        SCRATCH_TEST(a_text_in_a_batch_gives_what_it_gives_alone),
        SCRATCH_TEST(wrong_calls_name_their_cause),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
