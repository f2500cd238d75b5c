// Writing a variant's entry point and compiling it with NVRTC, unless the disk cache has the result.
#include "gpu/cuda/compile.h"

#include <stdio.h>

#include "core/array.h"
#include "core/hash.h"
#include "gpu/cuda/libraries.h"
#include "gpu/disk_cache.h"

enum { MAX_TARGETS = 256, ENTRY_BYTES = 2048 };

static void write_entry(const wk_gpu_instance *instance, char *text) {
    char declared[WK_GPU_MAX_BUFFERS * sizeof "void *b00, "] = "";
    char passed[WK_GPU_MAX_BUFFERS * sizeof "Buffer{b00}, "] = "";
    for (int i = 0; instance->bindings[i]; i++) {
        snprintf(declared + strlen(declared), sizeof declared - strlen(declared), "void *b%d, ", i);
        snprintf(passed + strlen(passed), sizeof passed - strlen(passed), "Buffer{b%d}, ", i);
    }

    snprintf(
        text, ENTRY_BYTES,
        "#include \"prelude.cu\"\n"
        "#include \"%s\"\n"
        "extern \"C\" __global__ __launch_bounds__(%d, %d) void wick_%.*s(%sconst __grid_constant__ %s parameters) {\n"
        "    extern __shared__ __align__(16) uchar scratch[];\n"
        "    admit_next_kernel();\n"
        "    %s\n"
        "    %s(%sparameters, Thread{blockIdx.x, threadIdx.x, %d, threadIdx.x %% 32, threadIdx.x / 32, scratch});\n"
        "}\n",
        instance->file, instance->threads, instance->groups_per_core, (int)strcspn(instance->call, "<"), instance->call,
        declared, instance->parameters, instance->awaits_inputs ? "" : "await_inputs();", instance->call, passed,
        instance->threads);
}

// Everything that the machine code depends on, as text.
static void write_cache_key(const char *entry, const char *const *options, int option_count, char *key, size_t size) {
    int major = 0;
    int minor = 0;
    wk_nvrtc.nvrtcVersion(&major, &minor);

    uint64_t hash = 0;
    for (const wk_gpu_source *source = wk_gpu_sources; source->name; source++)
        hash = wk_hash(hash, source->text, strlen(source->text));
    for (int i = 0; i < option_count; i++) hash = wk_hash(hash, options[i], strlen(options[i]));

    snprintf(key, size, "nvrtc %d.%d, sources and options %016llx\n%s", major, minor, (unsigned long long)hash, entry);
}

static wk_status fail_compilation(nvrtcProgram program, nvrtcResult result, const char *name) {
    size_t size = 0;
    char *log =
        program && wk_nvrtc.nvrtcGetProgramLogSize(program, &size) == NVRTC_SUCCESS ? calloc(size + 1, 1) : NULL;
    if (log) wk_nvrtc.nvrtcGetProgramLog(program, log);

    wk_fail(WK_DEVICE, "NVRTC cannot compile %s: %s", name, log && *log ? log : wk_nvrtc.nvrtcGetErrorString(result));
    free(log);
    return WK_DEVICE;
}

static wk_status run_nvrtc(const char *name, const char *entry, const char *const *options, int option_count,
                           void **cubin, size_t *bytes) {
    const char *names[WK_GPU_SOURCE_COUNT];
    const char *texts[WK_GPU_SOURCE_COUNT];
    for (int i = 0; i < WK_GPU_SOURCE_COUNT; i++) {
        names[i] = wk_gpu_sources[i].name;
        texts[i] = wk_gpu_sources[i].text;
    }

    nvrtcProgram program = NULL;
    nvrtcResult result = wk_nvrtc.nvrtcCreateProgram(&program, entry, "entry.cu", WK_GPU_SOURCE_COUNT, texts, names);
    if (result == NVRTC_SUCCESS) result = wk_nvrtc.nvrtcCompileProgram(program, option_count, options);
    if (result == NVRTC_SUCCESS) result = wk_nvrtc.nvrtcGetCUBINSize(program, bytes);

    *cubin = result == NVRTC_SUCCESS ? malloc(*bytes) : NULL;
    if (*cubin) result = wk_nvrtc.nvrtcGetCUBIN(program, *cubin);

    wk_status status = *cubin ? WK_OK : wk_fail_host_memory();
    if (result != NVRTC_SUCCESS) {
        status = fail_compilation(program, result, name);
        free(*cubin);
    }
    if (program) wk_nvrtc.nvrtcDestroyProgram(&program);
    return status;
}

bool wk_cuda_can_target(int architecture) {
    int count = 0;
    int targets[MAX_TARGETS];
    if (wk_nvrtc.nvrtcGetNumSupportedArchs(&count) != NVRTC_SUCCESS || count > MAX_TARGETS ||
        wk_nvrtc.nvrtcGetSupportedArchs(targets) != NVRTC_SUCCESS)
        return false;

    for (int i = 0; i < count; i++)
        if (targets[i] == architecture) return true;
    return false;
}

wk_status wk_cuda_compile(const wk_gpu_instance *instance, int architecture, void **cubin) {
    const char *problem = wk_load_nvrtc();
    if (problem) return wk_fail(WK_DEVICE, "%s", problem);

    char target[32];
    // The suffix opens Hopper's own instructions, which later GPUs lack.
    snprintf(target, sizeof target, "-arch=sm_%d%s", architecture, architecture == WK_HOPPER ? "a" : "");
    const char *const options[] = {target, "-std=c++17", "-default-device"};
    const int option_count = sizeof options / sizeof *options;

    char entry[ENTRY_BYTES];
    char key[ENTRY_BYTES + 64];
    write_entry(instance, entry);
    write_cache_key(entry, options, option_count, key, sizeof key);

    *cubin = wk_disk_cache_load(key);
    if (*cubin) return WK_OK;

    size_t bytes = 0;
    const wk_status status = run_nvrtc(instance->call, entry, options, option_count, cubin, &bytes);
    if (status == WK_OK) wk_disk_cache_store(key, *cubin, bytes);
    return status;
}
