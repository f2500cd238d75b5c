// A model on the hub: settles its commit, decides when the cache is enough, and explains the hub's refusals.
#include "hub/repository.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "hub/download.h"
#include "hub/paths.h"

#define WORD_CHARACTERS "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789_-"

// Any file would do, since the hub names the commit even for a file that it lacks. Mirrors need one that exists.
#define PROBE_FILE "config.json"

enum { LONGEST_ID_PART = 96, LONGEST_ETAG = 128 };

struct wk_repository {
    const char *model;
    const char *probe;
    wk_source_options options; // without the revision, whose string is the caller's
    wk_hub_settings settings;
    wk_cache cache;
    wk_http *http;     // NULL until the network is needed
    pid_t process;     // whose connections those are; a forked child neither uses nor closes them
    bool confirmed;    // the endpoint has shown that it has this commit
    char *unreachable; // why the first request got no reply, if it got none
};

static bool is_id_part(const char *part, size_t length) {
    return length > 0 && length <= LONGEST_ID_PART && strspn(part, WORD_CHARACTERS ".") == length &&
           !strchr("-.", part[0]) && !strchr("-.", part[length - 1]);
}

bool wk_is_hub_id(const char *name) {
    const size_t length = strcspn(name, "/");
    const char *rest = name + length;
    return !strstr(name, "--") && !strstr(name, "..") && is_id_part(name, length) &&
           (!*rest || is_id_part(rest + 1, strlen(rest + 1)));
}

// Percent-encodes all but the characters in `plain`.
static char *escape(const char *text, const char *plain) {
    char *escaped = wk_new(3 * strlen(text) + 1);
    for (char *out = escaped; out && *text; text++) {
        if (strchr(plain, *text))
            *out++ = *text;
        else
            out += snprintf(out, sizeof "%FF", "%%%02X", (unsigned char)*text);
    }
    return escaped;
}

static char *file_url(const wk_repository *repository, const char *revision, const char *name) {
    char *safe_revision = escape(revision, WORD_CHARACTERS ".~");
    char *safe_name = escape(name, WORD_CHARACTERS ".~/");
    char *url = NULL;
    if (safe_revision && safe_name)
        url = wk_format_text("%s/%s/resolve/%s/%s", repository->settings.endpoint, repository->model, safe_revision,
                             safe_name);

    free(safe_name);
    free(safe_revision);
    return url;
}

// Asks the hub about a file. WK_NETWORK means that no reply came.
static wk_status ask(wk_repository *repository, const char *revision, const char *name, wk_http_reply *reply) {
    *reply = (wk_http_reply){0};
    if (repository->settings.offline) return wk_fail(WK_NETWORK, "%s is set", repository->settings.offline);

    if (repository->process != getpid()) repository->http = NULL;
    repository->process = getpid();
    if (!repository->http) repository->http = wk_http_open(&repository->settings);
    char *url = repository->http ? file_url(repository, revision, name) : NULL;
    if (!url) return wk_last_status();

    const wk_status status = wk_http_head(repository->http, url, reply);
    free(url);
    if (status == WK_NETWORK)
        return wk_fail(status, "%s cannot be reached: %s", repository->settings.host, wk_last_error());

    if (status == WK_OK && wk_is_commit(reply->commit)) repository->confirmed = true;
    return status;
}

static bool has_code(const wk_http_reply *reply, const char *error_code) {
    return strcmp(reply->error_code, error_code) == 0;
}

