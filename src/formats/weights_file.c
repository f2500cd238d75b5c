// Reading from a checkpoint's file, and saying what a wrong one is.
#include <errno.h>
#include <string.h>
#include <strings.h>
#include <unistd.h>

#include "formats/weights.h"
#include "hub/paths.h"

#define BEFORE_GGUF ", from before GGUF; download the model as GGUF, or convert it"

// What people end up with in place of their weights.
static const struct {
    const char *start;
    wk_status status;
    const char *what;
} impostors[] = {
    {"version https://git-lfs", WK_CORRUPT, "a Git LFS pointer, not the weights; run `git lfs pull` in its folder"},
    {"<", WK_CORRUPT, "an HTML or XML page, not the weights; download the file itself"},
    {"GGUF", WK_UNSUPPORTED, "a GGUF file, which cannot be a shard of an index"},
    {"lmgg", WK_UNSUPPORTED, "a GGML file" BEFORE_GGUF},
    {"fmgg", WK_UNSUPPORTED, "a GGMF file" BEFORE_GGUF},
    {"tjgg", WK_UNSUPPORTED, "a GGJT file" BEFORE_GGUF},
    {"algg", WK_UNSUPPORTED, "a GGLA adapter" BEFORE_GGUF},
};

wk_status wk_weights_file_read(const wk_weights_file *file, void *out, size_t bytes, int64_t offset) {
    for (size_t done = 0; done < bytes;) {
        const ssize_t count = pread(file->descriptor, (char *)out + done, bytes - done, (off_t)offset + (off_t)done);
        if (count < 0 && errno == EINTR) continue;
        if (count <= 0)
            return wk_fail(WK_IO, "cannot read %s: %s", file->path, count ? strerror(errno) : "it has shrunk");
        done += (size_t)count;
    }
    return WK_OK;
}

bool wk_weights_file_starts_with(const wk_weights_file *file, const char *start) {
    return wk_starts_with(file->start, start);
}

bool wk_weights_file_is_for_ggml(const wk_weights_file *file) {
    static const char *const marks[] = {"GGUF", "lmgg", "fmgg", "tjgg", "algg"};
    for (size_t i = 0; i < sizeof marks / sizeof *marks; i++)
        if (wk_weights_file_starts_with(file, marks[i])) return true;

    const char *ending = strrchr(file->path, '.');
    return ending && strcasecmp(ending, ".gguf") == 0;
}

wk_status wk_weights_file_refuse(const wk_weights_file *file, const char *wanted) {
    if (file->bytes == 0) return wk_fail(WK_CORRUPT, "%s is empty", file->path);

    const char *start = file->start + strspn(file->start, "\xEF\xBB\xBF \t\r\n");
    for (size_t i = 0; i < sizeof impostors / sizeof *impostors; i++)
        if (wk_starts_with(start, impostors[i].start))
            return wk_fail(impostors[i].status, "%s is %s", file->path, impostors[i].what);
    return wk_fail(WK_CORRUPT, "%s is not %s", file->path, wanted);
}
