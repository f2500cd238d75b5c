// The CPU back end's function table. Ops run to their end on the calling thread and the pool, so nothing is queued.
#include "core/backend.h"

#include <string.h>

#include "core/custom.h"
#include "core/ops/convolution.h"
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
    const wk_op op = wk_is_convolution(call->op) ? WK_OP_CONV2D : call->op;
    wk_kernel *kernel = op == WK_OP_CUSTOM ? call->attributes.custom.work->run_on_cpu : kernels->by_op[op];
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

// The forms that have kernels of their own. The op layer makes plain convolutions and products of the rest.
static bool accepts_convolution(const wk_call *call) {
    enum { MOST_OUTPUTS = 32, MOST_SPREAD = 4, MOST_REACH = 64, MOST_TAPS = 256, LEAST_PIXELS = 128 };
    const wk_view *x = call->inputs[WK_CONV_X];
    const wk_view *g = call->inputs[WK_CONV_RESPONSES];
    const wk_view *out = call->outputs[0];
    if (x->dtype == WK_F64) return false;

    if (g) {
        const int64_t groups = x->sizes[1] / out->sizes[1];
        const bool is_packed =
            x->strides[3] == 1 && g->strides[3] == 1 && (g->sizes[2] == 1 || g->strides[2] == g->sizes[3]);
        if (groups > 1) return is_packed && out->sizes[0] / groups <= MOST_OUTPUTS;

        // One product over the whole batch is quicker for small planes, and where bf16 is multiplied in pairs.
        const bool is_paired = x->dtype == WK_BF16 && wk_cpu_dots_pairs;
        return is_packed && !is_paired && g->sizes[2] * g->sizes[3] >= LEAST_PIXELS &&
               out->sizes[2] * out->sizes[3] <= MOST_TAPS;
    }
    if (!wk_is_transposed_convolution(call->op)) return false;

    const wk_sliding across = call->attributes.spatial.convolution.axes[1];
    const int64_t groups = out->sizes[1] / call->inputs[WK_CONV_WEIGHT]->sizes[1];
    return across.stride == 2 && x->sizes[1] / groups <= MOST_SPREAD && out->sizes[1] / groups <= MOST_SPREAD &&
           (across.kernel - 1) * across.dilation < MOST_REACH && across.padding < MOST_REACH;
}

// ROPE_AND_CACHE saves launches, which cost nothing here.
static bool accepts(wk_device *device, const wk_call *call) {
    (void)device;
    if (wk_is_convolution(call->op)) return accepts_convolution(call);
    if (call->op == WK_OP_LAYER_NORM) return call->inputs[WK_NORM_RESIDUAL] && call->inputs[WK_NORM_X]->dtype != WK_F64;
    return call->op == WK_OP_LINEAR && !wk_has_then(call) && !wk_turns_heads(call);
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
