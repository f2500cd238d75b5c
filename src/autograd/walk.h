// A walk from one result back through the graph. All of its state is its own, so walks on several threads may meet.
#ifndef WICK_AUTOGRAD_WALK_H
#define WICK_AUTOGRAD_WALK_H

#include "autograd/sum.h"

typedef struct wk_visit {
    wk_node *node;
    size_t first_slot; // one for each output
    size_t waiting;    // for a keeper: the edges to it that have yet to bring a gradient
    bool runs;
} wk_visit;

typedef struct wk_slot {
    wk_running_sum sum;
    bool wanted; // it is that of one of the walk's inputs
} wk_slot;

typedef struct wk_route {
    wk_visit *visits; // once it is ordered, each comes before all that it leads to
    size_t count;
    size_t capacity;

    size_t *places; // a hash table of places in `visits`, plus 1
    size_t place_mask;

    wk_slot *slots;
    size_t slot_count;
    int widest; // the most inputs or outputs of any node
} wk_route;

// Finds and orders the nodes that `start` leads to, which it keeps alive. Free the route even after a failure.
wk_status wk_route_plan(wk_route *route, wk_node *start);
void wk_route_free(wk_route *route);

// NULL for a node that is not on the route.
wk_visit *wk_route_find(const wk_route *route, const wk_node *node);

#endif
