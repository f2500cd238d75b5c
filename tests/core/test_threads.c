// Several threads that share a device, tensors and graphs.
#include <pthread.h>
#include <stdio.h>
#include <string.h>

#include "support/expect.h"

enum { THREADS = 4, ROUNDS = 40, WIDTH = 384 };

// The harness belongs to the main thread, so a worker only counts what went wrong.
typedef struct worker {
    wk_tensor *shared;
    wk_graph *graph;
    int number;
    int mistakes;
} worker;

static void run_workers(void *(*body)(void *), worker *workers, int count) {
    pthread_t threads[THREADS];
    for (int i = 0; i < count; i++) {
        workers[i].number = i + 1;
        assert_int_equal(pthread_create(&threads[i], NULL, body, &workers[i]), 0);
    }
    for (int i = 0; i < count; i++) assert_int_equal(pthread_join(threads[i], NULL), 0);
    for (int i = 0; i < count; i++) assert_int_equal(workers[i].mistakes, 0);
}

static void run_on_shared_ones(void *(*body)(void *)) {
    const size_t before = wk_device_memory(device, WK_MEMORY_USED);
    const wk_scope scope = wk_scope_begin();
    wk_tensor *ones = wk_full(device, WK_F32, WK_SHAPE(WIDTH, WIDTH), 1);

    worker workers[THREADS];
    for (int i = 0; i < THREADS; i++) workers[i] = (worker){.shared = ones};
    run_workers(body, workers, THREADS);

    wk_scope_end(scope);
    assert_int_equal(wk_device_memory(device, WK_MEMORY_USED), before);
}

static void expect_all(worker *self, wk_tensor *vector, int value) {
    float got[WIDTH] = {0};
    self->mistakes += wk_read(vector, got, sizeof got) != WK_OK;
    for (int i = 0; i < WIDTH; i++) self->mistakes += got[i] != (float)value;
}

static void *compute(void *argument) {
    worker *self = argument;
    self->mistakes += wk_device_open(wk_device_name(device)) != device;

    for (int round = 0; round < ROUNDS; round++) {
        const wk_scope scope = wk_scope_begin();
        const int value = self->number * 100 + round;
        wk_tensor *x = wk_full(device, WK_F32, WK_SHAPE(round % 2 ? 1 : 20, WIDTH), value);
        wk_tensor *y = wk_linear(x, wk_add(self->shared, self->shared), NULL);
        expect_all(self, wk_select(y, 0, -1), 2 * WIDTH * value);
        expect_all(self, wk_select(self->shared, 1, round), 1);
        wk_scope_end(scope);

        if (self->number == 1 && round % 8 == 0) wk_empty_cache(device);
        if (self->number == 2 && round % 8 == 7)
            self->mistakes += wk_set_num_threads((ROUNDS - 1 - round) / 8) != WK_OK;
    }
    return NULL;
}

static void threads_compute_with_a_shared_tensor(void) {
    run_on_shared_ones(compute);
}

static void *count_references(void *argument) {
    worker *self = argument;
    for (int round = 0; round < 20000; round++) {
        wk_release(wk_retain(self->shared));
        wk_release(wk_transpose(self->shared, 0, 1));
    }
    return NULL;
}

static void references_are_counted_across_threads(void) {
    run_on_shared_ones(count_references);
}

static void *fail_alone(void *argument) {
    worker *self = argument;
    self->mistakes += wk_last_status() != WK_OK || wk_last_error()[0] != '\0';

    char words[32];
    snprintf(words, sizeof words, "axis %d ", 10 + self->number);
    for (int round = 0; round < 2000; round++) {
        wk_release(wk_softmax(self->shared, 10 + self->number));
        self->mistakes += !strstr(wk_last_error(), words);
    }
    return NULL;
}

static void each_thread_has_its_own_last_error(void) {
    wk_fail(WK_IO, "the main thread's");
    run_on_shared_ones(fail_alone);
    assert_string_equal(wk_last_error(), "the main thread's");
}

