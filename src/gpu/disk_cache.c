// An entry is one file, named after its key's hash: a header, the key, then the data. It is written under another name
// and renamed, so a reader sees all of it or none; the checksum catches what a crash or a bad disk leaves.
#include "gpu/disk_cache.h"

#include <limits.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

#include "core/hash.h"

enum { LARGEST_ENTRY = 64 << 20 };

typedef struct header {
    uint64_t key_bytes;
    uint64_t data_bytes;
    uint64_t checksum; // of the data
} header;

static const char *setting(const char *name) {
    const char *value = getenv(name);
    return value && *value ? value : NULL;
}

static bool entry_path(const char *key, char path[PATH_MAX]) {
    const char *root = setting("WICK_CACHE");
    const char *below = "";
    if (!root) {
        root = setting("XDG_CACHE_HOME");
        below = root ? "/wick" : "/.cache/wick";
    }
    if (!root) root = setting("HOME");

    const unsigned long long hash = wk_hash(0, key, strlen(key));
    return root && snprintf(path, PATH_MAX, "%s%s/kernels/%016llx", root, below, hash) < PATH_MAX;
}

static void *read_entry(FILE *file, const char *key) {
    header head;
    if (fread(&head, sizeof head, 1, file) != 1 || head.key_bytes != strlen(key) || head.data_bytes > LARGEST_ENTRY)
        return NULL;

    char *data = malloc(head.key_bytes + head.data_bytes);
    if (data && fread(data, 1, head.key_bytes, file) == head.key_bytes && memcmp(data, key, head.key_bytes) == 0 &&
        fread(data, 1, head.data_bytes, file) == head.data_bytes && wk_hash(0, data, head.data_bytes) == head.checksum)
        return data;

    free(data);
    return NULL;
}

void *wk_disk_cache_load(const char *key) {
    char path[PATH_MAX];
    FILE *file = entry_path(key, path) ? fopen(path, "rbe") : NULL;
    if (!file) return NULL;

    void *data = read_entry(file, key);
    fclose(file);
    return data;
}

// Private to the user, since what it holds is run.
static void make_parent_folders(char *path) {
    for (char *slash = strchr(path + 1, '/'); slash; slash = strchr(slash + 1, '/')) {
        *slash = '\0';
        mkdir(path, S_IRWXU);
        *slash = '/';
    }
}

static bool write_all(int file, const void *data, size_t bytes) {
    return write(file, data, bytes) == (ssize_t)bytes;
}

void wk_disk_cache_store(const char *key, const void *data, size_t bytes) {
    char path[PATH_MAX];
    char draft[PATH_MAX + sizeof ".XXXXXX"];
    if (!entry_path(key, path)) return;
    make_parent_folders(path);
    snprintf(draft, sizeof draft, "%s.XXXXXX", path);

    const int file = mkstemp(draft);
    if (file < 0) return;

    const header head = {.key_bytes = strlen(key), .data_bytes = bytes, .checksum = wk_hash(0, data, bytes)};
    const bool written =
        write_all(file, &head, sizeof head) && write_all(file, key, head.key_bytes) && write_all(file, data, bytes);
    if (close(file) != 0 || !written || rename(draft, path) != 0) unlink(draft);
}
