// The lock that a fork waits for.
#include "formats/forks.h"

#include <pthread.h>

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;

void wk_hold_forks(void) {
    pthread_mutex_lock(&lock);
}

void wk_allow_forks(void) {
    pthread_mutex_unlock(&lock);
}

__attribute__((constructor)) static void watch_for_forks(void) {
    pthread_atfork(wk_hold_forks, wk_allow_forks, wk_allow_forks);
}