// Half of the threads capture and replay, while the others run ops at once.
static void *capture_or_compute(void *argument) {
    worker *self = argument;
    if (self->number % 2 == 0) return compute(self);

    for (int round = 0; round < ROUNDS / 4; round++) {
        const wk_scope scope = wk_scope_begin();
        wk_tensor *x = wk_zeros(device, WK_F32, WK_SHAPE(WIDTH));
        wk_capture_begin(device);
        wk_tensor *y = wk_linear(x, self->shared, x);
        wk_graph *graph = wk_capture_end();

        for (int run = 1; run <= 4; run++) {
            wk_copy_(x, wk_full(device, WK_F32, WK_SHAPE(), run * self->number));
            self->mistakes += wk_graph_run(graph) != WK_OK;
            expect_all(self, y, (WIDTH + 1) * run * self->number);
        }
        wk_graph_free(graph);
        wk_scope_end(scope);
    }
    return NULL;
}

static void a_capture_belongs_to_its_thread(void) {
    run_on_shared_ones(capture_or_compute);
}

static void *replay(void *argument) {
    worker *self = argument;
    for (int round = 0; round < ROUNDS; round++) self->mistakes += wk_graph_run(self->graph) != WK_OK;
    return NULL;
}

static void runs_of_one_graph_take_turns(void) {
    wk_tensor *counter = wk_zeros(device, WK_F32, WK_SHAPE());
    expect_ok(wk_capture_begin(device));
    wk_copy_(counter, wk_affine(counter, 1, 1));
    wk_graph *graph = wk_capture_end();

    worker workers[THREADS];
    for (int i = 0; i < THREADS; i++) workers[i] = (worker){.graph = graph};
    run_workers(replay, workers, THREADS);
    wk_graph_free(graph);
    EXPECT_VALUES(counter, WK_F32, WK_SHAPE(), THREADS * ROUNDS);
}

static void *use_too_early(void *argument) {
    worker *self = argument;
    const wk_scope scope = wk_scope_begin();
    float value = 0;
    self->mistakes += wk_check(wk_neg(self->shared)) != WK_INVALID;
    self->mistakes += wk_read(self->shared, &value, sizeof value) != WK_INVALID;
    self->mistakes += !strstr(wk_last_error(), "another thread");
    wk_scope_end(scope);
    return NULL;
}

static void the_result_of_an_open_capture_is_refused_elsewhere(void) {
    expect_ok(wk_capture_begin(device));
    wk_tensor *y = wk_full(device, WK_F32, WK_SHAPE(), 3);
    run_workers(use_too_early, &(worker){.shared = y}, 1);

    wk_graph *graph = wk_capture_end();
    expect_ok(wk_graph_run(graph));
    wk_graph_free(graph);
    EXPECT_VALUES(y, WK_F32, WK_SHAPE(), 3);
}

// Odd workers look up an id that is out of range, and each an id of its own.
static void *look_up(void *argument) {
    worker *self = argument;
    const bool guilty = self->number % 2;
    const int64_t id = guilty ? WIDTH + self->number : self->number;
    char words[32];
    snprintf(words, sizeof words, "id %lld ", (long long)id);

    for (int round = 0; round < ROUNDS; round++) {
        const wk_scope scope = wk_scope_begin();
        float row[WIDTH];
        wk_tensor *found = wk_embedding(wk_from_data(device, WK_I64, WK_SHAPE(), &id), self->shared);
        self->mistakes += wk_read(found, row, sizeof row) != (guilty ? WK_INVALID : WK_OK);
        self->mistakes += guilty && !strstr(wk_last_error(), words);
        wk_scope_end(scope);
    }
    return NULL;
}

static void a_bad_index_is_reported_to_its_own_thread(void) {
    run_on_shared_ones(look_up);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        TEST(threads_compute_with_a_shared_tensor),
        TEST(references_are_counted_across_threads),
        TEST(each_thread_has_its_own_last_error),
        TEST(a_capture_belongs_to_its_thread),
        TEST(a_bad_index_is_reported_to_its_own_thread),
        TEST(runs_of_one_graph_take_turns),
        TEST(the_result_of_an_open_capture_is_refused_elsewhere),
    };
    const int status = open_devices();
    return status ? status : cmocka_run_group_tests(tests, NULL, NULL);
}
