// A captured graph, and the passes that make it ready to run.
#ifndef WICK_CORE_GRAPH_H
#define WICK_CORE_GRAPH_H

#include <wick/graph.h>

#include "core/call.h"
#include "core/lock.h"

// A storage made during the capture. One that only the graph holds at the end is a temporary.
typedef struct wk_graph_result {
    wk_storage *storage;
    bool temporary;
    size_t uses; // how many operands, written or read, are views of it; only for wk_graph_fuse

    // The calls between which it needs memory, from wk_graph_note_lives. The first is after the last if it needs none.
    size_t first_call;
    size_t last_call;
} wk_graph_result;

// The copies of one recorded call's views. Each holds a reference to its storage, unless that is among the results.
typedef struct wk_graph_views {
    struct wk_graph_views *next;
    struct wk_span_node *span; // the call's, held
    unsigned retained;         // a bit for each view
    int count;
    struct wk_custom_work *work; // a custom call's, with a reference; its list of more operands follows the views
    wk_view views[];
} wk_graph_views;

struct wk_graph {
    wk_device *device;

    wk_call *calls;
    size_t call_count;
    size_t call_capacity;
    wk_graph_views *views;

    wk_graph_result *results;
    size_t result_count;
    size_t result_capacity;

    size_t split;  // the calls before this one run apart from the rest, and fuse with none of them
    size_t budget; // the least memory in which the calls, as they were recorded, could run eagerly

    wk_lock running;
    bool has_run;
    void *recording;
};

// The entry for a view's storage if that was made in this graph's capture, else NULL.
static inline wk_graph_result *wk_graph_result_of(const wk_graph *graph, const wk_view *view) {
    const size_t slot = view ? view->storage->capture_slot : graph->result_count;
    return slot < graph->result_count && graph->results[slot].storage == view->storage ? &graph->results[slot] : NULL;
}

// The same, but NULL too for a result that is not a temporary.
static inline wk_graph_result *wk_graph_temporary(const wk_graph *graph, const wk_view *view) {
    wk_graph_result *result = wk_graph_result_of(graph, view);
    return result && result->temporary ? result : NULL;
}

void wk_graph_note_lives(wk_graph *graph);

// How many bytes the noted lives take at each call and after the last, and the most of those. The caller frees the
// list. NULL, with an error set, if there is no memory.
size_t *wk_graph_live_bytes(const wk_graph *graph, size_t *peak);

// Sets the budget, joins neighbouring calls into the fused forms that the back end accepts, and then makes chains.
wk_status wk_graph_fuse(wk_graph *graph);
wk_status wk_graph_fuse_chains(wk_graph *graph);

// Gives memory to every result that needs it.
wk_status wk_graph_plan(wk_graph *graph);

// Whether a run can be queued behind the download of a view without a wait between them; and that.
bool wk_graph_can_follow_read(const wk_graph *graph, const wk_view *view);
wk_status wk_graph_follow_read(wk_graph *graph, const wk_view *view, void *data);

// The graph of this thread's open capture. NULL, with the cause set, if an op in it has failed.
wk_graph *wk_capture_graph(void);

// Ends this thread's capture, whatever has failed in it, and returns its graph. The results that nothing else holds are
// its temporaries. All count as having no values until their `capture` is cleared.
wk_graph *wk_capture_close(void);

#endif
