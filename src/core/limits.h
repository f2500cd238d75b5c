// How much of the machine this process may use.
#ifndef WICK_CORE_LIMITS_H
#define WICK_CORE_LIMITS_H

#include <stddef.h>

// At least 1: the cores in the affinity mask, within the cgroup's quota. On macOS, the performance cores.
int wk_usable_cores(void);

typedef struct wk_memory_bounds {
    size_t total;
    size_t available; // counts the file cache, which the system gives up on demand
} wk_memory_bounds;

// The machine's memory, within the cgroup's and the process's limits.
wk_memory_bounds wk_usable_memory(void);

#endif
