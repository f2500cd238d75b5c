// Compiling Metal source for the CPU, and running its kernels: what the simulator's Metal objects are built on.
#ifndef WICK_SIM_KERNELS_KERNEL_H
#define WICK_SIM_KERNELS_KERNEL_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

enum { SIM_SLOTS = 31, SIM_PROBLEM_BYTES = 512 };

typedef struct sim_compile_options {
    uint64_t language_version; // (major << 16) + minor
    bool fast_math;            // NaN and infinity are undefined
    bool fast_functions;

    // What the GPU has. A source that uses more does not compile.
    bool simd_shuffles;
    bool simd_reductions;
    bool matrices;
    bool bfloat;
} sim_compile_options;

typedef enum sim_space { SIM_DEVICE, SIM_CONSTANT, SIM_THREADGROUP } sim_space;

// A [[buffer(slot)]] or [[threadgroup(slot)]] argument.
typedef struct sim_argument {
    const char *name;
    sim_space space;
    int slot;
    size_t size; // of the pointee
    size_t alignment;
    bool writable;
} sim_argument;

typedef struct sim_kernel {
    const char *name;
    const sim_argument *arguments;
    int argument_count;
    int max_threads; // from [[max_total_threads_per_threadgroup]], or 0
    size_t static_threadgroup_bytes;
    bool checked;     // its source has "#pragma wick_sim checked", and its faults are its author's, not the driver's
    const void *code; // for sim_run
} sim_kernel;

typedef struct sim_module sim_module;

// The clang++ that compiles kernels: $WICK_SIM_CLANG, else the newest on PATH that names its version (17 or later),
// else plain clang++. NULL if there is none.
const char *sim_compiler(void);

// Modules are cached, in the process and on disk, and never freed. On failure gives NULL, and a `*log` to free.
// The source must include nothing but <metal_stdlib>, since other files take no part in a cache's key.
const sim_module *sim_compile(const char *source, const sim_compile_options *options, char **log);

// NULL if there is none of that name.
const sim_kernel *sim_find_kernel(const sim_module *module, const char *name);

typedef struct sim_dispatch {
    void *buffers[SIM_SLOTS];
    size_t threadgroup_bytes[SIM_SLOTS];
    uint32_t threads[3]; // in the whole grid; the groups at its far edges may be smaller
    uint32_t group_size[3];
} sim_dispatch;

// Runs every threadgroup. False, with the reason in `problem`, if the kernel broke a rule, such as by a barrier that
// some threads never reach.
bool sim_run(const sim_kernel *kernel, const sim_dispatch *dispatch, char problem[SIM_PROBLEM_BYTES]);

#endif
