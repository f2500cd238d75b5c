// Loading libcurl, once for the process.
#include "hub/libcurl.h"

#include <dlfcn.h>
#include <pthread.h>
#include <stdio.h>

#include <wick/base.h>

#ifdef __APPLE__
#define LIBRARY "libcurl.4.dylib"
#else
#define LIBRARY "libcurl.so.4"
#endif

static wk_libcurl curl;
static char failure[256];

static void *find(void *library, const char *name) {
    void *function = dlsym(library, name);
    if (!function) snprintf(failure, sizeof failure, LIBRARY " lacks %s", name);
    return function;
}

static void load(void) {
    void *library = dlopen(LIBRARY, RTLD_LAZY | RTLD_LOCAL);
    if (!library) {
        snprintf(failure, sizeof failure, "%s", dlerror());
        return;
    }

#define FIND(name) curl.name = (__typeof__(curl.name))find(library, "curl_" #name);
    WK_CURL_FUNCTIONS(FIND)
#undef FIND

    const CURLcode code = *failure ? CURLE_OK : curl.global_init(CURL_GLOBAL_DEFAULT);
    if (code != CURLE_OK) snprintf(failure, sizeof failure, "%s", curl.easy_strerror(code));
}

const wk_libcurl *wk_load_libcurl(void) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, load);
    if (!*failure) return &curl;

    wk_fail(WK_UNSUPPORTED, "downloads need libcurl: %s", failure);
    return NULL;
}
