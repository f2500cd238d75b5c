// Writing a variant's entry point and compiling it with NVRTC, unless the disk cache has the result.
#include "gpu/cuda/compile.h"

#include <stdio.h>

#include "core/array.h"
#include "core/hash.h"
#include "core/memory_stream.h"
#include "gpu/cuda/libraries.h"
#include "gpu/disk_cache.h"

enum { MAX_TARGETS = 256, MAX_OPTIONS = 6 };

static void write_entry(FILE *out, const wk_gpu_instance *instance) {
    fputs("#include \"prelude.cu\"\n", out);
    if (instance->text)
        fprintf(out, "#line 1 \"%s\"\n%s\n#line 1 \"entry.cu\"\n", instance->file, instance->text);
    else
        fprintf(out, "#include \"%s\"\n", instance->file);

    fprintf(out, "extern \"C\" __global__ __launch_bounds__(%d, %d) void wick_%.*s(", instance->threads,
            instance->groups_per_core, (int)strcspn(instance->call, "<"), instance->call);
    for (int i = 0; instance->bindings[i]; i++) fprintf(out, "void *b%d, ", i);
    fprintf(out,
            "const __grid_constant__ %s parameters) {\n"
            "    extern __shared__ __align__(16) uchar scratch[];\n"
            "    admit_next_kernel();\n"
            "    %s\n"
            "    %s(",
            instance->parameters, instance->awaits_inputs ? "" : "await_inputs();", instance->call);
    for (int i = 0; instance->bindings[i]; i++) fprintf(out, "Buffer{b%d}, ", i);
    fprintf(out, "parameters, Thread{blockIdx.x, threadIdx.x, %d, threadIdx.x %% 32, threadIdx.x / 32, scratch});\n}\n",
            instance->threads);
    if (instance->foreign_text) fputs(instance->foreign_text, out);
}

// The source, after a comment with all else that the machine code depends on. That makes it the cache's key too. NULL
// if there is no memory.
static char *new_source(const wk_gpu_instance *instance, const char *const *options, int option_count) {
    int major = 0;
    int minor = 0;
    wk_nvrtc.nvrtcVersion(&major, &minor);

    uint64_t hash = 0;
    for (const wk_gpu_source *source = wk_gpu_sources; source->name; source++)
        hash = wk_hash(hash, source->text, strlen(source->text));
    for (int i = 0; i < option_count; i++) hash = wk_hash(hash, options[i], strlen(options[i]));

    wk_memory_stream stream = {0};
    FILE *out = wk_memory_stream_open(&stream);
    if (!out) return NULL;

    fprintf(out, "// nvrtc %d.%d, sources and options %016llx\n", major, minor, (unsigned long long)hash);
    write_entry(out, instance);
    return wk_memory_stream_close(&stream);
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

// NVRTC has had the option since 12.9.
static bool compiles_quickly(void) {
    const char *setting = getenv("WICK_CUDA_QUICK_COMPILE");
    int major = 0;
    int minor = 0;
    wk_nvrtc.nvrtcVersion(&major, &minor);
    return setting && strcmp(setting, "1") == 0 && major * 100 + minor >= 1209;
}

wk_status wk_cuda_compile(const wk_gpu_instance *instance, int architecture, void **cubin) {
    const char *problem = wk_load_nvrtc();
    if (problem) return wk_fail(WK_DEVICE, "%s", problem);

    char target[32];
    // The suffix opens Hopper's own instructions, which later GPUs lack.
    snprintf(target, sizeof target, "-arch=sm_%d%s", architecture, architecture == WK_HOPPER ? "a" : "");
    const char *options[MAX_OPTIONS] = {target, "-std=c++17", "-default-device"};
    int option_count = 3;
    if (compiles_quickly()) options[option_count++] = "--Ofast-compile=mid";

    // A user's source gets its lines for compute-sanitizer, and no warnings to crowd out an error.
    if (instance->foreign_text) {
        options[option_count++] = "-lineinfo";
        options[option_count++] = "-w";
    }

    char *source = new_source(instance, options, option_count);
    if (!source) return wk_fail_host_memory();

    wk_status status = WK_OK;
    *cubin = wk_disk_cache_load(source);
    if (!*cubin) {
        size_t bytes = 0;
        status = run_nvrtc(instance->call, source, options, option_count, cubin, &bytes);
        if (status == WK_OK) wk_disk_cache_store(source, *cubin, bytes);
    }
    free(source);
    return status;
}
