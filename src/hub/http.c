// HEAD and GET over libcurl, with the hub's headers and our own rules for redirects.
#include "hub/http.h"

#include <errno.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

#include "hub/libcurl.h"
#include "hub/paths.h"

enum { MOST_REDIRECTS = 10, CONNECT_SECONDS = 10, BUFFER_BYTES = 256 << 10, MOST_IGNORED_BYTES = 1 << 20 };

struct wk_http {
    const wk_libcurl *curl;
    const wk_hub_settings *settings;
    CURL *handle;                     // one for all requests, which keeps connections open
    struct curl_slist *authorization; // NULL without a token
    char cause[CURL_ERROR_SIZE];
};

typedef struct request {
    wk_http_reply *reply;
    const wk_http_sink *sink; // NULL for HEAD
    wk_status sink_status;
    size_t ignored_bytes;

    // The hub describes a file that is stored elsewhere in its redirect. That outranks what the other host says.
    bool has_linked_etag;
    bool has_linked_size;
} request;

// -1 unless `text` starts with a digit and the number fits.
static int64_t parse_size(const char *text) {
    if (*text < '0' || *text > '9') return -1;

    errno = 0;
    const long long size = strtoll(text, NULL, 10);
    return errno ? -1 : size;
}

static void start_reply(request *current, const char *status_line) {
    wk_http_reply *reply = current->reply;
    const char *space = strchr(status_line, ' ');
    reply->code = space ? (long)parse_size(space + 1) : 0;
    reply->error_code[0] = '\0';
    reply->error_message[0] = '\0';
    reply->body_start = 0;
    if (!current->has_linked_etag) reply->etag[0] = '\0';
    if (!current->has_linked_size) reply->file_bytes = -1;
}

// Reads "bytes FIRST-LAST/TOTAL".
static void note_range(wk_http_reply *reply, const char *value) {
    const char *slash = strchr(value, '/');
    reply->body_start = wk_starts_with(value, "bytes ") ? parse_size(value + strlen("bytes ")) : -1;
    reply->file_bytes = slash ? parse_size(slash + 1) : -1;
}

static void note_etag(wk_http_reply *reply, const char *value) {
    if (wk_starts_with(value, "W/")) value += strlen("W/");
    value += strspn(value, "\"");
    snprintf(reply->etag, sizeof reply->etag, "%.*s", (int)strcspn(value, "\""), value);
}

static void note_header(request *current, const char *name, const char *value) {
    wk_http_reply *reply = current->reply;
    const bool is_head = !current->sink;
    const int length = (int)strlen(value);

    if (strcasecmp(name, "x-repo-commit") == 0 && !reply->commit[0]) {
        snprintf(reply->commit, sizeof reply->commit, "%.*s", length, value);
    } else if (strcasecmp(name, "x-error-code") == 0) {
        snprintf(reply->error_code, sizeof reply->error_code, "%.*s", length, value);
    } else if (strcasecmp(name, "x-error-message") == 0) {
        snprintf(reply->error_message, sizeof reply->error_message, "%.*s", length, value);
    } else if (strcasecmp(name, "x-linked-etag") == 0) {
        note_etag(reply, value);
        current->has_linked_etag = true;
    } else if (strcasecmp(name, "etag") == 0 && !current->has_linked_etag) {
        note_etag(reply, value);
    } else if (strcasecmp(name, "x-linked-size") == 0 && is_head) {
        reply->file_bytes = parse_size(value);
        current->has_linked_size = true;
    } else if (strcasecmp(name, "content-length") == 0 && reply->code == 200 && !current->has_linked_size) {
        reply->file_bytes = parse_size(value);
    } else if (strcasecmp(name, "content-range") == 0 && reply->code == 206) {
        note_range(reply, value);
    }
}

static size_t on_header(char *bytes, size_t size, size_t count, void *context) {
    char line[512];
    snprintf(line, sizeof line, "%.*s", (int)(size * count), bytes);
    line[strcspn(line, "\r\n")] = '\0';

    char *colon = strchr(line, ':');
    if (wk_starts_with(line, "HTTP/")) {
        start_reply(context, line);
    } else if (colon) {
        *colon = '\0';
        note_header(context, line, colon + 1 + strspn(colon + 1, " \t"));
    }
    return size * count;
}

