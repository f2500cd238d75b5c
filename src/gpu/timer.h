// Timing calls on the device for a trace. The device's lock is held, and its driver has been entered.
#ifndef WICK_GPU_TIMER_H
#define WICK_GPU_TIMER_H

#include "gpu/driver.h"

// Work that is queued from the setting of the timer's `op` until this counts as that op's.
void wk_gpu_end_op(wk_gpu *gpu, bool succeeded);

// Starts the op's stretch, if an op is being timed and has none open. Whatever queues work calls this just before, so
// that the host's preparations do not count as the device's time.
wk_status wk_gpu_start_stretch(wk_gpu *gpu);

static inline wk_status wk_gpu_before_work(wk_gpu *gpu) {
    return gpu->timer.op ? wk_gpu_start_stretch(gpu) : WK_OK;
}

// Begins a span for something slow that the host does, perhaps in the middle of an op, whose open stretch it ends.
// `object` may be NULL.
wk_span_id wk_gpu_hold_up(wk_gpu *gpu, const char *category, const char *verb, const char *object);

// Waits for the stretches that have ended, and hands them to the trace.
void wk_gpu_read_times(wk_gpu *gpu);

#endif
