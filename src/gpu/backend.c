// The GPU back end's function table: locking, temporaries and recording, for any driver.
#include "core/array.h"
#include "core/lock.h"
#include "core/ops/convolution.h"
#include "gpu/faults.h"
#include "gpu/ops.h"
#include "gpu/timer.h"

#define OP_ROW(id, name, dtypes, result, traits, kernel) [WK_OP_##id] = wk_gpu_##kernel,

static wk_gpu_op *const ops[WK_OP_COUNT] = {[WK_OP_CUSTOM] = wk_gpu_custom, WK_KERNEL_OPS(OP_ROW)};

// A driver's recording, with the temporaries that its launches point at.
typedef struct recording {
    void *native;
    wk_gpu_scratch scratch;
} recording;

static bool is_inherited(const wk_gpu *gpu) {
    return gpu->process_depth != wk_process_depth;
}

static wk_status enter(wk_gpu *gpu) {
    if (is_inherited(gpu)) return wk_fail_forked(gpu->device->name);

    pthread_mutex_lock(&gpu->lock);
    const wk_status status = gpu->driver->enter(gpu);
    if (status != WK_OK) pthread_mutex_unlock(&gpu->lock);
    return status;
}

static wk_status leave(wk_gpu *gpu, wk_status status) {
    gpu->driver->leave(gpu);
    pthread_mutex_unlock(&gpu->lock);
    return status;
}

static wk_status allocate(wk_device *device, size_t bytes, void **handle) {
    wk_gpu *gpu = device->state;
    wk_status status = enter(gpu);
    if (status != WK_OK) return status;

    const wk_span_id span = wk_gpu_hold_up(gpu, "memory", "allocate", NULL);
    status = gpu->driver->allocate(gpu, bytes, handle);
    wk_span_end(span);
    return leave(gpu, status);
}

static void free_buffer(wk_device *device, wk_buffer buffer) {
    wk_gpu *gpu = device->state;
    if (is_inherited(gpu) || enter(gpu) != WK_OK) return;

    const wk_span_id span = wk_gpu_hold_up(gpu, "memory", "free", NULL);
    gpu->driver->free(gpu, buffer.handle);
    wk_span_end(span);
    leave(gpu, WK_OK);
}

static void *borrow(wk_device *device, void *start, size_t bytes) {
    wk_gpu *gpu = device->state;
    if (!gpu->driver->borrow || enter(gpu) != WK_OK) return NULL;

    void *handle = gpu->driver->borrow(gpu, start, bytes);
    leave(gpu, WK_OK);
    return handle;
}

static void memory(wk_device *device, size_t *total, size_t *available) {
    wk_gpu *gpu = device->state;
    *total = 0;
    *available = 0;
    if (enter(gpu) != WK_OK) return;

    gpu->driver->memory(gpu, total, available);
    leave(gpu, WK_OK);
}

static wk_status upload(wk_device *device, wk_buffer buffer, size_t offset, const void *data, size_t bytes) {
    wk_gpu *gpu = device->state;
    const wk_gpu_pointer destination = {buffer.handle, offset};
    wk_status status = enter(gpu);
    if (status != WK_OK) return status;

    const wk_span_id span = wk_activity_begin("transfer", "upload %zu bytes", bytes);
    status = wk_gpu_note_work(gpu, false);
    if (status == WK_OK) status = gpu->driver->upload(gpu, destination, data, bytes);
    wk_span_end(span);
    return leave(gpu, status);
}

// Reports on a wait. The device is idle then, so it is the cheapest time to read a trace's marks.
static wk_status leave_after_wait(wk_gpu *gpu, wk_span_id span, wk_status waited) {
    wk_span_end(span);
    wk_gpu_read_times(gpu);
    return leave(gpu, wk_gpu_report(gpu, waited));
}

static wk_status download(wk_device *device, wk_buffer buffer, size_t offset, void *data, size_t bytes) {
    wk_gpu *gpu = device->state;
    const wk_gpu_pointer source = {buffer.handle, offset};
    const wk_status status = enter(gpu);
    if (status != WK_OK) return status;

    const wk_span_id span = wk_activity_begin("wait", "download %zu bytes", bytes);
    return leave_after_wait(gpu, span, gpu->driver->download(gpu, source, data, bytes));
}

