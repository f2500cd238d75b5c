// A simulated GPU.
#ifndef WICK_SIM_DEVICE_H
#define WICK_SIM_DEVICE_H

#include "object.h"

typedef struct sim_device {
    sim_object object;
    const sim_family *family;
    int64_t ordinal;
    int64_t buffer_count;
    uint64_t buffer_bytes;
} sim_device;

static inline uint64_t sim_memory_bytes(void) {
    return (uint64_t)sim_settings.memory_mib << 20;
}

static inline uint64_t sim_max_buffer_bytes(void) {
    return sim_memory_bytes() / 2;
}

#endif
