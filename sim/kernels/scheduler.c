// One SIMD-group runs at a time, all the way to the next barrier, so that a missing barrier shows in the results. Its
// lanes are chained: each runs until it waits and then switches straight to the next, and the last comes back here.
#include "scheduler.h"

// The loops over lanes are hot, and touch nothing but the simulator's own memory.
#define UNCHECKED __attribute__((no_sanitize("address", "undefined")))

typedef struct simdgroup {
    sim_group *group;
    sim_lane *const *lanes;
    unsigned count;
    bool backwards;
} simdgroup;

static const char partial_barrier[] = "only some threads of the threadgroup reach this barrier";

// Metal allows it, but a checked kernel is meant for NVIDIA's GPUs too, whose lanes may run apart.
static const char partial_operation[] = "some lanes skip this SIMD-group function without having returned";

static bool object(sim_group *group, const sim_lane *lane, const char *fault) {
    group->fault = fault;
    group->faulty = lane;
    return false;
}

// A function is entered with the stack as a call leaves it: on x86, below a return address, here the null that ends
// a backtrace.
UNCHECKED static void reset(sim_lane *lane, const sim_entry *entry) {
    static const sim_frame outermost = {.position = 1};
#if defined(__x86_64__)
    lane->context.stack = (void **)lane - 1;
#else
    lane->context.stack = lane;
#endif
    lane->context.frame = NULL;
    lane->context.resume = (const void *)entry->start;
    lane->frame = &outermost;
    lane->checked = false;
}

UNCHECKED static const sim_context *chain(const simdgroup *s, unsigned active) {
    const sim_context *next = &s->group->scheduler;
    for (unsigned i = 0; i < s->count; i++) {
        const unsigned lane = s->backwards ? i : s->count - 1 - i;
        if (!(active >> lane & 1)) continue;
        s->lanes[lane]->next = next;
        next = &s->lanes[lane]->context;
    }
    return next;
}

UNCHECKED static unsigned lanes_at(const simdgroup *s, unsigned long place) {
    unsigned lanes = 0;
    for (unsigned i = 0; i < s->count; i++) lanes |= (unsigned)(s->lanes[i]->place == place) << i;
    return lanes;
}

UNCHECKED static bool all_at_one_place(const simdgroup *s) {
    unsigned long differences = 0;
    for (unsigned i = 1; i < s->count; i++) differences |= s->lanes[i]->place ^ s->lanes[0]->place;
    return differences == 0;
}

static int depth_of(const sim_frame *frame) {
    int depth = 0;
    for (; frame; frame = frame->parent) depth++;
    return depth;
}

// The outermost frame in which two threads differ decides. If there is none, one that is still inside a call is behind.
static bool is_behind(const sim_lane *a, const sim_lane *b) {
    if (a->wait == SIM_FINISHED || b->wait == SIM_FINISHED) return a->wait != SIM_FINISHED;

    const sim_frame *first = a->frame;
    const sim_frame *second = b->frame;
    int deeper = depth_of(first) - depth_of(second);
    bool behind = deeper ? deeper > 0 : a->line != b->line ? a->line < b->line : a->column < b->column;

    for (; first && deeper > 0; deeper--) first = first->parent;
    for (; second && deeper < 0; deeper++) second = second->parent;
    for (; first && second; first = first->parent, second = second->parent)
        if (first->position != second->position) behind = first->position < second->position;
    return behind;
}

static const sim_lane *furthest_behind(const simdgroup *s) {
    const sim_lane *last = s->lanes[0];
    for (unsigned i = 1; i < s->count; i++)
        if (s->lanes[i]->place != last->place && is_behind(s->lanes[i], last)) last = s->lanes[i];
    return last;
}

// Runs until every lane has finished, or every lane waits at one threadgroup barrier.
static bool run_simdgroup(const simdgroup *s) {
    const unsigned present = ~0U >> (SIM_WIDTH - s->count);
    unsigned chained = present;
    const sim_context *first = chain(s, chained);

    for (;;) {
        sim_switch(&s->group->scheduler, first);
        if (s->group->fault) return false;

        const bool together = all_at_one_place(s);
        const sim_lane *leader = together ? s->lanes[0] : furthest_behind(s);
        if (leader->wait != SIM_AT_OPERATION) return together || object(s->group, leader, partial_barrier);

        const unsigned active = together ? present : lanes_at(s, leader->place);
        if (s->group->subject && (active | lanes_at(s, 0)) != present)
            return object(s->group, leader, partial_operation);

        const char *fault = leader->operation(s->lanes, active, present);
        if (fault) return object(s->group, leader, fault);

        if (active != chained) first = chain(s, active);
        chained = active;
    }
}

bool sim_run_group(sim_workspace *workspace, const sim_entry *entry, unsigned seed) {
    sim_group *group = &workspace->group;
    sim_lane *const *lanes = workspace->lanes;
    const unsigned threads = group->size[0] * group->size[1] * group->size[2];
    const unsigned simdgroups = (threads + SIM_WIDTH - 1) / SIM_WIDTH;

    group->fault = NULL;
    group->subject = NULL;
    sim_spoil_memory(workspace, seed % 2 == 0);
    for (unsigned i = 0; i < threads; i++) reset(lanes[i], entry);

    do {
        const bool backwards = seed / 2 % 2 == 0;
        for (unsigned turn = 0; turn < simdgroups; turn++) {
            const unsigned first = ((backwards ? simdgroups - 1 - turn : turn) + seed / 4) % simdgroups * SIM_WIDTH;
            const unsigned count = threads - first < SIM_WIDTH ? threads - first : SIM_WIDTH;
            if (!run_simdgroup(&(simdgroup){group, lanes + first, count, backwards})) return false;
        }

        for (unsigned i = SIM_WIDTH; i < threads; i += SIM_WIDTH)
            if (lanes[i]->place != lanes[0]->place)
                return object(group, is_behind(lanes[i], lanes[0]) ? lanes[i] : lanes[0], partial_barrier);
        seed += 2;
    } while (lanes[0]->wait == SIM_AT_BARRIER);

    return sim_redzones_intact(workspace) || object(group, NULL, "a thread wrote outside its threadgroup memory");
}
