// What decoding a Llama costs in Metal's objects and command buffers.
#include <stdio.h>
#include <stdlib.h>

#include <wick/wick.h>

#include "hub/scratch.h"
#include "sim.h"

static wk_state *open_llama(int layers, int vocabulary) {
    FILE *file = fopen("config.json", "w");
    assert_non_null(file);
    fprintf(file,
            "{\"model_type\": \"llama\", \"num_hidden_layers\": %d, \"hidden_size\": 8, \"intermediate_size\": 8, "
            "\"num_attention_heads\": 1, \"vocab_size\": %d, \"max_position_embeddings\": 32}",
            layers, vocabulary);
    assert_int_equal(fclose(file), 0);

    wk_device *device = wk_device_open("metal-sim");
    assert_non_null(device);
    wk_source *source = wk_source_open(".", NULL);
    wk_model *model = wk_model_open(source, WK_OPTIONS(wk_model_options, .device = device, .random_weights = true));
    wk_state *state = wk_state_new(model, NULL);
    if (!state) fail_msg("%s", wk_last_error());
    wk_model_close(model);
    wk_source_close(source);
    return state;
}

// Gives the counters from before the steps.
static wk_sim_counters take_steps(wk_state *state, int count) {
    const wk_sim_counters before = wk_sim_read_counters();
    for (int step = 0; step < count; step++) {
        const wk_scope scope = wk_scope_begin();
        const int32_t token = step % 8;
        float logits[8];
        if (step % 8 == 0) wk_state_rewind(state, 0, 0);
        if (wk_read(wk_state_step(state, &token, 1), logits, sizeof logits) != WK_OK) fail_msg("%s", wk_last_error());
        wk_scope_end(scope);
    }
    return before;
}

static void a_step_of_32_layers_takes_a_few_command_buffers(void **unused) {
    (void)unused;
    wk_state *state = open_llama(32, 8);
    take_steps(state, 2);
    const wk_sim_counters before = take_steps(state, 1);
    assert_in_range(wk_sim_read_counters().command_buffers - before.command_buffers, 1, 3);
    wk_state_free(state);
}

static void ten_thousand_steps_leave_the_counts_flat(void **unused) {
    (void)unused;
    wk_state *state = open_llama(1, 8);
    take_steps(state, 2);
    const wk_sim_counters before = take_steps(state, 10000);
    const wk_sim_counters after = wk_sim_read_counters();
    assert_int_equal(after.live_objects, before.live_objects);
    assert_int_equal(after.buffers_made, before.buffers_made);
    assert_int_equal(after.live_bytes, before.live_bytes);
    wk_state_free(state);
}

enum { NEW_TOKENS = 28 };

typedef struct tally {
    int count;
    int64_t dispatches[NEW_TOKENS]; // that had been encoded when each token came
} tally;

static bool note_dispatches(void *context, size_t prompt, int32_t token, const char *text, size_t length) {
    (void)prompt;
    (void)token;
    (void)text;
    (void)length;
    tally *seen = context;
    seen->dispatches[seen->count++] = wk_sim_read_counters().dispatches;
    return true;
}

static tally generate(wk_state *state, const wk_sampler_options *sampling) {
    tally seen = {0};
    wk_generation_free(
        wk_generate(state, NULL, &(wk_prompt){(int32_t[]){3, 1, 4}, 3}, 1,
                    WK_OPTIONS(wk_generate_options, .max_tokens = NEW_TOKENS, .sampling = sampling,
                               .ignore_end_tokens = true, .on_token = note_dispatches, .on_token_context = &seen)));
    assert_int_equal(seen.count, NEW_TOKENS);
    return seen;
}

// The second token comes after two steps, and each later one after one, unless running ahead starts anew.
static void assert_one_start(tally seen) {
    const int64_t *at = seen.dispatches;
    for (int token = 2; token < NEW_TOKENS - 1; token++)
        assert_in_range(at[token] - at[token - 1], 1, (at[1] - at[0]) * 2 / 3);
}

// Then the last token needs no step.
static bool ends_ahead(tally seen) {
    return seen.dispatches[NEW_TOKENS - 1] == seen.dispatches[NEW_TOKENS - 2];
}

static void generation_stays_a_step_ahead(void **unused) {
    (void)unused;
    const wk_sampler_options *samplings[] = {
        NULL,
        WK_OPTIONS(wk_sampler_options, .temperature = 0.1, .top_k = 9, .top_p = 0.7, .seed = 1),
        WK_OPTIONS(wk_sampler_options, .temperature = 1, .top_k = 5, .repeat_penalty = 1.5, .repeat_last_n = 6),
        WK_OPTIONS(wk_sampler_options, .temperature = 0.1),
        WK_OPTIONS(wk_sampler_options, .temperature = 0.02, .top_p = 0.7),
    };
    wk_state *state = open_llama(1, 300);

    for (size_t i = 0; i < sizeof samplings / sizeof(void *); i++) {
        const tally seen = generate(state, samplings[i]);
        assert_one_start(seen);
        assert_true(ends_ahead(seen));
    }
    wk_state_free(state);
}

// At first top-p keeps a few more tokens than the device looks at, so some guesses are right and some wrong.
static void wrong_guesses_stop_the_running_ahead_for_a_while(void **unused) {
    (void)unused;
    wk_state *state = open_llama(1, 300);
    assert_one_start(generate(state, WK_OPTIONS(wk_sampler_options, .temperature = 100, .top_p = 0.86)));

    const wk_sampler_options *sharp = WK_OPTIONS(wk_sampler_options, .temperature = 0.02, .top_p = 0.7);
    assert_false(ends_ahead(generate(state, sharp)));
    assert_true(ends_ahead(generate(state, sharp)));
    wk_state_free(state);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test_setup_teardown(a_step_of_32_layers_takes_a_few_command_buffers, enter_scratch, leave_scratch),
        cmocka_unit_test_setup_teardown(ten_thousand_steps_leave_the_counts_flat, enter_scratch, leave_scratch),
        cmocka_unit_test_setup_teardown(generation_stays_a_step_ahead, enter_scratch, leave_scratch),
        cmocka_unit_test_setup_teardown(wrong_guesses_stop_the_running_ahead_for_a_while, enter_scratch, leave_scratch),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
