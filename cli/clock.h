// The clock that the commands time their work by.
#ifndef WICK_CLI_CLOCK_H
#define WICK_CLI_CLOCK_H

#include <time.h>

// In seconds, from no particular start.
static inline double now(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return (double)time.tv_sec + (double)time.tv_nsec / 1e9;
}

#endif
