// Libraries and their functions. In place of Apple's format, a precompiled library is "MTLB" and then sources that
// each end with a NUL.
#include "library.h"

#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

static const char MAGIC[4] = {'M', 'T', 'L', 'B'};
static const sim_compile_options PRECOMPILED = {.language_version = MTL_LANGUAGE(3, 1)};

typedef struct library {
    sim_object object;
    sim_device *device;
    const sim_module *module; // if it was made from source
    char *sources;            // if it was precompiled
    size_t source_bytes;
} library;

static void *report(void **error, int64_t code, const char *description) {
    if (error) *error = sim_error("MTLLibraryErrorDomain", code, description);
    return NULL;
}

static const sim_module *compile(const sim_device *device, const char *source, sim_compile_options options,
                                 char **log) {
    options.simd_shuffles = device->family->simd;
    options.simd_reductions = device->family->simd;
    options.bfloat = device->family->simd;

    // A source that names no matrix type compiles sooner without them, and then has one cache entry for all families.
    options.matrices = device->family->matrices && (strstr(source, "8x8") || strstr(source, "simdgroup_matrix"));
    return sim_compile(source, &options, log);
}

static const sim_kernel *find_precompiled(const library *self, const char *name) {
    const char *end = self->sources + self->source_bytes;
    for (const char *source = self->sources; source < end; source += strlen(source) + 1) {
        if (!strstr(source, name)) continue;

        char *log = NULL;
        const sim_module *module = compile(self->device, source, PRECOMPILED, &log);
        if (!module) sim_violation("the precompiled source of %s does not compile for this GPU: %s", name, log);
        free(log);

        const sim_kernel *kernel = module ? sim_find_kernel(module, name) : NULL;
        if (kernel) return kernel;
    }
    return NULL;
}

static void destroy_function(void *object) {
    sim_drop(((sim_function *)object)->device);
}

const sim_class sim_function_class = {"MTLFunction", NULL, destroy_function};

static void *new_function(library *self, SIM_SELECTOR, const sim_bytes *name) {
    if (!sim_is_a(name, &sim_string_class, "the name")) return NULL;
    const sim_kernel *kernel =
        self->module ? sim_find_kernel(self->module, name->bytes) : find_precompiled(self, name->bytes);
    if (!kernel) return NULL;

    sim_function *function = sim_new(&sim_function_class, sizeof *function);
    function->device = sim_hold(self->device);
    function->kernel = kernel;
    return function;
}

static void destroy_library(void *object) {
    library *self = object;
    free(self->sources);
    sim_drop(self->device);
}

static const sim_method METHODS[] = {SIM_METHOD("newFunctionWithName:", new_function), {0}};
static const sim_class LIBRARY_CLASS = {"MTLLibrary", METHODS, destroy_library};

static library *new_library(sim_device *device) {
    library *self = sim_new(&LIBRARY_CLASS, sizeof *self);
    self->device = sim_hold(device);
    return self;
}

static bool has_language(const sim_compile_options *options, void **error) {
    if (sim_first_macos_of_language(options->language_version) <= sim_settings.macos) return true;
    report(error, MTL_UNSUPPORTED, "This macOS does not support that language version");
    return false;
}

void *sim_new_library_from_source(sim_device *device, SIM_SELECTOR, const sim_bytes *source, const void *options,
                                  void **error) {
    sim_compile_options values;
    if (!sim_is_a(source, &sim_string_class, "the source") || !sim_read_options(options, &values)) return NULL;
    if (!has_language(&values, error)) return NULL;

    char *log = NULL;
    const sim_module *module = compile(device, source->bytes, values, &log);
    if (!module) report(error, MTL_COMPILE_FAILURE, log);
    free(log);
    if (!module) return NULL;

    // Any compile may succeed with a warning, so every one does.
    report(error, MTL_COMPILE_WARNING, "Compilation succeeded with a warning");
    library *self = new_library(device);
    self->module = module;
    sim_counters.libraries_compiled++;
    return self;
}

static void *load(sim_device *device, const char *bytes, size_t length, void **error) {
    if (length <= sizeof MAGIC || memcmp(bytes, MAGIC, sizeof MAGIC) != 0 || bytes[length - 1] != '\0') {
        return report(error, MTL_UNSUPPORTED, "Invalid library file");
    }
    if (!has_language(&PRECOMPILED, error)) return NULL;

    library *self = new_library(device);
    self->source_bytes = length - sizeof MAGIC;
    self->sources = memcpy(sim_needed(malloc(self->source_bytes)), bytes + sizeof MAGIC, self->source_bytes);
    return self;
}

void *sim_new_library_from_data(sim_device *device, SIM_SELECTOR, const sim_bytes *data, void **error) {
    return sim_is_a(data, &sim_data_class, "the data") ? load(device, data->bytes, data->length, error) : NULL;
}

void *sim_new_library_from_url(sim_device *device, SIM_SELECTOR, const sim_bytes *url, void **error) {
    if (!sim_is_a(url, &sim_url_class, "the URL")) return NULL;
    int file = open(url->bytes, O_RDONLY | O_CLOEXEC);
    if (file < 0) return report(error, MTL_FILE_NOT_FOUND, "Library not found");

    struct stat status;
    size_t size = fstat(file, &status) == 0 ? status.st_size : 0;
    char *bytes = sim_needed(malloc(size + 1));
    ssize_t length = read(file, bytes, size);
    close(file);

    void *self = load(device, bytes, length > 0 ? length : 0, error);
    free(bytes);
    return self;
}
