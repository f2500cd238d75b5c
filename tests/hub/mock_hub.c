// The mock hub's server: one thread, and one request on each connection.
#include "hub/mock_hub.h"

#include <arpa/inet.h>
#include <poll.h>
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <unistd.h>

mock_hub mock;

typedef struct port {
    int socket;
    char address[32];
} port;

typedef struct request {
    int connection;
    char text[4096];
    char method[8];
    char target[512];
} request;

static port hub;
static port storage;
static port dead_end;
static int stop_pipe[2];
static pthread_t server;

static void reply(const request *asked, const char *format, ...) WK_PRINTF(2);
static void reply(const request *asked, const char *format, ...) {
    char head[1024];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(head, sizeof head, format, arguments);
    va_end(arguments);
    dprintf(asked->connection, "HTTP/1.1 %s\r\nConnection: close\r\n\r\n", head);
}

static void wait_for_hang_up(const request *asked) {
    char byte;
    while (read(asked->connection, &byte, 1) > 0) continue;
}

static void serve_weights(const request *asked) {
    if (strstr(asked->text, "Authorization")) mock.tokens_at_storage++;
    if (mock.storage_reply) {
        dprintf(asked->connection, "HTTP/1.1 %s", mock.storage_reply);
        return;
    }

    const char *range = mock.ignores_range ? NULL : strstr(asked->text, "Range: bytes=");
    const long first = range ? strtol(strchr(range, '=') + 1, NULL, 10) : 0;
    if (range)
        reply(asked, "206 Partial\r\nContent-Range: bytes %ld-%d/%d\r\nContent-Length: %ld", first, WEIGHTS_BYTES - 1,
              WEIGHTS_BYTES, WEIGHTS_BYTES - first);
    else
        reply(asked, "200 OK\r\nETag: \"not-the-hubs\"\r\nContent-Length: %d", WEIGHTS_BYTES);

    const int64_t end = first + mock.ration < mock.ceiling ? first + mock.ration : mock.ceiling;
    if (end > first) {
        mock.weight_bytes_sent += end - first;
        send(asked->connection, mock.weights + first, (size_t)(end - first), 0);
    }
    if (mock.stalls) wait_for_hang_up(asked);
}

static void serve_text(const request *asked, const char *commit, const char *etag, const char *text) {
    reply(asked, "200 OK\r\nX-Repo-Commit: %s\r\nETag: W/\"%s\"\r\nContent-Length: %zu", commit, etag, strlen(text));
    if (strcmp(asked->method, "GET") == 0) dprintf(asked->connection, "%s", text);
}

static void serve_missing(const request *asked, const char *status, const char *error_code, const char *commit) {
    if (mock.is_mirror)
        reply(asked, "404 Not Found");
    else
        reply(asked, "%s\r\nX-Error-Code: %s\r\nX-Repo-Commit: %s", status, error_code, commit);
}

static void serve_file(const request *asked, const char *commit, const char *name) {
    if (strcmp(name, "config.json") == 0)
        serve_text(asked, commit, strcmp(commit, OLD_COMMIT) == 0 ? OLD_CONFIG_ETAG : NEW_CONFIG_ETAG, commit);
    else if (strcmp(name, "notes/a%20b%23%3F.txt") == 0)
        serve_text(asked, commit, "notes-etag", NOTES);
    else if (strcmp(name, "empty") == 0)
        serve_text(asked, commit, "empty-etag", "");
    else if (strcmp(name, WEIGHTS) == 0)
        reply(asked,
              "302 Found\r\nLocation: %s/weights\r\nX-Repo-Commit: %s\r\nX-Linked-ETag: \"" WEIGHTS_ETAG "\"\r\n"
              "X-Linked-Size: %d\r\nContent-Length: 0",
              storage.address, commit, WEIGHTS_BYTES);
    else
        serve_missing(asked, "404 Not Found", "EntryNotFound", commit);
}

static const char *commit_of(const char *revision) {
    if (strcmp(revision, "main") == 0) return mock.main;
    if (strcmp(revision, NEW_COMMIT) == 0) return NEW_COMMIT;

    const bool is_old = !strcmp(revision, OLD_COMMIT) || !strcmp(revision, "v1") || !strcmp(revision, "refs%2Fpr%2F1");
    return is_old ? OLD_COMMIT : NULL;
}

static bool is_allowed(const request *asked) {
    if (!mock.needed_token) return true;

    char line[128];
    snprintf(line, sizeof line, "\r\nAuthorization: Bearer %s\r\n", mock.needed_token);
    return strstr(asked->text, line) != NULL;
}

