// Batches: many dispatches in one command buffer, committed without waiting.
#include <stdio.h>
#include <string.h>

#include "gpu/metal/driver.h"

enum { COMPLETED = 4 };

// A batch is committed once it has this much. The first lets the GPU start while the rest is encoded. The second, in
// multiplications, keeps it far below the time after which macOS ends a command buffer. The third bounds memory.
enum { FULL_DISPATCHES = 128, FULL_STAGED_BYTES = 16 << 20 };
static const double FULL_PRODUCTS = 0x1p37;

static wk_status fail_encoding(const wk_metal *metal) {
    return wk_fail(WK_DEVICE, "%s cannot start a command buffer", metal->gpu.device->name);
}

// A stretch of several batches leaves out the time between them.
static void count_time(wk_metal_queue *queue, double start, double end) {
    queue->busy_seconds += end - start;

    wk_stretch *stretch = queue->timed[queue->finished % WK_METAL_MAX_IN_FLIGHT];
    if (!stretch) return;
    if (stretch->end == 0) stretch->start = stretch->end = (int64_t)(start * 1e9);
    stretch->end += (int64_t)((end - start) * 1e9);
}

static void finish_oldest(wk_metal *metal) {
    const wk_metal_runtime *runtime = metal->runtime;
    wk_metal_queue *queue = &metal->queue;
    wk_id commands = queue->in_flight[++queue->finished % WK_METAL_MAX_IN_FLIGHT];

    WK_SEND(runtime, commands, wait);
    if (WK_SEND(runtime, commands, status) == COMPLETED) {
        count_time(queue, WK_SEND(runtime, commands, start_time), WK_SEND(runtime, commands, end_time));
    } else if (queue->failure == WK_OK) {
        wk_id error = WK_SEND(runtime, commands, error);
        queue->failure = WK_DEVICE; // for lack of memory too, since WK_NO_MEMORY means that nothing was lost
        snprintf(queue->reason, sizeof queue->reason, "%s", wk_metal_error_text(runtime, error));
    }
    WK_SEND(runtime, commands, release);
}

static void end_encoder(wk_metal *metal) {
    wk_metal_batch *open = &metal->queue.open;
    WK_SEND(metal->runtime, open->encoder, end_encoding);
    WK_SEND(metal->runtime, open->encoder, release);
    open->encoder = NULL;
}

void wk_metal_commit(wk_metal *metal) {
    wk_metal_queue *queue = &metal->queue;
    if (!queue->open.commands) return;

    end_encoder(metal);
    if (queue->committed - queue->finished == WK_METAL_MAX_IN_FLIGHT) finish_oldest(metal);
    WK_SEND(metal->runtime, queue->open.commands, commit);
    queue->in_flight[++queue->committed % WK_METAL_MAX_IN_FLIGHT] = queue->open.commands;
    queue->timed[queue->committed % WK_METAL_MAX_IN_FLIGHT] = queue->stretch;
    queue->open = (wk_metal_batch){0};
}

void wk_metal_finish(wk_metal *metal, uint64_t batch) {
    if (batch > metal->queue.committed) wk_metal_commit(metal);
    while (metal->queue.finished < batch && metal->queue.finished < metal->queue.committed) finish_oldest(metal);
}

wk_status wk_metal_wait(wk_gpu *gpu) {
    wk_metal_queue *queue = &wk_metal_of(gpu)->queue;
    wk_metal_finish(wk_metal_of(gpu), UINT64_MAX);

    const wk_status failure = queue->failure;
    queue->failure = WK_OK;
    return failure == WK_OK
               ? WK_OK
               : wk_fail(failure, "%s failed while running queued work: %s", gpu->device->name, queue->reason);
}

wk_status wk_metal_put_fence(wk_gpu *gpu) {
    wk_metal *metal = wk_metal_of(gpu);
    wk_metal_commit(metal);
    metal->queue.fenced = metal->queue.committed;
    return WK_OK;
}

wk_status wk_metal_await_fence(wk_gpu *gpu) {
    wk_metal *metal = wk_metal_of(gpu);
    wk_metal_finish(metal, metal->queue.fenced);
    return metal->queue.failure == WK_OK ? WK_OK : wk_metal_wait(gpu);
}

