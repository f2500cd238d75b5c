// Memory for a graph's results. Temporaries share buffers: each holds one from its first use to its last.
#include "core/array.h"
#include "core/graph.h"
#include "core/pool.h"

// A temporary that outlives this many calls takes only a buffer of about its own size. In a larger one, as a weight's
// gradient would find among the activations, it would make the next large temporary allocate another.
enum { SHORT_LIFE = 16, SMALL_BYTES = 4096 };

// The graph's buffers are kept with the idle ones first.
typedef struct planner {
    wk_graph *graph;
    size_t idle_count;
} planner;

static void swap_buffers(wk_graph *graph, size_t a, size_t b) {
    const wk_buffer held = graph->buffers[a];
    graph->buffers[a] = graph->buffers[b];
    graph->buffers[b] = held;
}

static wk_status lend_buffer(planner *plan, wk_storage *storage, size_t life) {
    wk_graph *graph = plan->graph;
    const size_t most = life > SHORT_LIFE ? 2 * storage->bytes + SMALL_BYTES : SIZE_MAX;

    size_t best = plan->idle_count;
    for (size_t i = 0; i < plan->idle_count; i++) {
        const size_t bytes = graph->buffers[i].bytes;
        if (bytes < storage->bytes || bytes > most) continue;
        if (best == plan->idle_count || bytes < graph->buffers[best].bytes) best = i;
    }
    if (best < plan->idle_count) {
        storage->buffer = graph->buffers[best];
        swap_buffers(graph, best, --plan->idle_count);
        return WK_OK;
    }

    if (!wk_make_room(&graph->buffers, &graph->buffer_capacity, graph->buffer_count, sizeof *graph->buffers))
        return wk_fail_host_memory();
    const wk_status status = wk_pool_take(graph->device, storage->bytes, &storage->buffer);
    if (status == WK_OK) graph->buffers[graph->buffer_count++] = storage->buffer;
    return status;
}

static void return_buffer(planner *plan, const wk_storage *storage) {
    size_t i = plan->graph->buffer_count - 1;
    while (plan->graph->buffers[i].handle != storage->buffer.handle) i--;
    swap_buffers(plan->graph, i, plan->idle_count++);
}

// Fills `touched`, and returns how many there are.
static int temporaries_of(const wk_graph *graph, size_t index, wk_graph_result **touched) {
    const wk_call *call = &graph->calls[index];
    int count = 0;
    for (int i = 0; i < wk_operand_count(call); i++) {
        wk_graph_result *temporary = wk_graph_temporary(graph, wk_operand(call, i));
        if (temporary) touched[count++] = temporary;
    }
    return count;
}

static void note_last_calls(const wk_graph *graph) {
    wk_graph_result *touched[WK_MAX_OPERANDS];
    for (size_t index = 0; index < graph->call_count; index++)
        for (int i = temporaries_of(graph, index, touched); i-- > 0;) touched[i]->last_call = index;
}

static wk_status plan_call(planner *plan, size_t index) {
    wk_graph_result *touched[WK_MAX_OPERANDS];
    const int count = temporaries_of(plan->graph, index, touched);

    // Outputs get their buffers before inputs give theirs up, so the two never overlap.
    for (int i = 0; i < count; i++) {
        wk_storage *storage = touched[i]->storage;
        const wk_status status =
            storage->buffer.handle ? WK_OK : lend_buffer(plan, storage, touched[i]->last_call - index);
        if (status != WK_OK) return status;
    }
    for (int i = 0; i < count; i++)
        if (--touched[i]->uses == 0) return_buffer(plan, touched[i]->storage);
    return WK_OK;
}

wk_status wk_graph_plan(wk_graph *graph) {
    wk_status status = WK_OK;

    for (size_t i = 0; status == WK_OK && i < graph->result_count; i++) {
        wk_storage *storage = graph->results[i].storage;
        if (graph->results[i].temporary) continue;
        storage->pooled = true;
        status = wk_pool_take(graph->device, storage->bytes, &storage->buffer);
    }

    note_last_calls(graph);
    planner plan = {.graph = graph};
    for (size_t i = 0; status == WK_OK && i < graph->call_count; i++) status = plan_call(&plan, i);
    return status;
}
