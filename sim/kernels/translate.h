// Turns preprocessed Metal into C++ that runs on the simulator's fibers.
#ifndef WICK_SIM_KERNELS_TRANSLATE_H
#define WICK_SIM_KERNELS_TRANSLATE_H

#include <stdint.h>

#include "tokens.h"

// False, with the reasons in `log`, if the source is refused.
bool sim_translate(const char *text, uint64_t language_version, FILE *out, FILE *log);

// The steps of a translation follow. A function's definition is given by where its parts start.
typedef struct sim_function {
    int first;
    int name; // the parameters' bracket comes next
    int body;
    bool waits; // at a barrier or a SIMD operation, perhaps in a function that it calls
} sim_function;

// Makes each thread keep track of where it is, in every function from which it may wait.
void sim_mark_flow(sim_source *source, sim_function *functions, int count);

// If the function is a kernel, adds the code that describes and starts it. Elsewhere, refuses threadgroup variables.
void sim_add_entry(sim_source *source, const sim_function *function);

#endif
