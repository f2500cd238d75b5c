// Recording bindings, dispatches and barriers.
#include <stdlib.h>

#include "dispatch.h"
#include "encoder.h"

enum { MAX_INLINE_BYTES = 4096, THREADGROUP_GRANULE = 16 };

typedef struct compute_encoder {
    sim_encoder base;
    sim_bindings bindings;

    // For a concurrent encoder: whether a dispatch has followed the last barrier, and the uses that none has covered.
    bool concurrent;
    bool dispatched;
    sim_use *unordered;
    size_t unordered_count;
} compute_encoder;

static bool can_bind(const compute_encoder *self, uint64_t index) {
    return sim_is_encoding(&self->base) &&
           SIM_RULE(index < SIM_SLOTS, "index %" PRIu64 " is past the last, %d", index, SIM_SLOTS - 1);
}

static void set_pipeline(compute_encoder *self, SIM_SELECTOR, sim_pipeline *pipeline) {
    if (!sim_is_encoding(&self->base) || !sim_is_a(pipeline, &sim_pipeline_class, "the pipeline")) return;
    sim_command_buffer *owner = self->base.owner;
    if (!SIM_RULE(pipeline->device == owner->queue->device, "the pipeline belongs to another device")) return;

    sim_keep_object(&owner->commands, pipeline);
    self->bindings.pipeline = pipeline;
}

static void bind_buffer(sim_binding *binding, const sim_buffer *buffer, uint64_t offset) {
    if (SIM_RULE(offset < buffer->length, "offset %" PRIu64 " is outside a buffer of %" PRIu64 " bytes", offset,
                 buffer->length)) {
        *binding = (sim_binding){buffer, buffer->memory + offset, offset, buffer->length - offset};
    }
}

static void set_buffer(compute_encoder *self, SIM_SELECTOR, sim_buffer *buffer, uint64_t offset, uint64_t index) {
    if (!can_bind(self, index)) return;
    if (!buffer) {
        self->bindings.buffers[index] = (sim_binding){0};
    } else if (sim_can_use_buffer(&self->base, buffer, "the buffer")) {
        sim_keep_object(&self->base.owner->commands, buffer);
        bind_buffer(&self->bindings.buffers[index], buffer, offset);
    }
}

static void set_offset(compute_encoder *self, SIM_SELECTOR, uint64_t offset, uint64_t index) {
    if (!can_bind(self, index)) return;
    sim_binding *binding = &self->bindings.buffers[index];
    if (!SIM_RULE(binding->buffer, "no buffer is bound at index %" PRIu64, index)) return;
    bind_buffer(binding, binding->buffer, offset);
}

static void set_bytes(compute_encoder *self, SIM_SELECTOR, const void *bytes, uint64_t length, uint64_t index) {
    bool allowed = can_bind(self, index) && SIM_RULE(bytes && length > 0, "there are no bytes") &&
                   SIM_RULE(length <= MAX_INLINE_BYTES, "%" PRIu64 " bytes exceed %d", length, MAX_INLINE_BYTES);
    if (!allowed) return;
    char *copy = sim_keep_copy(&self->base.owner->commands, bytes, length);
    self->bindings.buffers[index] = (sim_binding){.memory = copy, .length = length};
}

static void set_threadgroup_length(compute_encoder *self, SIM_SELECTOR, uint64_t length, uint64_t index) {
    bool allowed =
        can_bind(self, index) &&
        SIM_RULE(length % THREADGROUP_GRANULE == 0, "the length %" PRIu64 " is not a multiple of 16", length) &&
        SIM_RULE(length <= SIM_THREADGROUP_BYTES, "%" PRIu64 " bytes exceed %d", length, SIM_THREADGROUP_BYTES);
    if (allowed) self->bindings.threadgroup_bytes[index] = length;
}

// One dispatch's output that is another's input is a dependency. Two writable arguments may well share a buffer in
// peace, so those are left to the order in which sim_run_commands runs them.
static bool is_independent(const compute_encoder *self, const sim_command *command) {
    for (int i = 0; i < command->use_count; i++) {
        const sim_use *use = &command->uses[i];
        for (size_t j = 0; j < self->unordered_count; j++) {
            const sim_use *other = &self->unordered[j];
            if (other->buffer == use->buffer && other->offset == use->offset && other->writable != use->writable) {
                sim_violation("%s: dependent dispatches of a concurrent encoder need a barrier", command->kernel->name);
                return false;
            }
        }
    }
    return true;
}