// Fails with the reason why the hub gave no file. `missing` is the status for a missing model or revision.
static wk_status refusal(const wk_repository *repository, const char *revision, const wk_http_reply *reply,
                         wk_status missing) {
    const char *host = repository->settings.host;
    const char *model = repository->model;
    const bool has_token = wk_http_has_token(repository->http);

    if (has_code(reply, "GatedRepo"))
        return wk_fail(WK_NETWORK, "%s is gated: ask for access at %s/%s, and %s", model, host, model,
                       has_token ? "check that your token is of that account" : "set HF_TOKEN");
    if (has_code(reply, "RevisionNotFound"))
        return wk_fail(missing, "%s has no revision '%s' on %s", model, revision, host);

    // To keep private models secret, the hub answers 401 for a missing one too.
    if (has_code(reply, "RepoNotFound") || (reply->code == 401 && reply->from_hub))
        return wk_fail(missing, "%s is not a local path, and %s has no such model; if it is private, %s", model, host,
                       has_token ? "check your token" : "set HF_TOKEN");
    if (reply->code == 404 && reply->from_hub)
        return wk_fail(missing, "%s is not a local path, and %s has no such model, or no revision '%s' of it", model,
                       host, revision);
    if (reply->code == 200)
        return wk_fail(WK_NETWORK, "%s does not answer for %s as a hub does; check HF_ENDPOINT and your proxy", host,
                       model);

    const char *advice = reply->code == 403 ? "check the model's id and your token" : "try again later";
    return wk_fail(WK_NETWORK, "%s answers HTTP %ld for %s: %s", host, reply->code, model,
                   *reply->error_message ? reply->error_message : advice);
}

static bool names_commit(const wk_http_reply *reply) {
    const bool lacks_file = reply->code == 404 && (!*reply->error_code || has_code(reply, "EntryNotFound"));
    return (reply->code == 200 || lacks_file) && wk_is_commit(reply->commit);
}

static wk_status settle_commit(wk_repository *repository, const char *revision) {
    if (!wk_stays_inside(revision)) return wk_fail(WK_INVALID, "'%s' is not a branch, a tag or a commit", revision);

    const bool is_cached = wk_cache_find_revision(&repository->cache, revision);
    if (is_cached && !repository->options.refresh) return WK_OK;

    wk_http_reply reply;
    const wk_status status = ask(repository, revision, repository->probe, &reply);
    if (status == WK_NETWORK && is_cached)
        return wk_fail(status, "cannot refresh %s: %s", repository->model, wk_last_error());
    if (status == WK_NETWORK)
        return wk_fail(status, "%s is neither a local path nor in the cache (at revision '%s'), and %s",
                       repository->model, revision, wk_last_error());
    if (status != WK_OK) return status;

    if (!names_commit(&reply)) return refusal(repository, revision, &reply, WK_NOT_FOUND);
    return wk_cache_set_revision(&repository->cache, revision, wk_is_commit(revision) ? revision : reply.commit);
}

wk_repository *wk_repository_open(const char *model, const char *file, const wk_source_options *options) {
    wk_repository *repository = wk_new(sizeof *repository);
    if (!repository) return NULL;

    repository->model = model;
    repository->probe = file ? file : PROBE_FILE;
    repository->options = *options;
    repository->options.revision = NULL;

    wk_status status = wk_hub_read_settings(&repository->settings);
    if (status == WK_OK) status = wk_cache_open(&repository->cache, repository->settings.cache, model);
    if (status == WK_OK) status = settle_commit(repository, options->revision ? options->revision : "main");
    if (status == WK_OK) return repository;

    wk_repository_close(repository);
    return NULL;
}

void wk_repository_close(wk_repository *repository) {
    if (!repository) return;

    if (repository->process == getpid()) wk_http_close(repository->http);
    wk_cache_close(&repository->cache);
    wk_hub_free_settings(&repository->settings);
    free(repository->unreachable);
    free(repository);
}

static wk_status no_such_file(const wk_repository *repository, const char *name) {
    // llama.cpp takes a type after the colon, such as Q4_K_M.
    const bool needs_hint =
        strcasestr(repository->model, "gguf") && (wk_ends_with(name, ".json") || !strchr(name, '.'));
    return wk_fail(WK_NOT_FOUND, "%s has no %s%s", repository->model, name,
                   needs_hint ? "; name one of its GGUF files after a colon, as in OWNER/MODEL:FILE.gguf" : "");
}

