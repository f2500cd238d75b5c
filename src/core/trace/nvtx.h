// Ranges for NVIDIA's profilers. They nest on each thread.
#ifndef WICK_CORE_TRACE_NVTX_H
#define WICK_CORE_TRACE_NVTX_H

void wk_nvtx_push(const char *name);
void wk_nvtx_pop(void);

#endif
