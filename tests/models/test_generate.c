// Generation, mostly with a model that counts through its vocabulary, so that every result is known beforehand.
#include <math.h>
#include <stdio.h>
#include <string.h>

#include "models/tiny_model.h"

#define SAMPLING WK_OPTIONS(wk_sampler_options, .temperature = 1.5, .top_k = 10, .repeat_penalty = 1.2, .seed = 3)

static wk_generation *generate_from(wk_state *state, const wk_tokenizer *tokenizer, const int32_t *tokens, size_t count,
                                    const wk_generate_options *options) {
    return wk_generate(state, tokenizer, &(wk_prompt){tokens, count}, 1, options);
}

static void assert_result(const wk_generation *generation, size_t prompt, const char *text, size_t token_count,
                          wk_finish finish) {
    if (!generation) fail_msg("%s", wk_last_error());

    size_t count;
    wk_generation_tokens(generation, prompt, &count);
    assert_int_equal(count, token_count);
    assert_string_equal(wk_generation_text(generation, prompt, NULL), text);
    assert_int_equal(wk_generation_finish(generation, prompt), finish);
}

// Continues "x", whose tokens after it are y, z, two for é, !, three special ones, a, b and so on.
static void assert_after_x(const wk_generate_options *options, const char *text, size_t token_count, wk_finish finish) {
    wk_state *state = open_state(1);
    wk_tokenizer *tokenizer = open_tokenizer();

    wk_generation *generation = generate_from(state, tokenizer, (int32_t[]){'x' - 'a'}, 1, options);
    assert_result(generation, 0, text, token_count, finish);

    wk_generation_free(generation);
    wk_tokenizer_close(tokenizer);
    wk_state_free(state);
}

static void every_kind_of_end_token_stops_it(void **unused) {
    (void)unused;
    write_model(counting_weights(), "\"eos_token_id\": [5, 1],");
    assert_after_x(NULL, "yzé!a", 10, WK_FINISH_END_TOKEN);

    write_text(TINY "/generation_config.json", "{\"eos_token_id\": 31}");
    assert_after_x(NULL, "yzé!", 8, WK_FINISH_END_TOKEN);
    write_text(TINY "/tokenizer_config.json", "{\"eos_token\": \"<2>\"}");
    assert_after_x(NULL, "yzé!", 7, WK_FINISH_END_TOKEN);
    write_text(TINY "/tokenizer_config.json", "{\"eos_token\": {\"content\": \"<1>\"}}");
    assert_after_x(NULL, "yzé!", 6, WK_FINISH_END_TOKEN);

    assert_after_x(WK_OPTIONS(wk_generate_options, .end_tokens = (int32_t[]){TOKEN_BANG}, .end_token_count = 1), "yzé",
                   5, WK_FINISH_END_TOKEN);
    assert_after_x(WK_OPTIONS(wk_generate_options, .ignore_end_tokens = true, .max_tokens = 11), "yzé!abc", 11,
                   WK_FINISH_MAX_TOKENS);
}

typedef struct listener {
    char pieces[64];
    int32_t last_token;
} listener;

static bool note_piece(void *context, size_t prompt, int32_t token, const char *text, size_t length) {
    listener *heard = context;
    assert_int_equal(prompt, 0);
    assert_int_equal(strlen(text), length);

    const size_t used = strlen(heard->pieces);
    snprintf(heard->pieces + used, sizeof heard->pieces - used, "%s|", text);
    return token != heard->last_token;
}

static void the_callback_gets_whole_characters_and_may_stop(void **unused) {
    (void)unused;
    write_model(counting_weights(), "");

    listener heard = {.last_token = TOKEN_BANG};
    wk_generate_options options = {.size = sizeof options, .on_token = note_piece, .on_token_context = &heard};
    assert_after_x(&options, "yzé!", 5, WK_FINISH_CALLBACK);
    assert_string_equal(heard.pieces, "y|z|||é!|");

    // Half a character at the end is given up, not held back for ever.
    heard = (listener){.last_token = WK_NO_TOKEN};
    options.max_tokens = 3;
    assert_after_x(&options, "yz\xef\xbf\xbd", 3, WK_FINISH_MAX_TOKENS);
    assert_string_equal(heard.pieces, "y|z|\xef\xbf\xbd|");
}

