// A captured graph, and the passes that make it ready to run.
#ifndef WICK_CORE_GRAPH_H
#define WICK_CORE_GRAPH_H

#include <pthread.h>

#include <wick/graph.h>

#include "core/call.h"

// A storage made during the capture. One that only the graph holds at the end is a temporary.
typedef struct wk_graph_result {
    wk_storage *storage;
    bool temporary;
    size_t uses;      // how many operands, written or read, are views of it
    size_t last_call; // the index of the last call that uses it; set for planning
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

    wk_buffer *buffers; // the memory that temporaries share
    size_t buffer_count;
    size_t buffer_capacity;

    pthread_mutex_t running;
    bool has_run;
    void *recording;
};

// The entry for a view's storage if that is a temporary of this graph, else NULL. Only until the graph is planned.
static inline wk_graph_result *wk_graph_temporary(const wk_graph *graph, const wk_view *view) {
    if (!view || view->storage->capture != graph) return NULL;

    wk_graph_result *result = &graph->results[view->storage->capture_slot];
    return result->temporary ? result : NULL;
}

// Joins neighbouring calls into the fused forms that the back end accepts.
void wk_graph_fuse(wk_graph *graph);

// Gives memory to every result that needs it.
wk_status wk_graph_plan(wk_graph *graph);

#endif
