// Finding NVIDIA's libraries and their functions.
#include "gpu/cuda/libraries.h"

#include <dlfcn.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "gpu/loader.h"

// The releases whose interfaces match the headers that Wick can be built with.
enum { OLDEST_MAJOR = 12, NEWEST_MAJOR = 13 };

typedef struct symbol {
    const char *name;
    void *field;
} symbol;

typedef struct loader {
    wk_loader once;
    char problem[256];
} loader;

wk_cuda_library wk_cu;
wk_nvrtc_library wk_nvrtc;
wk_cublas_library wk_cublas;
const char wk_no_memory_to_load[] = "there is no memory for NVIDIA's libraries";

// CUDA's headers rename functions with macros (cuMemAlloc to cuMemAlloc_v2), so a name is expanded before it is quoted.
#define QUOTED(name) #name
#define CUDA_SYMBOL(name) {QUOTED(name), &wk_cu.name},
#define NVRTC_SYMBOL(name) {QUOTED(name), &wk_nvrtc.name},
#define CUBLAS_SYMBOL(name) {QUOTED(name), &wk_cublas.name},

static const symbol cuda_symbols[] = {WK_CUDA_FUNCTIONS(CUDA_SYMBOL){0}};
static const symbol nvrtc_symbols[] = {WK_NVRTC_FUNCTIONS(NVRTC_SYMBOL){0}};
static const symbol cublas_symbols[] = {WK_CUBLAS_FUNCTIONS(CUBLAS_SYMBOL){0}};

static loader cuda_loader;
static loader nvrtc_loader;
static loader cublas_loader;

static bool resolve(loader *state, void *library, const char *what, const symbol *symbols) {
    *state->problem = '\0';
    if (!library) {
        snprintf(state->problem, sizeof state->problem, "%s was not found", what);
        return false;
    }

    for (; symbols->name; symbols++) {
        void *address = dlsym(library, symbols->name);
        if (!address) {
            snprintf(state->problem, sizeof state->problem, "%s is too old: it lacks %s", what, symbols->name);
            return false;
        }
        memcpy(symbols->field, &address, sizeof address);
    }
    return true;
}

// The newest release of a toolkit library that the driver can serve.
static void *open_toolkit_library(loader *state, const char *name) {
    int driver_version = NEWEST_MAJOR * 1000;
    if (!wk_load_cuda()) wk_cu.cuDriverGetVersion(&driver_version);

    const char *roots[] = {"", getenv("CUDA_HOME"), "/usr/local/cuda"};
    for (int major = NEWEST_MAJOR; major >= OLDEST_MAJOR; major--) {
        for (size_t i = 0; major <= driver_version / 1000 && i < sizeof roots / sizeof *roots; i++) {
            if (!roots[i]) continue;

            char path[PATH_MAX];
            snprintf(path, sizeof path, "%s%s%s.so.%d", roots[i], *roots[i] ? "/lib64/" : "", name, major);
            void *library = wk_loader_open(&state->once, path);
            if (library || state->once.ran_out) return library;
        }
    }
    return NULL;
}

static void load_cuda(void) {
    void *library = wk_loader_open(&cuda_loader.once, "libcuda.so.1");
    if (!resolve(&cuda_loader, library, "NVIDIA's driver (libcuda.so.1)", cuda_symbols)) return;

    const CUresult result = wk_cu.cuInit(0);
    if (result == CUDA_SUCCESS) return;

    const char *reason = NULL;
    wk_cu.cuGetErrorString(result, &reason);
    snprintf(cuda_loader.problem, sizeof cuda_loader.problem, "%s", reason ? reason : "NVIDIA's driver did not start");
}

// NVRTC opens its built-in functions by their bare name, which finds nothing when the toolkit is off the loader's path,
// unless they are open already.
static void load_nvrtc(void) {
    void *library = open_toolkit_library(&nvrtc_loader, "libnvrtc");
    if (!resolve(&nvrtc_loader, library, "NVRTC (libnvrtc, from CUDA 12 or 13)", nvrtc_symbols)) return;

    int major = 0;
    int minor = 0;
    char path[PATH_MAX];
    wk_nvrtc.nvrtcVersion(&major, &minor);
    if (dlinfo(library, RTLD_DI_ORIGIN, path) != 0) return;

    snprintf(path + strlen(path), sizeof path - strlen(path), "/libnvrtc-builtins.so.%d.%d", major, minor);
    wk_loader_open(&nvrtc_loader.once, path);
}

static void load_cublas(void) {
    resolve(&cublas_loader, open_toolkit_library(&cublas_loader, "libcublasLt"),
            "cuBLASLt (libcublasLt, from CUDA 12 or 13)", cublas_symbols);
}

static const char *load(loader *state, void (*once)(void)) {
    if (!wk_loader_run(&state->once, once)) return wk_no_memory_to_load;
    return *state->problem ? state->problem : NULL;
}

const char *wk_load_cuda(void) {
    return load(&cuda_loader, load_cuda);
}

const char *wk_load_nvrtc(void) {
    return load(&nvrtc_loader, load_nvrtc);
}

const char *wk_load_cublas(void) {
    return load(&cublas_loader, load_cublas);
}
