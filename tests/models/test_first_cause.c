// A program that checks only its last call still learns what failed first.
#include <stdio.h>
#include <string.h>

#include "models/tiny_model.h"

static void assert_blames(const char *message, const char *cause) {
    char expected[256];
    snprintf(expected, sizeof expected, "%s is NULL, after this error: %s", message, cause);
    assert_int_equal(wk_last_status(), WK_INVALID);
    assert_string_equal(wk_last_error(), expected);
}

#define CAUSE "the first cause"
#define BLAMES(call, message) ((void)(call), assert_blames(message, CAUSE))

static void a_null_handle_passes_its_cause_on(void **unused) {
    (void)unused;
    write_model(counting_weights(), "");
    wk_model *model = try_model(NULL);
    wk_tokenizer *tokenizer = open_tokenizer();
    wk_state *state = wk_state_new(model, NULL);
    const wk_scope scope = wk_scope_begin();
    const char *path;
    int32_t token = 0;

    wk_fail(WK_NOT_FOUND, CAUSE);
    BLAMES(wk_source_file(NULL, "config.json", &path), "wk_source_file: the source");
    BLAMES(wk_tokenizer_open(NULL), "wk_tokenizer_open: the source");
    BLAMES(wk_chat_open(NULL), "wk_chat_open: the source");
    BLAMES(wk_model_open(NULL, NULL), "wk_model_open: the source");
    BLAMES(wk_check_task(NULL, WK_TASK_NER), "wk_check_task: the source");
    BLAMES(wk_weights_from_source(NULL), "wk_weights_from_source: the source");
    BLAMES(wk_image_read_preparation(NULL, NULL), "wk_image_read_preparation: the source");
    BLAMES(wk_save_gguf("a.gguf", NULL, NULL), "wk_save_gguf: the source");
    BLAMES(wk_save_model("a", model, NULL, NULL), "wk_save_model: the source");
    BLAMES(wk_weights_get(NULL, "a"), "cannot look up a tensor: the wk_weights");

    BLAMES(wk_encode(NULL, "a", 1, NULL), "wk_encode: the tokenizer");
    BLAMES(wk_decode(NULL, &token, 1, NULL, NULL), "wk_decode: the tokenizer");
    BLAMES(wk_decoder_push(NULL, token, NULL), "wk_decoder_push: the decoder");
    BLAMES(wk_encoding_detail(NULL, WK_DETAIL_START), "wk_encoding_detail: the encoding");
    BLAMES(wk_chat_add(NULL, "user", "a", 1), "wk_chat_add: the chat");
    BLAMES(wk_chat_render(NULL, NULL, NULL), "wk_chat_render: the chat");

    BLAMES(wk_state_new(NULL, NULL), "wk_state_new: the model");
    BLAMES(wk_state_feed(NULL, &token, 1, NULL), "wk_state_feed: the state");
    BLAMES(wk_sample(NULL, wk_number(0), NULL, 0, &token), "wk_sample: the sampler");
    BLAMES(wk_generate(NULL, tokenizer, &(wk_prompt){&token, 1}, 1, NULL), "wk_generate: the state");
    BLAMES(wk_generate_text(NULL, tokenizer, "a", NULL), "wk_generate_text: the model");
    BLAMES(wk_generate_text(model, NULL, "a", NULL), "wk_generate_text: the tokenizer");
    BLAMES(wk_generate_reply(state, tokenizer, NULL, NULL, NULL), "wk_generate_reply: the chat");
    BLAMES(wk_describe(NULL, tokenizer, NULL, "a", NULL), "wk_describe: the state");
    BLAMES(wk_embed(NULL, tokenizer, NULL, 0, NULL), "wk_embed: the model");
    BLAMES(wk_run_encoder(NULL, &token, 1, 1, NULL), "wk_run_encoder: the model");
    BLAMES(wk_model_make_trainable(NULL, NULL), "wk_model_make_trainable: the model");
    BLAMES(wk_model_logits(NULL, NULL, NULL), "wk_model_logits: the model");

    BLAMES(wk_graph_run(NULL), "wk_graph_run: the graph");
    BLAMES(wk_kv_cache_reserve(NULL, 1), "wk_kv_cache_reserve: the cache");
    BLAMES(wk_custom_op_run(NULL, NULL), "wk_custom_op_run: the op");

    wk_scope_end(scope);
    wk_state_free(state);
    wk_tokenizer_close(tokenizer);
    wk_model_close(model);
}

// Most of these look for optional files that the tiny model lacks.
static void success_leaves_the_last_error_as_it_was(void **unused) {
    (void)unused;
    write_model(counting_weights(), "");
    write_chat_template();
    write_text(TINY "/preprocessor_config.json", "{}");
    wk_image_preparation preparation = {.size = sizeof preparation};

    wk_fail(WK_CANCELLED, CAUSE);
    assert_non_null(wk_device_open("auto"));
    wk_source *source = wk_source_open(TINY, NULL);
    wk_tokenizer *tokenizer = wk_tokenizer_open(source);
    wk_chat *chat = wk_chat_open(source);
    wk_model *model = wk_model_open(source, NULL);
    wk_weights *weights = wk_weights_from_source(source);
    char *text = wk_generate_text(model, tokenizer, "a", WK_OPTIONS(wk_generate_options, .max_tokens = 2));
    assert_int_equal(wk_check_task(source, WK_TASK_GENERATE), WK_OK);
    assert_int_equal(wk_image_read_preparation(source, &preparation), WK_OK);
    assert_int_equal(wk_save_model("saved", model, source, NULL), WK_OK);

    // GGUF cannot state this tokenizer.
    assert_int_equal(remove("saved/tokenizer.json"), 0);
    wk_source *saved = wk_source_open("saved", NULL);
    assert_int_equal(wk_save_gguf("saved.gguf", saved, NULL), WK_OK);
    wk_source_close(saved);

    assert_string_equal(wk_last_error(), CAUSE);
    assert_int_equal(wk_last_status(), WK_CANCELLED);
    assert_string_equal(text, "bc");

    wk_free(text);
    wk_weights_close(weights);
    wk_model_close(model);
    wk_chat_close(chat);
    wk_tokenizer_close(tokenizer);
    wk_source_close(source);
}

static void only_a_classifier_takes_names_for_its_labels(void **unused) {
    (void)unused;
    write_model(counting_weights(), "");
    const char *names[] = {"no", "yes"};
    assert_null(try_model(WK_OPTIONS(wk_model_options, .labels = names, .label_count = 2)));
    assert_error(WK_INVALID, "tiny is not a classifier, so it has no labels to name");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        SCRATCH_TEST(a_null_handle_passes_its_cause_on),
        SCRATCH_TEST(success_leaves_the_last_error_as_it_was),
        SCRATCH_TEST(only_a_classifier_takes_names_for_its_labels),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