static void each_prompt_of_a_batch_ends_for_its_own_reason(void **unused) {
    (void)unused;
    write_model(counting_weights(), "\"eos_token_id\": 14,");
    wk_state *state = open_state(4);
    wk_tokenizer *tokenizer = open_tokenizer();

    static const int32_t all_a[CONTEXT];
    const wk_prompt prompts[] = {{all_a, CONTEXT - 3}, {(int32_t[]){0, 11}, 2}, {all_a, 1}};
    wk_generation *generation =
        wk_generate(state, tokenizer, prompts, 3, WK_OPTIONS(wk_generate_options, .max_tokens = 6));
    assert_result(generation, 0, "bcd", 3, WK_FINISH_CONTEXT);
    assert_result(generation, 1, "mn", 3, WK_FINISH_END_TOKEN);
    assert_result(generation, 2, "bcdefg", 6, WK_FINISH_MAX_TOKENS);

    assert_int_equal(wk_generation_finish(generation, 3), WK_FINISH_NONE);
    assert_int_equal(wk_generation_prompt_length(generation, 1), 2);
    assert_int_equal(wk_generation_tokens_fed(generation, WK_PHASE_PREFILL), CONTEXT);
    assert_int_equal(wk_generation_tokens_fed(generation, WK_PHASE_DECODE), 2 + 2 + 5);

    wk_generation_free(generation);
    wk_tokenizer_close(tokenizer);
    wk_state_free(state);
}

static void greedy_tokens_follow_the_reference(void **unused) {
    (void)unused;
    enum { NEW = 60 };
    const tiny_weights *weights = random_weights();
    write_model(weights, "");
    wk_state *state = open_state(1);

    int32_t tokens[3 + NEW] = {4, 9, 2};
    wk_generation *generation =
        generate_from(state, NULL, tokens, 3, WK_OPTIONS(wk_generate_options, .max_tokens = NEW));
    assert_result(generation, 0, "", NEW, WK_FINISH_MAX_TOKENS);
    memcpy(tokens + 3, wk_generation_tokens(generation, 0, NULL), NEW * sizeof *tokens);

    const double *logits = reference_logits(weights, tokens, 3 + NEW);
    for (size_t position = 3; position < 3 + NEW; position++) {
        const double *row = logits + (position - 1) * VOCABULARY;
        for (int token = 0; token < VOCABULARY; token++) assert_true(row[token] <= row[tokens[position]]);
    }

    wk_generation_free(generation);
    wk_state_free(state);
}

static void a_sampled_batch_equals_each_prompt_alone(void **unused) {
    (void)unused;
    enum { NEW = 40 };
    write_model(random_weights(), "");
    const wk_generate_options *options = WK_OPTIONS(wk_generate_options, .max_tokens = NEW, .sampling = SAMPLING);
    const wk_prompt prompts[] = {{(int32_t[]){1, 2, 3, 4, 5}, 5}, {(int32_t[]){9}, 1}, {(int32_t[]){7, 7, 8}, 3}};

    wk_state *state = open_state(3);
    wk_generation *together = wk_generate(state, NULL, prompts, 3, options);
    assert_non_null(together);
    wk_state_free(state);

    for (size_t i = 0; i < 3; i++) {
        state = open_state(1);
        wk_generation *alone = wk_generate(state, NULL, &prompts[i], 1, options);
        assert_memory_equal(wk_generation_tokens(alone, 0, NULL), wk_generation_tokens(together, i, NULL),
                            NEW * sizeof(int32_t));
        wk_generation_free(alone);
        wk_state_free(state);
    }
    wk_generation_free(together);
}

