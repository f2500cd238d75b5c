// Reading and writing the refs, snapshots and markers of the Hugging Face cache.
#include "hub/cache.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <time.h>
#include <unistd.h>

#include "core/last_error.h"
#include "formats/json.h"
#include "formats/read_file.h"
#include "hub/digest.h"
#include "hub/paths.h"

bool wk_is_commit(const char *text) {
    return strspn(text, "0123456789abcdef") == WK_COMMIT_LENGTH && !text[WK_COMMIT_LENGTH];
}

wk_status wk_cache_open(wk_cache *cache, const char *root, const char *model) {
    const int owner_length = (int)strcspn(model, "/");
    const char *slash = model + owner_length;
    char *name = wk_format_text("models--%.*s%s%s", owner_length, model, *slash ? "--" : "", *slash ? slash + 1 : "");
    if (!name) return WK_NO_MEMORY;

    cache->folder = wk_format_text("%s/%s", root, name);
    cache->locks = wk_format_text("%s/.locks/%s", root, name);
    free(name);
    return cache->folder && cache->locks ? WK_OK : WK_NO_MEMORY;
}

void wk_cache_close(wk_cache *cache) {
    free(cache->folder);
    free(cache->locks);
}

wk_status wk_cache_write_error(const char *path) {
    return wk_fail(WK_IO, "cannot write %s: %s; HF_HUB_CACHE can move the cache", path, strerror(errno));
}

wk_status wk_cache_make_parents(const char *path) {
    char *folder = wk_format_text("%s", path);
    if (!folder) return WK_NO_MEMORY;

    wk_status status = WK_OK;
    for (char *slash = strchr(folder + 1, '/'); slash && status == WK_OK; slash = strchr(slash + 1, '/')) {
        *slash = '\0';
        if (access(folder, F_OK) != 0 && mkdir(folder, 0777) != 0 && errno != EEXIST)
            status = wk_cache_write_error(folder);
        *slash = '/';
    }
    free(folder);
    return status;
}

// Takes over `path`, which may be NULL.
static bool exists(char *path) {
    const bool found = path && access(path, F_OK) == 0;
    free(path);
    return found;
}

// A ref that is missing or damaged gives false, and is written anew once the hub has been asked.
static bool read_ref(const wk_cache *cache, const char *revision, char commit[WK_COMMIT_LENGTH + 1]) {
    enum { LONGEST_REF = 64 };

    char *path = wk_format_text("%s/refs/%s", cache->folder, revision);
    char *text = NULL;
    size_t length;
    bool found = path && access(path, F_OK) == 0 && wk_read_file(path, LONGEST_REF, &text, &length) == WK_OK;
    if (found) {
        text[strcspn(text, " \r\n")] = '\0';
        found = wk_is_commit(text);
    }
    if (found) memcpy(commit, text, WK_COMMIT_LENGTH + 1);

    free(text);
    free(path);
    return found;
}

bool wk_cache_find_revision(wk_cache *cache, const char *revision) {
    if (!wk_is_commit(revision)) return read_ref(cache, revision, cache->commit);

    memcpy(cache->commit, revision, sizeof cache->commit);
    return exists(wk_cache_file_path(cache, ""));
}

static wk_status write_text(const char *path, const char *text) {
    const int descriptor = open(path, O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0666);
    if (descriptor < 0) return wk_cache_write_error(path);

    const wk_status status = dprintf(descriptor, "%s", text) < 0 ? wk_cache_write_error(path) : WK_OK;
    return close(descriptor) != 0 && status == WK_OK ? wk_cache_write_error(path) : status;
}

// Writes a draft and renames it, so that a reader sees the old commit or the new one.
static wk_status write_ref(const wk_cache *cache, const char *revision) {
    struct timespec now;
    clock_gettime(CLOCK_REALTIME, &now);
    char *draft = wk_format_text("%s/.ref-%ld-%ld-%p", cache->folder, (long)getpid(), now.tv_nsec, (void *)&now);
    char *path = wk_format_text("%s/refs/%s", cache->folder, revision);

    wk_status status = draft && path ? wk_cache_make_parents(path) : WK_NO_MEMORY;
    if (status == WK_OK) status = write_text(draft, cache->commit);
    if (status == WK_OK && rename(draft, path) != 0) status = wk_cache_write_error(path);
    if (status != WK_OK && draft) unlink(draft);

    free(path);
    free(draft);
    return status;
}

