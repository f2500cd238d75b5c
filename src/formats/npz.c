// Reading the arrays of an .npz archive.
#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <pthread.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "formats/libzip.h"
#include "formats/numpy.h"
#include "hub/paths.h"

// Deflate cannot shrink anything by more.
enum { BEST_RATIO = 1032 };

struct wk_npz {
    const wk_libzip *library;
    zip_t *zip;
    pthread_mutex_t lock; // an archive has one place in its file
};

typedef struct open_entry {
    const wk_libzip *library;
    zip_file_t *file;
    const char *label;
} open_entry;

static wk_status open_entry_at(const wk_npz *archive, int64_t index, const char *label, open_entry *entry) {
    *entry =
        (open_entry){archive->library, archive->library->zip_fopen_index(archive->zip, (zip_uint64_t)index, 0), label};
    return entry->file ? WK_OK
                       : wk_fail(WK_CORRUPT, "cannot open %s: %s", label, archive->library->zip_strerror(archive->zip));
}

// Reads up to `bytes`, and fails unless there are exactly `expected`.
static wk_status read_expecting(const open_entry *entry, void *out, size_t bytes, size_t expected) {
    enum { MOST_AT_ONCE = 1 << 18 }; // so that the checksum finds it still in the cache

    size_t done = 0;
    for (zip_int64_t count = 1; count > 0 && done < bytes; done += (size_t)count) {
        count = entry->library->zip_fread(entry->file, (char *)out + done,
                                          bytes - done < MOST_AT_ONCE ? bytes - done : MOST_AT_ONCE);
        if (count < 0)
            return wk_fail(WK_CORRUPT, "%s is damaged: %s", entry->label,
                           entry->library->zip_file_strerror(entry->file));
    }
    return done == expected
               ? WK_OK
               : wk_fail(WK_CORRUPT, "%s is damaged: it is not the size that the archive says", entry->label);
}

static wk_status read_next(const void *entry, void *out, size_t bytes, int64_t offset) {
    (void)offset;
    return read_expecting(entry, out, bytes, bytes);
}

static wk_status check_packing(const wk_weights_file *file, const zip_stat_t *facts, const char *label) {
    if (facts->encryption_method != ZIP_EM_NONE) return wk_fail(WK_UNSUPPORTED, "%s is encrypted", label);
    if (facts->comp_method != ZIP_CM_STORE && facts->comp_method != ZIP_CM_DEFLATE)
        return wk_fail(WK_UNSUPPORTED, "%s is compressed by zip method %d; Wick reads stored and deflated arrays",
                       label, facts->comp_method);

    const zip_uint64_t ratio = facts->comp_method == ZIP_CM_STORE ? 1 : BEST_RATIO;
    if (facts->comp_size <= (zip_uint64_t)file->bytes && facts->size <= facts->comp_size * ratio) return WK_OK;
    return wk_fail(WK_CORRUPT, "%s is damaged: the archive is too small for its %" PRIu64 " bytes", label,
                   (uint64_t)facts->size);
}

static wk_status add_array(wk_weights *weights, const wk_weights_file *file, const zip_stat_t *facts) {
    char *name = wk_format_text("%.*s", (int)(strlen(facts->name) - strlen(".npy")), facts->name);
    char *label = name ? wk_format_text("array '%s' of %s", name, file->path) : NULL;
    wk_stored_tensor tensor = {.file = file, .entry = (int64_t)facts->index};
    open_entry entry = {0};

    wk_status status = label ? check_packing(file, facts, label) : WK_NO_MEMORY;
    if (status == WK_OK) status = open_entry_at(file->archive, tensor.entry, label, &entry);
    if (status == WK_OK) status = wk_npy_describe(label, read_next, &entry, (int64_t)facts->size, &tensor);
    if (status == WK_OK) status = wk_weights_add_tensor(weights, name, &tensor);

    if (entry.file) entry.library->zip_fclose(entry.file);
    free(label);
    free(name);
    return status;
}

