// The caching pool that every device's buffers come from.
#ifndef WICK_CORE_POOL_H
#define WICK_CORE_POOL_H

#include <pthread.h>

#include "core/view.h"

enum { WK_POOL_CLASSES = 512 };

typedef struct wk_pool_class {
    wk_buffer *buffers;
    size_t count;
    size_t capacity;
} wk_pool_class;

typedef struct wk_pool {
    pthread_mutex_t lock;
    size_t used;
    size_t cached;
    size_t most_used; // ever, while the two peaks can be reset
    size_t peak;
    size_t peak_held;
    size_t allocations;
    size_t cache_limit;
    wk_pool_class classes[WK_POOL_CLASSES];
} wk_pool;

void wk_pool_init(wk_device *device);

// A buffer of at least `bytes`. When memory runs out, the pool empties its cache and tries again before it fails.
wk_status wk_pool_take(wk_device *device, size_t bytes, wk_buffer *buffer);

// The same, but a new buffer is not rounded up, unless its class is asked for in several sizes.
wk_status wk_pool_take_exactly(wk_device *device, size_t bytes, wk_buffer *buffer);

// The least that wk_pool_take gives for `bytes`.
size_t wk_pool_size(size_t bytes);

// Takes a buffer back. One without a handle is ignored.
void wk_pool_give(wk_device *device, wk_buffer buffer);

#endif
