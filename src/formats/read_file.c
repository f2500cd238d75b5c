// Reading a small file whole.
#include "formats/read_file.h"

#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

static wk_status system_failure(const char *path) {
    return wk_fail(errno == ENOENT ? WK_NOT_FOUND : WK_IO, "cannot read %s: %s", path, strerror(errno));
}

static wk_status read_open_file(int file, const char *path, size_t limit, char **bytes, size_t *length) {
    struct stat facts;
    if (fstat(file, &facts) != 0) return system_failure(path);
    if (!S_ISREG(facts.st_mode)) return wk_fail(WK_IO, "cannot read %s: it is not a regular file", path);

    const size_t size = (size_t)facts.st_size;
    if (size > limit) return wk_fail(WK_UNSUPPORTED, "%s has %zu bytes; the limit is %zu", path, size, limit);

    *bytes = malloc(size + 1);
    if (!*bytes) return wk_fail(WK_NO_MEMORY, "out of memory reading %s", path);

    while (*length < size) {
        const ssize_t count = read(file, *bytes + *length, size - *length);
        if (count == 0) break;
        if (count > 0)
            *length += (size_t)count;
        else if (errno != EINTR)
            return system_failure(path);
    }
    (*bytes)[*length] = '\0';
    return WK_OK;
}

wk_status wk_read_file(const char *path, size_t limit, char **bytes, size_t *length) {
    *bytes = NULL;
    *length = 0;

    // Without O_NONBLOCK, opening a named pipe would wait for a writer.
    const int file = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
    if (file < 0) return system_failure(path);

    const wk_status status = read_open_file(file, path, limit, bytes, length);
    close(file);
    if (status != WK_OK) {
        free(*bytes);
        *bytes = NULL;
    }
    return status;
}