static wk_status peek(wk_device *device, wk_buffer buffer, size_t offset, void *data, size_t bytes) {
    wk_gpu *gpu = device->state;
    wk_status status = enter(gpu);
    if (status != WK_OK) return status;

    const wk_span_id span = wk_activity_begin("wait", "read key lengths for the trace");
    status = gpu->driver->download(gpu, (wk_gpu_pointer){buffer.handle, offset}, data, bytes);
    wk_span_end(span);
    return leave(gpu, status == WK_OK ? WK_OK : wk_gpu_report(gpu, status));
}

static wk_status synchronize(wk_device *device) {
    wk_gpu *gpu = device->state;
    const wk_status status = enter(gpu);
    if (status != WK_OK) return status;

    const wk_span_id span = wk_activity_begin("wait", "synchronize");
    return leave_after_wait(gpu, span, gpu->driver->wait(gpu));
}

static bool busy_seconds(wk_device *device, double *seconds) {
    wk_gpu *gpu = device->state;
    if (!gpu->driver->busy_seconds) return false;

    pthread_mutex_lock(&gpu->lock);
    *seconds = gpu->driver->busy_seconds(gpu);
    pthread_mutex_unlock(&gpu->lock);
    return true;
}

static void *stream_of(wk_device *device) {
    const wk_gpu *gpu = device->state;
    return gpu->stream;
}

static wk_status lead(wk_device *device, void *stream) {
    wk_gpu *gpu = device->state;
    const wk_status status = enter(gpu);
    return status == WK_OK ? leave(gpu, gpu->driver->lead(gpu, stream)) : status;
}

static wk_status drain(wk_device *device, bool all_streams) {
    wk_gpu *gpu = device->state;
    const wk_status status = enter(gpu);
    if (status != WK_OK) return status;
    return leave(gpu, all_streams ? gpu->driver->wait_for_all(gpu) : gpu->driver->wait(gpu));
}

static void *object_of(wk_device *device, void *handle, size_t *offset) {
    wk_gpu *gpu = device->state;
    if (is_inherited(gpu)) {
        wk_fail_forked(device->name);
        return NULL;
    }

    pthread_mutex_lock(&gpu->lock);
    void *object = gpu->driver->object_of(gpu, handle, offset);
    pthread_mutex_unlock(&gpu->lock);
    return object;
}

static wk_status handle_of(wk_device *device, void *object, size_t *offset, size_t bytes, void **handle) {
    wk_gpu *gpu = device->state;
    const wk_status status = enter(gpu);
    return status == WK_OK ? leave(gpu, gpu->driver->handle_of(gpu, object, offset, bytes, handle)) : status;
}

wk_status wk_gpu_temporary(wk_gpu *gpu, size_t bytes, wk_gpu_pointer *pointer) {
    wk_gpu_scratch *scratch = &gpu->scratch;

    size_t found = scratch->in_use;
    while (found < scratch->count && scratch->buffers[found].bytes < bytes) found++;
    if (found == scratch->count) {
        if (!wk_make_room(&scratch->buffers, &scratch->capacity, scratch->count, sizeof *scratch->buffers))
            return wk_fail_host_memory();
        const wk_status status = wk_pool_take(gpu->device, bytes, &scratch->buffers[found]);
        if (status != WK_OK) return status;
        scratch->count++;
    }

    const wk_buffer buffer = scratch->buffers[found];
    scratch->buffers[found] = scratch->buffers[scratch->in_use];
    scratch->buffers[scratch->in_use++] = buffer;
    *pointer = (wk_gpu_pointer){buffer.handle, 0};
    return WK_OK;
}

static void empty_scratch(wk_device *device, wk_gpu_scratch *scratch) {
    while (scratch->count > 0) wk_pool_give(device, scratch->buffers[--scratch->count]);
}

static bool is_drivers_product(wk_gpu *gpu, const wk_call *call) {
    const bool is_product = call->op == WK_OP_LINEAR || call->op == WK_OP_MATMUL;
    return is_product && gpu->driver->takes_product && gpu->driver->takes_product(gpu, call);
}