static size_t on_body(char *bytes, size_t size, size_t count, void *context) {
    request *current = context;
    const size_t length = size * count;
    if (current->reply->code != 200 && current->reply->code != 206) {
        current->ignored_bytes += length;
        return current->ignored_bytes <= MOST_IGNORED_BYTES ? length : 0;
    }

    current->sink_status = current->sink->write(current->sink->context, current->reply, bytes, length);
    return current->sink_status == WK_OK ? length : 0;
}

static int on_tick(void *context, curl_off_t expected, curl_off_t received, curl_off_t to_send, curl_off_t sent) {
    (void)expected, (void)received, (void)to_send, (void)sent;

    request *current = context;
    if (current->sink && current->sink_status == WK_OK)
        current->sink_status = current->sink->tick(current->sink->context);
    return current->sink_status != WK_OK;
}

// libcurl copies the text, for which it may lack the memory.
static bool set_text(const wk_http *http, CURLoption option, const char *text) {
    return http->curl->easy_setopt(http->handle, option, text) != CURLE_OUT_OF_MEMORY;
}

static wk_status start_client(wk_http *http) {
    char *authorization;
    const wk_status status = wk_hub_authorization(http->settings, &authorization);
    if (status != WK_OK) return status;

    const wk_libcurl *curl = http->curl;
    if (authorization) http->authorization = curl->slist_append(NULL, authorization);
    const bool lost_token = authorization && !http->authorization;
    free(authorization);

    http->handle = curl->easy_init();
    if (lost_token || !http->handle) return wk_out_of_memory();

    char agent[64];
    snprintf(agent, sizeof agent, "wick/%s", wk_version());
    bool is_set = set_text(http, CURLOPT_USERAGENT, agent);
    curl->easy_setopt(http->handle, CURLOPT_NOSIGNAL, 1L);
    curl->easy_setopt(http->handle, CURLOPT_ERRORBUFFER, http->cause);
    curl->easy_setopt(http->handle, CURLOPT_BUFFERSIZE, (long)BUFFER_BYTES);
    curl->easy_setopt(http->handle, CURLOPT_CONNECTTIMEOUT, (long)CONNECT_SECONDS);
    curl->easy_setopt(http->handle, CURLOPT_LOW_SPEED_LIMIT, 1L);
    curl->easy_setopt(http->handle, CURLOPT_HEADERFUNCTION, on_header);
    curl->easy_setopt(http->handle, CURLOPT_WRITEFUNCTION, on_body);
    curl->easy_setopt(http->handle, CURLOPT_XFERINFOFUNCTION, on_tick);
    curl->easy_setopt(http->handle, CURLOPT_NOPROGRESS, 0L);

    // A compressed reply would describe its own length, not the file's.
    is_set &= set_text(http, CURLOPT_ACCEPT_ENCODING, "identity");

    const char *certificates = getenv("SSL_CERT_FILE");
    if (certificates && *certificates) is_set &= set_text(http, CURLOPT_CAINFO, certificates);
    return is_set ? WK_OK : wk_out_of_memory();
}

wk_http *wk_http_open(const wk_hub_settings *settings) {
    const wk_libcurl *curl = wk_load_libcurl();
    wk_http *http = curl ? wk_new(sizeof *http) : NULL;
    if (!http) return NULL;

    http->curl = curl;
    http->settings = settings;
    if (start_client(http) == WK_OK) return http;

    wk_http_close(http);
    return NULL;
}

void wk_http_close(wk_http *http) {
    if (!http) return;

    http->curl->easy_cleanup(http->handle);
    http->curl->slist_free_all(http->authorization);
    free(http);
}

bool wk_http_has_token(const wk_http *http) {
    return http->authorization != NULL;
}

