// Turning a stretch of a file into a tensor.
//
// A tensor of an .npz or of a compressed entry is unpacked into memory of its own. Any other gets a private mapping. So
// a write copies the page instead of reaching the file or another tensor, and unmapping gives back exactly this
// tensor's pages, even those that it shares with a neighbour. A model's weights are mapped read-only instead: to give a
// GPU pages that might be written, a system may copy them all.
#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include <wick/interop.h>
#include <wick/ops.h>
#include <wick/views.h>

#include "formats/archive.h"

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

static void swap_bytes(const wk_stored_tensor *tensor, char *data) {
    const size_t width = wk_dtype_bytes(tensor->dtype, 1);
    const char *end = data + tensor->bytes;
    for (; width == 2 && data < end; data += 2) memcpy(data, (char[]){data[1], data[0]}, 2);
    for (; width == 4 && data < end; data += 4) memcpy(data, (char[]){data[3], data[2], data[1], data[0]}, 4);
    for (; width == 8 && data < end; data += 8) {
        uint64_t word;
        memcpy(&word, data, sizeof word);
        memcpy(data, &(uint64_t){__builtin_bswap64(word)}, sizeof word);
    }
}

// Kernels take a bool to be 0 or 1, but NumPy keeps any byte, such as the 255 of Pillow's masks. A page that needs no
// change is not written, and so not copied.
static void settle_values(const wk_stored_tensor *tensor, char *data) {
    if (tensor->big_endian) swap_bytes(tensor, data);
    for (int64_t i = 0; tensor->dtype == WK_BOOL && i < tensor->bytes; i++)
        if ((unsigned char)data[i] > 1) data[i] = 1;
}

static wk_tensor *mapped(wk_device *cpu, const char *name, const wk_stored_tensor *tensor, bool writable) {
    const size_t lead = (size_t)(tensor->offset % sysconf(_SC_PAGESIZE));
    mapping *pages = map_pages(name, tensor, lead, writable || tensor->big_endian || tensor->dtype == WK_BOOL);
    if (!pages) return wk_error_tensor();

    char *data = pages->start + lead;
    settle_values(tensor, data);
    if (lead % (wk_dtype_is_quantized(tensor->dtype) ? sizeof(uint16_t) : wk_dtype_bytes(tensor->dtype, 1)) == 0)
        return wk_wrap(cpu, tensor->dtype, tensor->shape, data, pages, unmap);

    // Early writers did not pad the header, and kernels need whole elements aligned.
    wk_tensor *copy = wk_from_data(cpu, tensor->dtype, tensor->shape, data);
    unmap(pages);
    return copy;
}

static wk_tensor *unpacked(wk_device *cpu, const char *name, const wk_stored_tensor *tensor) {
    enum { CACHE_LINE = 64 };
    void *data = NULL;
    if (posix_memalign(&data, CACHE_LINE, (size_t)tensor->bytes) != 0) {
        wk_fail(WK_NO_MEMORY, "cannot unpack tensor '%s' (%.1f MiB) of %s: out of memory", name,
                (double)tensor->bytes / (1 << 20), tensor->file->path);
        return wk_error_tensor();
    }
    if (wk_archive_unpack(name, tensor, data) != WK_OK) {
        free(data);
        return wk_error_tensor();
    }

    settle_values(tensor, data);
    return wk_wrap(cpu, tensor->dtype, tensor->shape, data, data, free);
}

static wk_tensor *scaled_groups(wk_device *cpu, const char *name, const wk_stored_tensor *tensor) {
    const int64_t groups = tensor->bytes / (tensor->group + (int64_t)sizeof(float));
    const wk_stored_tensor integers = {.file = tensor->file,
                                       .offset = tensor->offset,
                                       .bytes = groups * tensor->group,
                                       .shape = WK_SHAPE(groups, tensor->group),
                                       .dtype = WK_I8};
    const wk_stored_tensor scales = {.file = tensor->file,
                                     .offset = tensor->offset + integers.bytes,
                                     .bytes = tensor->bytes - integers.bytes,
                                     .shape = WK_SHAPE(groups, 1),
                                     .dtype = WK_F32};

    const wk_scope scope = wk_scope_begin();
    wk_tensor *values = wk_mul(mapped(cpu, name, &integers, false), mapped(cpu, name, &scales, false));
    return wk_scope_keep(scope, wk_reshape(values, tensor->shape));
}

static void release_tensor(void *tensor) {
    wk_release(tensor);
}

// A view of just the stretch that the strides reach.
static wk_tensor *strided(wk_device *cpu, const char *name, const wk_stored_tensor *tensor, bool writable) {
    wk_stored_tensor stretch = *tensor;
    stretch.shape = WK_SHAPE(wk_stored_span(tensor));
    stretch.bytes = wk_stored_bytes(&stretch);

    const wk_scope scope = wk_scope_begin();
    wk_tensor *values = tensor->entry_bytes ? unpacked(cpu, name, &stretch) : mapped(cpu, name, &stretch, writable);
    void *first;
    if (wk_address_of(values, &first) != WK_OK) return wk_scope_keep(scope, wk_error_tensor());
    return wk_scope_keep(scope, wk_borrow(cpu, tensor->dtype, tensor->shape, first,
                                          WK_OPTIONS(wk_borrow_options, .strides = tensor->strides,
                                                     .release = release_tensor, .context = wk_retain(values))));
}

wk_tensor *wk_load_tensor(const char *name, const wk_stored_tensor *tensor, bool writable) {
    if (tensor->dtype == WK_NO_DTYPE) {
        wk_fail(WK_UNSUPPORTED, "%s: tensor '%s' has dtype %s, which Wick does not support", tensor->file->path, name,
                tensor->dtype_name);
        return wk_error_tensor();
    }

    wk_device *cpu = wk_device_open("cpu");
    if (!cpu) return wk_error_tensor();
    if (tensor->bytes == 0) return wk_empty(cpu, tensor->dtype, tensor->shape);
    if (tensor->group) return scaled_groups(cpu, name, tensor);
    if (tensor->strides.rank) return strided(cpu, name, tensor, writable);
    if (!tensor->column_major && !tensor->entry_bytes) return mapped(cpu, name, tensor, writable);

    // A column-major tensor is a row-major one with its axes reversed.
    wk_stored_tensor rows = *tensor;
    wk_shape axes = {.rank = tensor->shape.rank};
    for (int axis = 0; axis < axes.rank; axis++) {
        axes.sizes[axis] = tensor->column_major ? axes.rank - 1 - axis : axis;
        rows.shape.sizes[axis] = tensor->shape.sizes[axes.sizes[axis]];
    }

    const wk_scope scope = wk_scope_begin();
    wk_tensor *values = tensor->entry_bytes ? unpacked(cpu, name, &rows) : mapped(cpu, name, &rows, writable);
    return wk_scope_keep(scope, wk_permute(values, axes));
}
