// The one pool of threads that runs CPU kernels.
#ifndef WICK_CPU_THREADS_H
#define WICK_CPU_THREADS_H

#include <wick/device.h>

// Handles the items from `begin` up to `end`. Returns false if it could not get scratch memory.
typedef bool wk_task(const void *job, int64_t begin, int64_t end);

// Covers the items from 0 to `count` with calls of `task`, on any threads and in any order. `item_cycles` is a rough
// cost of one item, which decides how finely the work is cut, and whether it is shared at all. Inside a task, or while
// another thread has the pool, the caller does all the work itself. Fails only for lack of scratch memory.
wk_status wk_parallel(wk_task *task, const void *job, int64_t count, int64_t item_cycles);

#endif
