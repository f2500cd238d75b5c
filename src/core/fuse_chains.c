// Gathering a graph's elementwise calls into chains. Each such call looks back for one that it shares memory with. The
// two meet at the place of either, if the other can pass the calls between them, and if no call then needs more memory
// than the budget.
#include "core/array.h"
#include "core/chain.h"
#include "core/graph.h"
#include "core/pool.h"
#include "core/trace/spans.h"

// How many calls, and how many places, a call looks back over.
enum { NEARBY_CALLS = 32, NEARBY_PLACES = 256 };

enum { MOST_TOUCHED = 2 * (WK_CHAIN_INPUTS + WK_CHAIN_OUTPUTS) };

typedef struct life {
    size_t first;
    size_t last;
} life;

// The results that two calls use, and the lives that those would have with neither.
typedef struct touched_results {
    int count;
    wk_graph_result *results[MOST_TOUCHED];
    life others[MOST_TOUCHED];
} touched_results;

// A call that has joined another leaves an empty place, so that the lives can go on counting places.
typedef struct gatherer {
    wk_graph *graph;
    size_t *live; // bytes, at each place
    wk_chain first;
    wk_chain second;
    wk_chain joined;
    wk_status status;
} gatherer;

static bool is_empty(const wk_call *call) {
    return !call->outputs[0];
}

static bool uses(const wk_call *call, const wk_storage *storage) {
    for (int i = 0; i < wk_operand_count(call); i++)
        if (wk_operand(call, i) && wk_operand(call, i)->storage == storage) return true;
    return false;
}

// Whether `b` uses memory that `a` has among its operands from `start` on.
static bool meets(const wk_call *a, int start, const wk_call *b) {
    const wk_view *views[WK_MAX_OPERANDS];
    int count = 0;
    for (int i = start, end = wk_operand_count(a); i < end; i++)
        if (wk_operand(a, i)) views[count++] = wk_operand(a, i);

    for (int j = 0, end = wk_operand_count(b); j < end; j++) {
        const wk_view *other = wk_operand(b, j);
        for (int i = 0; other && i < count; i++)
            if (wk_views_overlap(views[i], other)) return true;
    }
    return false;
}

static bool can_pass(const wk_graph *graph, const wk_call *moved, size_t early, size_t late) {
    for (const wk_call *call = graph->calls + early + 1; call < graph->calls + late; call++)
        if (!is_empty(call) &&
            (meets(moved, wk_first_output(moved), call) || meets(call, wk_first_output(call), moved)))
            return false;
    return true;
}

static life widened(life span, size_t place) {
    return (life){place < span.first ? place : span.first, place > span.last ? place : span.last};
}

// A use beyond the two calls stands for one just beyond them too, which can only lengthen a life.
static life life_without(const wk_graph *graph, const wk_graph_result *result, size_t early, size_t late) {
    life span = {SIZE_MAX, 0};
    if (result->first_call < early || (result->first_call == 0 && !result->temporary))
        span = widened(widened(span, result->first_call), early > 0 ? early - 1 : 0);
    if (result->last_call > late) span = widened(widened(span, result->last_call), late + 1);

    for (size_t place = early + 1; place < late; place++)
        if (!is_empty(&graph->calls[place]) && uses(&graph->calls[place], result->storage)) span = widened(span, place);
    return span;
}

static void list_touched(const wk_graph *graph, size_t early, size_t late, touched_results *touched) {
    touched->count = 0;
    for (int side = 0; side < 2; side++) {
        const wk_call *call = &graph->calls[side ? late : early];
        for (int i = 0; i < wk_operand_count(call); i++) {
            wk_graph_result *result = wk_graph_result_of(graph, wk_operand(call, i));
            for (int other = 0; other < touched->count; other++)
                if (touched->results[other] == result) result = NULL;
            if (!result) continue;

            touched->results[touched->count] = result;
            touched->others[touched->count++] = life_without(graph, result, early, late);
        }
    }
}

// A bit for each of the chain's outputs that no other call uses after `place`.
static unsigned unneeded_outputs(const wk_chain *chain, const touched_results *touched, size_t place) {
    unsigned unneeded = 0;
    for (int output = 0; output < chain->output_count; output++)
        for (int i = 0; i < touched->count; i++)
            if (touched->results[i]->storage == chain->outputs[output].storage && touched->others[i].last <= place)
                unneeded |= 1U << output;
    return unneeded;
}

