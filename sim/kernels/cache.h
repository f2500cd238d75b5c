// Compiled modules on disk, shared between processes, in the folder `sim` of Wick's cache.
//
// The cache only saves time: an entry that is missing, damaged or cannot be written is never an error.
#ifndef WICK_SIM_KERNELS_CACHE_H
#define WICK_SIM_KERNELS_CACHE_H

#include <limits.h>
#include <stdbool.h>

// Whether a sound shared library is stored under exactly this key, and if so where.
bool sim_cache_find(const char *key, char path[PATH_MAX]);

// Stores a copy of the shared library at `built`.
void sim_cache_store(const char *key, const char *built);

#endif
