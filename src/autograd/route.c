// Finding the nodes that a walk visits, and their order: the reverse of that in which they were made.
#include "autograd/walk.h"

#include "core/array.h"

enum { FEWEST_PLACES = 64 };

static size_t *place_for(const wk_route *route, const wk_node *node) {
    size_t at = (size_t)((uintptr_t)node * UINT64_C(0x9E3779B97F4A7C15) >> 32) & route->place_mask;
    while (route->places[at] && route->visits[route->places[at] - 1].node != node) at = (at + 1) & route->place_mask;
    return &route->places[at];
}

wk_visit *wk_route_find(const wk_route *route, const wk_node *node) {
    const size_t place = node ? *place_for(route, node) : 0;
    return place ? &route->visits[place - 1] : NULL;
}

static wk_status index_visits(wk_route *route, size_t places) {
    free(route->places);
    route->places = calloc(places, sizeof *route->places);
    if (!route->places) return wk_fail_host_memory();

    route->place_mask = places - 1;
    for (size_t i = 0; i < route->count; i++) *place_for(route, route->visits[i].node) = i + 1;
    return WK_OK;
}

static wk_status add_visit(wk_route *route, wk_node *node) {
    size_t *place = place_for(route, node);
    if (*place) return WK_OK;
    if (!wk_make_room(&route->visits, &route->capacity, route->count, sizeof *route->visits))
        return wk_fail_host_memory();

    route->visits[route->count++] = (wk_visit){.node = node, .first_slot = route->slot_count};
    *place = route->count;
    route->slot_count += (size_t)node->output_count;
    if (node->input_count > route->widest) route->widest = node->input_count;
    if (node->output_count > route->widest) route->widest = node->output_count;
    return 2 * route->count > route->place_mask ? index_visits(route, 4 * (route->place_mask + 1)) : WK_OK;
}

static int latest_first(const void *a, const void *b) {
    const uint64_t first = ((const wk_visit *)a)->node->serial;
    const uint64_t second = ((const wk_visit *)b)->node->serial;
    return (first < second) - (first > second);
}

wk_status wk_route_plan(wk_route *route, wk_node *start) {
    *route = (wk_route){.widest = WK_RULE_INPUTS};
    wk_status status = index_visits(route, FEWEST_PLACES);
    if (status == WK_OK) status = add_visit(route, start);

    for (size_t i = 0; status == WK_OK && i < route->count; i++) {
        const wk_node *node = route->visits[i].node;
        for (int input = 0; status == WK_OK && input < node->input_count; input++)
            if (node->inputs[input].edge.node) status = add_visit(route, node->inputs[input].edge.node);
    }
    if (status != WK_OK) return status;

    qsort(route->visits, route->count, sizeof *route->visits, latest_first);
    route->slots = calloc(route->slot_count + 1, sizeof *route->slots);
    return route->slots ? index_visits(route, route->place_mask + 1) : wk_fail_host_memory();
}

void wk_route_free(wk_route *route) {
    for (size_t i = 0; route->slots && i < route->slot_count; i++) wk_release(route->slots[i].sum.total);
    free(route->slots);
    free(route->places);
    free(route->visits);
}
