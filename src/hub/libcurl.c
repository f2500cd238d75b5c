// Loading libcurl and starting it, once.
#include "hub/libcurl.h"

#include <errno.h>
#include <unistd.h>

#include "core/lock.h"
#include "formats/library.h"

#define SYMBOL(name) "curl_" #name "\0"

static wk_libcurl curl;

static wk_library library = {.need = "downloads need libcurl",
                             .files = {WK_LIBRARY_FILE("libcurl", 4)},
                             .symbols = WK_CURL_FUNCTIONS(SYMBOL),
                             .functions = &curl};

static wk_status start(void) {
    if (wk_library_load(&library) != WK_OK) return wk_last_status();

    errno = 0;
    const CURLcode code = curl.global_init(CURL_GLOBAL_DEFAULT);
    if (code == CURLE_OK) return WK_OK;
    if (wk_library_ran_out("starting libcurl")) return WK_NO_MEMORY;
    return wk_fail(WK_UNSUPPORTED, "%s: %s", library.need, curl.easy_strerror(code));
}

// After a failure the next call tries again.
const wk_libcurl *wk_load_libcurl(void) {
    static wk_lock lock;
    static bool has_started;
    wk_lock_take_in(&lock, getpid());
    if (!has_started) has_started = start() == WK_OK;
    const wk_libcurl *started = has_started ? &curl : NULL;
    wk_lock_give(&lock);
    return started;
}