static wk_status run_call(wk_gpu *gpu, const wk_call *call) {
    gpu->scratch.in_use = 0;
    if (is_drivers_product(gpu, call)) return gpu->driver->product(gpu, call);
    if (wk_is_transposed_convolution(call->op)) return wk_gpu_convolution(gpu, call);
    if (call->op != WK_OP_COLLECTIVE) return ops[call->op](gpu, call);

    const wk_status status = wk_gpu_before_work(gpu);
    return status == WK_OK ? call->attributes.collective.run(call, gpu->driver->launch_stream(gpu)) : status;
}

static bool checks_indices(const wk_call *call) {
    const bool attends =
        call->op == WK_OP_ATTENTION || call->op == WK_OP_ATTENTION_BACKWARD || call->op == WK_OP_LINEAR_ATTENTION;
    return wk_op_table[call->op].traits & WK_CHECKS_INDICES || (attends && call->inputs[WK_ATTENTION_LENGTHS]) ||
           wk_turns_heads(call);
}

// Kernels, recordings and vendor libraries need memory too, and do not take it from the pool. No call fails for lack of
// memory once it has overwritten an input, so one that stopped halfway can run again.
static bool makes_room(wk_device *device, wk_status status) {
    if (status != WK_NO_MEMORY || wk_device_memory(device, WK_MEMORY_CACHED) == 0) return false;

    wk_empty_cache(device);
    return true;
}

static wk_status run(wk_device *device, const wk_call *call) {
    wk_gpu *gpu = device->state;
    wk_status status = enter(gpu);
    if (status != WK_OK) return status;

    status = wk_gpu_note_work(gpu, checks_indices(call));
    if (status != WK_OK) return leave(gpu, status);

    status = run_call(gpu, call);
    if (makes_room(device, status)) status = run_call(gpu, call);
    empty_scratch(device, &gpu->scratch);
    return leave(gpu, status);
}

static wk_status run_timed(wk_device *device, const wk_call *call, wk_traced_op *op) {
    wk_gpu *gpu = device->state;
    wk_status status = enter(gpu);
    if (status != WK_OK) {
        wk_trace_op_lost(op);
        return status;
    }

    gpu->timer.op = op;
    status = run(device, call);
    wk_gpu_end_op(gpu, status == WK_OK);
    return leave(gpu, status);
}

static void read_times(wk_device *device) {
    wk_gpu *gpu = device->state;
    if (enter(gpu) != WK_OK) return;

    wk_gpu_read_times(gpu);
    leave(gpu, WK_OK);
}

static wk_status capture_natively(wk_device *device, const char *path) {
    wk_gpu *gpu = device->state;
    if (!gpu->driver->capture) return wk_fail_not_metal(device);

    const wk_status status = enter(gpu);
    return status == WK_OK ? leave(gpu, gpu->driver->capture(gpu, path)) : status;
}

static bool accepts(wk_device *device, const wk_call *call) {
    wk_gpu *gpu = device->state;
    if (is_drivers_product(gpu, call)) return true;
    if (wk_has_then(call)) return false;
    if (wk_is_convolution(call->op)) return wk_gpu_accepts_convolution(gpu, call);
    if (call->op == WK_OP_LAYER_NORM) return wk_gpu_accepts_residual(gpu, call->inputs[WK_NORM_X]);
    return call->op != WK_OP_LINEAR || wk_gpu_accepts_linear(gpu, call);
}

static wk_status record_calls(wk_gpu *gpu, const wk_call *calls, size_t count, void **native) {
    wk_status status = gpu->driver->begin_recording(gpu);
    if (status != WK_OK) return status;

    for (size_t i = 0; status == WK_OK && i < count; i++) status = run_call(gpu, &calls[i]);
    const wk_status ended = gpu->driver->end_recording(gpu, status == WK_OK, native);
    return status == WK_OK ? ended : status;
}

