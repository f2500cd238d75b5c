// A forked child goes on using the CPU, whatever the parent's other threads were doing, and is refused a GPU.
#include <pthread.h>
#include <sched.h>
#include <stdatomic.h>
#include <stdio.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#include "hub/mock_hub.h"
#include "threads/jobs.h"

enum { THREADS = 3, FORKS = 30, SECONDS_TO_HANG = 60 };

static shared all;
static uint64_t expected[JOBS];
static atomic_bool stopping;

static void assert_in_child(bool (*check)(void *context), void *context) {
    fflush(NULL);
    const pid_t child = fork();
    if (child == 0) {
        alarm(SECONDS_TO_HANG);
        const bool holds = check(context);
        if (!holds) fprintf(stderr, "the child's last error: %s\n", wk_last_error());
        _exit(!holds);
    }

    int status;
    assert_int_equal(waitpid(child, &status, 0), child);
    if (WIFSIGNALED(status)) fail_msg("the child ended with: %s", strsignal(WTERMSIG(status)));
    assert_int_equal(WEXITSTATUS(status), 0);
}

static void *work_until_stopped(void *first) {
    for (int job = *(int *)first; !stopping; job++)
        if (run_job(&all, job % JOBS, 0) != expected[job % JOBS]) return NULL;
    return first;
}

static bool does_every_job(void *unused) {
    (void)unused;
    for (int job = 0; job < JOBS; job++)
        if (run_job(&all, job, 0) != expected[job]) return false;
    return true;
}

static bool forks_again(void *unused) {
    if (!does_every_job(unused)) return false;

    const pid_t child = fork();
    if (child == 0) _exit(!does_every_job(unused));
    int status;
    return waitpid(child, &status, 0) == child && status == 0;
}

static bool must_open_the_archive_again(void *unused) {
    (void)unused;
    return wk_check(wk_weights_get(all.archive, "first")) == WK_INVALID && strstr(wk_last_error(), "open it again");
}

static void open_and_use(void) {
    assert_int_equal(wk_set_num_threads(2), WK_OK);
    open_shared(&all, wk_device_open("cpu"));
    assert_in_child(must_open_the_archive_again, NULL);
    wk_weights_close(all.archive);
    all.archive = NULL;

    for (int job = 0; job < JOBS; job++) assert_int_not_equal(expected[job] = run_job(&all, job, 0), 0);
}

static void a_child_and_its_child_get_the_same_results(void **unused) {
    (void)unused;
    open_and_use();
    assert_in_child(forks_again, NULL);
    close_shared(&all);
}

static void a_child_of_busy_threads_gets_the_same_results(void **unused) {
    (void)unused;
    if (IS_SANITIZED) {
        print_message("Skipped: a sanitizer's own allocator may be copied while it is locked\n");
        skip();
    }

    open_and_use();
    pthread_t threads[THREADS];
    int firsts[THREADS];
    for (int i = 0; i < THREADS; i++) {
        firsts[i] = 4 * i;
        assert_int_equal(pthread_create(&threads[i], NULL, work_until_stopped, &firsts[i]), 0);
    }
    for (int i = 0; i < FORKS; i++) assert_in_child(does_every_job, NULL);

    stopping = true;
    for (int i = 0; i < THREADS; i++) {
        void *result;
        assert_int_equal(pthread_join(threads[i], &result), 0);
        assert_non_null(result);
    }
    close_shared(&all);
}

// A callback stops here, with Wick's lock held, on the thread that was started for it.
static _Thread_local bool is_holder;
static atomic_bool holding;

static void hold(void) {
    if (!is_holder) return;

    holding = true;
    while (!stopping) usleep(1000);
}

typedef struct held_use {
    bool (*use)(void *context);
    void *context;
} held_use;

static void *use_and_hold(void *argument) {
    const held_use *given = argument;
    is_holder = true;
    return given->use(given->context) ? argument : NULL;
}

static void fork_while_held(held_use in_parent, bool (*in_child)(void *context)) {
    stopping = holding = false;
    pthread_t thread;
    assert_int_equal(pthread_create(&thread, NULL, use_and_hold, &in_parent), 0);
    while (!holding) sched_yield();
    assert_in_child(in_child, in_parent.context);

    stopping = true;
    void *result;
    assert_int_equal(pthread_join(thread, &result), 0);
    assert_non_null(result);
}

static bool holds_value(wk_tensor *tensor, float wanted) {
    float value = 0;
    return wk_read(tensor, &value, sizeof value) == WK_OK && value == wanted;
}

static wk_status write_seven(void *context, const wk_launch_options *launch) {
    (void)context;
    hold();
    return wk_check(wk_copy_(launch->outputs[0], wk_integer(7)));
}

static bool replays(void *output) {
    return wk_graph_run(all.graph) == WK_OK && holds_value(output, 7);
}

static void a_graph_that_was_running_runs_again(void **unused) {
    (void)unused;
    const wk_scope scope = wk_scope_begin();
    wk_custom_op *op = wk_custom_op_new("seven", WK_OPTIONS(wk_custom_op_options, .cpu = write_seven));
    wk_tensor *output = wk_zeros(wk_device_open("cpu"), WK_F32, WK_SHAPE());
    assert_int_equal(wk_capture_begin(wk_device_of(output)), WK_OK);
    wk_custom_op_run(op, WK_OPTIONS(wk_launch_options, .output_count = 1, .outputs = &output));
    all.graph = wk_capture_end();

    fork_while_held((held_use){replays, output}, replays);
    wk_graph_free(all.graph);
    wk_custom_op_free(op);
    wk_scope_end(scope);
}

