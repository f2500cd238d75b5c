// Compute pipelines: a kernel that fits its device, and the limit on its threads.
#include "pipeline.h"

enum { SIMD_WIDTH = 32 };

static uint64_t max_threads(sim_pipeline *self, SIM_SELECTOR) {
    return self->max_threads;
}

static uint64_t execution_width(__attribute__((unused)) sim_pipeline *self, SIM_SELECTOR) {
    return SIMD_WIDTH;
}

static uint64_t static_threadgroup_bytes(sim_pipeline *self, SIM_SELECTOR) {
    return self->kernel->static_threadgroup_bytes;
}

static void destroy_pipeline(void *object) {
    sim_drop(((sim_pipeline *)object)->device);
}

static const sim_method METHODS[] = {
    SIM_METHOD("maxTotalThreadsPerThreadgroup", max_threads),
    SIM_METHOD("threadExecutionWidth", execution_width),
    SIM_METHOD_SINCE(10, 13, "staticThreadgroupMemoryLength", static_threadgroup_bytes),
    {0},
};
const sim_class sim_pipeline_class = {"MTLComputePipelineState", METHODS, destroy_pipeline};

// Why the kernel cannot run on a GPU of this family, or NULL if it can.
static const char *find_excess(const sim_kernel *kernel, const sim_family *family) {
    int constants = 0;
    for (int i = 0; i < kernel->argument_count; i++) {
        const sim_argument *argument = &kernel->arguments[i];
        if (argument->slot < 0 || argument->slot >= SIM_SLOTS) return "An argument's index is out of range";
        constants += argument->space == SIM_CONSTANT;
    }
    if (constants > family->constant_arguments) return "The kernel has too many constant buffer arguments";
    if (kernel->static_threadgroup_bytes > SIM_THREADGROUP_BYTES) return "The kernel has too much threadgroup memory";
    if (kernel->max_threads > SIM_MAX_THREADS) return "The kernel asks for too many threads per threadgroup";
    return NULL;
}

void *sim_new_pipeline(sim_device *device, SIM_SELECTOR, const sim_function *function, void **error) {
    if (!sim_is_a(function, &sim_function_class, "the function")) return NULL;
    if (!SIM_RULE(function->device == device, "the function belongs to another device")) return NULL;

    const sim_kernel *kernel = function->kernel;
    const char *excess = find_excess(kernel, device->family);
    if (excess) {
        if (error) *error = sim_error("MTLLibraryErrorDomain", MTL_COMPILE_FAILURE, excess);
        return NULL;
    }

    sim_pipeline *pipeline = sim_new(&sim_pipeline_class, sizeof *pipeline);
    pipeline->device = sim_hold(device);
    pipeline->kernel = kernel;
    bool declares_less = kernel->max_threads > 0 && kernel->max_threads < sim_settings.thread_limit;
    pipeline->max_threads = declares_less ? kernel->max_threads : sim_settings.thread_limit;
    sim_counters.pipelines_made++;
    return pipeline;
}