// The slash after the port is compared too, so no longer name and no user@ form can pass for the hub.
static bool is_on_hub(const wk_http *http, const char *url) {
    const char *endpoint = http->settings->endpoint;
    const char *authority = strstr(endpoint, "//") + 2;
    const size_t length = (size_t)(authority - endpoint) + strcspn(authority, "/");
    return strncasecmp(url, endpoint, length) == 0 && url[length] == '/';
}

// libcurl also speaks file:// and much else, and a secure download must stay secure.
static bool may_follow(const wk_http *http, const char *url) {
    return wk_starts_with(url, "https://") ||
           (wk_starts_with(url, "http://") && wk_starts_with(http->settings->endpoint, "http://"));
}

// Sends one request. `*location`, unless NULL, is where it redirects, and lives until the next.
static wk_status send_once(wk_http *http, request *current, const char *url, char **location) {
    const wk_libcurl *curl = http->curl;
    current->reply->from_hub = is_on_hub(http, url);
    curl->easy_setopt(http->handle, CURLOPT_HTTPHEADER, current->reply->from_hub ? http->authorization : NULL);

    // libcurl reports some failed allocations as failures of the network.
    errno = 0;
    http->cause[0] = '\0';
    CURLcode code = curl->easy_setopt(http->handle, CURLOPT_URL, url);
    if (code == CURLE_OK) code = curl->easy_perform(http->handle);
    if (current->sink_status != WK_OK) return current->sink_status;
    if (code == CURLE_OUT_OF_MEMORY || (code != CURLE_OK && errno == ENOMEM)) return wk_out_of_memory();
    if (code != CURLE_OK) return wk_fail(WK_NETWORK, "%s", *http->cause ? http->cause : curl->easy_strerror(code));

    *location = NULL;
    if (current->reply->code / 100 == 3) curl->easy_getinfo(http->handle, CURLINFO_REDIRECT_URL, location);
    return WK_OK;
}

static wk_status send_and_follow(wk_http *http, request *current, const char *url) {
    wk_http_reply *reply = current->reply;
    *reply = (wk_http_reply){.file_bytes = -1};
    http->curl->easy_setopt(http->handle, CURLOPT_HEADERDATA, current);
    http->curl->easy_setopt(http->handle, CURLOPT_WRITEDATA, current);
    http->curl->easy_setopt(http->handle, CURLOPT_XFERINFODATA, current);

    for (int redirects = 0; redirects <= MOST_REDIRECTS; redirects++) {
        char *location = NULL;
        const wk_status status = send_once(http, current, url, &location);
        if (status != WK_OK || !location) return status;

        if (current->has_linked_size && reply->etag[0]) {
            reply->code = 200;
            return WK_OK;
        }
        if (!may_follow(http, location)) return wk_fail(WK_NETWORK, "it redirects to an address that is not https");
        url = location;
    }
    return wk_fail(WK_NETWORK, "it redirects more than %d times", MOST_REDIRECTS);
}

wk_status wk_http_head(wk_http *http, const char *url, wk_http_reply *reply) {
    http->curl->easy_setopt(http->handle, CURLOPT_NOBODY, 1L);
    http->curl->easy_setopt(http->handle, CURLOPT_RANGE, NULL);
    http->curl->easy_setopt(http->handle, CURLOPT_TIMEOUT, http->settings->reply_seconds);
    http->curl->easy_setopt(http->handle, CURLOPT_LOW_SPEED_TIME, 0L);
    return send_and_follow(http, &(request){.reply = reply}, url);
}

wk_status wk_http_get(wk_http *http, const char *url, int64_t offset, const wk_http_sink *sink, wk_http_reply *reply) {
    char range[32];
    snprintf(range, sizeof range, "%" PRId64 "-", offset);

    http->curl->easy_setopt(http->handle, CURLOPT_HTTPGET, 1L);
    if (!set_text(http, CURLOPT_RANGE, offset ? range : NULL)) return wk_out_of_memory();
    http->curl->easy_setopt(http->handle, CURLOPT_TIMEOUT, 0L);
    http->curl->easy_setopt(http->handle, CURLOPT_LOW_SPEED_TIME, http->settings->stall_seconds);
    return send_and_follow(http, &(request){.reply = reply, .sink = sink}, url);
}
