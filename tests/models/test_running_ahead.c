// wk_generate, in which a GPU runs ahead on its own guesses, against a plain loop of steps and wk_sample.
#include <string.h>

#include "models/tiny_model.h"

enum { PROMPTS = 3, BATCH = PROMPTS + 1, NEW = 7, WIDE_VOCABULARY = 400, CACHE_UNIT = 64 };

typedef struct trial {
    wk_sampler_options sampling;
    size_t stops[PROMPTS]; // after how many new tokens the callback ends each prompt
    bool repeats;
    size_t heard[PROMPTS];
} trial;

static const int32_t start[CACHE_UNIT] = {3, 1, 4, 1, 5, 9, 2, 6};
static const wk_prompt prompts[PROMPTS] = {{start, 5}, {start + 4, 1}, {start + 1, 7}};
static const uint64_t seeds[PROMPTS] = {11, 12, 13};

static bool count_token(void *context, size_t prompt, int32_t token, const char *text, size_t length) {
    (void)token;
    (void)text;
    (void)length;
    trial *run = context;
    return ++run->heard[prompt] < run->stops[prompt];
}

static wk_state *state_of(wk_model *model) {
    wk_state *state = wk_state_new(model, WK_OPTIONS(wk_state_options, .batch = BATCH));
    if (!state) fail_msg("%s", wk_last_error());
    return state;
}

static int32_t sample(wk_sampler *sampler, wk_tensor *logits, const wk_state *state, int64_t sequence) {
    size_t count;
    const int32_t *history = wk_state_tokens(state, sequence, &count);
    int32_t token = WK_NO_TOKEN;
    if (wk_sample(sampler, logits, history, count, &token) != WK_OK) fail_msg("%s", wk_last_error());
    return token;
}

static void decode_plainly(wk_state *state, const trial *run, int32_t tokens[PROMPTS][NEW]) {
    wk_sampler *samplers[PROMPTS];
    for (int64_t i = 0; i < PROMPTS; i++) {
        wk_sampler_options options = run->sampling;
        options.seed = seeds[i];
        samplers[i] = wk_sampler_new(&options);
        wk_tensor *logits =
            wk_state_feed(state, prompts[i].tokens, prompts[i].count, WK_OPTIONS(wk_feed_options, .sequence = i));
        tokens[i][0] = sample(samplers[i], logits, state, i);
    }

    for (size_t made = 1; made < run->stops[0] || made < run->stops[1] || made < run->stops[2]; made++) {
        int32_t fed[BATCH];
        for (int64_t i = 0; i < BATCH; i++)
            fed[i] = i < PROMPTS && made < run->stops[i] ? tokens[i][made - 1] : WK_NO_TOKEN;

        wk_tensor *logits = wk_state_step(state, fed, BATCH);
        for (int64_t i = 0; i < PROMPTS; i++)
            if (fed[i] != WK_NO_TOKEN) tokens[i][made] = sample(samplers[i], wk_select(logits, 0, i), state, i);
    }
    for (int i = 0; i < PROMPTS; i++) wk_sampler_free(samplers[i]);
}

// The next step shows whether the caches agree too.
static void assert_same_states(wk_state *ours, wk_state *plain, int64_t vocabulary) {
    for (int64_t i = 0; i < BATCH; i++) {
        size_t counts[2];
        const int32_t *tokens[] = {wk_state_tokens(ours, i, &counts[0]), wk_state_tokens(plain, i, &counts[1])};
        assert_int_equal(counts[0], counts[1]);
        assert_memory_equal(tokens[0], tokens[1], counts[0] * sizeof(int32_t));
    }

    float logits[2][BATCH * WIDE_VOCABULARY];
    const size_t bytes = (size_t)(BATCH * vocabulary) * sizeof(float);
    assert_int_equal(wk_read(wk_state_step(ours, start, BATCH), logits[0], bytes), WK_OK);
    assert_int_equal(wk_read(wk_state_step(plain, start, BATCH), logits[1], bytes), WK_OK);
    assert_memory_equal(logits[0], logits[1], bytes);
}

// A repeated generation follows one that has left a step unused.
static void assert_as_plain(wk_model *model, trial run) {
    const wk_scope scope = wk_scope_begin();
    run.sampling.size = sizeof run.sampling;
    wk_state *ours = state_of(model);
    wk_state *plain = state_of(model);
    int32_t expected[PROMPTS][NEW];
    decode_plainly(plain, &run, expected);

    for (int call = 0; call <= run.repeats; call++) {
        memset(run.heard, 0, sizeof run.heard);
        for (int64_t i = 0; i < PROMPTS; i++) wk_state_rewind(ours, i, 0);
        wk_generation *generation =
            wk_generate(ours, NULL, prompts, PROMPTS,
                        WK_OPTIONS(wk_generate_options, .max_tokens = NEW, .sampling = &run.sampling, .seeds = seeds,
                                   .ignore_end_tokens = true, .on_token = count_token, .on_token_context = &run));
        if (!generation) fail_msg("%s", wk_last_error());

        int64_t fed = 0;
        for (size_t i = 0; i < PROMPTS; i++) {
            size_t count;
            const int32_t *tokens = wk_generation_tokens(generation, i, &count);
            assert_int_equal(count, run.stops[i]);
            assert_memory_equal(tokens, expected[i], count * sizeof *tokens);
            fed += (int64_t)count - 1;
        }
        assert_int_equal(wk_generation_tokens_fed(generation, WK_PHASE_DECODE), fed);
        wk_generation_free(generation);
    }

    assert_same_states(ours, plain, wk_model_size(model, WK_MODEL_VOCABULARY));
    wk_state_free(plain);
    wk_state_free(ours);
    wk_scope_end(scope);
}

