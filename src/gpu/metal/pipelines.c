// Turning kernel variants into pipelines, from the precompiled library or else from source. Metal keeps its own cache
// of compiled source on disk.
#include <stdio.h>

#include "core/array.h"
#include "gpu/metal/driver.h"
#include "gpu/ops.h"

// 3.1 has bfloat, and came with macOS 14. The default depends on how the main program was linked.
enum { LANGUAGE_VERSION = (3 << 16) + 1, SAFE_MATH = 0, PRECISE_FUNCTIONS = 1, SCRATCH_UNIT = 16 };

// A variant has a pipeline for each way in which its pointers have shared buffers.
typedef struct pipeline_list {
    struct pipeline_list *next;
    wk_id object;
    char bindings[WK_GPU_MAX_BUFFERS + 1];
} pipeline_list;

// One that this system cannot read is only a missed shortcut.
void wk_metal_load_precompiled(wk_metal *metal) {
    const wk_metal_runtime *runtime = metal->runtime;
    wk_id data =
        wk_metal_library_bytes ? runtime->new_data(wk_metal_library, wk_metal_library_bytes, NULL, NULL) : NULL;
    wk_id error = NULL;
    if (data) metal->precompiled = WK_SEND(runtime, metal->device, new_library_with, data, &error);
    WK_SEND(runtime, data, release);
}

// Metal's default is fast maths, in which NaN and infinity are undefined.
static wk_id new_options(const wk_metal_runtime *runtime) {
    wk_id options = WK_SEND(runtime, runtime->options_class, new_object);
    WK_SEND(runtime, options, set_language, LANGUAGE_VERSION);
    if (WK_SEND(runtime, options, responds, runtime->selectors.set_math_mode)) {
        WK_SEND(runtime, options, set_math_mode, SAFE_MATH);
        WK_SEND(runtime, options, set_math_functions, PRECISE_FUNCTIONS);
    } else {
        WK_SEND(runtime, options, set_fast_math, 0);
    }
    return options;
}

static wk_id new_library(const wk_metal *metal, const wk_gpu_instance *instance) {
    const wk_metal_runtime *runtime = metal->runtime;
    char *source = wk_metal_source(instance, 1);
    if (!source) return NULL;

    wk_id text = WK_SEND(runtime, runtime->string_class, string_with, source);
    wk_id options = new_options(runtime);
    wk_id error = NULL;
    wk_id library = text && options ? WK_SEND(runtime, metal->device, new_library, text, options, &error) : NULL;
    if (!library)
        wk_fail(WK_DEVICE, "Metal cannot compile %s: %s", instance->call, wk_metal_error_text(runtime, error));

    WK_SEND(runtime, options, release);
    free(source);
    return library;
}

static wk_id new_function(const wk_metal *metal, const wk_gpu_instance *instance) {
    const wk_metal_runtime *runtime = metal->runtime;
    char name[WK_METAL_NAME_BYTES];
    wk_metal_entry_name(instance, name);
    wk_id text = WK_SEND(runtime, runtime->string_class, string_with, name);
    if (!text) {
        wk_fail_host_memory();
        return NULL;
    }

    wk_id function = instance->text ? NULL : WK_SEND(runtime, metal->precompiled, new_function, text);
    wk_id library = function ? NULL : new_library(metal, instance);
    if (!library) return function;

    function = WK_SEND(runtime, library, new_function, text);
    if (!function) wk_fail(WK_DEVICE, "Metal compiled %s, but has no function for it", instance->call);
    WK_SEND(runtime, library, release);
    return function;
}

// Metal drops, without an error, a dispatch with more threads than its pipeline allows.
static wk_status check_limits(const wk_metal *metal, wk_id pipeline, const wk_gpu_instance *instance) {
    const char *name = metal->gpu.device->name;
    const int width = (int)WK_SEND(metal->runtime, pipeline, simd_width);
    const int most = (int)WK_SEND(metal->runtime, pipeline, max_threads);
    if (width != WK_SIMD_WIDTH)
        return wk_fail(WK_UNSUPPORTED, "%s has SIMD-groups of %d threads, and Wick needs %d", name, width,
                       WK_SIMD_WIDTH);
    if (most < instance->threads)
        return wk_fail(WK_UNSUPPORTED, "%s runs %s with at most %d threads, and it needs %d", name, instance->call,
                       most, instance->threads);
    return WK_OK;
}

