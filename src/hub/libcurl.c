// Loading libcurl, once for the process.
#include "hub/libcurl.h"

#include <dlfcn.h>
#include <errno.h>
#include <unistd.h>

#include "core/lock.h"
#include "hub/paths.h"

#define NEED "downloads need libcurl: "

#ifdef __APPLE__
#define LIBRARY "libcurl.4.dylib"
#else
#define LIBRARY "libcurl.so.4"
#endif

static wk_libcurl curl;

static void *find(void *library, const char *name, wk_status *status) {
    void *function = dlsym(library, name);
    if (!function) *status = wk_fail(WK_UNSUPPORTED, NEED LIBRARY " lacks %s", name);
    return function;
}

static wk_status load(void) {
    errno = 0;
    void *library = dlopen(LIBRARY, RTLD_LAZY | RTLD_LOCAL);
    if (!library) return errno == ENOMEM ? wk_out_of_memory() : wk_fail(WK_UNSUPPORTED, NEED "%s", dlerror());

    wk_status status = WK_OK;
#define FIND(name) curl.name = (__typeof__(curl.name))find(library, "curl_" #name, &status);
    WK_CURL_FUNCTIONS(FIND)
#undef FIND
    if (status != WK_OK) return status;

    const CURLcode code = curl.global_init(CURL_GLOBAL_DEFAULT);
    if (code == CURLE_OK) return WK_OK;
    return errno == ENOMEM ? wk_out_of_memory() : wk_fail(WK_UNSUPPORTED, NEED "%s", curl.easy_strerror(code));
}

// After a failure the next call tries again.
const wk_libcurl *wk_load_libcurl(void) {
    static wk_lock lock;
    static bool is_loaded;
    wk_lock_take_in(&lock, getpid());
    if (!is_loaded) is_loaded = load() == WK_OK;
    const wk_libcurl *loaded = is_loaded ? &curl : NULL;
    wk_lock_give(&lock);
    return loaded;
}
