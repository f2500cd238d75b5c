// Runs a scenario with its first request of one kind failing, then with its second, and so on until a run meets no
// fault. The runs are made in a child process, so a crash is one more finding and the sweep goes on.
#ifndef WICK_TESTS_FAULTS_SWEEP_H
#define WICK_TESTS_FAULTS_SWEEP_H

#include "faults/scenario.h"

typedef struct sweep {
    const scenario *subject;
    fault_kind kind;
    bool persists; // every later request fails too, until a call has reported it

    int64_t requests;    // of a run with no fault
    int64_t runs;        // that met one
    int64_t errors;      // those in which a call failed
    int64_t findings;    // those that went wrong, which are printed
    int64_t known_flaws; // those that went wrong in a way that is known of another library
} sweep;

enum { MOST_SWEEPS = 1024 };

typedef struct sweep_list {
    int64_t most_runs; // of each, spread evenly over its requests from a place that `seed` picks; 0 for all
    uint64_t seed;
    int count;
    sweep items[MOST_SWEEPS];
} sweep_list;

// Fills in their counts.
void run_sweeps(sweep_list *list);

extern const char *const fault_names[FAULT_KINDS];

#endif
