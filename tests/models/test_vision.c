// The vision functions' arguments and ownership, and embeddings fed into a state. Their values are compared with
// transformers' in tests/parity.
#include <math.h>

#include "models/tiny_model.h"

#define TOWER "\"hidden_size\": 16, \"intermediate_size\": 8, \"num_hidden_layers\": 1, \"num_attention_heads\": 2"
#define VISION "\"vision_config\": {" TOWER ", \"image_size\": 8, \"patch_size\": 4}"

static wk_model *open_random(const char *config) {
    write_model(random_weights(), "");
    write_text(TINY "/tokenizer_config.json", "{\"pad_token\": \"<1>\"}");
    write_text(TINY "/config.json", config);
    wk_model *model = try_model(WK_OPTIONS(wk_model_options, .random_weights = true));
    if (!model) fail_msg("%s", wk_last_error());
    return model;
}

static wk_tensor *grey_image(void) {
    return wk_full(wk_device_open("cpu"), WK_U8, WK_SHAPE(5, 7, 3), 200);
}

static void assert_fails(wk_tensor *result, const char *words) {
    assert_int_not_equal(wk_check(result), WK_OK);
    assert_error(WK_INVALID, words);
}

static void embeddings_stand_for_their_tokens(void **unused) {
    (void)unused;
    enum { COUNT = 600 }; // more than the CPU feeds in one pass
    const tiny_weights *weights = random_weights();
    write_model(weights, "");

    static int32_t tokens[COUNT + 1];
    for (int i = 0; i <= COUNT; i++) tokens[i] = i * i % 26;
    const double *expected = reference_logits(weights, tokens, COUNT + 1) + (size_t)(COUNT - 1) * VOCABULARY;

    const wk_scope scope = wk_scope_begin();
    wk_device *cpu = wk_device_open("cpu");
    wk_tensor *table = wk_from_data(cpu, WK_F32, WK_SHAPE(VOCABULARY, WIDTH), weights->embeddings);
    wk_tensor *rows = wk_embedding(wk_from_data(cpu, WK_I32, WK_SHAPE(COUNT), tokens), table);
    wk_state *state = open_state(1);
    assert_fails(wk_state_feed_embeddings(state, wk_transpose(rows, 0, 1), NULL), "[count, 32]");
    assert_fails(wk_state_feed_embeddings(state, wk_cast(rows, WK_I32), NULL), "floats");

    float logits[VOCABULARY];
    assert_int_equal(wk_read(wk_state_feed_embeddings(state, rows, NULL), logits, sizeof logits), WK_OK);
    for (int i = 0; i < VOCABULARY; i++) assert_true(fabs(logits[i] - expected[i]) < 1e-4);
    assert_fails(wk_state_feed_embeddings(state, rows, NULL), "context");

    int32_t best = 0;
    for (int32_t i = 0; i < VOCABULARY; i++)
        if (expected[VOCABULARY + i] > expected[VOCABULARY + best]) best = i;

    for (int i = 0; i < COUNT; i++) tokens[i] = WK_NO_TOKEN;
    wk_tokenizer *tokenizer = open_tokenizer();
    wk_generation *generation = wk_generate(state, tokenizer, &(wk_prompt){tokens, COUNT + 1}, 1,
                                            WK_OPTIONS(wk_generate_options, .max_tokens = 1));
    assert_non_null(generation);
    assert_int_equal(wk_generation_tokens(generation, 0, NULL)[0], best);
    assert_int_equal(wk_generation_tokens_fed(generation, WK_PHASE_PREFILL), 1);

    wk_generation_free(generation);
    wk_tokenizer_close(tokenizer);
    wk_state_free(state);
    wk_scope_end(scope);
}

