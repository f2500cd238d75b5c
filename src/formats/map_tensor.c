// Turning a stretch of a file into a tensor.
//
// Each tensor gets a private mapping of its own. So a write copies the page instead of reaching the file or another
// tensor, and unmapping gives back exactly this tensor's pages, even those that it shares with a neighbour. A model's
// weights are mapped read-only instead: to give a GPU pages that might be written, a system may copy them all.
#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include "formats/weights.h"

typedef struct mapping {
    char *start;
    size_t bytes;
} mapping;

static void unmap(void *context) {
    mapping *pages = context;
    munmap(pages->start, pages->bytes);
    free(pages);
}

// Maps the whole pages that hold the tensor, which starts `lead` bytes into them.
static mapping *map_pages(const char *name, const wk_stored_tensor *tensor, size_t lead, bool writable) {
    const wk_weights_file *file = tensor->file;

    // Touching a mapped page past the file's end would raise SIGBUS.
    struct stat facts;
    if (fstat(file->descriptor, &facts) != 0 || facts.st_size != file->bytes) {
        wk_fail(WK_IO, "%s has changed since it was opened", file->path);
        return NULL;
    }

    mapping *pages = malloc(sizeof *pages);
    if (pages) {
        pages->bytes = lead + (size_t)tensor->bytes;
        pages->start = mmap(NULL, pages->bytes, writable ? PROT_READ | PROT_WRITE : PROT_READ,
                            writable ? MAP_PRIVATE | MAP_NORESERVE : MAP_SHARED, file->descriptor,
                            (off_t)(tensor->offset - (int64_t)lead));
        if (pages->start != MAP_FAILED) return pages;
    }

    wk_fail(errno == ENOMEM ? WK_NO_MEMORY : WK_IO, "cannot map tensor '%s' (%.1f MiB) of %s: %s", name,
            (double)tensor->bytes / (1 << 20), file->path, errno == ENOMEM ? "out of memory" : strerror(errno));
    free(pages);
    return NULL;
}

wk_tensor *wk_map_tensor(const char *name, const wk_stored_tensor *tensor, bool writable) {
    if (tensor->dtype == WK_NO_DTYPE) {
        wk_fail(WK_UNSUPPORTED, "%s: tensor '%s' has dtype %s, which Wick does not support", tensor->file->path, name,
                tensor->dtype_name);
        return wk_error_tensor();
    }

    wk_device *cpu = wk_device_open("cpu");
    if (!cpu) return wk_error_tensor();
    if (tensor->bytes == 0) return wk_empty(cpu, tensor->dtype, tensor->shape);

    const size_t lead = (size_t)(tensor->offset % sysconf(_SC_PAGESIZE));
    mapping *pages = map_pages(name, tensor, lead, writable);
    if (!pages) return wk_error_tensor();

    char *data = pages->start + lead;
    if (lead % wk_dtype_bytes(tensor->dtype, 1) == 0)
        return wk_wrap(cpu, tensor->dtype, tensor->shape, data, unmap, pages);

    // Early writers did not pad the header, and kernels need whole elements aligned.
    wk_tensor *copy = wk_from_data(cpu, tensor->dtype, tensor->shape, data);
    unmap(pages);
    return copy;
}
