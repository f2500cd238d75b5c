// Requests to the hub. Redirects are followed, and the token goes to the endpoint's scheme, host and port alone.
//
// A request succeeds if a server replied, whatever its code. Otherwise it fails with WK_NETWORK and a bare cause, which
// the caller puts in context.
#ifndef WICK_HUB_HTTP_H
#define WICK_HUB_HTTP_H

#include "hub/settings.h"

typedef struct wk_http wk_http;

// Text is "" and a size is -1 where the server gave none. None of it is checked.
typedef struct wk_http_reply {
    long code;
    bool from_hub; // not from a host that the hub redirected to
    char commit[64];
    char etag[160];
    char error_code[64];
    char error_message[256];
    int64_t file_bytes; // of the whole file
    int64_t body_start; // where in the file the body starts
} wk_http_reply;

// Where a download goes. A status other than WK_OK stops the request, which returns it.
typedef struct wk_http_sink {
    wk_status (*write)(void *context, const wk_http_reply *reply, const char *bytes, size_t count);
    wk_status (*tick)(void *context); // called often, and at least once a second
    void *context;
} wk_http_sink;

// `settings` must outlive the client. NULL on failure.
wk_http *wk_http_open(const wk_hub_settings *settings);
void wk_http_close(wk_http *http);

bool wk_http_has_token(const wk_http *http);

// Asks for a file's description. A redirect that gives all of it counts as a reply with code 200.
wk_status wk_http_head(wk_http *http, const char *url, wk_http_reply *reply);

// Asks for a file from `offset` on. Only the body of a 200 or a 206 reaches the sink.
wk_status wk_http_get(wk_http *http, const char *url, int64_t offset, const wk_http_sink *sink, wk_http_reply *reply);

#endif
