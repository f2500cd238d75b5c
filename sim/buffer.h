// Buffers.
#ifndef WICK_SIM_BUFFER_H
#define WICK_SIM_BUFFER_H

#include "device.h"

typedef struct sim_buffer {
    sim_object object;
    sim_device *device;
    char *memory;
    uint64_t length;
    uint64_t options;
    bool no_copy;
    uint64_t inode; // of the file that a no-copy buffer's memory maps, or 0
} sim_buffer;

extern const sim_class sim_buffer_class;

// Methods of a device.
void *sim_new_buffer(sim_device *device, SIM_SELECTOR, uint64_t length, uint64_t options);
void *sim_new_buffer_with_bytes(sim_device *device, SIM_SELECTOR, const void *bytes, uint64_t length, uint64_t options);
void *sim_new_buffer_without_copy(sim_device *device, SIM_SELECTOR, void *memory, uint64_t length, uint64_t options,
                                  void *deallocator);

// Objects if the program has unmapped a no-copy buffer's memory.
bool sim_buffer_is_mapped(const sim_buffer *buffer);

// Memory that a kernel will see. Its end is exact, so that ASan's redzone starts at the first byte too many.
void *sim_kernel_memory(size_t length);

#endif