static void each_prompt_may_have_its_own_seed(void **unused) {
    (void)unused;
    enum { NEW = 40 };
    write_model(random_weights(), "");
    const uint64_t seeds[] = {11, 12};
    const wk_prompt prompts[] = {{(int32_t[]){9}, 1}, {(int32_t[]){9}, 1}};
    wk_sampler_options sampling = {.size = sizeof sampling, .temperature = 2};
    wk_generate_options options = {.size = sizeof options, .max_tokens = NEW, .sampling = &sampling, .seeds = seeds};

    wk_state *state = open_state(2);
    wk_generation *together = wk_generate(state, NULL, prompts, 2, &options);
    assert_non_null(together);
    assert_memory_not_equal(wk_generation_tokens(together, 0, NULL), wk_generation_tokens(together, 1, NULL),
                            NEW * sizeof(int32_t));

    options.seeds = NULL;
    for (size_t i = 0; i < 2; i++) {
        sampling.seed = seeds[i];
        wk_generation *alone = wk_generate(state, NULL, prompts, 1, &options);
        assert_memory_equal(wk_generation_tokens(alone, 0, NULL), wk_generation_tokens(together, i, NULL),
                            NEW * sizeof(int32_t));
        wk_generation_free(alone);
    }
    wk_generation_free(together);
    wk_state_free(state);
}

static void assert_feeds(wk_state *state, const int32_t *tokens, size_t count, int64_t expected) {
    wk_generation *generation =
        generate_from(state, NULL, tokens, count, WK_OPTIONS(wk_generate_options, .max_tokens = 3));
    assert_int_equal(wk_generation_tokens_fed(generation, WK_PHASE_PREFILL), expected);
    assert_int_equal(wk_generation_tokens(generation, 0, NULL)[0], tokens[count - 1] + 1);
    wk_generation_free(generation);
}

static void a_shared_start_is_not_fed_again(void **unused) {
    (void)unused;
    write_model(counting_weights(), "");
    wk_state *state = open_state(1);

    assert_feeds(state, (int32_t[]){9, 1}, 2, 2);
    assert_feeds(state, (int32_t[]){9, 1, 2, 3, 4, 20}, 6, 2);
    assert_feeds(state, (int32_t[]){9, 1, 2}, 3, 1);
    assert_feeds(state, (int32_t[]){8, 1, 2}, 3, 3);
    wk_state_free(state);
}

static void unusable_prompts_and_logits_are_errors(void **unused) {
    (void)unused;
    tiny_weights *weights = counting_weights();
    weights->embeddings[(ptrdiff_t)5 * WIDTH] = NAN;
    write_model(weights, "");
    wk_state *state = open_state(2);
    static const int32_t all_a[CONTEXT];

    assert_null(generate_from(state, NULL, all_a, 0, NULL));
    assert_error(WK_INVALID, "the prompt is empty");
    assert_null(wk_generate(state, NULL, (wk_prompt[]){{all_a, 1}, {all_a, CONTEXT}}, 2, NULL));
    assert_error(WK_INVALID, "prompts[1]: the prompt has 700 tokens");
    assert_null(wk_generate(state, NULL, (wk_prompt[]){{all_a, 1}, {all_a, 1}, {all_a, 1}}, 3, NULL));
    assert_error(WK_INVALID, "3 prompts");

    // The second prompt meets the NaN in a step, while the first is still sound.
    assert_null(wk_generate(state, NULL, (wk_prompt[]){{(int32_t[]){10}, 1}, {all_a, 1}}, 2,
                            WK_OPTIONS(wk_generate_options, .max_tokens = 8)));
    assert_error(WK_INVALID, "NaN");
    wk_state_free(state);
}

static void text_from_text(void **unused) {
    (void)unused;
    write_model(counting_weights(), "\"eos_token_id\": 29,");
    wk_model *model = try_model(NULL);
    wk_tokenizer *tokenizer = open_tokenizer();

    char *text = wk_generate_text(model, tokenizer, "stuv", NULL);
    assert_string_equal(text, "wxyzé!");
    assert_null(wk_generate_text(model, tokenizer, "", NULL));
    assert_error(WK_INVALID, "empty");

    wk_free(text);
    wk_tokenizer_close(tokenizer);
    wk_model_close(model);
}

