// The table of compiled kernels, through which every launch goes.
#include <inttypes.h>

#include "core/array.h"
#include "core/hash.h"
#include "gpu/timer.h"

_Static_assert(sizeof(wk_gpu_variant) ==
                   (1 + WK_GPU_MAX_TYPES) * sizeof(void *) + (WK_GPU_MAX_VALUES + 1) * sizeof(int),
               "a variant is compared as bytes, so it must have no padding");

// The entry that holds the variant, or the empty one where it belongs.
static wk_gpu_pipeline *find(wk_gpu_pipeline *table, size_t capacity, const wk_gpu_variant *variant) {
    size_t slot = wk_hash(0, variant, sizeof *variant) & (capacity - 1);
    while (table[slot].pipeline && memcmp(&table[slot].variant, variant, sizeof *variant) != 0)
        slot = (slot + 1) & (capacity - 1);
    return &table[slot];
}

static wk_status keep_half_empty(wk_gpu *gpu) {
    if (2 * gpu->pipeline_count < gpu->pipeline_capacity) return WK_OK;

    const size_t capacity = gpu->pipeline_capacity ? 2 * gpu->pipeline_capacity : 64;
    wk_gpu_pipeline *table = calloc(capacity, sizeof *table);
    if (!table) return wk_fail_host_memory();

    for (size_t i = 0; i < gpu->pipeline_capacity; i++)
        if (gpu->pipelines[i].pipeline) *find(table, capacity, &gpu->pipelines[i].variant) = gpu->pipelines[i];
    free(gpu->pipelines);
    gpu->pipelines = table;
    gpu->pipeline_capacity = capacity;
    return WK_OK;
}

wk_status wk_gpu_dispatch(wk_gpu *gpu, const wk_gpu_launch *launch) {
    if (launch->groups > INT32_MAX)
        return wk_fail(WK_UNSUPPORTED, "%s: %" PRId64 " threadgroups are more than %s can launch",
                       launch->variant.kernel->name, launch->groups, gpu->device->name);

    wk_status status = keep_half_empty(gpu);
    if (status != WK_OK) return status;

    wk_gpu_pipeline *entry = find(gpu->pipelines, gpu->pipeline_capacity, &launch->variant);
    if (!entry->pipeline) {
        void *pipeline;
        const wk_span_id span = wk_gpu_hold_up(gpu, "compile", "compile", launch->variant.kernel->name);
        status = gpu->driver->compile(gpu, launch, &pipeline);
        wk_span_end(span);
        if (status != WK_OK) return status;

        *entry = (wk_gpu_pipeline){launch->variant, pipeline};
        gpu->pipeline_count++;
    }

    status = wk_gpu_before_work(gpu);
    return status == WK_OK ? gpu->driver->launch(gpu, entry->pipeline, launch) : status;
}
