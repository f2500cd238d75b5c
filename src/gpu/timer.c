// An op's time is one stretch between two marks in the device's queue, or several if the host held it up. The marks are
// read when they run out, after a wait, and at the end of the trace.
#include "gpu/timer.h"

void wk_gpu_read_times(wk_gpu *gpu) {
    wk_gpu_timer *timer = &gpu->timer;
    if (timer->count == 0 || timer->open) return;

    wk_stretch stretches[WK_GPU_STRETCHES];
    const bool known = gpu->driver->read_marks(gpu, timer->count, stretches);
    if (!known) wk_trace_note_gap(WK_DEVICE);
    for (int i = 0; i < timer->count; i++) {
        if (known)
            wk_trace_op_ran(timer->ops[i], stretches[i], timer->is_last[i]);
        else if (timer->is_last[i])
            wk_trace_op_lost(timer->ops[i]);
    }
    timer->count = 0;
}

wk_status wk_gpu_start_stretch(wk_gpu *gpu) {
    wk_gpu_timer *timer = &gpu->timer;
    if (timer->open) return WK_OK;
    if (timer->count == WK_GPU_STRETCHES) wk_gpu_read_times(gpu);

    const wk_status status = gpu->driver->start_mark(gpu, timer->count);
    timer->open = status == WK_OK;
    return status;
}

static void end_stretch(wk_gpu *gpu) {
    wk_gpu_timer *timer = &gpu->timer;
    if (!timer->open) return;

    gpu->driver->end_mark(gpu, timer->count);
    timer->open = false;
    timer->ops[timer->count] = timer->op;
    timer->is_last[timer->count++] = false;
}

wk_span_id wk_gpu_hold_up(wk_gpu *gpu, const char *category, const char *verb, const char *object) {
    end_stretch(gpu);
    return wk_activity_begin(category, "%s%s%s", verb, object ? " " : "", object ? object : "");
}

static bool has_latest_stretch(const wk_gpu_timer *timer) {
    return timer->count > 0 && timer->ops[timer->count - 1] == timer->op;
}

// An op that queued nothing gets an empty stretch, so that it is still counted.
void wk_gpu_end_op(wk_gpu *gpu, bool succeeded) {
    wk_gpu_timer *timer = &gpu->timer;
    if (succeeded && !has_latest_stretch(timer)) wk_gpu_start_stretch(gpu);
    end_stretch(gpu);

    if (has_latest_stretch(timer))
        timer->is_last[timer->count - 1] = true;
    else
        wk_trace_op_lost(timer->op);
    timer->op = NULL;
}
