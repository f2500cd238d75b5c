// A small training run with every kind of state: masters, moments, a schedule, a loss scale that changes, running
// statistics, dropout and random batches.
#ifndef WICK_TESTS_NN_SMALL_RUN_H
#define WICK_TESTS_NN_SMALL_RUN_H

#include <wick/layers.h>
#include <wick/optimizer.h>

typedef struct small_run {
    wk_module *module;
    wk_layer *layers[4];
    wk_optimizer *optimizer;
} small_run;

small_run begin_run(wk_device *device, uint64_t seed, int64_t width);
wk_status step_run(const small_run *run);
void end_run(const small_run *run);

#endif
