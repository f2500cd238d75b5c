// What decoding a Llama costs in Metal's objects and command buffers.
#include <stdio.h>
#include <stdlib.h>

#include <wick/wick.h>

#include "hub/scratch.h"
#include "sim.h"

static wk_state *open_llama(int layers) {
    FILE *file = fopen("config.json", "w");
    assert_non_null(file);
    fprintf(file,
            "{\"model_type\": \"llama\", \"num_hidden_layers\": %d, \"hidden_size\": 8, \"intermediate_size\": 8, "
            "\"num_attention_heads\": 1, \"vocab_size\": 8, \"max_position_embeddings\": 32}",
            layers);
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
    wk_state *state = open_llama(32);
    take_steps(state, 2);
    const wk_sim_counters before = take_steps(state, 1);
    assert_in_range(wk_sim_read_counters().command_buffers - before.command_buffers, 1, 3);
    wk_state_free(state);
}

static void ten_thousand_steps_leave_the_counts_flat(void **unused) {
    (void)unused;
    wk_state *state = open_llama(1);
    take_steps(state, 2);
    const wk_sim_counters before = take_steps(state, 10000);
    const wk_sim_counters after = wk_sim_read_counters();
    assert_int_equal(after.live_objects, before.live_objects);
    assert_int_equal(after.buffers_made, before.buffers_made);
    assert_int_equal(after.live_bytes, before.live_bytes);
    wk_state_free(state);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test_setup_teardown(a_step_of_32_layers_takes_a_few_command_buffers, enter_scratch, leave_scratch),
        cmocka_unit_test_setup_teardown(ten_thousand_steps_leave_the_counts_flat, enter_scratch, leave_scratch),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
