// Libraries, the options that they are compiled with, and their functions.
#ifndef WICK_SIM_LIBRARY_H
#define WICK_SIM_LIBRARY_H

#include "device.h"
#include "foundation.h"
#include "kernels/kernel.h"

typedef struct sim_function {
    sim_object object;
    sim_device *device;
    const sim_kernel *kernel;
} sim_function;

extern const sim_class sim_function_class;
extern const sim_class sim_options_metaclass;

// Reads an MTLCompileOptions, or Metal's defaults for nil. False, after objecting, for anything else.
bool sim_read_options(const void *options, sim_compile_options *result);

// The first macOS that has a version of the language, or 0 if there is no such version.
int sim_first_macos_of_language(uint64_t version);

// Methods of a device.
void *sim_new_library_from_source(sim_device *device, SIM_SELECTOR, const sim_bytes *source, const void *options,
                                  void **error);
void *sim_new_library_from_data(sim_device *device, SIM_SELECTOR, const sim_bytes *data, void **error);
void *sim_new_library_from_url(sim_device *device, SIM_SELECTOR, const sim_bytes *url, void **error);

#endif
