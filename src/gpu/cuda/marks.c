// Marks in the queue, as CUDA events. CUDA gives only the time between two events, so they are put on the host's clock
// by one more, which the host waits for.
#include "gpu/cuda/driver.h"

enum { START, END };

static CUresult record(wk_cuda *cuda, CUevent *event) {
    const CUresult result = *event ? CUDA_SUCCESS : wk_cu.cuEventCreate(event, CU_EVENT_DEFAULT);
    return result == CUDA_SUCCESS ? wk_cu.cuEventRecord(*event, cuda->queue) : result;
}

wk_status wk_cuda_start_mark(wk_gpu *gpu, int slot) {
    wk_cuda *cuda = wk_cuda_of(gpu);
    CUevent *marks = cuda->marks[slot];
    CUresult result = marks[END] ? CUDA_SUCCESS : wk_cu.cuEventCreate(&marks[END], CU_EVENT_DEFAULT);
    if (result == CUDA_SUCCESS) result = record(cuda, &marks[START]);
    if (result == CUDA_SUCCESS) return WK_OK;

    const char *reason = NULL;
    wk_cu.cuGetErrorString(result, &reason);
    return wk_fail(WK_DEVICE, "%s failed while timing an op: %s", gpu->device->name, reason ? reason : "unknown error");
}

// With its event made, this fails only on a device that has failed, which read_marks then finds.
void wk_cuda_end_mark(wk_gpu *gpu, int slot) {
    wk_cuda *cuda = wk_cuda_of(gpu);
    record(cuda, &cuda->marks[slot][END]);
}

static int64_t nanoseconds(float milliseconds) {
    return (int64_t)((double)milliseconds * 1e6);
}

bool wk_cuda_read_marks(wk_gpu *gpu, int count, wk_stretch *stretches) {
    wk_cuda *cuda = wk_cuda_of(gpu);
    if (record(cuda, &cuda->anchor) != CUDA_SUCCESS || wk_cu.cuEventSynchronize(cuda->anchor) != CUDA_SUCCESS)
        return false;

    const int64_t now = wk_trace_now();
    for (int i = 0; i < count; i++) {
        float age;
        float length;
        if (wk_cu.cuEventElapsedTime(&age, cuda->marks[i][START], cuda->anchor) != CUDA_SUCCESS ||
            wk_cu.cuEventElapsedTime(&length, cuda->marks[i][START], cuda->marks[i][END]) != CUDA_SUCCESS)
            return false;
        stretches[i] = (wk_stretch){now - nanoseconds(age), now - nanoseconds(age) + nanoseconds(length)};
    }
    return true;
}
