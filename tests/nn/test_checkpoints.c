// Checkpoints: resuming to the same bits, refusing what does not fit, and reading each version of the format.
#include <signal.h>
#include <spawn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#include <wick/wick.h>

#include "hub/scratch.h"
#include "small_run.h"
#include "support/expect.h"

enum { WIDTH = 3, STEPS = 60, KILLS = 12, LONGEST_LIFE_MICROSECONDS = 1500 };

extern char **environ; // NOLINT(readability-redundant-declaration): macOS declares it nowhere.
static char *program;

static int64_t steps_of(const small_run *run) {
    int64_t steps = -1;
    wk_read(wk_optimizer_steps(run->optimizer), &steps, sizeof steps);
    return steps;
}

static void take_steps(const small_run *run, int count) {
    for (int step = 0; step < count; step++) expect_ok(step_run(run));
}

static bool same_bits(wk_tensor *a, wk_tensor *b) {
    const size_t bytes = wk_dtype_bytes(wk_dtype_of(a), wk_numel(a));
    char *both = scratch(2, bytes);
    return wk_read(a, both, bytes) == WK_OK && wk_read(b, both + bytes, bytes) == WK_OK &&
           memcmp(both, both + bytes, bytes) == 0;
}

static void expect_same_tensors(const wk_module *got, const wk_module *wanted) {
    assert_true(wk_module_count(wanted) > 0);
    for (int64_t i = 0; i < wk_module_count(wanted); i++) {
        const char *name = wk_module_name(wanted, i);
        if (!same_bits(wk_module_get(got, name), wk_module_get(wanted, name))) fail_case("%s differs", name);
    }
}

static void expect_same_run(const small_run *got, const small_run *wanted) {
    expect_same_tensors(got->module, wanted->module);
    expect_same_tensors(wk_optimizer_state(got->optimizer), wk_optimizer_state(wanted->optimizer));
    if (!same_bits(wk_module_generator(got->module), wk_module_generator(wanted->module)))
        fail_case("the generators differ");
}

// The child saves after every step, and writes a byte each time that it has.
static int train_as_child(void) {
    const wk_scope scope = wk_scope_begin();
    const small_run run = begin_run(device, 0, WIDTH);
    wk_status status = wk_load_checkpoint("run.safetensors", run.module, run.optimizer, NULL);
    if (status == WK_NOT_FOUND) status = WK_OK;

    while (status == WK_OK && steps_of(&run) < STEPS) {
        status = step_run(&run);
        if (status == WK_OK) status = wk_save_checkpoint("run.safetensors", run.module, run.optimizer, NULL);
        if (status == WK_OK && write(STDOUT_FILENO, "", 1) != 1) status = WK_IO;
    }
    if (status != WK_OK) fprintf(stderr, "%s\n", wk_last_error());
    end_run(&run);
    wk_scope_end(scope);
    return status != WK_OK;
}

// Gives a child so long after its first step, or if negative all the time that it needs. True if it was killed.
static bool run_child(int64_t microseconds) {
    int ends[2];
    assert_int_equal(pipe(ends), 0);
    posix_spawn_file_actions_t actions;
    posix_spawn_file_actions_init(&actions);
    posix_spawn_file_actions_adddup2(&actions, ends[1], STDOUT_FILENO);

    pid_t child;
    assert_int_equal(posix_spawn(&child, program, &actions, NULL, (char *[]){program, "child", NULL}, environ), 0);
    posix_spawn_file_actions_destroy(&actions);
    close(ends[1]);

    for (char byte = 1; byte != 0 && read(ends[0], &byte, 1) == 1;) continue;
    if (microseconds >= 0) {
        usleep((useconds_t)microseconds);
        kill(child, SIGKILL);
    }

    int status;
    assert_int_equal(waitpid(child, &status, 0), child);
    close(ends[0]);
    assert_true(WIFSIGNALED(status) ? WTERMSIG(status) == SIGKILL : WEXITSTATUS(status) == 0);
    return WIFSIGNALED(status);
}

static void a_killed_run_resumes_to_the_same_bits(void) {
    int killed = 0;
    for (int i = 0; i < KILLS; i++) killed += run_child(random_below(LONGEST_LIFE_MICROSECONDS));
    assert_true(killed > 0);
    run_child(-1);

    const small_run unbroken = begin_run(device, 0, WIDTH);
    const small_run resumed = begin_run(device, 1, WIDTH);
    take_steps(&unbroken, STEPS);
    expect_ok(wk_load_checkpoint("run.safetensors", resumed.module, resumed.optimizer, NULL));
    expect_same_run(&resumed, &unbroken);

    // Some steps overflowed, and most did not.
    int64_t updates = 0;
    expect_ok(
        wk_read(wk_module_get(wk_optimizer_state(resumed.optimizer), "last.bias.step"), &updates, sizeof updates));
    assert_in_range(updates, STEPS / 2, STEPS - 1);
    end_run(&unbroken);
    end_run(&resumed);
}

