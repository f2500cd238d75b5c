// Reading the hub's settings and the user's token from the environment.
#include "hub/settings.h"

#include <ctype.h>
#include <pwd.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>
#include <unistd.h>

#include "formats/read_file.h"
#include "formats/utf8.h"
#include "hub/paths.h"

enum { DEFAULT_SECONDS = 10, LONGEST_SECONDS = 24 * 60 * 60, LONGEST_TOKEN = 16384 };

// An empty variable counts as unset.
static const char *variable(const char *name) {
    const char *value = getenv(name);
    return value && *value ? value : NULL;
}

static bool is_on(const char *name) {
    const char *value = variable(name);
    return value && (strcmp(value, "1") == 0 || strcasecmp(value, "on") == 0 || strcasecmp(value, "yes") == 0 ||
                     strcasecmp(value, "true") == 0);
}

// `path`, with a leading "~" expanded, and then `rest`.
static char *expand(const char *path, const char *rest) {
    if (path[0] != '~' || (path[1] && path[1] != '/')) return wk_format_text("%s%s", path, rest);

    char strings[4096];
    struct passwd entry;
    struct passwd *user = NULL;
    const char *home = variable("HOME");
    if (!home && getpwuid_r(getuid(), &entry, strings, sizeof strings, &user) == 0 && user) home = user->pw_dir;
    if (home) return wk_format_text("%s%s%s", home, path + 1, rest);

    wk_fail(WK_IO, "there is no home folder for the hub cache; set HF_HOME");
    return NULL;
}

static wk_status read_folders(wk_hub_settings *settings) {
    const char *home = variable("HF_HOME");
    const char *caches = variable("XDG_CACHE_HOME");
    settings->home = home ? expand(home, "") : expand(caches ? caches : "~/.cache", "/huggingface");
    if (!settings->home) return wk_last_status();

    const char *cache = variable("HF_HUB_CACHE");
    if (!cache) cache = variable("HUGGINGFACE_HUB_CACHE");
    settings->cache = cache ? expand(cache, "") : expand(settings->home, "/hub");
    return settings->cache ? WK_OK : wk_last_status();
}

static wk_status read_endpoint(wk_hub_settings *settings) {
    const char *given = variable("HF_ENDPOINT");
    if (!given) given = "https://huggingface.co";

    int length = (int)strlen(given);
    while (length > 0 && given[length - 1] == '/') length--;
    settings->endpoint = wk_format_text("%.*s", length, given);
    if (!settings->endpoint) return WK_NO_MEMORY;
    if (!wk_starts_with(settings->endpoint, "https://") && !wk_starts_with(settings->endpoint, "http://"))
        return wk_fail(WK_INVALID, "HF_ENDPOINT must be an address that starts with https:// or http://");

    const char *at = strrchr(settings->endpoint, '@');
    settings->host = at ? at + 1 : strstr(settings->endpoint, "//") + 2;
    return WK_OK;
}

static wk_status read_seconds(const char *name, long *seconds) {
    const char *value = variable(name);
    char *end = NULL;
    *seconds = value ? strtol(value, &end, 10) : DEFAULT_SECONDS;
    if (value && (*end || *seconds < 1))
        return wk_fail(WK_INVALID, "%s is '%s'; it must be a whole number of seconds, 1 or more", name, value);

    if (*seconds > LONGEST_SECONDS) *seconds = LONGEST_SECONDS;
    return WK_OK;
}

wk_status wk_hub_read_settings(wk_hub_settings *settings) {
    const char *offline = variable("HF_HUB_OFFLINE") ? "HF_HUB_OFFLINE" : "TRANSFORMERS_OFFLINE";
    settings->offline = is_on(offline) ? offline : NULL;

    wk_status status = read_folders(settings);
    if (status == WK_OK) status = read_endpoint(settings);
    if (status == WK_OK) status = read_seconds("HF_HUB_ETAG_TIMEOUT", &settings->reply_seconds);
    if (status == WK_OK) status = read_seconds("HF_HUB_DOWNLOAD_TIMEOUT", &settings->stall_seconds);
    return status;
}

void wk_hub_free_settings(wk_hub_settings *settings) {
    free(settings->home);
    free(settings->cache);
    free(settings->endpoint);
}

// No message may quote the token.
static wk_status make_authorization(const char *origin, const char *text, char **header) {
    const char *token = text + wk_utf8_mark_length(text, strlen(text));
    token += strspn(token, " \t\r\n");

    int length = 0;
    while (isgraph((unsigned char)token[length])) length++;
    if (token[length + strspn(token + length, " \t\r\n")])
        return wk_fail(WK_INVALID, "%s must hold one token and nothing else", origin);
    if (length == 0) return WK_OK;

    *header = wk_format_text("Authorization: Bearer %.*s", length, token);
    return *header ? WK_OK : WK_NO_MEMORY;
}

wk_status wk_hub_authorization(const wk_hub_settings *settings, char **header) {
    *header = NULL;
    if (is_on("HF_HUB_DISABLE_IMPLICIT_TOKEN")) return WK_OK;

    const char *token = variable("HF_TOKEN");
    if (token) return make_authorization("HF_TOKEN", token, header);

    const char *given = variable("HF_TOKEN_PATH");
    char *path = given ? expand(given, "") : expand(settings->home, "/token");
    if (!path) return wk_last_status();

    char *text = NULL;
    size_t length;
    wk_status status = WK_OK;
    if (access(path, F_OK) == 0) status = wk_read_file(path, LONGEST_TOKEN, &text, &length);
    if (status == WK_OK && text) status = make_authorization(path, text, header);

    free(text);
    free(path);
    return status;
}
