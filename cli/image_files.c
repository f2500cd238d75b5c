// Checks the files that --image names.
#include "image_files.h"

#include <errno.h>
#include <string.h>
#include <unistd.h>

wk_status check_image_files(const arguments *given) {
    for (size_t i = 0; i < given->images.count; i++) {
        const char *path = given->images.items[i];
        if (access(path, R_OK) == 0) continue;

        const int cause = errno;
        return wk_fail(cause == ENOENT ? WK_NOT_FOUND : WK_IO, "cannot open %s: %s%s", path, strerror(cause),
                       strstr(path, "://") ? "; --image takes a file, so download it first" : "");
    }
    return WK_OK;
}