static void a_graph_resumes_from_a_later_load(void) {
    const small_run saved = begin_run(device, 0, WIDTH);
    const small_run loaded = begin_run(device, 1, WIDTH);
    expect_ok(wk_optimizer_set(saved.optimizer, "last.*", WK_SETTING_LEARNING_RATE, 0.5));
    take_steps(&saved, 4);
    expect_ok(wk_save_checkpoint("graph.safetensors", saved.module, saved.optimizer, NULL));
    take_steps(&saved, 3);

    expect_ok(wk_capture_begin(device));
    take_steps(&loaded, 1);
    wk_graph *graph = wk_capture_end();
    expect_ok(wk_graph_run(graph));
    expect_ok(wk_load_checkpoint("graph.safetensors", loaded.module, loaded.optimizer, NULL));
    for (int step = 0; step < 3; step++) expect_ok(wk_graph_run(graph));
    expect_same_run(&loaded, &saved);

    wk_graph_free(graph);
    end_run(&saved);
    end_run(&loaded);
}

static wk_module *extra_with(const char *name, wk_tensor *tensor) {
    wk_module *extra = wk_module_new(cpu, NULL);
    wk_module_add_buffer(extra, name, tensor);
    return extra;
}

static void expect_refusal(const char *path, wk_optimizer *other, wk_module *extra, wk_status status,
                           const char *words) {
    const small_run run = begin_run(device, 1, WIDTH);
    const small_run untouched = begin_run(device, 1, WIDTH);
    const wk_checkpoint_options *options = WK_OPTIONS(wk_checkpoint_options, .extra = extra);
    expect_status(wk_load_checkpoint(path, run.module, other ? other : run.optimizer, options), status, words);
    expect_same_run(&run, &untouched);

    wk_optimizer_free(other);
    wk_module_free(extra);
    end_run(&run);
    end_run(&untouched);
}

static void a_file_that_does_not_fit_changes_nothing(void) {
    const char *good = "good.safetensors";
    const small_run run = begin_run(device, 0, WIDTH);
    const small_run wider = begin_run(device, 0, WIDTH + 1);
    wk_tensor *place = wk_zeros(cpu, WK_I64, WK_SHAPE());
    wk_module *extra = extra_with("place", place);
    take_steps(&run, 2);
    expect_ok(wk_save_checkpoint(good, run.module, run.optimizer, WK_OPTIONS(wk_checkpoint_options, .extra = extra)));
    wk_module_free(extra);

    expect_refusal(good, NULL, extra_with("place", wk_zeros(cpu, WK_I32, WK_SHAPE())), WK_INVALID,
                   "'extra.place' as i64 [], and it is needed as i32 []");
    expect_refusal(good, NULL, extra_with("epoch", place), WK_INVALID, "no tensor 'extra.epoch'");
    expect_refusal(good, wk_optimizer_new(run.module, WK_SGD, NULL), NULL, WK_INVALID,
                   "exp_avg', for which there is no place");
    expect_refusal("absent.safetensors", NULL, NULL, WK_NOT_FOUND, "absent.safetensors");

    expect_ok(wk_save_checkpoint("wider.safetensors", wider.module, wider.optimizer, NULL));
    expect_refusal("wider.safetensors", NULL, NULL, WK_INVALID, "'model.first.weight' as f16 [4, 2]");
    expect_ok(wk_save_module("weights.safetensors", run.module));
    expect_refusal("weights.safetensors", NULL, NULL, WK_INVALID, "is not a checkpoint");

    const char *key = "wick_checkpoint";
    const char *version = "2";
    expect_ok(
        wk_save("later.safetensors", &key, &place, 1,
                WK_OPTIONS(wk_save_options, .metadata_count = 1, .metadata_keys = &key, .metadata_values = &version)));
    expect_refusal("later.safetensors", NULL, NULL, WK_UNSUPPORTED, "of version 2");

    assert_int_equal(truncate(good, file_size(good) - 1), 0);
    expect_refusal(good, NULL, NULL, WK_CORRUPT, good);
    end_run(&run);
    end_run(&wider);
}