static void log_instance(const wk_gpu_instance *instance) {
    const char *path = getenv("WICK_METAL_LOG");
    FILE *file = path && *path && !instance->text ? fopen(path, "ae") : NULL;
    if (!file) return;

    char line[WK_GPU_LINE_BYTES];
    wk_gpu_format_instance(instance, line);
    fputs(line, file);
    fclose(file);
}

static wk_id new_pipeline(const wk_metal *metal, const wk_gpu_instance *instance) {
    const wk_metal_runtime *runtime = metal->runtime;
    log_instance(instance);
    wk_id function = new_function(metal, instance);
    if (!function) return NULL;

    wk_id error = NULL;
    wk_id pipeline = WK_SEND(runtime, metal->device, new_pipeline, function, &error);
    WK_SEND(runtime, function, release);
    if (!pipeline)
        wk_fail(WK_DEVICE, "Metal cannot make a pipeline of %s: %s", instance->call,
                wk_metal_error_text(runtime, error));
    else if (check_limits(metal, pipeline, instance) == WK_OK)
        return pipeline;

    WK_SEND(runtime, pipeline, release);
    return NULL;
}

static pipeline_list *new_entry(const wk_metal *metal, const wk_gpu_launch *launch) {
    pipeline_list *entry = calloc(1, sizeof *entry);
    if (!entry) {
        wk_fail_host_memory();
        return NULL;
    }

    const wk_gpu_instance instance = wk_gpu_instance_of(launch);
    memcpy(entry->bindings, instance.bindings, sizeof entry->bindings);
    entry->object = new_pipeline(metal, &instance);
    if (entry->object) return entry;

    free(entry);
    return NULL;
}

wk_status wk_metal_compile(wk_gpu *gpu, const wk_gpu_launch *first_launch, void **pipeline) {
    *pipeline = new_entry(wk_metal_of(gpu), first_launch);
    return *pipeline ? WK_OK : wk_last_status();
}

void wk_metal_forget(wk_metal *metal, void *pipeline) {
    for (pipeline_list *entry = pipeline, *next; entry; entry = next) {
        next = entry->next;
        WK_SEND(metal->runtime, entry->object, release);
        free(entry);
    }
}

wk_status wk_metal_prepare(wk_metal *metal, void *pipeline, const wk_gpu_launch *launch, wk_metal_command *command) {
    char bindings[WK_GPU_MAX_BUFFERS + 1];
    wk_gpu_bindings_of(launch, bindings);

    pipeline_list *entry = pipeline;
    while (strcmp(entry->bindings, bindings) != 0) {
        if (!entry->next) {
            const wk_span_id span = wk_activity_begin("compile", "compile %s", launch->variant.kernel->name);
            entry->next = new_entry(metal, launch);
            wk_span_end(span);
        }
        if (!entry->next) return wk_last_status();
        entry = entry->next;
    }

    const size_t scratch_units = launch->scratch_bytes ? (launch->scratch_bytes + SCRATCH_UNIT - 1) / SCRATCH_UNIT : 1;
    *command = (wk_metal_command){
        .pipeline = entry->object,
        .threads = launch->variant.threads,
        .groups = (uint64_t)launch->groups,
        .scratch_bytes = scratch_units * SCRATCH_UNIT,
        .products = launch->products,
        .parameters = launch->parameters,
        .parameter_bytes = launch->parameter_bytes,
    };

    for (int i = 0; bindings[i]; i++) {
        const wk_metal_buffer *buffer = launch->buffers[i].handle;
        command->table[1 + i] = launch->buffers[i].offset + (buffer ? buffer->lead : 0);
        if (bindings[i] == 'a' + command->buffer_count)
            command->buffers[command->buffer_count++] = launch->buffers[i].handle;
    }
    return WK_OK;
}
