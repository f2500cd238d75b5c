// A lock that outlives a fork.
//
// A forked child has only the thread that forked, so a lock that another thread held would stay held. This one is made
// anew at its first use in each process. What it guards must be usable at every step of a change, or be put right by
// the thread that hears that the holder was lost. Where neither can be, device.c makes the fork wait for a plain mutex.
#ifndef WICK_CORE_LOCK_H
#define WICK_CORE_LOCK_H

#include <pthread.h>
#include <sched.h>
#include <stdatomic.h>
#include <stdbool.h>

// Starts zeroed.
typedef struct wk_lock {
    pthread_mutex_t mutex;
    atomic_int process; // in which the mutex was made, and minus that while it is being made
} wk_lock;

// 1, and one more after each fork. Only libwick sees it; libwick-models passes getpid() instead.
extern int wk_process_depth;

// True if the lock's holder was lost in a fork.
static inline bool wk_lock_take_in(wk_lock *lock, int process) {
    for (int seen; (seen = atomic_load_explicit(&lock->process, memory_order_acquire)) != process;) {
        if (seen == -process || !atomic_compare_exchange_strong(&lock->process, &seen, -process)) {
            sched_yield();
            continue;
        }

        const bool lost = seen > 0 && pthread_mutex_trylock(&lock->mutex) != 0;
        if (seen > 0 && !lost) pthread_mutex_unlock(&lock->mutex);
        pthread_mutex_init(&lock->mutex, NULL);
        pthread_mutex_lock(&lock->mutex);
        atomic_store_explicit(&lock->process, process, memory_order_release);
        return lost;
    }

    pthread_mutex_lock(&lock->mutex);
    return false;
}

static inline bool wk_lock_take(wk_lock *lock) {
    return wk_lock_take_in(lock, wk_process_depth);
}

static inline void wk_lock_give(wk_lock *lock) {
    pthread_mutex_unlock(&lock->mutex);
}

// For a lock that no other thread sees yet. It spares the first taker a locked instruction.
static inline void wk_lock_prepare(wk_lock *lock) {
    pthread_mutex_init(&lock->mutex, NULL);
    atomic_init(&lock->process, wk_process_depth);
}

static inline void wk_lock_end(wk_lock *lock) {
    if (atomic_load_explicit(&lock->process, memory_order_relaxed) > 0) pthread_mutex_destroy(&lock->mutex);
}

#endif
