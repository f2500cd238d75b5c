// libcurl, loaded on first use: linking it would add milliseconds and megabytes to every start, cached ones too.
#ifndef WICK_HUB_LIBCURL_H
#define WICK_HUB_LIBCURL_H

#include <curl/curl.h>

#define WK_CURL_FUNCTIONS(X)                                                                                           \
    X(global_init)                                                                                                     \
    X(easy_init)                                                                                                       \
    X(easy_cleanup)                                                                                                    \
    X(easy_setopt)                                                                                                     \
    X(easy_perform)                                                                                                    \
    X(easy_getinfo)                                                                                                    \
    X(easy_strerror)                                                                                                   \
    X(slist_append)                                                                                                    \
    X(slist_free_all)

typedef struct wk_libcurl {
#define WK_CURL_FIELD(name) __typeof__(curl_##name) *name;
    WK_CURL_FUNCTIONS(WK_CURL_FIELD)
#undef WK_CURL_FIELD
} wk_libcurl;

// NULL, with the error set, if the library is missing.
const wk_libcurl *wk_load_libcurl(void);

#endif
