// Sources: tells a folder, a file and a hub id apart, and turns file names into local paths.
#include "hub/source.h"

#include <dirent.h>
#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "core/last_error.h"
#include "core/lock.h"
#include "core/options.h"
#include "hub/paths.h"
#include "hub/repository.h"

typedef struct known_file {
    struct known_file *next;
    char *name;
    char *path;
} known_file;

struct wk_source {
    char *name;
    char *folder; // a local source's, or the one inside a hub model that the chosen file is in; else NULL
    char *model;  // a hub source's id and, after its NUL, the name of any chosen file
    wk_repository *repository;
    char *chosen; // the chosen file's path, or NULL
    wk_lock lock; // guards `repository` and `files`
    known_file *files;
    bool prefers_pytorch;
};

static bool is_missing(int cause) {
    return cause == ENOENT || cause == ENOTDIR;
}

static wk_status open_local(wk_source *source, const struct stat *facts, const wk_source_options *options) {
    if (options->revision)
        return wk_fail(WK_INVALID, "%s is a local path, so it has no revision '%s'", source->name, options->revision);

    const bool is_file = !S_ISDIR(facts->st_mode);
    source->folder = is_file ? wk_parent_folder(source->name) : wk_format_text("%s", source->name);
    source->chosen = is_file ? wk_format_text("%s", source->name) : NULL;
    return source->folder && (source->chosen || !is_file) ? WK_OK : WK_NO_MEMORY;
}

static wk_status check_name(const wk_source *source, const char *name) {
    if (wk_stays_inside(name)) return WK_OK;
    return wk_fail(WK_INVALID, "%s: '%s' is not a file name inside the model's folder", source->name, name);
}

static wk_status open_on_hub(wk_source *source, const char *file, const wk_source_options *options) {
    if (file && check_name(source, file) != WK_OK) return WK_INVALID;

    source->repository = wk_repository_open(source->model, file, options);
    if (!source->repository) return wk_last_status();
    if (!file) return WK_OK;

    const bool is_nested = strchr(file, '/');
    source->folder = is_nested ? wk_parent_folder(file) : NULL;
    return is_nested && !source->folder ? WK_NO_MEMORY : wk_repository_file(source->repository, file, &source->chosen);
}

static wk_status open_by_kind(wk_source *source, const wk_source_options *options) {
    struct stat facts;
    if (stat(source->name, &facts) == 0) return open_local(source, &facts, options);

    const int cause = errno;
    source->model = wk_format_text("%s", source->name);
    if (!source->model) return WK_NO_MEMORY;

    if (strstr(source->name, "://"))
        return wk_fail(WK_NOT_FOUND,
                       "%s is an address; give the model's id, such as openai-community/gpt2, or "
                       "OWNER/MODEL:FILE for one of its files",
                       source->name);

    char *colon = strchr(source->model, ':');
    if (colon) *colon = '\0';
    if (!wk_is_hub_id(source->model) || (colon && colon[1] == '/'))
        return wk_fail(is_missing(cause) ? WK_NOT_FOUND : WK_IO,
                       "cannot open %s: %s; nor is it a hub id, such as openai-community/gpt2", source->name,
                       strerror(cause));

    return open_on_hub(source, colon ? colon + 1 : NULL, options);
}

wk_source *wk_source_open(const char *name, const wk_source_options *given) {
    wk_source_options options;
    if (wk_read_options("wk_source_open", &options, sizeof options, given) != WK_OK) return NULL;
    if (!name || !*name) {
        wk_fail(WK_INVALID, "wk_source_open: the model's name is empty");
        return NULL;
    }

    wk_source *source = wk_new(sizeof *source);
    if (!source) return NULL;
    source->prefers_pytorch = options.prefer_pytorch;

    const wk_earlier_error earlier = wk_remember_error();
    source->name = wk_format_text("%s", name);
    if (source->name && wk_restore_error(&earlier, open_by_kind(source, &options)) == WK_OK) return source;

    wk_source_close(source);
    return NULL;
}

static void free_file(known_file *file) {
    free(file->name);
    free(file->path);
    free(file);
}

void wk_source_close(wk_source *source) {
    if (!source) return;

    while (source->files) {
        known_file *file = source->files;
        source->files = file->next;
        free_file(file);
    }
    wk_lock_end(&source->lock);
    wk_repository_close(source->repository);
    free(source->chosen);
    free(source->model);
    free(source->folder);
    free(source->name);
    free(source);
}

const char *wk_source_name(const wk_source *source) {
    return source ? source->name : NULL;
}

