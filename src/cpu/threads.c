// The thread pool. Threads claim shrinking shares of a job from one counter, and the caller works too. Nobody waits
// for a thread that has claimed nothing, so a worker that is asleep, has lost its core or never started costs no time.
#include "cpu/threads.h"

#include <pthread.h>
#include <signal.h>
#include <stdatomic.h>
#include <time.h>

#include "core/limits.h"
#include "cpu/scratch.h"

enum {
    MAX_THREADS = 1024,
    CACHE_LINE = 128,
    SHARE_CYCLES = 4000, // a smaller share costs more to hand over than to do
    SPIN_NANOSECONDS = 300000,
    PAUSES_PER_CHECK = 64,
};

static struct {
    // Whoever lowers `unclaimed` may read the job, which cannot end before that share is done.
    _Alignas(CACHE_LINE) _Atomic int64_t unclaimed;
    _Atomic int64_t least_share;
    _Atomic int64_t shares;
    wk_task *task;
    const void *job;
    int64_t count;
    atomic_bool stopping;

    _Alignas(CACHE_LINE) _Atomic int64_t unfinished;
    atomic_bool failed;

    // The thread that sets `taken` owns the job and the list of workers.
    _Alignas(CACHE_LINE) atomic_bool taken;
    int sized_for;
    int worker_count;
    pthread_t workers[MAX_THREADS];
} pool;

// Where threads sleep until a condition holds.
typedef struct gate {
    pthread_mutex_t lock;
    pthread_cond_t opened;
    atomic_int sleepers;
} gate;

static gate work_gate = {PTHREAD_MUTEX_INITIALIZER, PTHREAD_COND_INITIALIZER, 0};
static gate finish_gate = {PTHREAD_MUTEX_INITIALIZER, PTHREAD_COND_INITIALIZER, 0};

static atomic_int thread_count;

wk_status wk_set_num_threads(int count) {
    if (count < 0 || count > MAX_THREADS)
        return wk_fail(WK_INVALID, "wk_set_num_threads: %d is not from 1 to %d, or 0 for the default", count,
                       MAX_THREADS);

    if (count == 0) count = wk_usable_cores();
    thread_count = count < MAX_THREADS ? count : MAX_THREADS;
    return WK_OK;
}

int wk_get_num_threads(void) {
    if (thread_count == 0) {
        const int cores = wk_usable_cores();
        int unset = 0;
        atomic_compare_exchange_strong(&thread_count, &unset, cores < MAX_THREADS ? cores : MAX_THREADS);
    }
    return thread_count;
}

static int64_t nanoseconds(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (int64_t)now.tv_sec * 1000000000 + now.tv_nsec;
}

static void pause_briefly(void) {
#if defined(__x86_64__)
    __builtin_ia32_pause();
#elif defined(__aarch64__)
    __asm__ volatile("isb");
#endif
}

static bool spin_until(bool (*ready)(void)) {
    int64_t deadline = 0;
    for (;;) {
        for (int i = 0; i < PAUSES_PER_CHECK; i++) {
            if (ready()) return true;
            pause_briefly();
        }

        const int64_t now = nanoseconds();
        if (!deadline) deadline = now + SPIN_NANOSECONDS;
        if (now >= deadline) return false;
    }
}

static void wait_until(gate *at, bool (*ready)(void)) {
    if (spin_until(ready)) return;

    // One sleep only: a worker that wakes too late for a job should spin for the next, which is usually close behind.
    pthread_mutex_lock(&at->lock);
    at->sleepers++;
    if (!ready()) pthread_cond_wait(&at->opened, &at->lock);
    pthread_mutex_unlock(&at->lock);
}

static void wake(gate *at) {
    if (at->sleepers == 0) return;

    pthread_mutex_lock(&at->lock);
    at->sleepers = 0;
    pthread_mutex_unlock(&at->lock);
    pthread_cond_broadcast(&at->opened);
}