static wk_status open_archive(wk_weights_file *file) {
    const wk_libzip *library = wk_load_libzip();
    wk_npz *archive = library ? wk_new(sizeof *archive) : NULL;
    if (!archive) return wk_last_status();

    archive->library = library;
    pthread_mutex_init(&archive->lock, NULL);
    file->archive = archive;

    // libzip takes the descriptor over.
    int code = 0;
    const int descriptor = fcntl(file->descriptor, F_DUPFD_CLOEXEC, 0);
    if (descriptor < 0) return wk_fail(WK_IO, "cannot open %s: %s", file->path, strerror(errno));
    archive->zip = library->zip_fdopen(descriptor, 0, &code);
    if (archive->zip) return WK_OK;

    zip_error_t error;
    library->zip_error_init_with_code(&error, code);
    if (code == ZIP_ER_NOZIP)
        wk_fail(WK_CORRUPT, "%s is cut off or damaged: its list of contents is missing", file->path);
    else
        wk_fail(code == ZIP_ER_MEMORY ? WK_NO_MEMORY : WK_CORRUPT, "cannot open %s: %s", file->path,
                library->zip_error_strerror(&error));
    library->zip_error_fini(&error);
    close(descriptor);
    return wk_last_status();
}

wk_status wk_npz_add(wk_weights *weights, wk_weights_file *file) {
    wk_status status = open_archive(file);
    if (status != WK_OK) return status;

    const wk_npz *archive = file->archive;
    const zip_int64_t count = archive->library->zip_get_num_entries(archive->zip, 0);
    for (zip_int64_t index = 0; status == WK_OK && index < count; index++) {
        zip_stat_t facts;
        if (archive->library->zip_stat_index(archive->zip, (zip_uint64_t)index, 0, &facts) != 0)
            return wk_fail(WK_CORRUPT, "%s is damaged: %s", file->path, archive->library->zip_strerror(archive->zip));

        // The Finder keeps each file's attributes under a like name in this folder.
        if (wk_ends_with(facts.name, ".npy") && !wk_starts_with(facts.name, "__MACOSX/"))
            status = add_array(weights, file, &facts);
    }

    if (status != WK_OK || count == 0 || wk_weights_count(weights) > 0) return status;
    return wk_fail(WK_UNSUPPORTED, "%s is a zip archive with no .npy file in it, such as torch.save writes",
                   file->path);
}

static wk_status read_values(const open_entry *entry, const wk_stored_tensor *tensor, void *values) {
    char skipped[256];
    wk_status status = WK_OK;
    for (size_t left = (size_t)tensor->offset; status == WK_OK && left > 0;) {
        const size_t bytes = left < sizeof skipped ? left : sizeof skipped;
        status = read_expecting(entry, skipped, bytes, bytes);
        left -= bytes;
    }
    if (status == WK_OK) status = read_expecting(entry, values, (size_t)tensor->bytes, (size_t)tensor->bytes);

    // The checksum is compared by the read that finds the end.
    return status == WK_OK ? read_expecting(entry, skipped, 1, 0) : status;
}

wk_status wk_npz_read(const char *name, const wk_stored_tensor *tensor, void *values) {
    wk_npz *archive = tensor->file->archive;
    char *label = wk_format_text("array '%s' of %s", name, tensor->file->path);
    if (!label) return WK_NO_MEMORY;

    pthread_mutex_lock(&archive->lock);
    open_entry entry;
    wk_status status = open_entry_at(archive, tensor->entry, label, &entry);
    if (status == WK_OK) {
        status = read_values(&entry, tensor, values);
        entry.library->zip_fclose(entry.file);
    }
    pthread_mutex_unlock(&archive->lock);

    free(label);
    return status;
}

void wk_npz_close(wk_npz *archive) {
    if (!archive) return;

    if (archive->zip) archive->library->zip_discard(archive->zip);
    pthread_mutex_destroy(&archive->lock);
    free(archive);
}
