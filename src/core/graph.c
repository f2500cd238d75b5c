// Running and freeing a captured graph.
#include "core/graph.h"

#include <stdlib.h>

#include "core/backend.h"
#include "core/capture.h"
#include "core/custom.h"
#include "core/last_error.h"
#include "core/trace/spans.h"

// The first run only gives the graph's own results the values that the capture promised.
static void note_writes(const wk_graph *graph) {
    for (const wk_call *call = graph->calls; call && call < graph->calls + graph->call_count; call++) {
        for (int i = wk_first_output(call); i < wk_operand_count(call); i++) {
            wk_storage *storage = wk_operand(call, i) ? wk_operand(call, i)->storage : NULL;
            if (storage && (graph->has_run || !wk_graph_result_of(graph, wk_operand(call, i))))
                wk_storage_note_write(storage);
        }
    }
}

static bool can_record(const wk_graph *graph) {
    if (!graph->device->backend->record) return false;

    for (size_t i = 0; i < graph->call_count; i++)
        if (wk_runs_on_host(&graph->calls[i])) return false;
    return graph->call_count > 0;
}

// Recording costs more than one plain run, so it waits until a second run shows that the graph is being replayed.
// A trace times each call, which a recording would hide.
static wk_status run(wk_graph *graph) {
    wk_device *device = graph->device;
    wk_status status = WK_OK;

    note_writes(graph);
    if (!wk_is_watched_by(WK_WATCHED_BY_TRACE)) {
        if (graph->has_run && !graph->recording && can_record(graph))
            status = device->backend->record(device, graph->calls, graph->call_count, &graph->recording);
        if (graph->recording) return device->backend->replay(device, graph->recording);
    }

    graph->has_run = true;
    if (status == WK_OK && wk_is_watched()) return wk_run_watched_calls(device, graph->calls, graph->call_count);
    for (size_t i = 0; status == WK_OK && i < graph->call_count; i++) status = wk_run_call(device, &graph->calls[i]);
    return status;
}

static wk_status run_in_span(void *graph) {
    const wk_span_id span = wk_activity_begin("graph", "graph");
    const wk_status status = run(graph);
    wk_span_end(span);
    return status;
}

wk_status wk_graph_run(wk_graph *graph) {
    if (!graph) return wk_fail_null("wk_graph_run", "graph");
    if (wk_is_capturing()) return wk_fail(WK_INVALID, "wk_graph_run: a graph cannot run during a capture");

    wk_lock_take(&graph->running);
    const wk_status status = run_in_span(graph);
    wk_lock_give(&graph->running);
    return status;
}

// A trace reads its marks after a wait, when the device must be idle.
bool wk_graph_can_follow_read(const wk_graph *graph, const wk_view *view) {
    const size_t bytes = wk_dtype_bytes(view->dtype, wk_view_numel(view));
    return can_record(graph) && !wk_is_watched_by(WK_WATCHED_BY_TRACE) && bytes > 0 && bytes <= WK_MOST_READ_AHEAD &&
           wk_view_is_contiguous(view) && !wk_is_quantized(view->dtype);
}

wk_status wk_graph_follow_read(wk_graph *graph, const wk_view *view, void *data) {
    wk_lock_take(&graph->running);
    const wk_status status = graph->device->backend->download_ahead(graph->device, view, data, run_in_span, graph);
    wk_lock_give(&graph->running);
    return status;
}

size_t wk_graph_steps(const wk_graph *graph) {
    return graph ? graph->call_count : 0;
}

void wk_graph_free(wk_graph *graph) {
    if (!graph) return;

    if (graph->recording) graph->device->backend->discard(graph->device, graph->recording);

    while (graph->views) {
        wk_graph_views *kept = graph->views;
        graph->views = kept->next;
        for (int i = 0; i < kept->count; i++)
            if (kept->retained >> i & 1) wk_storage_release(kept->views[i].storage);
        wk_span_release(kept->span);
        wk_custom_work_release(kept->work);
        free(kept);
    }
    for (size_t i = 0; i < graph->result_count; i++) wk_storage_release(graph->results[i].storage);
    for (size_t i = 0; i < graph->call_count; i++)
        if (graph->calls[i].op == WK_OP_CHAIN) free(graph->calls[i].attributes.chain.steps);

    wk_lock_end(&graph->running);
    free(graph->results);
    free(graph->calls);
    free(graph);
}
