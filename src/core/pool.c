// The caching pool. Sizes round up to one of sixteen steps a doubling, which lets a buffer be found without a long
// search. That would waste a sixteenth of a model's weights, so a large buffer is made no bigger than it must be, until
// its class shows that it is asked for in several sizes.
#include "core/pool.h"

#include "core/array.h"
#include "core/backend.h"

enum {
    STEP_BITS = 4,
    STEPS = 1 << STEP_BITS,
    SMALLEST_BITS = 8,
    LARGE_PAGE_BYTES = 2 << 20,
    ALWAYS_CACHED_BYTES = 32 << 20,
};

static size_t class_bytes(int size_class) {
    return (size_t)(STEPS + size_class % STEPS) << (size_class / STEPS + SMALLEST_BITS - STEP_BITS);
}

static int class_of(size_t bytes) {
    if (bytes <= (size_t)1 << SMALLEST_BITS) return 0;

    const int top_bit = 63 - __builtin_clzll(bytes - 1);
    const int step = (int)((bytes - 1) >> (top_bit - STEP_BITS)) - STEPS + 1;
    return (top_bit - SMALLEST_BITS) * STEPS + step;
}

size_t wk_pool_size(size_t bytes) {
    const size_t tight = (bytes + LARGE_PAGE_BYTES - 1) / LARGE_PAGE_BYTES * LARGE_PAGE_BYTES;
    if (bytes > class_bytes(WK_POOL_CLASSES - 1)) return bytes;
    return bytes > 0 && tight < class_bytes(class_of(bytes)) ? tight : class_bytes(class_of(bytes));
}

void wk_pool_init(wk_device *device) {
    size_t total;
    size_t available;
    device->backend->memory(device, &total, &available);

    pthread_mutex_init(&device->pool.lock, NULL);
    device->pool.cache_limit = total / (device->host_memory ? 8 : 2);
}

// After any change to what is used or cached, with the lock held.
static void note_change(wk_device *device) {
    wk_pool *pool = &device->pool;
    if (wk_is_watched_by(WK_WATCHED_BY_TRACE)) wk_trace_memory(device, pool->used, pool->cached);
}

// The lock is not held while the back end frees, since a back end may itself be waiting for the pool.
void wk_empty_cache(wk_device *device) {
    if (!device) return;

    wk_pool *pool = &device->pool;
    for (int size_class = 0; size_class < WK_POOL_CLASSES; size_class++) {
        pthread_mutex_lock(&pool->lock);
        const wk_pool_class taken = pool->classes[size_class];
        pool->classes[size_class] = (wk_pool_class){0};
        for (size_t i = 0; i < taken.count; i++) pool->cached -= taken.buffers[i].bytes;
        if (taken.count) note_change(device);
        pthread_mutex_unlock(&pool->lock);

        for (size_t i = 0; i < taken.count; i++) device->backend->free(device, taken.buffers[i]);
        free(taken.buffers);
    }
}

static wk_status fail_out_of_memory(wk_device *device, size_t bytes) {
    const double mebibyte = 1 << 20;
    return wk_fail(WK_NO_MEMORY, "out of memory on %s: %.1f MiB more is needed, with %.1f MiB in use and %.1f MiB free",
                   device->name, (double)bytes / mebibyte, (double)wk_device_memory(device, WK_MEMORY_USED) / mebibyte,
                   (double)wk_device_memory(device, WK_MEMORY_AVAILABLE) / mebibyte);
}

static void count_as_used(wk_pool *pool, size_t bytes) {
    pool->used += bytes;
    if (pool->used > pool->peak) pool->peak = pool->used;
    if (pool->used > pool->most_used) pool->most_used = pool->used;
}

static wk_status allocate(wk_device *device, wk_buffer *buffer) {
    wk_status status = device->backend->allocate(device, buffer->bytes, &buffer->handle);
    if (status == WK_NO_MEMORY) {
        wk_empty_cache(device);
        status = device->backend->allocate(device, buffer->bytes, &buffer->handle);
    }
    if (status != WK_OK) return status == WK_NO_MEMORY ? fail_out_of_memory(device, buffer->bytes) : status;

    wk_pool *pool = &device->pool;
    pthread_mutex_lock(&pool->lock);
    count_as_used(pool, buffer->bytes);
    pool->allocations++;
    if (pool->used + pool->cached > pool->peak_held) pool->peak_held = pool->used + pool->cached;
    note_change(device);
    pthread_mutex_unlock(&pool->lock);
    return WK_OK;
}