static void add_dispatch(compute_encoder *self, mtl_size grid, mtl_size group, bool in_groups) {
    sim_command command = {.encoder = self->base.object.serial, .alongside_previous = self->dispatched};
    if (!sim_is_encoding(&self->base) || !sim_prepare_dispatch(&self->bindings, grid, group, in_groups, &command) ||
        !is_independent(self, &command)) {
        return;
    }
    sim_add_command(&self->base.owner->commands, &command);
    sim_counters.dispatches++;
    if (!self->concurrent) return;

    self->dispatched = true;
    for (int i = 0; i < command.use_count; i++) {
        self->unordered = sim_grow(self->unordered, self->unordered_count, sizeof(sim_use));
        self->unordered[self->unordered_count++] = command.uses[i];
    }
}

static void dispatch_groups(compute_encoder *self, SIM_SELECTOR, mtl_size groups, mtl_size group) {
    add_dispatch(self, groups, group, true);
}

static void dispatch_threads(compute_encoder *self, SIM_SELECTOR, mtl_size threads, mtl_size group) {
    add_dispatch(self, threads, group, false);
}

static void barrier_for_scope(compute_encoder *self, SIM_SELECTOR, uint64_t scope) {
    if (!sim_is_encoding(&self->base)) return;
    if (!SIM_RULE(scope == MTL_BARRIER_BUFFERS, "%" PRIu64 " is not the scope of buffers", scope)) return;
    self->dispatched = false;
    self->unordered_count = 0;
}

static void barrier_for_buffers(compute_encoder *self, SIM_SELECTOR, const sim_buffer *const *buffers, uint64_t count) {
    if (!sim_is_encoding(&self->base) || !SIM_RULE(buffers && count > 0, "there are no resources")) return;
    for (uint64_t i = 0; i < count; i++) {
        if (!sim_can_use_buffer(&self->base, buffers[i], "a resource")) return;

        size_t kept = 0;
        for (size_t j = 0; j < self->unordered_count; j++) {
            if (self->unordered[j].buffer != buffers[i]) self->unordered[kept++] = self->unordered[j];
        }
        self->unordered_count = kept;
    }
    self->dispatched = false;
}

static void destroy_compute_encoder(void *object) {
    free(((compute_encoder *)object)->unordered);
    sim_destroy_encoder(object);
}

static const sim_method METHODS[] = {
    SIM_METHOD("setComputePipelineState:", set_pipeline),
    SIM_METHOD("setBuffer:offset:atIndex:", set_buffer),
    SIM_METHOD("setBufferOffset:atIndex:", set_offset),
    SIM_METHOD("setBytes:length:atIndex:", set_bytes),
    SIM_METHOD("setThreadgroupMemoryLength:atIndex:", set_threadgroup_length),
    SIM_METHOD("dispatchThreadgroups:threadsPerThreadgroup:", dispatch_groups),
    SIM_METHOD_SINCE(10, 13, "dispatchThreads:threadsPerThreadgroup:", dispatch_threads),
    SIM_METHOD_SINCE(10, 14, "memoryBarrierWithScope:", barrier_for_scope),
    SIM_METHOD_SINCE(10, 14, "memoryBarrierWithResources:count:", barrier_for_buffers),
    SIM_METHOD("endEncoding", sim_end_encoding),
    SIM_METHOD("setLabel:", sim_set_label),
    {0},
};
static const sim_class COMPUTE_ENCODER_CLASS = {"MTLComputeCommandEncoder", METHODS, destroy_compute_encoder};

void *sim_compute_encoder(sim_command_buffer *owner, SIM_SELECTOR, uint64_t dispatch_type) {
    if (!SIM_RULE(dispatch_type <= MTL_CONCURRENT, "%" PRIu64 " is not a dispatch type", dispatch_type)) return NULL;
    compute_encoder *encoder = sim_open_encoder(owner, &COMPUTE_ENCODER_CLASS, sizeof *encoder);
    if (encoder) encoder->concurrent = dispatch_type == MTL_CONCURRENT;
    return encoder;
}

void *sim_serial_encoder(sim_command_buffer *owner, SIM_SELECTOR) {
    return sim_compute_encoder(owner, selector, MTL_SERIAL);
}
