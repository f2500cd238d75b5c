// The rules of a dispatch: its sizes, and what is bound to each of its kernel's arguments.
#include "dispatch.h"

static bool set_sizes(const sim_pipeline *pipeline, mtl_size grid, mtl_size group, bool in_groups,
                      sim_dispatch *dispatch) {
    const uint64_t counts[3] = {grid.width, grid.height, grid.depth};
    const uint64_t sizes[3] = {group.width, group.height, group.depth};
    const char *name = pipeline->kernel->name;

    for (int axis = 0; axis < 3; axis++) {
        uint64_t size = sizes[axis];
        uint64_t unit = in_groups ? size : 1;
        bool allowed = SIM_RULE(counts[axis] > 0, "%s: axis %d of the grid is zero", name, axis) &&
                       SIM_RULE(size > 0, "%s: axis %d of the threadgroup is zero", name, axis) &&
                       SIM_RULE(size <= SIM_MAX_THREADS, "%s: axis %d of the threadgroup is %" PRIu64 ", over %d", name,
                                axis, size, SIM_MAX_THREADS) &&
                       SIM_RULE(counts[axis] <= UINT32_MAX / unit, "%s: axis %d has over 2^32-1 threads", name, axis);
        if (!allowed) return false;
        dispatch->threads[axis] = (uint32_t)(counts[axis] * unit);
        dispatch->group_size[axis] = (uint32_t)size;
    }

    uint64_t threads = group.width * group.height * group.depth;
    return SIM_RULE(threads <= pipeline->max_threads,
                    "%s: %" PRIu64 " threads per threadgroup exceed the pipeline's limit of %" PRIu64, name, threads,
                    pipeline->max_threads);
}

static bool bind_threadgroup_memory(const sim_bindings *bindings, sim_dispatch *dispatch) {
    const sim_kernel *kernel = bindings->pipeline->kernel;
    uint64_t total = kernel->static_threadgroup_bytes;
    for (int i = 0; i < kernel->argument_count; i++) {
        const sim_argument *argument = &kernel->arguments[i];
        if (argument->space != SIM_THREADGROUP) continue;

        uint64_t length = bindings->threadgroup_bytes[argument->slot];
        bool allowed =
            SIM_RULE(length > 0, "%s: no threadgroup memory length is set for %s", kernel->name, argument->name) &&
            SIM_RULE(length >= argument->size, "%s: %s has %" PRIu64 " bytes, and one element takes %zu", kernel->name,
                     argument->name, length, argument->size);
        if (!allowed) return false;
        dispatch->threadgroup_bytes[argument->slot] = length;
        total += length;
    }
    return SIM_RULE(total <= SIM_THREADGROUP_BYTES, "%s: %" PRIu64 " bytes of threadgroup memory in all exceed %d",
                    kernel->name, total, SIM_THREADGROUP_BYTES);
}

static bool suits(const sim_pipeline *pipeline, const sim_argument *argument, const sim_binding *binding) {
    const char *name = pipeline->kernel->name;
    size_t least = argument->space == SIM_CONSTANT ? pipeline->device->family->constant_alignment : 1;
    size_t alignment = argument->alignment > least ? argument->alignment : least;
    return SIM_RULE(binding->memory, "%s: nothing is bound to %s at index %d", name, argument->name, argument->slot) &&
           SIM_RULE(binding->offset % alignment == 0, "%s: the offset %" PRIu64 " of %s is not a multiple of %zu", name,
                    binding->offset, argument->name, alignment) &&
           SIM_RULE(binding->length >= argument->size, "%s: %s has %" PRIu64 " bytes, and one element takes %zu", name,
                    argument->name, binding->length, argument->size) &&
           SIM_RULE(binding->buffer || !argument->writable, "%s: %s is writable, so it cannot take setBytes", name,
                    argument->name);
}

// Nothing says how much of a buffer an argument uses, so it counts as reaching the end.
static bool is_apart_from_earlier(const sim_bindings *bindings, int index) {
    const sim_kernel *kernel = bindings->pipeline->kernel;
    const sim_argument *argument = &kernel->arguments[index];
    const sim_binding *binding = &bindings->buffers[argument->slot];
    uintptr_t start = (uintptr_t)binding->memory;

    for (const sim_argument *earlier = kernel->arguments; earlier < argument; earlier++) {
        if (earlier->space != SIM_DEVICE) continue;
        const sim_binding *other = &bindings->buffers[earlier->slot];
        uintptr_t other_start = (uintptr_t)other->memory;
        if (!SIM_RULE(start + binding->length <= other_start || other_start + other->length <= start,
                      "%s: the device arguments %s and %s overlap", kernel->name, earlier->name, argument->name)) {
            return false;
        }
    }
    return true;
}

static bool bind_buffers(const sim_bindings *bindings, sim_command *command) {
    const sim_kernel *kernel = bindings->pipeline->kernel;
    for (int i = 0; i < kernel->argument_count; i++) {
        const sim_argument *argument = &kernel->arguments[i];
        if (argument->space == SIM_THREADGROUP) continue;

        const sim_binding *binding = &bindings->buffers[argument->slot];
        if (!suits(bindings->pipeline, argument, binding)) return false;
        if (argument->space == SIM_DEVICE && !is_apart_from_earlier(bindings, i)) return false;

        command->dispatch.buffers[argument->slot] = binding->memory;
        if (binding->buffer) {
            command->uses[command->use_count++] = (sim_use){binding->buffer, binding->offset, argument->writable};
        }
    }
    return true;
}

bool sim_prepare_dispatch(const sim_bindings *bindings, mtl_size grid, mtl_size group, bool in_groups,
                          sim_command *command) {
    if (!SIM_RULE(bindings->pipeline, "no pipeline is set")) return false;
    command->kind = SIM_DISPATCH;
    command->kernel = bindings->pipeline->kernel;
    return set_sizes(bindings->pipeline, grid, group, in_groups, &command->dispatch) &&
           bind_threadgroup_memory(bindings, &command->dispatch) && bind_buffers(bindings, command);
}
