// What the core and the back ends tell a trace, or Nsight. While neither watches, each hook costs one test.
#ifndef WICK_CORE_TRACE_HOOKS_H
#define WICK_CORE_TRACE_HOOKS_H

#include <pthread.h>

#include <wick/trace.h>

#include "core/call.h"

enum { WK_WATCHED_BY_TRACE = 1, WK_WATCHED_BY_NVTX = 2 };

extern __attribute__((visibility("hidden"))) atomic_uint wk_watchers;

static inline bool wk_is_watched_by(unsigned watchers) {
    return __builtin_expect((atomic_load_explicit(&wk_watchers, memory_order_relaxed) & watchers) != 0, 0);
}

static inline bool wk_is_watched(void) {
    return wk_is_watched_by(WK_WATCHED_BY_TRACE | WK_WATCHED_BY_NVTX);
}

// Nanoseconds on the host's clock, the one that Metal gives its times by.
int64_t wk_trace_now(void);

// A span of the library's own, which a capture does not keep. The category is a string constant.
wk_span_id wk_activity_begin(const char *category, const char *format, ...) WK_PRINTF(2);

// wk_run_call, for when somebody watches.
wk_status wk_run_watched_call(wk_device *device, const wk_call *call);

// Runs a graph's calls one by one, each inside the spans that it was captured in.
wk_status wk_run_watched_calls(wk_device *device, const wk_call *calls, size_t count);

// Guards the running trace. Only a fork takes it from outside, after the pools' locks.
extern pthread_mutex_t wk_trace_lock;

// With the pool's lock held.
void wk_trace_memory(const wk_device *device, size_t used, size_t cached);

// A call that a back end is timing. It tells of each stretch of the device's time in order, and the last frees `op`.
typedef struct wk_traced_op wk_traced_op;

typedef struct wk_stretch {
    int64_t start;
    int64_t end;
} wk_stretch;

void wk_trace_op_ran(wk_traced_op *op, wk_stretch stretch, bool last);

// Frees an op whose time is not known, since its device failed.
void wk_trace_op_lost(wk_traced_op *op);

// Has the running trace, if there is one, report at its end that it lacks something: WK_NO_MEMORY or WK_DEVICE.
void wk_trace_note_gap(wk_status cause);

#endif
