// Telling each thread of what went wrong with its own queued work. The device's lock is held.
#ifndef WICK_GPU_FAULTS_H
#define WICK_GPU_FAULTS_H

#include "gpu/driver.h"

// Comes before queueing work. If that checks indices, and another thread has such work queued, this waits.
wk_status wk_gpu_note_work(wk_gpu *gpu, bool checks_indices);

// Comes after a wait, and takes its outcome. Fails, once, for that or for what this thread's work met earlier.
wk_status wk_gpu_report(wk_gpu *gpu, wk_status waited);

// Whether a wait would have something to report, as far as can be told while work is still running.
bool wk_gpu_has_news(const wk_gpu *gpu);

#endif
