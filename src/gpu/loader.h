// Opening a vendor's libraries once for the process, unless it was memory that lacked.
#ifndef WICK_GPU_LOADER_H
#define WICK_GPU_LOADER_H

#include <dlfcn.h>
#include <errno.h>
#include <unistd.h>

#include "core/lock.h"

// Starts zeroed.
typedef struct wk_loader {
    wk_lock lock;
    atomic_bool is_done;
    bool ran_out;
} wk_loader;

static inline void *wk_loader_open(wk_loader *loader, const char *path) {
    errno = 0;
    void *library = dlopen(path, RTLD_LAZY | RTLD_LOCAL);
    loader->ran_out |= !library && errno == ENOMEM;
    return library;
}

// Calls `load`, which opens its libraries with wk_loader_open, unless that has been done. False for lack of memory,
// after which the next call tries again.
static inline bool wk_loader_run(wk_loader *loader, void (*load)(void)) {
    if (atomic_load(&loader->is_done)) return true;

    wk_lock_take_in(&loader->lock, getpid());
    loader->ran_out = false;
    if (!atomic_load(&loader->is_done)) load();
    const bool is_done = !loader->ran_out;
    atomic_store(&loader->is_done, is_done);
    wk_lock_give(&loader->lock);
    return is_done;
}

#endif