// Gives the results the lives that they have with `joined` at `place`, unless that takes too much memory.
static bool move_lives(gatherer *gather, const touched_results *touched, const wk_call *joined, size_t early,
                       size_t late, size_t place) {
    life lives[MOST_TOUCHED];
    size_t live[NEARBY_PLACES + 1];
    memcpy(live, gather->live + early, (late + 1 - early) * sizeof *live);

    for (int i = 0; i < touched->count; i++) {
        const wk_graph_result *result = touched->results[i];
        const size_t bytes = wk_pool_size(result->storage->bytes);
        lives[i] = uses(joined, result->storage) ? widened(touched->others[i], place) : touched->others[i];
        for (size_t at = early; at <= late; at++) {
            if (lives[i].first <= at && at <= lives[i].last) live[at - early] += bytes;
            if (result->first_call <= at && at <= result->last_call) live[at - early] -= bytes;
        }
    }
    for (size_t at = early; at <= late; at++)
        if (live[at - early] > gather->graph->budget && live[at - early] > gather->live[at]) return false;

    memcpy(gather->live + early, live, (late + 1 - early) * sizeof *live);
    for (int i = 0; i < touched->count; i++) {
        touched->results[i]->first_call = lives[i].first;
        touched->results[i]->last_call = lives[i].last;
    }
    return true;
}

static bool join_at(gatherer *gather, size_t early, size_t late, size_t place) {
    wk_graph *graph = gather->graph;
    if (!can_pass(graph, &graph->calls[place == late ? early : late], early, late)) return false;

    touched_results touched;
    list_touched(graph, early, late, &touched);
    wk_chain_of(&graph->calls[early], &gather->first);
    wk_chain_of(&graph->calls[late], &gather->second);
    const unsigned unneeded = unneeded_outputs(&gather->first, &touched, place) |
                              unneeded_outputs(&gather->second, &touched, place) << WK_CHAIN_OUTPUTS;
    if (!wk_chain_join(&gather->first, &gather->second, unneeded, &gather->joined)) return false;

    wk_call joined = wk_chain_call(&gather->joined);
    if (!move_lives(gather, &touched, &joined, early, late, place)) return false;

    wk_chain *chain = malloc(sizeof *chain);
    if (!chain) {
        gather->status = wk_fail_host_memory();
        return false;
    }
    *chain = gather->joined;
    joined = wk_chain_call(chain);
    joined.span = wk_joined_span(graph->calls[early].span, graph->calls[late].span);

    for (int side = 0; side < 2; side++) {
        wk_call *call = &graph->calls[side ? late : early];
        if (call->op == WK_OP_CHAIN) free(call->attributes.chain.steps);
        *call = (wk_call){0};
    }
    graph->calls[place] = joined;
    return true;
}

// Joins the call at `*place` to an earlier one: to one that makes its inputs if `fed`, else to any that it meets.
static bool join_earlier(gatherer *gather, size_t start, size_t *place, bool fed) {
    const wk_call *calls = gather->graph->calls;
    const size_t late = *place;
    int seen = 0;
    for (size_t early = late; early-- > start && late - early <= NEARBY_PLACES && seen < NEARBY_CALLS;) {
        const wk_call *call = &calls[early];
        if (is_empty(call)) continue;

        seen++;
        if (!wk_can_chain(call) || !meets(call, fed ? wk_first_output(call) : 0, &calls[late])) continue;
        if (join_at(gather, early, late, late)) return true;
        if (gather->status != WK_OK) return false;
        if (join_at(gather, early, late, early)) {
            *place = early;
            return true;
        }
        if (gather->status != WK_OK) return false;
    }
    return false;
}

static void close_gaps(wk_graph *graph) {
    const size_t split = graph->split;
    size_t count = 0;
    for (size_t place = 0; place < graph->call_count; place++) {
        const wk_call *call = &graph->calls[place];
        if (call->op == WK_OP_CHAIN) wk_chain_coalesce(call->attributes.chain.steps, call->outputs[0]);
        if (!is_empty(call)) graph->calls[count++] = *call;
        if (place < split) graph->split = count;
    }
    graph->call_count = count;
}

wk_status wk_graph_fuse_chains(wk_graph *graph) {
    gatherer *gather = malloc(sizeof *gather);
    if (!gather) return wk_fail_host_memory();

    size_t peak;
    wk_graph_note_lives(graph);
    gather->graph = graph;
    gather->live = wk_graph_live_bytes(graph, &peak);
    gather->status = gather->live ? WK_OK : WK_NO_MEMORY;

    for (size_t index = 0; gather->status == WK_OK && index < graph->call_count; index++) {
        const size_t start = index < graph->split ? 0 : graph->split;
        size_t place = index;
        bool joins = wk_can_chain(&graph->calls[index]);
        while (joins)
            joins = join_earlier(gather, start, &place, true) ||
                    (gather->status == WK_OK && join_earlier(gather, start, &place, false));
    }
    close_gaps(graph);

    const wk_status status = gather->status;
    free(gather->live);
    free(gather);
    return status;
}
