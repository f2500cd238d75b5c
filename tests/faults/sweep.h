// Runs a scenario with its first request of one kind failing, then with its second, and so on until a run meets no
// fault. The runs are made in a child process, so a crash is one more finding and the sweep goes on.
#ifndef WICK_TESTS_FAULTS_SWEEP_H
#define WICK_TESTS_FAULTS_SWEEP_H

#include "faults/scenario.h"

typedef struct sweep_plan {
    const scenario *subject;
    fault_kind kind;
    bool persists;     // every later request fails too, until a call has reported it
    int64_t most_runs; // spread evenly over the requests, from a place that `seed` picks; 0 for all
    uint64_t seed;
} sweep_plan;

typedef struct sweep_result {
    int64_t requests; // of a run with no fault
    int64_t runs;     // that met one
    int64_t errors;   // those in which a call failed
    int64_t findings; // those that went wrong, which are printed
} sweep_result;

sweep_result sweep(const sweep_plan *plan);

extern const char *const fault_names[FAULT_KINDS];

#endif
