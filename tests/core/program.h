// Seeded random programs of elementwise ops, which can be run any number of times, eagerly or in a capture.
#ifndef WICK_TESTS_CORE_PROGRAM_H
#define WICK_TESTS_CORE_PROGRAM_H

#include "support/array.h"

enum { PROGRAM_INPUTS = 4, MOST_NODES = 64 };

// What a program may have beside elementwise ops and casts on inputs that broadcast to one shape.
enum {
    WITH_VIEWS = 1,
    WITH_WRITES = 2,    // in place, to inputs and through views too
    WITH_OTHER_OPS = 4, // which no chain takes
    WITH_RESULTS = 8,   // some of its nodes are kept, beside the last
    WITH_GRADIENTS = 16,
};

typedef struct node {
    int kind;
    int operands[3];
    int choice;
    double number;
    int last_use; // MOST_NODES if it is kept
} node;

// The first nodes are the inputs.
typedef struct program {
    unsigned features;
    array *inputs[PROGRAM_INPUTS];
    node nodes[MOST_NODES];
    int node_count;
} program;

// Most inputs have `dtype`. Every node is kept, is used, or is a write. It lasts until the case ends.
program *random_program(wk_dtype dtype, wk_shape shape, int ops, unsigned features);

// Restores the inputs' values.
void reset_inputs(const program *made);

// Fills `results` with the kept nodes and then any gradients, each with a reference for the caller, and returns how
// many. Every other tensor is released at its last use.
int run_program(const program *made, wk_tensor *results[MOST_NODES]);

#endif