static wk_status record(wk_device *device, const wk_call *calls, size_t count, void **result) {
    wk_gpu *gpu = device->state;
    wk_status status = enter(gpu);
    if (status != WK_OK) return status;

    recording *made = malloc(sizeof *made);
    if (!made) return leave(gpu, wk_fail_host_memory());

    status = record_calls(gpu, calls, count, &made->native);
    if (makes_room(device, status)) status = record_calls(gpu, calls, count, &made->native);
    if (status == WK_OK) {
        made->scratch = gpu->scratch;
        gpu->scratch = (wk_gpu_scratch){0};
        *result = made;
    } else {
        empty_scratch(device, &gpu->scratch);
        free(made);
    }
    return leave(gpu, status);
}

static wk_status replay(wk_device *device, void *recorded) {
    wk_gpu *gpu = device->state;
    wk_status status = enter(gpu);
    if (status != WK_OK) return status;

    status = wk_gpu_note_work(gpu, true);
    return leave(gpu, status == WK_OK ? gpu->driver->replay(gpu, ((recording *)recorded)->native) : status);
}

static wk_status post(wk_gpu *gpu, const wk_view *view) {
    wk_storage storage = {
        .device = gpu->device, .buffer = {.handle = gpu->mailbox.handle}, .start = gpu->mailbox.offset};
    const wk_view mailbox = wk_packed_view(&storage, view->dtype, view->rank, view->sizes);
    const wk_status status = run(gpu->device, &(wk_call){.op = WK_OP_COPY, .inputs = {view}, .outputs = {&mailbox}});
    return status == WK_OK ? gpu->driver->put_fence(gpu) : status;
}

// Only bad news makes this wait for everything.
static wk_status collect(wk_gpu *gpu, void *data, size_t bytes) {
    const wk_span_id span = wk_activity_begin("wait", "download %zu bytes", bytes);
    const wk_status waited = gpu->driver->await_fence(gpu);
    wk_span_end(span);
    if (waited == WK_OK) memcpy(data, gpu->mailbox_on_host, bytes);
    if (waited == WK_OK && !wk_gpu_has_news(gpu)) return WK_OK;

    const wk_status drained = gpu->driver->wait(gpu);
    return wk_gpu_report(gpu, drained == WK_OK ? waited : drained);
}

static wk_status download_ahead(wk_device *device, const wk_view *view, void *data, wk_status (*queue)(void *),
                                void *context) {
    wk_gpu *gpu = device->state;
    wk_status status = enter(gpu);
    if (status != WK_OK) return status;

    status = post(gpu, view);
    if (status != WK_OK) return leave(gpu, status);

    const wk_status queued = queue(context);
    status = collect(gpu, data, wk_dtype_bytes(view->dtype, wk_view_numel(view)));
    return leave(gpu, status == WK_OK ? queued : status);
}

static void discard(wk_device *device, void *recorded) {
    wk_gpu *gpu = device->state;
    recording *ended = recorded;
    if (enter(gpu) == WK_OK) {
        gpu->driver->discard(gpu, ended->native);
        leave(gpu, WK_OK);
    }

    empty_scratch(device, &ended->scratch);
    free(ended->scratch.buffers);
    free(ended);
}

static const wk_backend backend = {
    .allocate = allocate,
    .free = free_buffer,
    .memory = memory,
    .upload = upload,
    .download = download,
    .run = run,
    .synchronize = synchronize,
    .accepts = accepts,
    .record = record,
    .replay = replay,
    .discard = discard,
    .download_ahead = download_ahead,
    .borrow = borrow,
    .busy_seconds = busy_seconds,
    .run_timed = run_timed,
    .read_times = read_times,
    .peek = peek,
    .capture_natively = capture_natively,
    .stream = stream_of,
    .lead = lead,
    .drain = drain,
    .object_of = object_of,
    .handle_of = handle_of,
};

void wk_gpu_attach(wk_device *device, wk_gpu *gpu) {
    // Recursive, because an op that needs a temporary comes back in through the pool.
    pthread_mutexattr_t recursive;
    pthread_mutexattr_init(&recursive);
    pthread_mutexattr_settype(&recursive, PTHREAD_MUTEX_RECURSIVE);
    pthread_mutex_init(&gpu->lock, &recursive);
    pthread_mutexattr_destroy(&recursive);

    gpu->device = device;
    gpu->process_depth = wk_process_depth;
    device->backend = &backend;
    device->state = gpu;
    device->lacks_f64 = !gpu->has_f64;
}