static wk_tensor *held_cube(void *context, wk_tensor *const *inputs) {
    (void)context;
    wk_tensor *square = wk_mul(inputs[0], inputs[0]);
    hold();
    return wk_mul(square, inputs[0]);
}

static bool differentiates(void *loss) {
    const wk_scope scope = wk_scope_begin();
    wk_tensor *gradient = NULL;
    wk_gradients(loss, &all.leaf, 1, WK_OPTIONS(wk_backward_options, .retain_graph = true), &gradient);
    const bool right = holds_value(gradient, 12);
    wk_scope_end(scope);
    return right;
}

static void a_checkpoint_that_was_being_recomputed_is_again(void **unused) {
    (void)unused;
    const wk_scope scope = wk_scope_begin();
    all.leaf = wk_requires_grad_(wk_full(wk_device_open("cpu"), WK_F32, WK_SHAPE(), 2), true);
    fork_while_held((held_use){differentiates, wk_recompute(held_cube, NULL, &all.leaf, 1, NULL)}, differentiates);
    wk_scope_end(scope);
}

static bool hold_download(void *context, const char *file, int64_t done, int64_t total) {
    (void)context, (void)file, (void)done, (void)total;
    hold();
    return true;
}

static bool fetches_weights(void *source) {
    const char *path;
    return wk_source_file(source, WEIGHTS, &path) == WK_OK && file_size(path) == WEIGHTS_BYTES;
}

static bool fetches_config(void *source) {
    const char *path;
    const bool fetched = wk_source_file(source, "config.json", &path) == WK_OK && file_size(path) > 0;
    wk_source_close(source);
    return fetched;
}

static void a_source_that_was_downloading_serves_both(void **unused) {
    (void)unused;
    wk_source *source = open_model(WK_OPTIONS(wk_source_options, .progress = hold_download));
    fork_while_held((held_use){fetches_weights, source}, fetches_config);
    assert_file_holds(BLOB, mock.weights, WEIGHTS_BYTES);
    wk_source_close(source);
}

static void a_child_does_not_keep_a_trace_locked(void **unused) {
    (void)unused;
    wk_trace *trace = wk_trace_begin(WK_OPTIONS(wk_trace_options, .path = "trace.json"));
    int ends[2];
    assert_int_equal(pipe(ends), 0);
    const pid_t child = fork();
    if (child == 0) _exit(close(ends[1]) || read(ends[0], &(char){0}, 1));

    wk_trace_free(trace);
    trace = wk_trace_begin(WK_OPTIONS(wk_trace_options, .path = "trace.json"));
    close(ends[0]);
    close(ends[1]);
    assert_int_equal(waitpid(child, NULL, 0), child);
    assert_non_null(trace);
    wk_trace_free(trace);
}

static bool blames_fork(wk_status status) {
    return status == WK_DEVICE && strstr(wk_last_error(), "a GPU does not survive a fork");
}

static bool has_only_the_cpu(void *context) {
    wk_tensor *tensor = context;
    wk_device *gpu = wk_device_of(tensor);
    float value;
    const bool refused = blames_fork(wk_read(tensor, &value, sizeof value)) && blames_fork(wk_check(wk_neg(tensor))) &&
                         blames_fork(wk_check(wk_zeros(gpu, WK_F32, WK_SHAPE(100000)))) &&
                         blames_fork(wk_synchronize(gpu)) && !wk_device_open(wk_device_name(gpu)) &&
                         blames_fork(wk_last_status());

    wk_release(tensor);
    wk_empty_cache(gpu);
    wk_device *best = wk_device_open("auto");
    return refused && best == wk_device_open("cpu") && holds_value(wk_full(best, WK_F32, WK_SHAPE(), 5), 5);
}

static bool uses_the_gpu(void *unused) {
    (void)unused;
    return holds_value(wk_from_data(wk_device_open(test_device_name()), WK_F32, WK_SHAPE(), &(float){3}), 3);
}

static void a_gpu_belongs_to_the_process_that_started_it(void **unused) {
    (void)unused;
    if (strcmp(test_device_name(), "metal") != 0) assert_in_child(uses_the_gpu, NULL); // Apple's needs an exec

    wk_tensor *tensor = wk_from_data(test_device(), WK_F32, WK_SHAPE(), &(float){3});
    assert_in_child(has_only_the_cpu, tensor);
    assert_true(holds_value(tensor, 3));
    wk_release(tensor);
}

int main(void) {
    const struct CMUnitTest on_cpu[] = {
        SCRATCH_TEST(a_child_and_its_child_get_the_same_results),
        SCRATCH_TEST(a_child_of_busy_threads_gets_the_same_results),
        cmocka_unit_test(a_graph_that_was_running_runs_again),
        cmocka_unit_test(a_checkpoint_that_was_being_recomputed_is_again),
        MOCK_TEST(a_source_that_was_downloading_serves_both),
        SCRATCH_TEST(a_child_does_not_keep_a_trace_locked),
    };
    const struct CMUnitTest on_gpu[] = {cmocka_unit_test(a_gpu_belongs_to_the_process_that_started_it)};
    if (strcmp(test_device_name(), "cpu") != 0) return cmocka_run_group_tests(on_gpu, NULL, NULL);
    return cmocka_run_group_tests(on_cpu, NULL, NULL);
}