const char *wk_source_chosen_file(const wk_source *source) {
    return source ? source->chosen : NULL;
}

bool wk_source_prefers_pytorch(const wk_source *source) {
    return source->prefers_pytorch;
}

wk_status wk_source_check_choice(const wk_source *source) {
    static const char *const usual[] = {"config.json", "generation_config.json", "tokenizer.json",
                                        "tokenizer_config.json"};

    const char *chosen = wk_source_chosen_file(source);
    if (!chosen || !wk_ends_with(chosen, ".json") || wk_ends_with(chosen, ".index.json")) return WK_OK;

    const char *slash = strrchr(chosen, '/');
    for (size_t i = 0; i < sizeof usual / sizeof *usual; i++)
        if (strcmp(slash ? slash + 1 : chosen, usual[i]) == 0) return WK_OK;
    return wk_fail(
        WK_INVALID,
        "%s would not be read: name a config config.json, a tokenizer tokenizer.json, and a shard index *.index.json",
        chosen);
}

// A folder of GGUF files is not a model, but each of them is.
static wk_status no_such_file(const wk_source *source, const char *name) {
    if (source->chosen) return wk_fail(WK_NOT_FOUND, "%s has no %s beside it", source->chosen, name);

    DIR *folder = wk_ends_with(name, ".json") ? opendir(source->folder) : NULL;
    const struct dirent *entry = folder ? readdir(folder) : NULL;
    while (entry && !wk_ends_with(entry->d_name, ".gguf")) entry = readdir(folder);

    wk_fail(WK_NOT_FOUND, "%s has no %s%s%s", source->folder, name,
            entry ? "; name one of its GGUF files instead, such as " : "", entry ? entry->d_name : "");
    if (folder) closedir(folder);
    return WK_NOT_FOUND;
}

static wk_status find_local(const wk_source *source, const char *name, char **path) {
    *path = wk_format_text("%s%s%s", source->folder, wk_ends_with(source->folder, "/") ? "" : "/", name);
    if (!*path) return WK_NO_MEMORY;

    struct stat facts;
    if (stat(*path, &facts) == 0) return WK_OK;
    if (!is_missing(errno)) return wk_fail(WK_IO, "cannot open %s: %s", *path, strerror(errno));

    // A snapshot copied out of the cache without its blobs looks like this. Its files must not pass for optional ones.
    if (lstat(*path, &facts) == 0) return wk_fail(WK_IO, "%s is a link to a file that is missing", *path);
    return no_such_file(source, name);
}

static wk_status locate(const wk_source *source, const char *name, char **path) {
    if (!source->repository) return find_local(source, name, path);
    if (!source->folder) return wk_repository_file(source->repository, name, path);

    char *nested = wk_format_text("%s/%s", source->folder, name);
    const wk_status status = nested ? wk_repository_file(source->repository, nested, path) : WK_NO_MEMORY;
    free(nested);
    return status;
}

static wk_status find_file(wk_source *source, const char *name, const char **path) {
    for (const known_file *file = source->files; file; file = file->next) {
        if (strcmp(file->name, name) != 0) continue;
        *path = file->path;
        return WK_OK;
    }

    known_file *file = wk_new(sizeof *file);
    if (!file) return WK_NO_MEMORY;

    file->name = wk_format_text("%s", name);
    const wk_status status = file->name ? locate(source, name, &file->path) : WK_NO_MEMORY;
    if (status != WK_OK) {
        free_file(file);
        return status;
    }

    file->next = source->files;
    source->files = file;
    *path = file->path;
    return WK_OK;
}

wk_status wk_source_file(wk_source *source, const char *name, const char **path) {
    if (path) *path = NULL;
    if (!source) return wk_fail_null("wk_source_file", "source");
    if (!name || !path) return wk_fail(WK_INVALID, "wk_source_file: an argument is NULL");
    if (check_name(source, name) != WK_OK) return WK_INVALID;

    wk_lock_take_in(&source->lock, getpid());
    const wk_status status = find_file(source, name, path);
    wk_lock_give(&source->lock);
    return status;
}

static bool leads_to(const char *path, const struct stat *file) {
    struct stat facts;
    return path && stat(path, &facts) == 0 && facts.st_dev == file->st_dev && facts.st_ino == file->st_ino;
}

bool wk_source_has_given(wk_source *source, const struct stat *file) {
    bool found = leads_to(source->chosen, file);
    wk_lock_take_in(&source->lock, getpid());
    for (const known_file *known = source->files; known && !found; known = known->next)
        found = leads_to(known->path, file);
    wk_lock_give(&source->lock);
    return found;
}
