// Whole files, read and written.
#include "files.h"

#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>

char *sim_read_file(const char *path, size_t *bytes) {
    FILE *file = fopen(path, "rbe");
    if (!file) return NULL;

    struct stat status;
    char *data = fstat(fileno(file), &status) == 0 ? malloc((size_t)status.st_size + 1) : NULL;
    if (data) {
        const size_t count = fread(data, 1, (size_t)status.st_size, file);
        data[count] = '\0';
        if (bytes) *bytes = count;
    }
    fclose(file);
    return data;
}

bool sim_write_file(const char *path, const void *data, size_t bytes) {
    FILE *file = fopen(path, "wbe");
    if (!file) return false;

    const bool written = fwrite(data, 1, bytes, file) == bytes;
    return fclose(file) == 0 && written;
}

char *sim_join_path(char path[PATH_MAX], const char *folder, const char *name) {
    if (snprintf(path, PATH_MAX, "%s/%s", folder, name) >= PATH_MAX) path[0] = '\0';
    return path;
}

const char *sim_setting(const char *name) {
    const char *value = getenv(name);
    return value && *value ? value : NULL;
}

char *sim_temporary_path(char path[PATH_MAX]) {
    return sim_join_path(path, sim_setting("TMPDIR") ? sim_setting("TMPDIR") : "/tmp", SIM_FOLDER_PREFIX "XXXXXX");
}