static void a_reply_ends_as_the_format_does_and_joins_the_chat(void **unused) {
    (void)unused;
    write_model(counting_weights(), "");
    write_chat_template();
    wk_state *state = open_state(1);
    wk_tokenizer *tokenizer = open_tokenizer();
    wk_source *source = wk_source_open(TINY, NULL);
    wk_chat *chat = wk_chat_open(source);

    for (int turn = 0; turn < 2; turn++) {
        assert_int_equal(wk_chat_add(chat, "user", "hi", 2), WK_OK);
        wk_generation *reply = wk_generate_reply(state, tokenizer, chat, NULL, NULL);
        assert_result(reply, 0, "yzé!", 6, WK_FINISH_END_TOKEN);
        assert_int_equal(wk_generation_tokens_fed(reply, WK_PHASE_PREFILL), turn ? 6 : 5);
        wk_generation_free(reply);
    }

    char *text = wk_chat_render(chat, WK_OPTIONS(wk_chat_options, .no_generation_prompt = true), NULL);
    assert_string_equal(text, "uhi<1>xyzé!<1>uhi<1>xyzé!<1>");

    wk_free(text);
    wk_chat_close(chat);
    wk_source_close(source);
    wk_tokenizer_close(tokenizer);
    wk_state_free(state);
}

static void only_a_continuation_keeps_its_first_space(void **unused) {
    (void)unused;
    write_model(counting_weights(), "");
    write_chat_template();

    // As Llama 2's and Mistral's do, this tokenizer drops the space at the start of a text.
    write_text(TINY "/tokenizer.json",
               "{\"decoder\": {\"type\": \"Sequence\", \"decoders\": [{\"type\": \"Fuse\"},"
               " {\"type\": \"Strip\", \"content\": \" \", \"start\": 1, \"stop\": 0}]},"
               " \"model\": {\"type\": \"BPE\", \"merges\": [], \"vocab\": {\"x\": 0, \" one\": 1, \" two\": 2}}}");
    wk_model *model = try_model(NULL);
    wk_state *state = wk_state_new(model, NULL);
    wk_tokenizer *tokenizer = open_tokenizer();
    wk_source *source = wk_source_open(TINY, NULL);
    wk_chat *chat = wk_chat_open(source);
    const wk_generate_options *options = WK_OPTIONS(wk_generate_options, .max_tokens = 2);

    char *text = wk_generate_text(model, tokenizer, "x", options);
    assert_string_equal(text, " one two");

    assert_int_equal(wk_chat_add(chat, "user", "x", 1), WK_OK);
    wk_generation *reply = wk_generate_reply(state, tokenizer, chat, NULL, options);
    assert_result(reply, 0, "one two", 2, WK_FINISH_MAX_TOKENS);

    wk_generation_free(reply);
    wk_free(text);
    wk_chat_close(chat);
    wk_source_close(source);
    wk_tokenizer_close(tokenizer);
    wk_state_free(state);
    wk_model_close(model);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        SCRATCH_TEST(every_kind_of_end_token_stops_it),
        SCRATCH_TEST(the_callback_gets_whole_characters_and_may_stop),
        SCRATCH_TEST(each_prompt_of_a_batch_ends_for_its_own_reason),
        SCRATCH_TEST(greedy_tokens_follow_the_reference),
        SCRATCH_TEST(a_sampled_batch_equals_each_prompt_alone),
        SCRATCH_TEST(each_prompt_may_have_its_own_seed),
        SCRATCH_TEST(a_shared_start_is_not_fed_again),
        SCRATCH_TEST(unusable_prompts_and_logits_are_errors),
        SCRATCH_TEST(text_from_text),
        SCRATCH_TEST(a_reply_ends_as_the_format_does_and_joins_the_chat),
        SCRATCH_TEST(only_a_continuation_keeps_its_first_space),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
