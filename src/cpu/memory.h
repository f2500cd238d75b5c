// The CPU device's buffers.
#ifndef WICK_CPU_MEMORY_H
#define WICK_CPU_MEMORY_H

#include "core/backend.h"

enum { WK_HUGE_PAGE = 2 << 20 };

wk_status wk_cpu_allocate(wk_device *device, size_t bytes, void **handle);
void wk_cpu_free(wk_device *device, wk_buffer buffer);
void wk_cpu_memory(wk_device *device, size_t *total, size_t *available);

// Says that all of this part of an allocated buffer is about to be written, so that huge pages would waste nothing.
void wk_cpu_will_fill(void *start, size_t bytes);

#endif