static void each_kind_of_sampling_gives_the_plain_tokens(void **unused) {
    (void)unused;
    write_config("\"vocab_size\": 400,");
    wk_model *model = try_model(WK_OPTIONS(wk_model_options, .random_weights = true));

    assert_as_plain(model, (trial){.stops = {3, 6, 4}, .repeats = true});
    assert_as_plain(model, (trial){.sampling = {.repeat_penalty = 2}, .stops = {NEW, 1, NEW}});
    assert_as_plain(model, (trial){.sampling = {.temperature = 0.1, .top_k = 9, .top_p = 0.8}, .stops = {5, NEW, 3}});
    assert_as_plain(model,
                    (trial){.sampling = {.temperature = 1, .top_k = 5, .repeat_penalty = 1.5, .repeat_last_n = 6},
                            .stops = {6, 6, 2},
                            .repeats = true});
    assert_as_plain(model, (trial){.sampling = {.temperature = 0.3}, .stops = {NEW, 3, 5}});

    // Top-p keeps fewer tokens than a shortlist has, and then more.
    assert_as_plain(model, (trial){.sampling = {.temperature = 0.05, .top_p = 0.8}, .stops = {5, 1, 3}});
    assert_as_plain(model, (trial){.sampling = {.temperature = 5, .top_p = 0.9}, .stops = {1, 4, 1}});
    wk_model_close(model);
}

// All tokens but one tie, so no shortlist is enough, and most guesses are wrong.
static void wrong_guesses_change_nothing(void **unused) {
    (void)unused;
    write_model(counting_weights(), "");
    wk_model *model = try_model(NULL);
    assert_as_plain(model, (trial){.sampling = {.temperature = 100, .top_k = 2}, .stops = {NEW, 4, 6}});
    wk_model_close(model);
}

static void the_last_step_fills_the_context(void **unused) {
    (void)unused;
    write_model(counting_weights(), "\"max_position_embeddings\": 63,");
    wk_state *state = open_state(1);
    wk_generation *generation = wk_generate(state, NULL, &(wk_prompt){start, CACHE_UNIT - 6}, 1, NULL);

    size_t count;
    assert_memory_equal(wk_generation_tokens(generation, 0, &count), ((int32_t[]){1, 2, 3, 4, 5}), 5 * sizeof(int32_t));
    assert_int_equal(count, 5);
    assert_int_equal(wk_generation_finish(generation, 0), WK_FINISH_CONTEXT);
    assert_int_equal(wk_synchronize(test_device()), WK_OK);
    wk_generation_free(generation);
    wk_state_free(state);
}

// On a GPU the layers of a feed run as several graphs.
static void a_feed_of_many_layers_gives_the_eager_logits(void **unused) {
    (void)unused;
    enum { LENGTH = 5 };
    write_config("\"num_hidden_layers\": 5,");
    wk_model *model = try_model(WK_OPTIONS(wk_model_options, .random_weights = true));
    wk_state *state = state_of(model);
    const wk_scope scope = wk_scope_begin();

    float fed[LENGTH * VOCABULARY];
    float eager[LENGTH * VOCABULARY];
    wk_tensor *logits = wk_state_feed(state, start, LENGTH, WK_OPTIONS(wk_feed_options, .all_logits = true));
    assert_int_equal(wk_read(logits, fed, sizeof fed), WK_OK);
    logits = wk_model_logits(model, wk_from_data(test_device(), WK_I32, WK_SHAPE(1, LENGTH), start), NULL);
    assert_int_equal(wk_read(logits, eager, sizeof eager), WK_OK);
    for (int i = 0; i < LENGTH * VOCABULARY; i++) assert_float_equal(fed[i], eager[i], 1e-5F);

    wk_scope_end(scope);
    wk_state_free(state);
    wk_model_close(model);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        SCRATCH_TEST(each_kind_of_sampling_gives_the_plain_tokens),
        SCRATCH_TEST(wrong_guesses_change_nothing),
        SCRATCH_TEST(a_feed_of_many_layers_gives_the_eager_logits),
        SCRATCH_TEST(the_last_step_fills_the_context),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
