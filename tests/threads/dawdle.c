// Makes each thread but the first sleep before it takes any lock, for ThreadSanitizer.
//
// That sees a race only if nothing orders the two accesses, and the memory pool's lock orders nearly everything by
// chance. A thread that sleeps here has not yet published its latest accesses, and the others get to make theirs.
#include <pthread.h>
#include <time.h>
#include <unistd.h>

int sanitizers_lock(pthread_mutex_t *mutex) __asm__("__interceptor_pthread_mutex_lock");

__attribute__((visibility("default"))) int pthread_mutex_lock(pthread_mutex_t *mutex) {
    if (gettid() != getpid()) nanosleep(&(struct timespec){.tv_nsec = 1000}, NULL);
    return sanitizers_lock(mutex);
}
