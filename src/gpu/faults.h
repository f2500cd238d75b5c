// Telling each thread, and no other, of an index that its kernels found out of range. The device's lock is held.
#ifndef WICK_GPU_FAULTS_H
#define WICK_GPU_FAULTS_H

#include "gpu/driver.h"

// Comes before queueing work that checks indices. Waits if another thread has such work queued.
wk_status wk_gpu_claim_faults(wk_gpu *gpu);

// Comes after a wait that succeeded. Fails, once, if this thread's work met a fault.
wk_status wk_gpu_report_fault(wk_gpu *gpu);

#endif
