// Recording a thread's calls into a graph.
#include "core/capture.h"

#include <stdio.h>

#include "core/array.h"
#include "core/backend.h"
#include "core/custom.h"
#include "core/graph.h"
#include "core/tensor.h"
#include "core/trace/spans.h"

typedef struct capture {
    wk_graph *graph;
    wk_status status;
    char message[1024];
} capture;

static _Thread_local capture *current;
static _Thread_local capture *paused;

// What a failed capture leaves in the storages that it never gave memory to.
static const char abandoned;

bool wk_is_capturing(void) {
    return current != NULL;
}

void wk_capture_note_failure(void) {
    if (!current || current->status != WK_OK) return;

    current->status = wk_last_status();
    snprintf(current->message, sizeof current->message, "%s", wk_last_error());
}

static const char *why_no_values(const wk_storage *storage) {
    if (!storage->capture || (current && storage->capture == current->graph)) return NULL;
    if (paused && storage->capture == paused->graph) return "values cannot be read during a capture";
    return storage->capture == &abandoned ? "the tensor was made in a capture that failed, and has no values"
                                          : "the tensor belongs to a capture that another thread has not ended";
}

wk_status wk_check_has_values(const char *function, const wk_storage *storage) {
    if (!storage->capture) return WK_OK;

    const char *reason = why_no_values(storage);
    return wk_fail(WK_INVALID, "%s: %s", function, reason ? reason : "the tensor has no values until its graph runs");
}

wk_status wk_check_accessible(const char *function, const wk_storage *storage) {
    if (current) return wk_fail(WK_INVALID, "%s: values cannot be read, written or moved during a capture", function);
    return wk_check_has_values(function, storage);
}

wk_status wk_capture_adopt(wk_storage *storage) {
    wk_graph *graph = current->graph;
    if (storage->device != graph->device)
        return wk_fail(WK_INVALID, "an op on %s cannot be part of a capture on %s", storage->device->name,
                       graph->device->name);
    if (!wk_make_room(&graph->results, &graph->result_capacity, graph->result_count, sizeof *graph->results))
        return wk_fail_host_memory();

    storage->capture = graph;
    storage->capture_slot = graph->result_count;
    graph->results[graph->result_count++] = (wk_graph_result){.storage = wk_storage_retain(storage)};
    return WK_OK;
}

static const wk_view *keep_view(wk_graph *graph, wk_graph_views *kept, const wk_view *view) {
    if (!view) return NULL;

    if (view->storage->capture == graph) {
        graph->results[view->storage->capture_slot].uses++;
    } else {
        wk_storage_retain(view->storage);
        kept->retained |= 1U << kept->count;
    }
    kept->views[kept->count] = *view;
    return &kept->views[kept->count++];
}

static void keep_custom(wk_graph *graph, wk_graph_views *kept, wk_custom_attributes *custom, const wk_view **more) {
    for (int i = 0; i < custom->more_inputs + custom->more_outputs; i++)
        more[i] = keep_view(graph, kept, custom->more[i]);
    custom->more = more;
    kept->work = wk_custom_work_retain(custom->work);
}

static wk_status record(wk_graph *graph, const wk_call *call) {
    const size_t more = (size_t)(wk_operand_count(call) - WK_MAX_INPUTS - WK_MAX_OUTPUTS);
    size_t count = 0;
    for (int i = 0; i < wk_operand_count(call); i++) count += wk_operand(call, i) != NULL;

    if (!wk_make_room(&graph->calls, &graph->call_capacity, graph->call_count, sizeof *graph->calls))
        return wk_fail_host_memory();
    wk_graph_views *kept = malloc(sizeof *kept + count * sizeof(wk_view) + more * sizeof(wk_view *));
    if (!kept) return wk_fail_host_memory();
    *kept = (wk_graph_views){.next = graph->views, .span = wk_span_retain(wk_captured_span())};
    graph->views = kept;

    wk_call *copy = &graph->calls[graph->call_count++];
    *copy = *call;
    copy->span = kept->span;
    for (int i = 0; i < WK_MAX_INPUTS; i++) copy->inputs[i] = keep_view(graph, kept, call->inputs[i]);
    for (int i = 0; i < WK_MAX_OUTPUTS; i++) copy->outputs[i] = keep_view(graph, kept, call->outputs[i]);
    if (call->op == WK_OP_CUSTOM)
        keep_custom(graph, kept, &copy->attributes.custom, (const wk_view **)&kept->views[count]);
    return WK_OK;
}

