// The CPU back end's function table. Ops run to their end on the calling thread and the pool, so nothing is queued.
#include "core/backend.h"

#include <string.h>

#include "core/custom.h"
#include "cpu/isa.h"
#include "cpu/memory.h"
#include "cpu/scratch.h"

static wk_status upload(wk_device *device, wk_buffer buffer, size_t offset, const void *data, size_t bytes) {
    (void)device;
    char *target = (char *)buffer.handle + offset;
    wk_cpu_will_fill(target, bytes);

    // `data` may be the very memory that a tensor wraps.
    memmove(target, data, bytes);
    return WK_OK;
}

static wk_status download(wk_device *device, wk_buffer buffer, size_t offset, void *data, size_t bytes) {
    (void)device;
    memmove(data, (const char *)buffer.handle + offset, bytes);
    return WK_OK;
}

// A routine's results stand for memory from the pool.
static void prepare_output(const wk_view *out) {
    const bool is_pooled = out->storage->pooled || out->storage->capture;
    if (out->storage->bytes < WK_HUGE_PAGE || !is_pooled || !wk_view_is_contiguous(out)) return;

    char *start = (char *)out->storage->buffer.handle + wk_view_byte_offset(out);
    wk_cpu_will_fill(start, wk_dtype_bytes(out->dtype, wk_view_numel(out)));
}

static wk_status run(wk_device *device, const wk_call *call) {
    const wk_kernels *kernels = device->state;
    wk_kernel *kernel = call->op == WK_OP_CUSTOM ? call->attributes.custom.work->run_on_cpu : kernels->by_op[call->op];
    if (!kernel) return wk_fail(WK_UNSUPPORTED, "the CPU has no kernel for %s", wk_op_table[call->op].name);

    if (call->op != WK_OP_CACHE_WRITE) prepare_output(call->outputs[0]);
    const wk_status status = kernel(call);
    wk_trim_scratch();
    return status;
}

static wk_status synchronize(wk_device *device) {
    (void)device;
    return WK_OK;
}

// ROPE_AND_CACHE saves launches, which cost nothing here.
static bool accepts(wk_device *device, const wk_call *call) {
    (void)device;
    if (call->op == WK_OP_LAYER_NORM) return call->inputs[WK_NORM_RESIDUAL] && call->inputs[WK_NORM_X]->dtype != WK_F64;
    return call->op == WK_OP_LINEAR && !wk_has_then(call);
}

wk_status wk_cpu_open(wk_device *device, int ordinal) {
    static const wk_backend backend = {
        .allocate = wk_cpu_allocate,
        .free = wk_cpu_free,
        .memory = wk_cpu_memory,
        .upload = upload,
        .download = download,
        .run = run,
        .synchronize = synchronize,
        .accepts = accepts,
    };
    if (ordinal != 0) return wk_fail(WK_DEVICE, "there is no cpu:%d; all the cores are one device, \"cpu\"", ordinal);

    const wk_kernels *kernels;
    const wk_status status = wk_choose_isa(&kernels, device->description, sizeof device->description);
    if (status != WK_OK) return status;

    device->backend = &backend;
    device->state = (void *)kernels;
    device->host_memory = true;
    return WK_OK;
}