// A mirror's bare 404 may as well mean a missing model, so it counts only from an endpoint that has the commit.
static wk_status explain_no_file(wk_repository *repository, const char *name, const wk_http_reply *reply) {
    const char *commit = repository->cache.commit;
    const bool is_bare = reply->code == 404 && reply->from_hub && !*reply->error_code;
    if (is_bare && !repository->confirmed) {
        wk_http_reply probe;
        const wk_status status = ask(repository, commit, repository->probe, &probe);
        if (status != WK_OK) return status;
    }

    if (!has_code(reply, "EntryNotFound") && !(is_bare && repository->confirmed))
        return refusal(repository, commit, reply, WK_NETWORK);

    wk_cache_note_absent(&repository->cache, name);
    return no_such_file(repository, name);
}

static wk_status download(const wk_repository *repository, const char *name, const char *path,
                          const wk_http_reply *reply) {
    const size_t etag_length = strspn(reply->etag, WORD_CHARACTERS);
    if (etag_length == 0 || etag_length > LONGEST_ETAG || reply->etag[etag_length] || reply->file_bytes < 0)
        return wk_fail(WK_NETWORK, "%s gives no valid ETag and size for %s of %s; check HF_ENDPOINT and your proxy",
                       repository->settings.host, name, repository->model);

    char *url = file_url(repository, repository->cache.commit, name);
    if (!url) return WK_NO_MEMORY;

    const wk_status status = wk_download_file(&(wk_download){
        .http = repository->http,
        .cache = &repository->cache,
        .model = repository->model,
        .name = name,
        .path = path,
        .url = url,
        .etag = reply->etag,
        .bytes = reply->file_bytes,
        .progress = repository->options.progress,
        .progress_context = repository->options.progress_context,
    });
    free(url);
    return status;
}

static bool is_in_snapshot(const wk_repository *repository, const char *name) {
    char *path = wk_cache_file_path(&repository->cache, name);
    const bool found = path && access(path, F_OK) == 0;
    free(path);
    return found;
}

// Other clients do not always record which files a model lacks. So that a model which they cached starts without a
// network, a snapshot that has its weights is taken as whole when the hub cannot be asked. One with just a tokenizer is
// taken to have all its settings. But transformers never fetches the list of modules, which changes every embedding.
static bool may_pass_for_absent(const wk_repository *repository, const char *name) {
    if (repository->confirmed || wk_ends_with(name, WK_MODULES_FILE)) return false;

    static const char *const files[] = WK_CHECKPOINT_FILES;
    for (size_t i = 0; i < sizeof files / sizeof *files; i++)
        if (is_in_snapshot(repository, files[i])) return true;
    return wk_ends_with(name, ".json") && !wk_ends_with(name, ".index.json") &&
           is_in_snapshot(repository, "tokenizer.json");
}

static wk_status not_cached(const wk_repository *repository, const char *name, wk_status status, const char *cause) {
    return wk_fail(status, "%s of %s is not in the cache, and %s", name, repository->model, cause);
}

wk_status wk_repository_file(wk_repository *repository, const char *name, char **path) {
    *path = wk_cache_file_path(&repository->cache, name);
    if (!*path) return WK_NO_MEMORY;

    const bool trusts_cache = !repository->options.refresh;
    if (trusts_cache && access(*path, F_OK) == 0) return wk_cache_check_file(*path);

    const wk_presence presence = trusts_cache ? wk_cache_presence(&repository->cache, name) : WK_PRESENCE_UNKNOWN;
    if (presence == WK_ABSENT) return no_such_file(repository, name);

    // One wait for a silent network is enough.
    const bool may_be_absent = presence == WK_PRESENCE_UNKNOWN && may_pass_for_absent(repository, name);
    if (may_be_absent && repository->unreachable)
        return not_cached(repository, name, WK_NOT_FOUND, repository->unreachable);

    wk_http_reply reply;
    const wk_status status = ask(repository, repository->cache.commit, name, &reply);
    if (status == WK_NETWORK) {
        if (!repository->unreachable) repository->unreachable = strdup(wk_last_error());
        return not_cached(repository, name, may_be_absent ? WK_NOT_FOUND : WK_NETWORK, wk_last_error());
    }
    if (status != WK_OK) return status;

    return reply.code == 200 ? download(repository, name, *path, &reply) : explain_no_file(repository, name, &reply);
}
