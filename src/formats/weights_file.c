// Reading from a checkpoint's file, and saying what a wrong one is.
#include <errno.h>
#include <string.h>
#include <unistd.h>

#include "formats/weights.h"
#include "hub/paths.h"

// What people end up with in place of their weights.
static const struct {
    const char *start;
    wk_status status;
    const char *what;
} impostors[] = {
    {"version https://git-lfs", WK_CORRUPT, "a Git LFS pointer, not the weights; run `git lfs pull` in its folder"},
    {"<", WK_CORRUPT, "an HTML or XML page, not the weights; download the file itself"},
    {"GGUF", WK_UNSUPPORTED, "a GGUF file, which Wick does not read"},
    {"PK\3\4", WK_UNSUPPORTED, "a zip archive, such as torch.save writes; Wick reads only those of NumPy, named .npz"},
    {"\x80\2", WK_UNSUPPORTED, "a pickle, such as torch.save once wrote; Wick does not read those"},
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

wk_status wk_weights_file_refuse(const wk_weights_file *file, const char *wanted) {
    char text[256] = "";
    const size_t bytes = file->bytes < (int64_t)sizeof text ? (size_t)file->bytes : sizeof text - 1;
    const wk_status status = wk_weights_file_read(file, text, bytes, 0);
    if (status != WK_OK) return status;
    if (bytes == 0) return wk_fail(WK_CORRUPT, "%s is empty", file->path);

    const char *start = text + strspn(text, "\xEF\xBB\xBF \t\r\n");
    for (size_t i = 0; i < sizeof impostors / sizeof *impostors; i++)
        if (wk_starts_with(start, impostors[i].start))
            return wk_fail(impostors[i].status, "%s is %s", file->path, impostors[i].what);
    return wk_fail(WK_CORRUPT, "%s is not %s", file->path, wanted);
}
