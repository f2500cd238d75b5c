// Devices: where tensors live and ops run.
#ifndef WICK_DEVICE_H
#define WICK_DEVICE_H

#include <wick/base.h>

// Shared between threads, and alive until the process ends.
typedef struct wk_device wk_device;

// Opens "cpu", "cuda" (the first NVIDIA GPU), "cuda:N", "metal" (a Mac's default GPU), "metal:N", or "auto": the first
// GPU that opens, else the CPU. "metal-sim" is the Metal simulator, which "auto" and the list of devices leave out.
// One device always has one handle. Returns NULL if it is missing.
WK_API wk_device *wk_device_open(const char *name);

// How many devices this machine has. The CPU is always one of them.
WK_API int wk_device_count(void);

// Opens the device at `index`, from 0 (the CPU) to wk_device_count() - 1. Returns NULL on failure.
WK_API wk_device *wk_device_at(int index);

// The name that opens this device, such as "cpu" or "cuda:0".
WK_API const char *wk_device_name(const wk_device *device);

// The hardware in words, such as "NVIDIA H100 80GB HBM3".
WK_API const char *wk_device_description(const wk_device *device);

// Waits for all queued work, and reports a failure of that work. Each thread that had work queued hears of a failure
// once, here or at a read; the tensors that its work wrote since its last good wait then hold undefined values.
WK_API wk_status wk_synchronize(wk_device *device);

// Waits as wk_synchronize does, then gives the seconds that the device has spent running Wick's work, by its own clock.
// WK_UNSUPPORTED on a device that does not count them; Metal's do.
WK_API wk_status wk_device_busy_time(wk_device *device, double *seconds);

typedef enum wk_memory_kind {
    WK_MEMORY_TOTAL = 0,       // what the device has; on the CPU, within the process's limits
    WK_MEMORY_AVAILABLE = 1,   // what new tensors could still get, cached buffers included
    WK_MEMORY_USED = 2,        // held by live tensors and graphs
    WK_MEMORY_CACHED = 3,      // freed by tensors and kept for reuse
    WK_MEMORY_PEAK = 4,        // the most that was used at once
    WK_MEMORY_PEAK_HELD = 5,   // the most that was used and cached at once
    WK_MEMORY_ALLOCATIONS = 6, // not bytes: how many buffers were ever taken from the system, and not from the cache
} wk_memory_kind;

// One figure about the device's memory, in bytes. Wrapped and shared memory (wk_wrap, wk_share) is not counted as used.
WK_API size_t wk_device_memory(wk_device *device, wk_memory_kind kind);

// Starts both peaks again from what is used and cached now.
WK_API void wk_reset_peak_memory(wk_device *device);

// Hands cached buffers back to the system.
WK_API void wk_empty_cache(wk_device *device);

// Sets how many threads the CPU device uses, from 1 to 1024. 0 restores the default, which follows the process's
// affinity mask and CPU quota.
WK_API wk_status wk_set_num_threads(int count);
WK_API int wk_get_num_threads(void);

#endif
