// Compiled kernels on disk, shared between processes.
//
// The folder is $WICK_CACHE, else wick under $XDG_CACHE_HOME or ~/.cache. The cache only saves time: an entry that is
// missing, damaged or cannot be written is never an error.
#ifndef WICK_GPU_DISK_CACHE_H
#define WICK_GPU_DISK_CACHE_H

#include <stddef.h>

// What was stored under exactly this key, for the caller to free, or NULL.
void *wk_disk_cache_load(const char *key);

void wk_disk_cache_store(const char *key, const void *data, size_t bytes);

#endif
