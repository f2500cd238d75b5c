// GCC's AddressSanitizer does not guard its allocator against a fork, and every new thread allocates as it starts. A
// child that copied the lock would wait for ever. So in that build each test's forks wait until its other threads
// sleep.
#include <glob.h>
#include <pthread.h>
#include <stdio.h>
#include <unistd.h>

enum { MOST_PAUSES = 5000, PAUSE_MICROSECONDS = 1000 };

static int count_threads_awake(void) {
    glob_t threads = {0};
    glob("/proc/self/task/*/stat", GLOB_NOSORT, NULL, &threads);

    int awake = 0;
    for (size_t i = 0; i < threads.gl_pathc; i++) {
        FILE *file = fopen(threads.gl_pathv[i], "re");
        if (!file) continue;

        char state;
        awake += fscanf(file, "%*[^)]) %c", &state) == 1 && state != 'S';
        fclose(file);
    }
    globfree(&threads);
    return awake;
}

static void wait_for_other_threads(void) {
    for (int i = 0; i < MOST_PAUSES && count_threads_awake() > 1; i++) usleep(PAUSE_MICROSECONDS);
}

__attribute__((constructor)) static void watch_for_forks(void) {
    pthread_atfork(wait_for_other_threads, NULL, NULL);
}
