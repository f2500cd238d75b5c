// One run of a scenario, and what it leaves behind.
#ifndef WICK_TESTS_FAULTS_RUN_H
#define WICK_TESTS_FAULTS_RUN_H

#include "faults/scenario.h"

enum { MOST_NOTES = 512, EXIT_GAVE_UP = 3 };

typedef struct run_record {
    trigger faults;
    int errors;
    size_t note_count;
    uint64_t notes[MOST_NOTES];
    char finding[1400]; // from give_up, which ends the process with EXIT_GAVE_UP
} run_record;

// Runs it on a new thread, so that what Wick keeps for each thread is made and freed within the run. `record` has its
// trigger set, and is otherwise zero.
void run_scenario(const scenario *subject, run_record *record);

typedef enum holding {
    HEAP_BLOCKS,
    MAPPED_PAGES,
    DESCRIPTORS,
    TENSOR_BYTES,
    DEVICE_OBJECTS,
    HOLDING_KINDS,
} holding;

typedef struct holdings {
    int64_t counts[HOLDING_KINDS];
} holdings;

// With the devices idle and their caches empty.
holdings count_holdings(void);

// How many launches and copies the stand-in for CUDA has refused.
int refused_work(void);

// Lets the trigger decide which of the simulated devices' requests fail.
void connect_devices(void);

#endif
