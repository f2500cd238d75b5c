// The function table through which a back end plugs into the core.
#ifndef WICK_CORE_BACKEND_H
#define WICK_CORE_BACKEND_H

#include <string.h>

#include "core/call.h"
#include "core/pool.h"
#include "core/trace/hooks.h"

enum { WK_MOST_READ_AHEAD = 256 << 10 };

// Any thread may call any of these. A failure returns a status from wk_fail. Work takes effect in the order in which
// it was handed over, which is what lets the pool reuse a buffer as soon as its tensor dies.
typedef struct wk_backend {
    // At least 64-byte aligned. Returns WK_NO_MEMORY, with no need for a message, when the memory is not there.
    wk_status (*allocate)(wk_device *device, size_t bytes, void **handle);
    void (*free)(wk_device *device, wk_buffer buffer);
    void (*memory)(wk_device *device, size_t *total, size_t *available);

    // Both are done with the host memory when they return.
    wk_status (*upload)(wk_device *device, wk_buffer buffer, size_t offset, const void *data, size_t bytes);
    wk_status (*download)(wk_device *device, wk_buffer buffer, size_t offset, void *data, size_t bytes);

    wk_status (*run)(wk_device *device, const wk_call *call);
    wk_status (*synchronize)(wk_device *device);

    // Whether the back end runs this fused call, and does so faster than its parts. The views have no memory yet.
    bool (*accepts)(wk_device *device, const wk_call *call);

    // Optional: turns calls into something that replays without dispatch.
    wk_status (*record)(wk_device *device, const wk_call *calls, size_t count, void **recording);
    wk_status (*replay)(wk_device *device, void *recording);
    void (*discard)(wk_device *device, void *recording);

    // With `record`: a download of a contiguous view, of 1 to WK_MOST_READ_AHEAD bytes, which calls `queue` to hand
    // over more work before it waits, and does not wait for that work.
    wk_status (*download_ahead)(wk_device *device, const wk_view *view, void *data, wk_status (*queue)(void *context),
                                void *context);

    // Optional: a handle over host memory that is aligned to 16, or NULL. Once `free` returns, no work uses it.
    void *(*borrow)(wk_device *device, void *start, size_t bytes);

    // Optional: how long the device has worked, as of the last wait. False if it does not count.
    bool (*busy_seconds)(wk_device *device, double *seconds);

    // For a trace, from a back end that queues its work. `run_timed` takes `op` and tells of its time later, at the
    // latest in `read_times`. `peek` is a download that leaves faults for the next wait to report.
    wk_status (*run_timed)(wk_device *device, const wk_call *call, wk_traced_op *op);
    void (*read_times)(wk_device *device);
    wk_status (*peek)(wk_device *device, wk_buffer buffer, size_t offset, void *data, size_t bytes);

    // Optional: begins Metal's own capture, or with a NULL path ends it.
    wk_status (*capture_natively)(wk_device *device, const char *path);

    // Optional: the stream that work is queued on, or NULL. With one, `lead` makes another stream wait for the work
    // queued so far; and `drain` waits for that stream or for all of the device's, leaving faults unreported.
    void *(*stream)(wk_device *device);
    wk_status (*lead)(wk_device *device, void *stream);
    wk_status (*drain)(wk_device *device, bool all_streams);

    // For a device that has buffer objects: a handle's object, and a handle over `bytes` of an object, which `free`
    // gives up once no work uses it. One object has one handle. Each turns `offset` from the one's into the other's.
    void *(*object_of)(wk_device *device, void *handle, size_t *offset);
    wk_status (*handle_of)(wk_device *device, void *object, size_t *offset, size_t bytes, void **handle);
} wk_backend;

struct wk_device {
    const wk_backend *backend;
    void *state;             // the back end's own
    bool host_memory;        // buffer handles are host pointers
    bool has_buffer_objects; // as Metal has; any other device's handles are addresses
    void *native;            // the MTLDevice or the CUcontext
    bool lacks_f64;
    uint64_t bus_place; // tells a machine's NVIDIA GPUs apart, however they are numbered; 0 for other devices
    char name[32];
    char description[160];
    wk_pool pool;
};

// Such a call waits for the device and reads its memory, so a back end cannot record it.
static inline bool wk_runs_on_host(const wk_call *call) {
    return call->op == WK_OP_COLLECTIVE && !call->attributes.collective.communicator;
}

static inline wk_status wk_run_unwatched_call(wk_device *device, const wk_call *call) {
    return wk_runs_on_host(call) ? call->attributes.collective.run(call, NULL) : device->backend->run(device, call);
}

static inline wk_status wk_run_call(wk_device *device, const wk_call *call) {
    return wk_is_watched() ? wk_run_watched_call(device, call) : wk_run_unwatched_call(device, call);
}

static inline wk_status wk_fail_not_metal(const wk_device *device) {
    return wk_fail(WK_UNSUPPORTED, "a Metal capture needs a Metal device, and %s is not one", device->name);
}

// For a NULL device. One nearly always comes straight from a call that failed, whose reason is the one to show.
static inline wk_status wk_fail_no_device(const char *function) {
    const wk_status status = wk_last_status() == WK_DEVICE ? WK_DEVICE : WK_INVALID;
    const char *earlier = wk_last_error();
    const char *same_again = strstr(earlier, ": the device is NULL");
    if (same_again)
        wk_fail(status, "%s%s", function, same_again);
    else
        wk_fail(status, "%s: the device is NULL%s%s", function, *earlier ? ", after this error: " : "", earlier);
    return status;
}

static inline wk_status wk_fail_forked(const char *device) {
    return wk_fail(WK_DEVICE,
                   "%s was started before this process was forked, and a GPU does not survive a fork; use the CPU "
                   "here, or start the process anew, as Python's \"spawn\" method does",
                   device);
}

// Fails for a dtype that the device cannot hold.
static inline wk_status wk_check_holds(const char *function, const wk_device *device, wk_dtype dtype) {
    if (dtype != WK_F64 || !device->lacks_f64) return WK_OK;
    return wk_fail(WK_UNSUPPORTED, "%s: %s cannot hold f64, which Metal lacks; use f32, and cast on the CPU", function,
                   device->name);
}

// Each kind of device says how many there are, and fills in `backend`, `state`, `host_memory` and `description`.
wk_status wk_cpu_open(wk_device *device, int ordinal);
int wk_cuda_count(void);
wk_status wk_cuda_open(wk_device *device, int ordinal);
int wk_metal_count(void);
wk_status wk_metal_open(wk_device *device, int ordinal);
wk_status wk_metal_sim_open(wk_device *device, int ordinal);

#endif
