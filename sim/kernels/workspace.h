// The memory in which one processor runs threadgroups: a stack for each thread, and threadgroup memory.
#ifndef WICK_SIM_KERNELS_WORKSPACE_H
#define WICK_SIM_KERNELS_WORKSPACE_H

#include "kernel.h"
#include "library/abi.h"

enum { SIM_MAX_THREADS = 1024, SIM_MAX_CALLERS = 12 };

typedef struct sim_workspace {
    struct sim_workspace *next;    // among the idle
    struct sim_workspace *earlier; // among all
    sim_group group;

    char *stacks;
    sim_lane *lanes[SIM_MAX_THREADS];
    unsigned lane_count;

    unsigned char *memory;
    size_t capacity;
    size_t region_bytes[SIM_MAX_REGIONS];
    int region_count;

    // For a checked kernel: the loaded segment that it last read from, and what it did wrong and where.
    sim_range constants;
    char bad_access[160];
    const void *callers[SIM_MAX_CALLERS];
    int caller_count;
} sim_workspace;

// Gives one with enough lanes for the dispatch and with `group.regions` set, or NULL if memory runs out.
sim_workspace *sim_take_workspace(const sim_entry *entry, const sim_dispatch *dispatch);

// The workspace that has this address in one of its stacks, or NULL.
sim_workspace *sim_workspace_of(const void *address);

// Keeps it for a later dispatch. `abandoned` says that its threads were stopped midway.
void sim_return_workspace(sim_workspace *workspace, bool abandoned);

// Fills threadgroup memory with one of two kinds of garbage: NaNs, or huge numbers, which `max` does not drop.
void sim_spoil_memory(sim_workspace *workspace, bool with_nans);

// Whether the bytes on each side of every region of threadgroup memory are still untouched.
bool sim_redzones_intact(const sim_workspace *workspace);

#endif
