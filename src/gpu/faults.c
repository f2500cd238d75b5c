// A failure of the device goes to every thread that had work queued. An index out of range goes to one: kernels share
// a single record for it, so only one thread at a time has work queued that may write that.
#include "gpu/faults.h"

#include <stdio.h>

#include "core/array.h"

// Unlike a pthread_t, never given to a later thread.
static uint64_t this_thread(void) {
    static atomic_ullong last_number;
    static _Thread_local uint64_t number;
    if (!number) number = atomic_fetch_add(&last_number, 1) + 1;
    return number;
}

static wk_gpu_client *own_entry(const wk_gpu_faults *faults) {
    for (size_t i = 0; i < faults->count; i++)
        if (faults->clients[i].thread == this_thread()) return &faults->clients[i];
    return NULL;
}

// With the device idle: hands each thread its first bad news, and forgets the threads that have none.
static void settle(wk_gpu *gpu, wk_status waited) {
    wk_gpu_faults *faults = &gpu->faults;
    for (size_t i = faults->count; i-- > 0;) {
        wk_gpu_client *client = &faults->clients[i];
        if (client->thread == faults->suspect && client->fault.op == 0) client->fault = *gpu->fault_on_host;
        if (client->has_work && client->failure == WK_OK && waited != WK_OK) {
            client->failure = waited;
            snprintf(client->reason, sizeof client->reason, "%s", wk_last_error());
        }

        client->has_work = false;
        if (client->fault.op == 0 && client->failure == WK_OK) *client = faults->clients[--faults->count];
    }
    gpu->fault_on_host->op = 0;
    faults->suspect = 0;
}

wk_status wk_gpu_note_work(wk_gpu *gpu, bool checks_indices) {
    wk_gpu_faults *faults = &gpu->faults;
    if (checks_indices && faults->suspect != 0 && faults->suspect != this_thread()) settle(gpu, gpu->driver->wait(gpu));

    wk_gpu_client *own = own_entry(faults);
    if (!own) {
        if (!wk_make_room(&faults->clients, &faults->capacity, faults->count, sizeof *own))
            return wk_fail_host_memory();
        own = &faults->clients[faults->count++];
        *own = (wk_gpu_client){.thread = this_thread()};
    }

    own->has_work = true;
    if (checks_indices) faults->suspect = own->thread;
    return WK_OK;
}

wk_status wk_gpu_report(wk_gpu *gpu, wk_status waited) {
    settle(gpu, waited);
    wk_gpu_client *own = own_entry(&gpu->faults);
    if (!own) return waited;

    const wk_gpu_client news = *own;
    *own = gpu->faults.clients[--gpu->faults.count];
    if (news.failure != WK_OK) return wk_fail(news.failure, "%s", news.reason);
    return waited != WK_OK ? waited : wk_fail_index(news.fault.op, news.fault.index, news.fault.limit);
}

bool wk_gpu_has_news(const wk_gpu *gpu) {
    const wk_gpu_client *own = own_entry(&gpu->faults);
    return gpu->fault_on_host->op != 0 || (own && (own->fault.op != 0 || own->failure != WK_OK));
}
