// Loading a shared library, once for the process.
#include "formats/library.h"

#include <dlfcn.h>
#include <errno.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "core/lock.h"

// macOS does not search Homebrew's folders by itself.
static const char *const folders[] = {
#ifdef __APPLE__
    "/opt/homebrew/lib/",
    "/usr/local/lib/",
#endif
    "",
};

static void *open_file(const char *file) {
    void *handle = NULL;
    for (size_t i = 0; !handle && i < sizeof folders / sizeof *folders; i++) {
        char path[128];
        snprintf(path, sizeof path, "%s%s", folders[i], file);
        handle = dlopen(path, RTLD_LAZY | RTLD_LOCAL);
    }
    return handle;
}

bool wk_library_ran_out(const char *name) {
    if (errno != ENOMEM) return false;

    wk_fail(WK_NO_MEMORY, "out of memory for %s", name);
    return true;
}

static wk_status load(wk_library *library) {
    void *handle = NULL;
    for (size_t i = 0; !handle && i < sizeof library->files / sizeof *library->files && library->files[i]; i++) {
        errno = 0;
        handle = open_file(library->files[i]);
        if (!handle && wk_library_ran_out(library->files[i])) return WK_NO_MEMORY;
    }
    if (!handle) return wk_fail(WK_UNSUPPORTED, "%s: %s", library->need, dlerror());

    char *field = library->functions;
    for (const char *symbol = library->symbols; *symbol; symbol += strlen(symbol) + 1) {
        void *function = dlsym(handle, symbol);
        if (!function) return wk_fail(WK_UNSUPPORTED, "%s: the installed one lacks %s", library->need, symbol);
        memcpy(field, (const void *)&function, sizeof function);
        field += sizeof function;
    }
    return WK_OK;
}

wk_status wk_library_load(wk_library *library) {
    static wk_lock lock;
    wk_lock_take_in(&lock, getpid());
    const wk_status status = library->is_loaded ? WK_OK : load(library);
    library->is_loaded = status == WK_OK;
    wk_lock_give(&lock);
    return status;
}
