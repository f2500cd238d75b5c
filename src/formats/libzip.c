// Loading libzip, once for the process.
#include "formats/libzip.h"

#include <dlfcn.h>
#include <pthread.h>
#include <stdio.h>

#include <wick/base.h>

// Debian and Ubuntu long numbered the same interface 4. macOS does not search Homebrew's folders by itself.
static const char *const names[] = {
#ifdef __APPLE__
    "/opt/homebrew/lib/libzip.5.dylib",
    "/usr/local/lib/libzip.5.dylib",
    "libzip.5.dylib",
#else
    "libzip.so.4",
    "libzip.so.5",
#endif
};

static wk_libzip functions;
static char failure[256];

static void *find(void *library, const char *name) {
    void *function = dlsym(library, name);
    if (!function) snprintf(failure, sizeof failure, "the installed one lacks %s", name);
    return function;
}

static void load(void) {
    void *library = NULL;
    for (size_t i = 0; !library && i < sizeof names / sizeof *names; i++)
        library = dlopen(names[i], RTLD_LAZY | RTLD_LOCAL);
    if (!library) {
        snprintf(failure, sizeof failure, "%s", dlerror());
        return;
    }

#define FIND(name) functions.zip_##name = (__typeof__(functions.zip_##name))find(library, "zip_" #name);
    WK_ZIP_FUNCTIONS(FIND)
#undef FIND
}

const wk_libzip *wk_load_libzip(void) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, load);
    if (!*failure) return &functions;

    wk_fail(WK_UNSUPPORTED, ".npz files need libzip: %s", failure);
    return NULL;
}
