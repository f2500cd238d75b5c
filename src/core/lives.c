// When a graph's results need memory, and how much they need at each call.
#include "core/array.h"
#include "core/graph.h"
#include "core/pool.h"

void wk_graph_note_lives(wk_graph *graph) {
    for (size_t i = 0; i < graph->result_count; i++) {
        wk_graph_result *result = &graph->results[i];
        result->first_call = result->temporary ? SIZE_MAX : 0;
        result->last_call = result->temporary ? 0 : graph->call_count;
    }

    // Backward, and with a call's inputs last, so that the first use has the last word. What is held and is read before
    // it is written must last from one run to the next.
    for (size_t index = graph->call_count; index-- > 0;) {
        const wk_call *call = &graph->calls[index];
        for (int i = wk_operand_count(call); i-- > 0;) {
            wk_graph_result *result = wk_graph_result_of(graph, wk_operand(call, i));
            if (!result) continue;

            result->first_call = result->temporary || i >= wk_first_output(call) ? index : 0;
            if (result->last_call < index) result->last_call = index;
        }
    }
}

size_t *wk_graph_live_bytes(const wk_graph *graph, size_t *peak) {
    size_t *live = calloc(graph->call_count + 2, sizeof *live);
    if (!live) {
        wk_fail_host_memory();
        return NULL;
    }

    for (size_t index = 0; index < graph->result_count; index++) {
        const wk_graph_result *result = &graph->results[index];
        if (result->first_call > result->last_call) continue;

        live[result->first_call] += wk_pool_size(result->storage->bytes);
        live[result->last_call + 1] -= wk_pool_size(result->storage->bytes);
    }

    *peak = live[0];
    for (size_t index = 1; index <= graph->call_count; index++) {
        live[index] += live[index - 1];
        if (live[index] > *peak) *peak = live[index];
    }
    return live;
}