static void zero_shot_checks_its_arguments(void **unused) {
    (void)unused;
    wk_model *model = open_random("{\"model_type\": \"siglip\", " VISION ", \"text_config\": {" TOWER
                                  ", \"vocab_size\": 30, \"max_position_embeddings\": 4}}");
    wk_tokenizer *tokenizer = open_tokenizer();
    const wk_scope scope = wk_scope_begin();
    wk_tensor *images[] = {grey_image(), grey_image(), NULL};
    const char *labels[] = {"cat", "kittens", "cat", "<3>"};

    float scores[2][3];
    assert_int_equal(wk_read(wk_zero_shot(model, tokenizer, images, 2, labels, 3, NULL), scores, sizeof scores), WK_OK);
    assert_true(scores[0][0] > 0 && scores[0][0] < 1 && fabsf(scores[0][0] - scores[1][2]) < 1e-6f);

    size_t cut[2];
    wk_tensor *texts = wk_embed_labels(model, tokenizer, labels, 2, WK_OPTIONS(wk_label_options, .cut = cut));
    assert_int_equal(cut[0], 0);
    assert_int_equal(cut[1], 3);

    assert_fails(wk_zero_shot(model, tokenizer, images, 2, labels, 4, NULL), "label 4 of 4: the token id 31");
    assert_fails(wk_zero_shot(model, tokenizer, images, 3, labels, 1, NULL), "NULL");
    assert_fails(wk_zero_shot(model, tokenizer, images, 0, labels, 1, NULL), "no images");
    assert_fails(wk_zero_shot(model, tokenizer, images, 1, labels, 0, NULL), "no labels");
    assert_fails(wk_zero_shot(NULL, tokenizer, images, 1, labels, 1, NULL), "the model is NULL");
    assert_fails(wk_model_pixels(model, images[0], WK_OPTIONS(wk_vision_options, .height = 8)), "a width of 0");
    assert_fails(wk_embed_pixels(model, images[0]), "must be floats");
    assert_fails(wk_embed_pixels(model, wk_model_pixels(model, images[0], NULL)), "[count, 3, height, width]");
    assert_fails(wk_match_logits(model, wk_transpose(texts, 0, 1), texts), "[count, 16]");

    wk_scope_end(scope);
    wk_tokenizer_close(tokenizer);
    wk_model_close(model);
}

static void a_second_question_reuses_the_image(void **unused) {
    (void)unused;
    wk_model *model = open_random("{\"model_type\": \"moondream1\", " VISION ", \"phi_config\": {\"model_type\": "
                                  "\"phi-msft\", \"n_embd\": 8, \"n_layer\": 1, \"n_head\": 2, \"vocab_size\": 9}}");
    write_text(TINY "/tokenizer.json", "{\"model\": {\"type\": \"BPE\", \"merges\": [], \"unk_token\": \"?\", "
                                       "\"vocab\": {\"<|endoftext|>\": 0, \"?\": 1, \"x\": 2}}}");
    wk_tokenizer *tokenizer = open_tokenizer();
    wk_state *state = wk_state_new(model, NULL);
    wk_tensor *image = grey_image();
    const wk_generate_options *options = WK_OPTIONS(wk_generate_options, .max_tokens = 3);

    // A token for each character, one at the start, and one for each patch.
    const size_t length = sizeof "<image></image>\n\nQuestion: x\n\nAnswer:" + 4;
    wk_generation *first = wk_describe(state, tokenizer, image, "x", options);
    wk_generation *second = wk_describe(state, tokenizer, NULL, "x", options);
    assert_int_equal(wk_generation_tokens_fed(first, WK_PHASE_PREFILL), length);
    assert_int_equal(wk_generation_tokens_fed(second, WK_PHASE_PREFILL), 1);
    assert_memory_equal(wk_generation_tokens(first, 0, NULL), wk_generation_tokens(second, 0, NULL),
                        3 * sizeof(int32_t));

    assert_null(wk_describe(state, tokenizer, image, "", options));
    assert_error(WK_INVALID, "empty");

    wk_generation_free(first);
    wk_generation_free(second);
    wk_release(image);
    wk_state_free(state);
    wk_tokenizer_close(tokenizer);
    wk_model_close(model);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        SCRATCH_TEST(embeddings_stand_for_their_tokens),
        SCRATCH_TEST(zero_shot_checks_its_arguments),
        SCRATCH_TEST(a_second_question_reuses_the_image),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