// Command buffers and encoders outlive the pool that they come from.
static wk_id open_commands(wk_metal *metal) {
    const wk_metal_runtime *runtime = metal->runtime;
    wk_metal_batch *open = &metal->queue.open;
    if (!open->commands)
        open->commands = WK_SEND(runtime, WK_SEND(runtime, metal->queue.object, command_buffer), retain);
    return open->commands;
}

uint64_t wk_metal_fence(wk_metal *metal) {
    open_commands(metal);
    return metal->queue.committed + 1;
}

static void commit_if_full(wk_metal *metal) {
    const wk_metal_batch *open = &metal->queue.open;
    if (open->dispatches >= FULL_DISPATCHES || open->products >= FULL_PRODUCTS ||
        open->staged_bytes >= FULL_STAGED_BYTES)
        wk_metal_commit(metal);
}

// Encodes `count` threadgroups from `first` on. The encoder is a serial one, so each dispatch sees the results of those
// before it.
static wk_status encode_slice(wk_metal *metal, const wk_metal_command *command, uint64_t first, uint64_t count) {
    const wk_metal_runtime *runtime = metal->runtime;
    wk_metal_batch *open = &metal->queue.open;
    if (!open->encoder)
        open->encoder = WK_SEND(runtime, WK_SEND(runtime, open_commands(metal), compute_encoder), retain);
    if (!open->encoder) return fail_encoding(metal);

    WK_SEND(runtime, open->encoder, set_pipeline, command->pipeline);
    WK_SEND(runtime, open->encoder, set_bytes, command->parameters, command->parameter_bytes, WK_METAL_PARAMETERS_SLOT);
    WK_SEND(runtime, open->encoder, set_scratch, command->scratch_bytes, 0);
    for (int i = 0; i < command->buffer_count; i++) {
        WK_SEND(runtime, open->encoder, set_buffer, command->buffers[i]->object, 0,
                (uint64_t)(WK_METAL_FIRST_BUFFER_SLOT + i));
        command->buffers[i]->last_batch = metal->queue.committed + 1;
    }

    uint64_t table[1 + WK_GPU_MAX_BUFFERS];
    memcpy(table, command->table, sizeof table);
    table[0] = first;
    const wk_metal_size grid = {count, 1, 1};
    const wk_metal_size group = {(uint64_t)command->threads, 1, 1};
    WK_SEND(runtime, open->encoder, set_bytes, table, sizeof table, WK_METAL_TABLE_SLOT);
    WK_SEND(runtime, open->encoder, dispatch, grid, group);

    open->dispatches++;
    open->products += command->products * (double)count / (double)command->groups;
    commit_if_full(metal);
    return WK_OK;
}

// A dispatch has fewer than 2^32 threads, and no more work than fills a batch.
wk_status wk_metal_encode(wk_metal *metal, const wk_metal_command *command) {
    const uint64_t batches = (uint64_t)(command->products / FULL_PRODUCTS) + 1;
    const uint64_t share = (command->groups + batches - 1) / batches;
    const uint64_t largest = UINT32_MAX / (uint64_t)command->threads;
    const uint64_t most = share < largest ? share : largest;

    wk_status status = WK_OK;
    for (uint64_t first = 0; status == WK_OK && first < command->groups; first += most)
        status = encode_slice(metal, command, first, command->groups - first < most ? command->groups - first : most);
    return status;
}

// Buffers are tracked, so Metal orders the copy between the encoders round it.
wk_status wk_metal_encode_copy(wk_metal *metal, wk_gpu_pointer destination, wk_gpu_pointer source, size_t bytes) {
    const wk_metal_runtime *runtime = metal->runtime;
    const wk_metal_buffer *from = source.handle;
    wk_metal_buffer *buffer = destination.handle;
    end_encoder(metal);
    wk_id encoder = WK_SEND(runtime, open_commands(metal), blit_encoder);
    if (!encoder) return fail_encoding(metal);

    WK_SEND(runtime, encoder, copy, from->object, from->lead + source.offset, buffer->object,
            buffer->lead + destination.offset, bytes);
    WK_SEND(runtime, encoder, end_encoding);
    buffer->last_batch = metal->queue.committed + 1;

    metal->queue.open.dispatches++;
    metal->queue.open.staged_bytes += bytes;
    commit_if_full(metal);
    return WK_OK;
}