static inline const char *why_any_lacks_values(const wk_view *const *views, int count) {
    for (int i = 0; i < count; i++)
        if (views[i] && views[i]->storage->capture && why_no_values(views[i]->storage))
            return why_no_values(views[i]->storage);
    return NULL;
}

static inline void note_writes(const wk_view *const *views, int count) {
    for (int i = 0; i < count; i++)
        if (views[i]) wk_storage_note_write(views[i]->storage);
}

// Every eager op comes through here, so it walks the call's lists itself, which costs less than wk_operand.
wk_status wk_dispatch(const wk_call *call) {
    const wk_custom_attributes *custom = call->op == WK_OP_CUSTOM ? &call->attributes.custom : NULL;
    const char *reason = why_any_lacks_values(call->inputs, WK_MAX_INPUTS);
    if (!reason) reason = why_any_lacks_values(call->outputs, WK_MAX_OUTPUTS);
    if (!reason && custom) reason = why_any_lacks_values(custom->more, custom->more_inputs + custom->more_outputs);
    if (reason) return wk_fail(WK_INVALID, "%s%s: %s", custom ? "" : "wk_", wk_call_name(call), reason);

    // An op that has written in place must not then fail to hand over its result.
    if (!wk_scope_make_room()) return wk_fail_host_memory();

    note_writes(call->outputs, WK_MAX_OUTPUTS);
    if (custom) note_writes(custom->more + custom->more_inputs, custom->more_outputs);

    wk_device *device = call->outputs[0]->storage->device;
    if (!current) return wk_run_call(device, call);

    if (device != current->graph->device)
        return wk_fail(WK_INVALID, "an op on %s cannot be part of a capture on %s", device->name,
                       current->graph->device->name);
    return record(current->graph, call);
}

wk_status wk_capture_begin(wk_device *device) {
    if (!device) return wk_fail_no_device("wk_capture_begin");
    if (current) return wk_fail(WK_INVALID, "wk_capture_begin: this thread is already capturing");

    capture *opened = calloc(1, sizeof *opened);
    wk_graph *graph = calloc(1, sizeof *graph);
    if (!opened || !graph) {
        free(opened);
        free(graph);
        return wk_fail_host_memory();
    }

    graph->device = device;
    opened->graph = graph;
    current = opened;
    wk_spans_note_capture(true);
    return WK_OK;
}

void wk_capture_set_aside(void) {
    capture *held = current;
    current = paused;
    paused = held;
}

static wk_status check_sound(void) {
    return current->status == WK_OK ? WK_OK : wk_fail(current->status, "%s", current->message);
}

wk_graph *wk_capture_graph(void) {
    return check_sound() == WK_OK ? current->graph : NULL;
}

wk_graph *wk_capture_close(void) {
    wk_graph *graph = current->graph;
    free(current);
    current = NULL;
    wk_spans_note_capture(false);

    for (size_t i = 0; i < graph->result_count; i++) {
        graph->results[i].temporary = atomic_load(&graph->results[i].storage->references) == 1;
        graph->results[i].storage->capture = &abandoned;
    }
    return graph;
}

wk_graph *wk_capture_end(void) {
    if (!current) {
        wk_fail(WK_INVALID, "wk_capture_end: this thread is not capturing");
        return NULL;
    }

    const wk_status status = check_sound();
    wk_graph *graph = wk_capture_close();
    if (status != WK_OK || wk_graph_fuse(graph) != WK_OK || wk_graph_plan(graph) != WK_OK) {
        wk_graph_free(graph);
        return NULL;
    }

    for (size_t i = 0; i < graph->result_count; i++) graph->results[i].storage->capture = NULL;
    return graph;
}
