// Loading a shared library, once for the process.
#include "formats/library.h"

#include <dlfcn.h>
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

static void load(wk_library *library) {
    void *handle = open_file(library->files[0]);
    if (!handle && library->files[1]) handle = open_file(library->files[1]);
    if (!handle) {
        snprintf(library->failure, sizeof library->failure, "%s", dlerror());
        return;
    }

    char *field = library->functions;
    for (const char *symbol = library->symbols; *symbol; symbol += strlen(symbol) + 1) {
        void *function = dlsym(handle, symbol);
        if (!function) snprintf(library->failure, sizeof library->failure, "the installed one lacks %s", symbol);
        memcpy(field, (const void *)&function, sizeof function);
        field += sizeof function;
    }
}

wk_status wk_library_load(wk_library *library) {
    static wk_lock lock;
    wk_lock_take_in(&lock, getpid());
    if (!library->tried) load(library);
    library->tried = true;
    wk_lock_give(&lock);

    return *library->failure ? wk_fail(WK_UNSUPPORTED, "%s: %s", library->need, library->failure) : WK_OK;
}