wk_status wk_cache_set_revision(wk_cache *cache, const char *revision, const char *commit) {
    memcpy(cache->commit, commit, sizeof cache->commit);

    // huggingface_hub takes a ref without a snapshot folder for damage.
    char *snapshot = wk_cache_file_path(cache, "");
    const wk_status status = snapshot ? wk_cache_make_parents(snapshot) : WK_NO_MEMORY;
    free(snapshot);
    if (status != WK_OK || wk_is_commit(revision)) return status;

    char known[WK_COMMIT_LENGTH + 1];
    return read_ref(cache, revision, known) && strcmp(known, commit) == 0 ? WK_OK : write_ref(cache, revision);
}

char *wk_cache_file_path(const wk_cache *cache, const char *name) {
    return wk_format_text("%s/snapshots/%s/%s", cache->folder, cache->commit, name);
}

// These are vocabularies and templates, which are small. To hash the weights would take longer than to load them.
wk_status wk_cache_check_file(const char *path) {
    if (!wk_ends_with(path, ".txt") && !wk_ends_with(path, ".jinja") && !wk_ends_with(path, ".model")) return WK_OK;

    char target[PATH_MAX] = "";
    struct stat facts;
    const char *slash = readlink(path, target, sizeof target - 1) > 0 ? strrchr(target, '/') : NULL;
    if (!slash || stat(path, &facts) != 0) return WK_OK;

    // A machine that only runs cached models may lack libcrypto, as it may libcurl.
    bool matches;
    const wk_earlier_error earlier = wk_remember_error();
    const wk_status status = wk_file_has_hash(path, facts.st_size, slash + 1, &matches);
    if (status == WK_UNSUPPORTED) return wk_restore_error(&earlier, WK_OK);
    if (status != WK_OK || matches) return status;
    return wk_fail(WK_CORRUPT, "%s is damaged, or has been edited: it no longer has the hash that the hub stated",
                   path);
}

static char *marker_path(const wk_cache *cache, const char *name) {
    return wk_format_text("%s/.no_exist/%s/%s", cache->folder, cache->commit, name);
}

wk_presence wk_cache_presence(const wk_cache *cache, const char *name) {
    if (exists(marker_path(cache, name))) return WK_ABSENT;

    char *path = wk_format_text("%s/trees/%s.json", cache->folder, cache->commit);
    json_object *tree = NULL;
    const bool has_tree = path && access(path, F_OK) == 0 && wk_json_read(path, &tree) == WK_OK;
    free(path);
    if (!has_tree) return WK_PRESENCE_UNKNOWN;

    wk_presence presence = WK_PRESENCE_UNKNOWN;
    json_object *files = json_object_object_get(tree, "files");
    if (json_object_get_int(json_object_object_get(tree, "format_version")) == 1 && files)
        presence = json_object_object_get_ex(files, name, NULL) ? WK_PRESENT : WK_ABSENT;
    json_object_put(tree);
    return presence;
}

void wk_cache_note_absent(const wk_cache *cache, const char *name) {
    char *path = marker_path(cache, name);
    if (path && wk_cache_make_parents(path) == WK_OK) write_text(path, "");
    free(path);
}

// The way from the snapshot's file `name` to its blob.
static char *link_target(const char *name, const char *etag) {
    char *target = wk_format_text("../../blobs/%s", etag);
    for (const char *slash = strchr(name, '/'); slash && target; slash = strchr(slash + 1, '/')) {
        char *deeper = wk_format_text("../%s", target);
        free(target);
        target = deeper;
    }
    return target;
}

static wk_status place_link(const char *path, const char *target, const char *blob) {
    if (symlink(target, path) == 0) return WK_OK;
    if (errno == EEXIST && unlink(path) == 0 && symlink(target, path) == 0) return WK_OK;

    // On a disk that has no links, such as an exFAT one, the snapshot holds the file itself.
    if ((errno == EPERM || errno == ENOTSUP || errno == ENOSYS) && rename(blob, path) == 0) return WK_OK;
    return wk_cache_write_error(path);
}

wk_status wk_cache_link(const wk_cache *cache, const char *name, const char *etag) {
    char *path = wk_cache_file_path(cache, name);
    char *blob = wk_format_text("%s/blobs/%s", cache->folder, etag);
    char *target = link_target(name, etag);

    wk_status status = path && blob && target ? wk_cache_make_parents(path) : WK_NO_MEMORY;
    if (status == WK_OK) status = place_link(path, target, blob);

    free(target);
    free(blob);
    free(path);
    return status;
}
