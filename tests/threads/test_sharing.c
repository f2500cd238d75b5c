// Eight threads that share one device and all that may be shared get what one thread gets. `make races` runs this
// under ThreadSanitizer.
#include <pthread.h>
#include <stdatomic.h>
#include <unistd.h>

#include "threads/jobs.h"

enum { THREADS = 8, ROUNDS = 2 };

typedef struct worker {
    const shared *all;
    int number;
    uint64_t results[ROUNDS][JOBS];
} worker;

_Thread_local bool is_worker; // for dawdle.c

// Relaxed, so that meeting orders nothing that the library itself has left unordered.
static void meet(int times) {
    static atomic_int arrivals;
    atomic_fetch_add_explicit(&arrivals, 1, memory_order_relaxed);
    while (atomic_load_explicit(&arrivals, memory_order_relaxed) < times * THREADS) usleep(100);
}

// First all do the same job at once, so that they race for whatever is made on first use. Then each does another.
static void *work(void *argument) {
    worker *self = argument;
    is_worker = true;
    for (int job = 0; job < JOBS; job++) {
        meet(job + 1);
        self->results[0][job] = run_job(self->all, job, self->number);
    }
    for (int step = 0; step < JOBS; step++) {
        const int job = (step + 5 * self->number) % JOBS;
        self->results[1][job] = run_job(self->all, job, self->number);
        if (step == self->number) wk_set_num_threads(2 + step % 3);
    }
    return NULL;
}

static void assert_first_value(wk_tensor *tensor, int expected) {
    const wk_scope scope = wk_scope_begin();
    float value = 0;
    assert_int_equal(wk_read(wk_select(wk_reshape(tensor, WK_SHAPE(-1)), 0, 0), &value, sizeof value), WK_OK);
    assert_true(value == (float)expected);
    wk_scope_end(scope);
}

static void eight_threads_get_what_one_gets(void **unused) {
    (void)unused;
    wk_device *device = test_device();
    assert_int_equal(wk_set_num_threads(3), WK_OK);
    shared all;
    open_shared(&all, device);

    worker workers[THREADS];
    pthread_t threads[THREADS];
    for (int i = 0; i < THREADS; i++) {
        workers[i] = (worker){.all = &all, .number = i};
        assert_int_equal(pthread_create(&threads[i], NULL, work, &workers[i]), 0);
    }
    for (int i = 0; i < THREADS; i++) assert_int_equal(pthread_join(threads[i], NULL), 0);

    wk_tensor *gradient = wk_grad(all.leaf);
    assert_first_value(gradient, THREADS * ROUNDS);
    assert_first_value(all.counter, THREADS * ROUNDS);
    wk_release(gradient);
    close_shared(&all);

    assert_int_equal(wk_set_num_threads(1), WK_OK);
    open_shared(&all, device);
    for (int i = 0; i < THREADS; i++) {
        for (int job = 0; job < JOBS; job++) {
            const uint64_t alone = run_job(&all, job, i);
            if (!alone || workers[i].results[0][job] != alone || workers[i].results[1][job] != alone)
                fail_msg("thread %d differs in the job '%s'", i, job_name(job));
        }
    }
    close_shared(&all);
    assert_int_equal(wk_device_memory(device, WK_MEMORY_USED), 0);
}

int main(void) {
    const struct CMUnitTest tests[] = {SCRATCH_TEST(eight_threads_get_what_one_gets)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
