// The thread pool. A job is cut into a portion for each thread, the caller included. A thread claims shrinking shares
// of its own portion, and then of the others'. So it reads one long stretch of memory, and until the end it shares no
// counter. Nobody waits for a thread that has claimed nothing, so a worker that is asleep, has lost its core or never
// started costs no time.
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
    SHARES_OF_REST = 3,  // a claim takes one of these, which leaves the others most of a slow thread's work
    SPIN_NANOSECONDS = 300000,
    PAUSES_PER_CHECK = 64,
};

// Whoever lowers `unclaimed` may read the rest, since the job cannot end before that share is done.
typedef struct portion {
    _Alignas(CACHE_LINE) _Atomic int64_t unclaimed;
    _Atomic int64_t unfinished;
    _Atomic int64_t least_share;
    int64_t end;
    wk_task *task;
    const void *job;
} portion;

static struct {
    portion portions[MAX_THREADS]; // the caller's, then each worker's

    // These seldom change, so every core keeps a copy.
    _Alignas(CACHE_LINE) atomic_int threads;
    atomic_bool stopping;
    atomic_bool failed;

    // The thread that sets `taken` owns the job and the list of workers.
    _Alignas(CACHE_LINE) atomic_bool taken;
    atomic_uint jobs; // so far
    int sized_for;
    int worker_count;
    pthread_t workers[MAX_THREADS];
} pool;

// Where threads sleep until a condition holds.
typedef struct gate {
    _Alignas(CACHE_LINE) pthread_mutex_t lock;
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

typedef bool condition(const portion *part);

static bool spin_until(condition *ready, const portion *part) {
    int64_t deadline = 0;
    for (;;) {
        for (int i = 0; i < PAUSES_PER_CHECK; i++) {
            if (ready(part)) return true;
            pause_briefly();
        }

        const int64_t now = nanoseconds();
        if (!deadline) deadline = now + SPIN_NANOSECONDS;
        if (now >= deadline) return false;
    }
}

// One sleep only: a worker that wakes too late for a job should spin for the next, which is usually close behind.
static void sleep_unless(gate *at, condition *ready, const portion *part) {
    pthread_mutex_lock(&at->lock);
    at->sleepers++;
    if (!ready(part)) pthread_cond_wait(&at->opened, &at->lock);
    pthread_mutex_unlock(&at->lock);
}

static void wake(gate *at) {
    if (at->sleepers == 0) return;

    pthread_mutex_lock(&at->lock);
    at->sleepers = 0;
    pthread_mutex_unlock(&at->lock);
    pthread_cond_broadcast(&at->opened);
}

static bool has_work(const portion *part) {
    return part->unclaimed > 0 || pool.stopping;
}

static bool is_finished(const portion *part) {
    return part->unfinished == 0;
}

static void work_on_portion(portion *part) {
    int64_t done = 0;
    int64_t left = part->unclaimed;
    while (left > 0) {
        const int64_t least_share = part->least_share;
        int64_t share = left / SHARES_OF_REST;
        if (share < least_share) share = left < 2 * least_share ? left : least_share;
        if (!atomic_compare_exchange_weak(&part->unclaimed, &left, left - share)) continue;

        const int64_t begin = part->end - left;
        if (!part->task(part->job, begin, begin + share)) pool.failed = true;
        done += share;
        left = part->unclaimed;
    }

    if (done && atomic_fetch_sub(&part->unfinished, done) == done) wake(&finish_gate);
}

// If a worker's own portion fills again meanwhile, the next job has begun.
static void work_on_job(portion *own) {
    const portion *end = pool.portions + pool.threads;
    portion *part = own;
    do {
        work_on_portion(part);
        part = part + 1 < end ? part + 1 : pool.portions;
    } while (part != own && !has_work(own));
}

// A worker stays awake through jobs that are too small to have a portion for it, since each would wake it again.
static void *run_worker(void *own) {
    unsigned jobs_seen = 0;
    while (!pool.stopping) {
        if (!spin_until(has_work, own)) {
            const unsigned jobs = pool.jobs;
            if (jobs == jobs_seen) sleep_unless(&work_gate, has_work, own);
            jobs_seen = jobs;
        }
        work_on_job(own);
    }
    return NULL;
}

// A forked child has none of the workers, and its locks may have been copied while held.
static void reset_after_fork(void) {
    gate *const gates[] = {&work_gate, &finish_gate};
    for (int i = 0; i < 2; i++) {
        pthread_mutex_init(&gates[i]->lock, NULL);
        pthread_cond_init(&gates[i]->opened, NULL);
        gates[i]->sleepers = 0;
    }

    for (int i = 0; i < pool.threads; i++) pool.portions[i].unclaimed = 0;
    pool.failed = false;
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

    pool.threads = threads;
    while (pool.worker_count < threads - 1 && pthread_create(&pool.workers[pool.worker_count], NULL, run_worker,
                                                             &pool.portions[pool.worker_count + 1]) == 0)
        pool.worker_count++;

    pthread_sigmask(SIG_SETMASK, &previous, NULL);
    pool.sized_for = threads;
}

static bool share_out(wk_task *task, const void *job, int64_t count, int64_t least_share) {
    const int64_t portions = count / least_share < pool.sized_for ? count / least_share : pool.sized_for;
    const int64_t size = count / portions;
    const int64_t larger = count % portions;

    atomic_store_explicit(&pool.jobs, pool.jobs + 1, memory_order_relaxed);
    int64_t end = 0;
    for (int64_t i = 0; i < portions; i++) {
        portion *part = &pool.portions[i];
        const int64_t items = size + (i < larger);
        part->end = end += items;
        part->task = task;
        part->job = job;
        atomic_store_explicit(&part->least_share, least_share, memory_order_relaxed);
        atomic_store_explicit(&part->unfinished, items, memory_order_relaxed);
        atomic_store_explicit(&part->unclaimed, items, memory_order_release);
    }

    // Adding nothing is a fence: a worker that is going to sleep either sees its portion or is seen here.
    work_gate.sleepers += 0;
    wake(&work_gate);

    work_on_job(pool.portions);
    for (const portion *part = pool.portions; part < pool.portions + portions; part++)
        while (!spin_until(is_finished, part)) sleep_unless(&finish_gate, is_finished, part);
    return !pool.failed || !atomic_exchange(&pool.failed, false);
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
