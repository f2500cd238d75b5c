// Unpacking the entries of a zip archive.
#include "formats/archive.h"

#include <errno.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "formats/forks.h"
#include "formats/library.h"
#include "hub/paths.h"

// Deflate cannot shrink anything by more.
enum { BEST_RATIO = 1032 };

bool wk_archive_describe(const wk_archive *archive, int64_t index, zip_stat_t *facts) {
    wk_hold_forks();
    const bool found = archive->library->zip_stat_index(archive->zip, (zip_uint64_t)index, 0, facts) == 0;
    wk_allow_forks();
    return found;
}

// Whether a call failed for lack of memory or at the disk, which libzip may take for damage. If so, the error is set.
static bool failed_in_system(wk_archive *archive, const char *label) {
    const int error = archive->read_error;
    archive->read_error = 0;
    if (error) wk_fail(WK_IO, "cannot read %s: %s", label, strerror(error));
    return error || wk_library_ran_out(label);
}

wk_status wk_archive_open_entry(wk_archive *archive, int64_t index, const char *label, wk_archive_entry *entry) {
    wk_hold_forks();
    errno = 0;
    *entry =
        (wk_archive_entry){archive, archive->library->zip_fopen_index(archive->zip, (zip_uint64_t)index, 0), label};
    wk_allow_forks();
    if (entry->file) return WK_OK;
    if (failed_in_system(archive, label)) return wk_last_status();
    return wk_fail(WK_CORRUPT, "cannot open %s: %s", label, archive->library->zip_strerror(archive->zip));
}

// Reads up to `bytes`, and fails unless there are exactly `expected`.
static wk_status read_expecting(const wk_archive_entry *entry, void *out, size_t bytes, size_t expected) {
    enum { MOST_AT_ONCE = 1 << 18 }; // so that the checksum finds it still in the cache

    const wk_libzip *library = entry->archive->library;
    size_t done = 0;
    for (zip_int64_t count = 1; count > 0 && done < bytes; done += (size_t)count) {
        errno = 0;
        count = library->zip_fread(entry->file, (char *)out + done,
                                   bytes - done < MOST_AT_ONCE ? bytes - done : MOST_AT_ONCE);
        if (count < 0 && failed_in_system(entry->archive, entry->label)) return wk_last_status();
        if (count < 0)
            return wk_fail(WK_CORRUPT, "%s is damaged: %s", entry->label, library->zip_file_strerror(entry->file));
    }
    return done == expected
               ? WK_OK
               : wk_fail(WK_CORRUPT, "%s is damaged: it is not the size that the archive says", entry->label);
}

wk_status wk_archive_read(const wk_archive_entry *entry, void *out, size_t bytes) {
    return read_expecting(entry, out, bytes, bytes);
}

wk_status wk_archive_check_packing(const wk_weights_file *file, const zip_stat_t *facts, const char *label) {
    if (facts->encryption_method != ZIP_EM_NONE) return wk_fail(WK_UNSUPPORTED, "%s is encrypted", label);
    if (facts->comp_method != ZIP_CM_STORE && facts->comp_method != ZIP_CM_DEFLATE)
        return wk_fail(WK_UNSUPPORTED, "%s is compressed by zip method %d; Wick reads stored and deflated entries",
                       label, facts->comp_method);

    const zip_uint64_t ratio = facts->comp_method == ZIP_CM_STORE ? 1 : BEST_RATIO;
    if (facts->comp_size <= (zip_uint64_t)file->bytes && facts->size <= facts->comp_size * ratio) return WK_OK;
    return wk_fail(WK_CORRUPT, "%s is damaged: the archive is too small for its %" PRIu64 " bytes", label,
                   (uint64_t)facts->size);
}