static void frozen_and_tied_tensors(void) {
    wk_module *module = wk_module_new(device, NULL);
    wk_tensor *table =
        wk_module_add_parameter(module, "table", wk_transpose(wk_ones(device, WK_BF16, WK_SHAPE(2, 2)), 0, 1));
    wk_module_add_parameter(module, "head", table);

    wk_tensor *stored = wk_from_data(cpu, WK_F32, WK_SHAPE(2, 2), (float[]){1, 2, 3, 4});
    expect_ok(wk_save("tied.safetensors", (const char *[]){"head"}, &stored, 1, NULL));
    expect_ok(wk_load_module("tied.safetensors", module));
    EXPECT_VALUES(wk_detach(table), WK_BF16, WK_SHAPE(2, 2), 1, 2, 3, 4);

    const wk_checkpoint_options *options = WK_OPTIONS(wk_checkpoint_options, .skip_frozen = true);
    wk_lora_layer(module, "head", table, NULL, 1, NULL);
    expect_ok(wk_module_set_requires_grad(module, "table", false));
    expect_ok(wk_save_checkpoint("adapter.safetensors", module, NULL, options));
    expect_ok(wk_load_checkpoint("adapter.safetensors", module, NULL, options));
    expect_status(wk_load_checkpoint("adapter.safetensors", module, NULL, NULL), WK_INVALID, "no tensor 'model.table'");
    wk_module_free(module);
}

// The file never changes. It holds a weight of [1, 2] in bf16 after one step of AdamW, at half of a rate of 0.5, with a
// gradient of [4, -8] under a loss scale of 2.
static void version_1_opens(void) {
    wk_module *module = wk_module_new(device, NULL);
    wk_tensor *weight = wk_module_add_parameter(module, "layer.weight", wk_zeros(device, WK_BF16, WK_SHAPE(2)));
    wk_optimizer *optimizer = wk_optimizer_new(module, WK_ADAMW, WK_OPTIONS(wk_optimizer_options, .loss_scale = 1));
    wk_module *extra = extra_with("place", wk_zeros(cpu, WK_I64, WK_SHAPE()));
    const char *path = FIXTURES "/checkpoint-1.safetensors";
    expect_ok(wk_load_checkpoint(path, module, optimizer, WK_OPTIONS(wk_checkpoint_options, .extra = extra)));

    const wk_module *state = wk_optimizer_state(optimizer);
    EXPECT_VALUES(wk_detach(weight), WK_BF16, WK_SHAPE(2), 0.75, 2.25);
    EXPECT_VALUES(wk_module_get(state, "layer.weight.master"), WK_F32, WK_SHAPE(2), 0.75, 2.25);
    EXPECT_VALUES(wk_module_get(state, "layer.weight.exp_avg"), WK_F32, WK_SHAPE(2), 1, -2);
    EXPECT_VALUES(wk_module_get(state, "layer.weight.exp_avg_sq"), WK_F32, WK_SHAPE(2), 1, 4);
    EXPECT_VALUES(wk_module_get(state, "loss_scale"), WK_F32, WK_SHAPE(2), 2, 1);
    EXPECT_VALUES(wk_module_generator(module), WK_I64, WK_SHAPE(2), 7, 0);
    EXPECT_VALUES(wk_module_get(extra, "place"), WK_I64, WK_SHAPE(), 42);

    // With the same gradient again, Adam moves by the rate, whose warm-up has ended.
    expect_ok(wk_set_grad(weight, VECTOR(WK_BF16, 4, -8)->tensor));
    expect_ok(wk_optimizer_step(optimizer, NULL));
    EXPECT_VALUES(wk_detach(weight), WK_BF16, WK_SHAPE(2), 0.25, 2.75);
    expect_ok(wk_load_module(path, module));
    EXPECT_VALUES(wk_detach(weight), WK_BF16, WK_SHAPE(2), 0.75, 2.25);

    wk_weights *file = wk_weights_open(path);
    assert_string_equal(wk_weights_metadata(file, "notes"), "one step");
    wk_weights_close(file);
    wk_module_free(extra);
    wk_optimizer_free(optimizer);
    wk_module_free(module);
}

int main(int argc, char **argv) {
    const struct CMUnitTest tests[] = {
        TEST(a_killed_run_resumes_to_the_same_bits),
        TEST(a_graph_resumes_from_a_later_load),
        TEST(a_file_that_does_not_fit_changes_nothing),
        TEST(frozen_and_tied_tensors),
        TEST(version_1_opens),
    };
    int status = open_devices();
    if (status || argc > 1) return status ? status : train_as_child();

    program = realpath(argv[0], NULL);
    status = cmocka_run_group_tests(tests, enter_scratch, leave_scratch);
    free(program);
    return status;
}
