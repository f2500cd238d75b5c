// Runs the threads of one threadgroup, as fibers.
#ifndef WICK_SIM_KERNELS_SCHEDULER_H
#define WICK_SIM_KERNELS_SCHEDULER_H

#include "workspace.h"

// Runs the threadgroup that `workspace->group` describes, in an order that `seed` picks. False if it broke a rule,
// which the group's `fault` and `faulty` then tell of.
bool sim_run_group(sim_workspace *workspace, const sim_entry *entry, unsigned seed);

#endif