static void serve_hub(const request *asked) {
    char revision[64];
    char name[256];
    if (mock.is_silent)
        wait_for_hang_up(asked);
    else if (mock.canned_reply)
        reply(asked, "%s", mock.canned_reply);
    else if (sscanf(asked->target, "/former-name/%255s", name) == 1)
        reply(asked, "307 Moved\r\nLocation: /" MODEL "/%s\r\nContent-Length: 0", name);
    else if (sscanf(asked->target, "/" MODEL "/resolve/%63[^/]/%255s", revision, name) != 2)
        serve_missing(asked, "401 Unauthorized", "", "");
    else if (!is_allowed(asked))
        reply(asked, "401 Unauthorized\r\nX-Error-Code: GatedRepo");
    else if (!commit_of(revision))
        serve_missing(asked, "404 Not Found", "RevisionNotFound", "");
    else
        serve_file(asked, commit_of(revision), name);
}

static void accept_one(const port *listener, void (*serve)(const request *)) {
    request asked = {.connection = accept(listener->socket, NULL, NULL)};
    struct pollfd waits[] = {{asked.connection, POLLIN, 0}, {hub.socket, POLLIN, 0}, {storage.socket, POLLIN, 0}};
    const bool is_idle = mock.drops_idle && poll(waits, 3, -1) > 0 && !waits[0].revents;
    for (size_t length = 0; !is_idle && !strstr(asked.text, "\r\n\r\n");) {
        const ssize_t count = read(asked.connection, asked.text + length, sizeof asked.text - 1 - length);
        if (count <= 0) break;
        length += (size_t)count;
    }

    mock.requests++;
    if (sscanf(asked.text, "%7s %511s", asked.method, asked.target) == 2) serve(&asked);
    close(asked.connection);
}

static void *run_server(void *unused) {
    struct pollfd waits[] = {{hub.socket, POLLIN, 0}, {storage.socket, POLLIN, 0}, {stop_pipe[0], POLLIN, 0}};
    while (poll(waits, 3, -1) > 0 && !waits[2].revents) {
        if (waits[0].revents) accept_one(&hub, serve_hub);
        if (waits[1].revents) accept_one(&storage, serve_weights);
    }
    return unused;
}

static port open_port(bool listens) {
    port opened = {.socket = socket(AF_INET, SOCK_STREAM, 0)};
    struct sockaddr_in address = {.sin_family = AF_INET, .sin_addr.s_addr = htonl(INADDR_LOOPBACK)};
    socklen_t length = sizeof address;
    assert_int_equal(bind(opened.socket, (struct sockaddr *)&address, length), 0);
    assert_int_equal(getsockname(opened.socket, (struct sockaddr *)&address, &length), 0);
    if (listens) assert_int_equal(listen(opened.socket, 16), 0);

    snprintf(opened.address, sizeof opened.address, "http://127.0.0.1:%d", ntohs(address.sin_port));
    return opened;
}

void set_network(bool is_up) {
    setenv("HF_ENDPOINT", is_up ? hub.address : dead_end.address, 1);
}

static void set_environment(void) {
    const char *const names[] = {
        "HF_HUB_CACHE",        "HUGGINGFACE_HUB_CACHE",         "XDG_CACHE_HOME", "HF_TOKEN",
        "HF_TOKEN_PATH",       "HF_HUB_DISABLE_IMPLICIT_TOKEN", "HF_HUB_OFFLINE", "TRANSFORMERS_OFFLINE",
        "HF_HUB_ETAG_TIMEOUT", "HF_HUB_DOWNLOAD_TIMEOUT",
    };
    for (size_t i = 0; i < sizeof names / sizeof *names; i++) unsetenv(names[i]);

    setenv("HOME", "user", 1);
    setenv("HF_HOME", "home", 1);
    setenv("no_proxy", "*", 1);
    set_network(true);
}

int start_mock(void **state) {
    signal(SIGPIPE, SIG_IGN);
    memset(&mock, 0, sizeof mock);
    mock.main = OLD_COMMIT;
    mock.ceiling = WEIGHTS_BYTES;
    mock.ration = WEIGHTS_BYTES;
    for (uint32_t i = 0; i < WEIGHTS_BYTES; i++) mock.weights[i] = (char)(i * 2654435761U >> 24);

    hub = open_port(true);
    storage = open_port(true);
    dead_end = open_port(false);
    set_environment();
    if (pipe(stop_pipe) != 0 || pthread_create(&server, NULL, run_server, NULL) != 0) return -1;
    return enter_scratch(state);
}

int stop_mock(void **state) {
    close(stop_pipe[1]);
    pthread_join(server, NULL);
    close(stop_pipe[0]);
    close(hub.socket);
    close(storage.socket);
    close(dead_end.socket);
    return leave_scratch(state);
}

wk_source *open_model(const wk_source_options *options) {
    wk_source *source = wk_source_open(MODEL, options);
    if (!source) fail_msg("%s", wk_last_error());
    return source;
}

const char *fetch(wk_source *source, const char *name) {
    const char *path;
    if (wk_source_file(source, name, &path) != WK_OK) fail_msg("%s", wk_last_error());
    return path;
}

void assert_fetch_fails(wk_source *source, const char *name, wk_status status, const char *words) {
    const char *path = "";
    assert_int_equal(wk_source_file(source, name, &path), status);
    assert_null(path);
    assert_error(status, words);
}
