// Makes each worker sleep before it takes a lock, for ThreadSanitizer.
//
// That sees a race only if nothing orders the two accesses, and the memory pool's lock orders nearly everything by
// chance. A thread that sleeps here has not yet published its latest accesses, and the others get to make theirs.
#include <pthread.h>
#include <stdbool.h>
#include <time.h>

extern _Thread_local bool is_worker;

int sanitizers_lock(pthread_mutex_t *mutex) __asm__("__interceptor_pthread_mutex_lock");
int sanitizers_unlock(pthread_mutex_t *mutex) __asm__("__interceptor_pthread_mutex_unlock");

// Sleeping with a lock held would only keep the others waiting.
static _Thread_local int held;

__attribute__((visibility("default"))) int pthread_mutex_lock(pthread_mutex_t *mutex) {
    if (held++ == 0 && is_worker) nanosleep(&(struct timespec){.tv_nsec = 1000}, NULL);
    return sanitizers_lock(mutex);
}

__attribute__((visibility("default"))) int pthread_mutex_unlock(pthread_mutex_t *mutex) {
    if (held > 0) held--;
    return sanitizers_unlock(mutex);
}
