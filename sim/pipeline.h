// Compute pipelines.
#ifndef WICK_SIM_PIPELINE_H
#define WICK_SIM_PIPELINE_H

#include "library.h"

typedef struct sim_pipeline {
    sim_object object;
    sim_device *device;
    const sim_kernel *kernel;
    uint64_t max_threads;
} sim_pipeline;

extern const sim_class sim_pipeline_class;

// A method of a device.
void *sim_new_pipeline(sim_device *device, SIM_SELECTOR, const sim_function *function, void **error);

#endif
