// Running calls while a trace or Nsight watches.
#include "core/array.h"
#include "core/backend.h"
#include "core/trace/nvtx.h"
#include "core/trace/trace.h"

// The ops of a custom op's CPU function are part of that op's time, and would count twice.
static _Thread_local bool is_inside_op;

// Key lengths are known only to the device, so reading them waits for it.
static wk_status find_cost(wk_device *device, const wk_call *call, wk_call_cost *cost) {
    const wk_view *view = wk_lengths_of(call);
    const size_t bytes = view ? wk_dtype_bytes(WK_I64, view->sizes[0]) : 0;
    int64_t *lengths = view ? malloc(bytes) : NULL;
    if (view && !lengths) return wk_fail_host_memory();

    const wk_backend *backend = device->backend;
    const wk_status status = view ? (backend->peek ? backend->peek : backend->download)(
                                        device, view->storage->buffer, wk_view_byte_offset(view), lengths, bytes)
                                  : WK_OK;
    if (status == WK_OK) *cost = wk_cost_of(call, lengths);
    free(lengths);
    return status;
}

static wk_status run_here(wk_device *device, const wk_call *call) {
    is_inside_op = true;
    const wk_status status = wk_run_unwatched_call(device, call);
    is_inside_op = false;
    return status;
}

static wk_status run_traced(wk_device *device, const wk_call *call, const wk_call_text *text) {
    const bool queued = device->backend->run_timed && !wk_runs_on_host(call);
    if (is_inside_op && !queued) return wk_run_unwatched_call(device, call);

    wk_call_cost cost;
    wk_status status = find_cost(device, call, &cost);
    if (status != WK_OK) return status;

    wk_traced_op *op = malloc(sizeof *op);
    if (!op) return wk_fail_host_memory();
    *op = (wk_traced_op){
        .device = device, .queued = queued, .span = wk_span_retain(wk_current_span()), .cost = cost, .text = *text};
    wk_trace_admit(op);

    const uint64_t id = op->id;
    const int64_t start = wk_trace_now();
    status = queued ? device->backend->run_timed(device, call, op) : run_here(device, call);
    const wk_stretch stretch = {start, wk_trace_now()};
    if (queued)
        wk_trace_launch(device, text->name, id, stretch);
    else
        wk_trace_op_ran(op, stretch, true);
    return status;
}

wk_status wk_run_watched_call(wk_device *device, const wk_call *call) {
    wk_call_text text;
    wk_describe_call(call, &text);

    const bool is_range = wk_is_watched_by(WK_WATCHED_BY_NVTX);
    if (is_range) wk_nvtx_push(text.name);
    const wk_status status =
        wk_is_watched_by(WK_WATCHED_BY_TRACE) ? run_traced(device, call, &text) : wk_run_unwatched_call(device, call);
    if (is_range) wk_nvtx_pop();
    return status;
}

wk_status wk_run_watched_calls(wk_device *device, const wk_call *calls, size_t count) {
    const int base = wk_span_depth(wk_current_span());
    wk_span_node *mirrored = NULL;
    wk_status status = WK_OK;
    for (size_t i = 0; status == WK_OK && i < count; i++) {
        wk_mirror_spans(mirrored, calls[i].span, base);
        mirrored = calls[i].span;
        status = wk_run_watched_call(device, &calls[i]);
    }
    wk_mirror_spans(mirrored, NULL, base);
    return status;
}
