// Kernels share one fault record, so only one thread at a time has work queued that may write it.
#include "gpu/faults.h"

#include "core/array.h"

// Unlike a pthread_t, never given to a later thread.
static uint64_t this_thread(void) {
    static atomic_ullong last_number;
    static _Thread_local uint64_t number;
    if (!number) number = atomic_fetch_add(&last_number, 1) + 1;
    return number;
}

static wk_gpu_held_fault *held_for(const wk_gpu_faults *faults, uint64_t thread) {
    for (size_t i = 0; i < faults->count; i++)
        if (faults->held[i].thread == thread) return &faults->held[i];
    return NULL;
}

// With the device idle: empties the record, and holds a thread's first fault for it.
static wk_status collect(wk_gpu *gpu) {
    wk_gpu_faults *faults = &gpu->faults;
    if (gpu->fault_on_host->op != 0 && !held_for(faults, faults->suspect)) {
        if (!wk_make_room(&faults->held, &faults->capacity, faults->count, sizeof *faults->held))
            return wk_fail_host_memory();
        faults->held[faults->count++] = (wk_gpu_held_fault){faults->suspect, *gpu->fault_on_host};
    }

    gpu->fault_on_host->op = 0;
    faults->suspect = 0;
    return WK_OK;
}

wk_status wk_gpu_claim_faults(wk_gpu *gpu) {
    wk_status status = WK_OK;
    if (gpu->faults.suspect != 0 && gpu->faults.suspect != this_thread()) {
        status = gpu->driver->wait(gpu);
        if (status == WK_OK) status = collect(gpu);
    }
    if (status == WK_OK) gpu->faults.suspect = this_thread();
    return status;
}

wk_status wk_gpu_report_fault(wk_gpu *gpu) {
    const wk_status status = collect(gpu);
    wk_gpu_held_fault *own = held_for(&gpu->faults, this_thread());
    if (status != WK_OK || !own) return status;

    const wk_fault fault = own->fault;
    *own = gpu->faults.held[--gpu->faults.count];
    return wk_fail_index((wk_op)fault.op, fault.index, fault.limit);
}