static bool has_work(void) {
    return pool.unclaimed > 0 || pool.stopping;
}

static bool is_finished(void) {
    return pool.unfinished == 0;
}

static void work_on_job(void) {
    int64_t done = 0;
    int64_t left = pool.unclaimed;
    while (left > 0) {
        int64_t share = left / pool.shares;
        if (share < pool.least_share) share = pool.least_share;
        if (share > left) share = left;
        if (!atomic_compare_exchange_weak(&pool.unclaimed, &left, left - share)) continue;

        const int64_t begin = pool.count - left;
        if (!pool.task(pool.job, begin, begin + share)) pool.failed = true;
        done += share;
        left = pool.unclaimed;
    }

    if (done && atomic_fetch_sub(&pool.unfinished, done) == done) wake(&finish_gate);
}

static void *run_worker(void *unused) {
    while (!pool.stopping) {
        wait_until(&work_gate, has_work);
        work_on_job();
    }
    return unused;
}

// A forked child has none of the workers, and its locks may have been copied while held.
static void reset_after_fork(void) {
    gate *const gates[] = {&work_gate, &finish_gate};
    for (int i = 0; i < 2; i++) {
        pthread_mutex_init(&gates[i]->lock, NULL);
        pthread_cond_init(&gates[i]->opened, NULL);
        gates[i]->sleepers = 0;
    }

    pool.unclaimed = 0;
    pool.stopping = false;
    pool.taken = false;
    pool.sized_for = 0;
    pool.worker_count = 0;
}

static void watch_for_forks(void) {
    pthread_atfork(NULL, NULL, reset_after_fork);
}

static void stop_workers(void) {
    pool.stopping = true;
    wake(&work_gate);
    while (pool.worker_count > 0) pthread_join(pool.workers[--pool.worker_count], NULL);
    pool.stopping = false;
}

// Starts as many of the workers as the system allows.
static void resize(int threads) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, watch_for_forks);
    stop_workers();

    // Workers inherit this mask, which leaves the program's signals to its own threads. Faults stay deliverable.
    sigset_t blocked;
    sigset_t previous;
    sigfillset(&blocked);
    sigdelset(&blocked, SIGBUS);
    sigdelset(&blocked, SIGSEGV);
    pthread_sigmask(SIG_BLOCK, &blocked, &previous);

    while (pool.worker_count < threads - 1 &&
           pthread_create(&pool.workers[pool.worker_count], NULL, run_worker, NULL) == 0)
        pool.worker_count++;

    pthread_sigmask(SIG_SETMASK, &previous, NULL);
    pool.sized_for = threads;
}

static bool share_out(wk_task *task, const void *job, int64_t count, int64_t least_share) {
    pool.task = task;
    pool.job = job;
    pool.count = count;
    atomic_store_explicit(&pool.least_share, least_share, memory_order_relaxed);
    atomic_store_explicit(&pool.shares, 2 * (int64_t)(pool.worker_count + 1), memory_order_relaxed);
    atomic_store_explicit(&pool.failed, false, memory_order_relaxed);
    atomic_store_explicit(&pool.unfinished, count, memory_order_relaxed);
    pool.unclaimed = count;
    wake(&work_gate);

    work_on_job();
    while (!is_finished()) wait_until(&finish_gate, is_finished);
    return !pool.failed;
}

wk_status wk_parallel(wk_task *task, const void *job, int64_t count, int64_t item_cycles) {
    const int64_t least_share = SHARE_CYCLES / (item_cycles + 1) + 1;
    const int threads = wk_get_num_threads();

    bool succeeded;
    if (threads == 1 || count < 2 * least_share || pool.taken || atomic_exchange(&pool.taken, true)) {
        succeeded = task(job, 0, count);
    } else {
        if (pool.sized_for != threads) resize(threads);
        succeeded = share_out(task, job, count, least_share);
        pool.taken = false;
    }
    return succeeded ? WK_OK : wk_fail_scratch();
}
