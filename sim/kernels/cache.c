// An entry is a shared library followed by its key and a checksum, which the loader ignores. It is written under
// another name and renamed, so a reader sees all of it or none.
#include "cache.h"

#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

#include "core/hash.h"
#include "files.h"

static bool entry_path(const char *key, char path[PATH_MAX]) {
    const char *root = sim_setting("WICK_CACHE");
    const char *below = "";
    if (!root) {
        root = sim_setting("XDG_CACHE_HOME");
        below = root ? "/wick" : "/.cache/wick";
    }
    if (!root) root = sim_setting("HOME");

    const unsigned long long hash = wk_hash(0, key, strlen(key));
    return root && snprintf(path, PATH_MAX, "%s%s/sim/%016llx.so", root, below, hash) < PATH_MAX;
}

bool sim_cache_find(const char *key, char path[PATH_MAX]) {
    size_t bytes = 0;
    char *data = entry_path(key, path) ? sim_read_file(path, &bytes) : NULL;

    uint64_t checksum;
    const size_t key_bytes = strlen(key);
    bool sound = data && bytes > key_bytes + sizeof checksum;
    if (sound) {
        const size_t code_bytes = bytes - key_bytes - sizeof checksum;
        memcpy(&checksum, data + code_bytes + key_bytes, sizeof checksum);
        sound = memcmp(data + code_bytes, key, key_bytes) == 0 && checksum == wk_hash(0, data, code_bytes);
    }
    free(data);
    return sound;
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

void sim_cache_store(const char *key, const char *built) {
    char path[PATH_MAX];
    char draft[PATH_MAX + sizeof ".XXXXXX"];
    if (!entry_path(key, path)) return;
    make_parent_folders(path);
    snprintf(draft, sizeof draft, "%s.XXXXXX", path);

    size_t bytes = 0;
    char *code = sim_read_file(built, &bytes);
    const int file = code ? mkstemp(draft) : -1;
    if (file >= 0) {
        const uint64_t checksum = wk_hash(0, code, bytes);
        const bool written = write_all(file, code, bytes) && write_all(file, key, strlen(key)) &&
                             write_all(file, &checksum, sizeof checksum);
        if (close(file) != 0 || !written || rename(draft, path) != 0) unlink(draft);
    }
    free(code);
}
