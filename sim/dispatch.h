// Checking a dispatch against its kernel and the GPU's limits.
#ifndef WICK_SIM_DISPATCH_H
#define WICK_SIM_DISPATCH_H

#include "commands.h"
#include "pipeline.h"

typedef struct sim_binding {
    const sim_buffer *buffer; // NULL for bytes
    char *memory;             // at the offset; NULL if nothing is bound
    uint64_t offset;
    uint64_t length; // from the offset
} sim_binding;

typedef struct sim_bindings {
    const sim_pipeline *pipeline;
    sim_binding buffers[SIM_SLOTS];
    uint64_t threadgroup_bytes[SIM_SLOTS];
} sim_bindings;

// Fills in a zeroed `command`, or objects and gives false. The grid counts threadgroups if `in_groups`, else threads.
bool sim_prepare_dispatch(const sim_bindings *bindings, mtl_size grid, mtl_size group, bool in_groups,
                          sim_command *command);

#endif
