// The running trace, as the rest of this folder sees it. Each function does nothing if none is running.
#ifndef WICK_CORE_TRACE_TRACE_H
#define WICK_CORE_TRACE_TRACE_H

#include "core/trace/describe.h"
#include "core/trace/spans.h"

struct wk_traced_op {
    uint64_t id; // set by wk_trace_admit
    wk_device *device;
    bool queued;        // it shows on its device's track, and not on that of the thread
    wk_span_node *span; // held
    wk_call_cost cost;
    wk_call_text text;
};

// Numbers an op that is about to run, and has the trace wait for its device at the end.
void wk_trace_admit(wk_traced_op *op);

// This thread spent `stretch` in queueing the op that has this name and id.
void wk_trace_launch(const wk_device *device, const char *name, uint64_t id, wk_stretch stretch);

// This thread's innermost span is now `node`.
void wk_trace_thread_moved(wk_span_node *node);

#endif
