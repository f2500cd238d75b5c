// The memory of a KV cache, and how it grows. Both libraries include this.
#ifndef WICK_NN_KV_MEMORY_H
#define WICK_NN_KV_MEMORY_H

#include <wick/ops.h>
#include <wick/views.h>

// References to one layer's keys and values, each [batch, kv_heads, capacity, head_dim].
typedef struct wk_kv_memory {
    wk_tensor *keys;
    wk_tensor *values;
} wk_kv_memory;

// The capacity to move to when `needed` keys do not fit. It passes `most` by no more than its rounding.
static inline int64_t wk_kv_next_capacity(int64_t capacity, int64_t needed, int64_t most) {
    enum { UNIT = 64 };
    const int64_t roomy = capacity + capacity / 2;
    const int64_t wanted = needed > roomy ? needed : roomy;
    return ((wanted < most ? wanted : most) + UNIT - 1) / UNIT * UNIT;
}

static inline wk_status wk_kv_move(wk_tensor **held, wk_device *device, wk_dtype dtype, wk_shape shape, int64_t used) {
    const wk_scope scope = wk_scope_begin();
    wk_tensor *larger = wk_empty(device, dtype, shape);
    wk_tensor *copied = used ? wk_copy_(wk_narrow(larger, 2, 0, used), wk_narrow(*held, 2, 0, used)) : larger;

    const wk_status status = wk_check(copied);
    if (status == WK_OK) {
        wk_release(*held);
        *held = wk_retain(larger);
    }
    wk_scope_end(scope);
    return status;
}

// Moves the first `used` positions into memory of a new shape. A failure may leave the keys with more room than the
// values, which does no harm.
static inline wk_status wk_kv_enlarge(wk_kv_memory *memory, wk_device *device, wk_dtype dtype, wk_shape shape,
                                      int64_t used) {
    const wk_status status = wk_kv_move(&memory->keys, device, dtype, shape, used);
    return status == WK_OK ? wk_kv_move(&memory->values, device, dtype, shape, used) : status;
}

static inline void wk_kv_release(wk_kv_memory *memory) {
    wk_release(memory->keys);
    wk_release(memory->values);
}

// The first `length` positions of `count` sequences of the keys or the values.
static inline wk_tensor *wk_kv_part(wk_tensor *held, int64_t first, int64_t count, int64_t length) {
    return wk_narrow(wk_narrow(held, 0, first, count), 2, 0, length);
}

#endif