// The cached buffer that was given back last, of those that are large enough. Else no handle, and the size to allocate.
static wk_buffer find_buffer(wk_pool *pool, size_t bytes, bool exact) {
    const int size_class = class_of(bytes);
    wk_pool_class *cached = &pool->classes[size_class];
    for (size_t i = cached->count; i-- > 0;) {
        const wk_buffer found = cached->buffers[i];
        if (found.bytes < bytes) continue;

        cached->buffers[i] = cached->buffers[--cached->count];
        pool->cached -= found.bytes;
        count_as_used(pool, found.bytes);
        return found;
    }

    return (wk_buffer){.bytes = cached->count > 0 ? class_bytes(size_class) : exact ? bytes : wk_pool_size(bytes)};
}

static wk_status take(wk_device *device, size_t bytes, bool exact, wk_buffer *buffer) {
    *buffer = (wk_buffer){0};
    if (bytes > class_bytes(WK_POOL_CLASSES - 1)) return fail_out_of_memory(device, bytes);

    wk_pool *pool = &device->pool;
    pthread_mutex_lock(&pool->lock);
    wk_buffer taken = find_buffer(pool, bytes, exact);
    // A cache that has outgrown the program's needs and still misses holds sizes that are no longer asked for.
    const bool stale = pool->cached > ALWAYS_CACHED_BYTES + 2 * pool->most_used;
    if (taken.handle) note_change(device);
    pthread_mutex_unlock(&pool->lock);

    if (!taken.handle) {
        if (stale) wk_empty_cache(device);
        const wk_status status = allocate(device, &taken);
        if (status != WK_OK) return status;
    }

    *buffer = taken;
    return WK_OK;
}

wk_status wk_pool_take(wk_device *device, size_t bytes, wk_buffer *buffer) {
    return take(device, bytes, false, buffer);
}

wk_status wk_pool_take_exactly(wk_device *device, size_t bytes, wk_buffer *buffer) {
    return take(device, bytes, true, buffer);
}

void wk_pool_give(wk_device *device, wk_buffer buffer) {
    if (!buffer.handle) return;

    wk_pool *pool = &device->pool;
    wk_pool_class *cached = &pool->classes[class_of(buffer.bytes)];

    pthread_mutex_lock(&pool->lock);
    pool->used -= buffer.bytes;
    const bool kept = pool->cached + buffer.bytes <= pool->cache_limit &&
                      wk_make_room(&cached->buffers, &cached->capacity, cached->count, sizeof buffer);
    if (kept) {
        cached->buffers[cached->count++] = buffer;
        pool->cached += buffer.bytes;
    }
    note_change(device);
    pthread_mutex_unlock(&pool->lock);

    if (!kept) device->backend->free(device, buffer);
}

size_t wk_device_memory(wk_device *device, wk_memory_kind kind) {
    if (!device) return 0;

    size_t total = 0;
    size_t available = 0;
    if (kind == WK_MEMORY_TOTAL || kind == WK_MEMORY_AVAILABLE) device->backend->memory(device, &total, &available);

    wk_pool *pool = &device->pool;
    pthread_mutex_lock(&pool->lock);
    const size_t figures[] = {
        [WK_MEMORY_TOTAL] = total,
        [WK_MEMORY_AVAILABLE] = available + pool->cached < total ? available + pool->cached : total,
        [WK_MEMORY_USED] = pool->used,
        [WK_MEMORY_CACHED] = pool->cached,
        [WK_MEMORY_PEAK] = pool->peak,
        [WK_MEMORY_PEAK_HELD] = pool->peak_held,
        [WK_MEMORY_ALLOCATIONS] = pool->allocations,
    };
    pthread_mutex_unlock(&pool->lock);

    return (size_t)kind < sizeof figures / sizeof *figures ? figures[kind] : 0;
}

void wk_reset_peak_memory(wk_device *device) {
    if (!device) return;

    wk_pool *pool = &device->pool;
    pthread_mutex_lock(&pool->lock);
    pool->peak = pool->used;
    pool->peak_held = pool->used + pool->cached;
    pthread_mutex_unlock(&pool->lock);
}
