// Runs clang++ to make a shared library of Metal source.
#ifndef WICK_SIM_KERNELS_COMPILER_H
#define WICK_SIM_KERNELS_COMPILER_H

#include <limits.h>
#include <stdio.h>

#include "kernel.h"

typedef struct sim_build {
    const char *source;
    sim_compile_options options;
    bool optimized;
    bool sanitized;
    bool checked; // which stands in for the sanitizer
} sim_build;

// All that the result depends on, as text to free, or NULL. There must be a compiler.
char *sim_build_key(const sim_build *build);

// Works in `folder`, which must exist, and names the library in `built`. False, with the reasons in `log`, on failure.
bool sim_build_library(const sim_build *build, const char *folder, char built[PATH_MAX], FILE *log);

// What a program on PATH prints, for the caller to free, or NULL. The list ends with NULL.
char *sim_output_of(const char *const *arguments);

// The embedded files of library/, ending with an empty entry, and a digest of those and of the translator.
typedef struct sim_header {
    const char *name;
    const char *text;
} sim_header;

extern const sim_header sim_headers[];
extern const char sim_digest[];

#endif
