// The Metal source of kernel instantiations.
//
// Metal forbids buffer arguments that overlap, and has no harmless way to leave one unbound. So an entry point takes
// each distinct buffer once, from its start, and makes the kernel's pointers from those and a table of offsets.
#ifndef WICK_GPU_METAL_SOURCE_H
#define WICK_GPU_METAL_SOURCE_H

#include "gpu/instance.h"

// The table has the number of the dispatch's first threadgroup, and then each pointer's offset in bytes.
enum { WK_METAL_PARAMETERS_SLOT = 0, WK_METAL_TABLE_SLOT = 1, WK_METAL_FIRST_BUFFER_SLOT = 2 };

enum { WK_METAL_NAME_BYTES = 24 };

void wk_metal_entry_name(const wk_gpu_instance *instance, char name[WK_METAL_NAME_BYTES]);

// One text with the entry points of instances that share a file, and all that they include. NULL on failure.
char *wk_metal_source(const wk_gpu_instance *instances, size_t count);

#endif
