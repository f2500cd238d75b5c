// Modules: found in the process or on disk, or else built, then loaded and described.
#include "kernel.h"

#include <dirent.h>
#include <dlfcn.h>
#include <errno.h>
#include <pthread.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "cache.h"
#include "checks.h"
#include "compiler.h"
#include "files.h"
#include "library/abi.h"

typedef struct described_kernel {
    sim_kernel kernel;
    sim_argument arguments[2 * SIM_SLOTS];
} described_kernel;

struct sim_module {
    const sim_module *next;
    char *key;
    int count;
    described_kernel kernels[];
};

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static const sim_module *modules;

static const sim_module *find_loaded(const char *key) {
    pthread_mutex_lock(&lock);
    const sim_module *module = modules;
    pthread_mutex_unlock(&lock);

    while (module && strcmp(module->key, key) != 0) module = module->next;
    return module;
}

static bool describe(described_kernel *described, const sim_entry *entry, bool checked, FILE *log) {
    sim_kernel *kernel = &described->kernel;
    *kernel =
        (sim_kernel){entry->name, described->arguments, entry->parameter_count, entry->max_threads, 0, checked, entry};

    bool taken[2][SIM_SLOTS] = {0};
    for (int i = 0; i < entry->parameter_count; i++) {
        const sim_parameter *p = &entry->parameters[i];
        const bool exists = p->slot >= 0 && p->slot < SIM_SLOTS;
        if (!exists || taken[p->space == SIM_THREADGROUP][p->slot]) {
            fprintf(log, "error: argument '%s' of kernel '%s' has slot %d, which is %s\n", p->name, entry->name,
                    p->slot, exists ? "already taken" : "out of range");
            return false;
        }
        taken[p->space == SIM_THREADGROUP][p->slot] = true;
        described->arguments[i] = (sim_argument){p->name, p->space, p->slot, p->size, p->alignment, p->writable};
    }

    size_t bytes = 0;
    for (const sim_variable *v = entry->variables; v < entry->variables + entry->variable_count; v++)
        if (v->size > 0) bytes = (bytes + v->alignment - 1) / v->alignment * v->alignment + v->size;
    kernel->static_threadgroup_bytes = (bytes + 15) / 16 * 16;
    return true;
}

static sim_module *load(const char *path, FILE *log) {
    void *library = dlopen(path, RTLD_NOW | RTLD_LOCAL);
    const sim_entry *const *first = library ? (const sim_entry *const *)dlsym(library, "wick_sim_entries") : NULL;
    if (!first) {
        fprintf(log, "error: %s\n", dlerror());
        return NULL;
    }

    sim_check **check = (sim_check **)dlsym(library, "wick_sim_check");
    if (check) *check = sim_check_access;

    size_t count = 0;
    for (const sim_entry *entry = *first; entry; entry = entry->next) count++;
    sim_module *module = calloc(1, sizeof *module + count * sizeof *module->kernels);

    for (const sim_entry *entry = *first; module && entry; entry = entry->next) {
        const bool repeated = sim_find_kernel(module, entry->name);
        if (repeated) fprintf(log, "error: two kernels are named '%s'\n", entry->name);
        if (repeated || !describe(&module->kernels[module->count++], entry, check != NULL, log)) {
            free(module);
            return NULL;
        }
    }
    return module;
}

static void remove_folder(const char *path) {
    DIR *folder = opendir(path);
    if (!folder) return;

    for (const struct dirent *item = readdir(folder); item; item = readdir(folder))
        if (item->d_name[0] != '.') unlinkat(dirfd(folder), item->d_name, 0);
    closedir(folder);
    rmdir(path);
}

static sim_module *build_and_load(const sim_build *build, const char *key, FILE *log) {
    char folder[PATH_MAX];
    if (!mkdtemp(sim_temporary_path(folder))) {
        fprintf(log, "error: cannot make the folder %s: %s\n", folder, strerror(errno));
        return NULL;
    }

    // The cache's copy is preferred because it stays, and a sanitizer reads the source lines from it.
    sim_module *module = NULL;
    char built[PATH_MAX];
    char stored[PATH_MAX];
    if (sim_build_library(build, folder, built, log)) {
        sim_cache_store(key, built);
        module = load(sim_cache_find(key, stored) ? stored : built, log);
    }
    remove_folder(folder);
    return module;
}

static const sim_module *obtain(const sim_build *build, FILE *log) {
    if (!sim_compiler()) {
        fputs("error: the simulator found no clang++; install version 17 or later, or name it in WICK_SIM_CLANG\n",
              log);
        return NULL;
    }
    if (build->sanitized && !dlsym(RTLD_DEFAULT, "__asan_init")) {
        fputs("error: WICK_SIM_ASAN needs a program built with -fsanitize=address, or libasan in LD_PRELOAD\n", log);
        return NULL;
    }

    char *key = sim_build_key(build);
    const sim_module *loaded = key ? find_loaded(key) : NULL;
    if (loaded || !key) {
        free(key);
        return loaded;
    }

    char path[PATH_MAX];
    sim_module *module = sim_cache_find(key, path) ? load(path, log) : build_and_load(build, key, log);
    if (!module) {
        free(key);
        return NULL;
    }

    module->key = key;
    pthread_mutex_lock(&lock);
    module->next = modules;
    modules = module;
    pthread_mutex_unlock(&lock);
    return module;
}

const sim_module *sim_compile(const char *source, const sim_compile_options *options, char **log) {
    const char *sanitize = sim_setting("WICK_SIM_ASAN");
    const char *optimize = sim_setting("WICK_SIM_OPTIMIZE");
    const bool checked = strstr(source, "\n#pragma wick_sim checked\n") != NULL;
    const sim_build build = {
        .source = source,
        .options = *options,
        // What fast maths does to a kernel is the optimizer's work.
        .optimized = !checked && (options->fast_math || !optimize || strcmp(optimize, "0") != 0),
        .sanitized = !checked && sanitize && strcmp(sanitize, "0") != 0,
        .checked = checked,
    };

    char *text = NULL;
    size_t length = 0;
    FILE *stream = open_memstream(&text, &length);
    const sim_module *module = stream ? obtain(&build, stream) : NULL;
    if (stream && !module && ftell(stream) == 0) fputs("error: out of memory\n", stream);
    if (stream) fclose(stream);

    if (module) free(text);
    *log = module ? NULL : text;
    return module;
}

const sim_kernel *sim_find_kernel(const sim_module *module, const char *name) {
    for (int i = 0; i < module->count; i++)
        if (strcmp(module->kernels[i].kernel.name, name) == 0) return &module->kernels[i].kernel;
    return NULL;
}
