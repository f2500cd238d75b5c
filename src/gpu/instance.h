// One instantiation of a kernel as text: all that a driver needs to write its entry point, and one line of a list.
#ifndef WICK_GPU_INSTANCE_H
#define WICK_GPU_INSTANCE_H

#include "gpu/driver.h"

enum { WK_GPU_LINE_BYTES = 384, WK_GPU_UNBOUND = '-' };

typedef struct wk_gpu_instance {
    char file[64];
    char call[160]; // "gemv<bfloat, 8, 1>"
    char parameters[64];
    int threads;
    int groups_per_core;
    bool awaits_inputs;
    const char *text; // this and the next are the kernel's; a line has neither
    const char *foreign_text;

    // A letter for each pointer, from 'a' on, the same for pointers into one buffer; or WK_GPU_UNBOUND.
    char bindings[WK_GPU_MAX_BUFFERS + 1];
} wk_gpu_instance;

void wk_gpu_bindings_of(const wk_gpu_launch *launch, char bindings[WK_GPU_MAX_BUFFERS + 1]);
wk_gpu_instance wk_gpu_instance_of(const wk_gpu_launch *launch);

// A line has the fields in order, with tabs between them.
void wk_gpu_format_instance(const wk_gpu_instance *instance, char line[WK_GPU_LINE_BYTES]);
bool wk_gpu_parse_instance(const char *line, wk_gpu_instance *instance);

#endif