static zip_int64_t answer_for_file(void *context, void *data, zip_uint64_t bytes, zip_source_cmd_t command) {
    wk_archive *archive = context;
    const zip_uint64_t size = (zip_uint64_t)archive->file->bytes;
    if (command == ZIP_SOURCE_SUPPORTS) return ZIP_SOURCE_SUPPORTS_SEEKABLE;
    if (command == ZIP_SOURCE_ERROR) return wk_zip_tell_error(data, ZIP_ER_EOF, 0); // as after a seek past the end
    if (command == ZIP_SOURCE_STAT) return wk_zip_tell_size(data, size);
    if (command == ZIP_SOURCE_TELL) return archive->place;
    if (command == ZIP_SOURCE_SEEK) {
        const zip_int64_t place =
            archive->library->zip_source_seek_compute_offset((zip_uint64_t)archive->place, size, data, bytes, NULL);
        if (place >= 0) archive->place = place;
        return place < 0 ? -1 : 0;
    }
    if (command != ZIP_SOURCE_READ) return 0;

    ssize_t count;
    do count = pread(archive->file->descriptor, data, bytes, archive->place);
    while (count < 0 && errno == EINTR);
    if (count < 0) archive->read_error = errno;
    if (count > 0) archive->place += count;
    return count;
}

wk_status wk_archive_open(wk_weights_file *file, const char *noun) {
    const wk_libzip *library = wk_load_libzip();
    wk_archive *archive = library ? wk_new(sizeof *archive) : NULL;
    if (!archive) return wk_last_status();

    archive->library = library;
    archive->file = file;
    archive->noun = noun;
    archive->process = getpid();
    pthread_mutex_init(&archive->lock, NULL);
    file->archive = archive;

    zip_error_t error = {0};
    wk_hold_forks();
    errno = 0;
    archive->zip = wk_zip_open(library, answer_for_file, archive, ZIP_RDONLY, &error);
    wk_allow_forks();
    if (archive->zip) return WK_OK;
    if (failed_in_system(archive, file->path)) return wk_last_status();

    if (error.zip_err == ZIP_ER_NOZIP)
        wk_fail(WK_CORRUPT, "%s is cut off or damaged: its list of contents is missing", file->path);
    else
        wk_fail(WK_CORRUPT, "cannot open %s: %s", file->path, library->zip_error_strerror(&error));
    library->zip_error_fini(&error);
    return wk_last_status();
}

static wk_status skip(const wk_archive_entry *entry, int64_t bytes) {
    char skipped[4096];
    wk_status status = WK_OK;
    for (; status == WK_OK && bytes > 0; bytes -= (int64_t)sizeof skipped)
        status = wk_archive_read(entry, skipped, (size_t)bytes < sizeof skipped ? (size_t)bytes : sizeof skipped);
    return status;
}

static wk_status read_values(const wk_archive_entry *entry, const wk_stored_tensor *tensor, void *values) {
    wk_status status = skip(entry, tensor->offset);
    if (status == WK_OK) status = wk_archive_read(entry, values, (size_t)tensor->bytes);
    if (status == WK_OK) status = skip(entry, tensor->entry_bytes - tensor->offset - tensor->bytes);

    // The checksum is compared by the read that finds the end.
    return status == WK_OK ? read_expecting(entry, &(char){0}, 1, 0) : status;
}

wk_status wk_archive_unpack(const char *name, const wk_stored_tensor *tensor, void *values) {
    wk_archive *archive = tensor->file->archive;
    if (archive->process != getpid())
        return wk_fail(WK_INVALID, "%s was opened before this process was forked; open it again", tensor->file->path);

    char *label = wk_format_text("%s '%s' of %s", archive->noun, name, tensor->file->path);
    if (!label) return WK_NO_MEMORY;

    pthread_mutex_lock(&archive->lock);
    wk_archive_entry entry;
    wk_status status = wk_archive_open_entry(archive, tensor->entry, label, &entry);
    if (status == WK_OK) {
        status = read_values(&entry, tensor, values);
        archive->library->zip_fclose(entry.file);
    }
    pthread_mutex_unlock(&archive->lock);

    free(label);
    return status;
}

void wk_archive_close(wk_archive *archive) {
    if (!archive) return;

    if (archive->zip && archive->process == getpid()) archive->library->zip_discard(archive->zip);
    pthread_mutex_destroy(&archive->lock);
    free(archive);
}
