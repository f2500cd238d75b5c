// Writing an .npz archive, uncompressed, as numpy.savez does. libzip asks for the arrays' bytes as it closes the
// archive.
#include <errno.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "formats/forks.h"
#include "formats/library.h"
#include "formats/libzip.h"
#include "formats/numpy.h"
#include "formats/save.h"
#include "hub/paths.h"

// The date is 1 January 1980, so that the same tensors always make the same file.
enum { FIRST_DATE = 1 << 5 | 1, MAX_NAME_BYTES = UINT16_MAX - 4 };

typedef struct array_source {
    wk_tensor *tensor;
    char *piece;       // shared, since libzip takes one array at a time
    wk_status *status; // likewise
    size_t piece_bytes;
    size_t handed_over;
    int64_t done;
} array_source;

static zip_int64_t hand_over(array_source *array, void *out, size_t room) {
    if (array->handed_over == array->piece_bytes && array->done < wk_packed_bytes(array->tensor)) {
        wk_allow_forks();
        *array->status = wk_read_piece(array->tensor, array->done, array->piece, &array->piece_bytes);
        wk_hold_forks();
        if (*array->status != WK_OK) return -1;
        array->done += (int64_t)array->piece_bytes;
        array->handed_over = 0;
    }

    const size_t left = array->piece_bytes - array->handed_over;
    const size_t bytes = left < room ? left : room;
    memcpy(out, array->piece + array->handed_over, bytes);
    array->handed_over += bytes;
    return (zip_int64_t)bytes;
}

static zip_int64_t answer_for_array(void *context, void *data, zip_uint64_t room, zip_source_cmd_t command) {
    array_source *array = context;
    if (command == ZIP_SOURCE_READ) return hand_over(array, data, room);
    if (command == ZIP_SOURCE_SUPPORTS) return ZIP_SOURCE_SUPPORTS_READABLE;
    if (command == ZIP_SOURCE_ERROR) return wk_zip_tell_error(data, ZIP_ER_READ, 0);

    // Knowing the size, libzip turns to zip64 only where it must.
    if (command == ZIP_SOURCE_STAT)
        return wk_zip_tell_size(data,
                                wk_npy_header_for(array->tensor).bytes + (zip_uint64_t)wk_packed_bytes(array->tensor));

    if (command == ZIP_SOURCE_OPEN) {
        const wk_npy_header header = wk_npy_header_for(array->tensor);
        memcpy(array->piece, header.text, header.bytes);
        *array = (array_source){array->tensor, array->piece, array->status, .piece_bytes = header.bytes};
    }
    return 0;
}

typedef struct archive_file {
    const wk_draft *draft;
    wk_status *status;
} archive_file;

// The file starts empty, and the draft sees to putting it in place or removing it.
static zip_int64_t answer_for_file(void *context, void *data, zip_uint64_t bytes, zip_source_cmd_t command) {
    const archive_file *file = context;
    if (command == ZIP_SOURCE_SUPPORTS) return ZIP_SOURCE_SUPPORTS_WRITABLE;
    if (command == ZIP_SOURCE_ERROR) return wk_zip_tell_error(data, ZIP_ER_WRITE, errno);
    if (command == ZIP_SOURCE_STAT) return wk_zip_tell_size(data, 0);
    if (command == ZIP_SOURCE_TELL_WRITE) return lseek(file->draft->descriptor, 0, SEEK_CUR);
    if (command == ZIP_SOURCE_SEEK_WRITE) {
        const zip_source_args_seek_t *seek = data;
        return lseek(file->draft->descriptor, seek->offset, seek->whence) < 0 ? -1 : 0;
    }
    if (command != ZIP_SOURCE_WRITE) return 0;

    wk_allow_forks();
    if (*file->status == WK_OK) *file->status = wk_draft_write(file->draft, data, bytes);
    wk_hold_forks();
    return *file->status == WK_OK ? (zip_int64_t)bytes : -1;
}

static bool add_array(const wk_libzip *library, zip_t *zip, const char *file_name, array_source *array) {
    zip_source_t *source = library->zip_source_function_create(answer_for_array, array, NULL);
    const zip_int64_t index = source ? library->zip_file_add(zip, file_name, source, ZIP_FL_ENC_UTF_8) : -1;
    if (index < 0) library->zip_source_free(source);

    return index >= 0 && library->zip_set_file_compression(zip, (zip_uint64_t)index, ZIP_CM_STORE, 0) == 0 &&
           library->zip_file_set_dostime(zip, (zip_uint64_t)index, 0, FIRST_DATE, 0) == 0;
}

static wk_status write_archive(const wk_saving *saving, const wk_libzip *library, array_source *arrays) {
    wk_status status = WK_OK;
    archive_file file = {&saving->draft, &status};
    zip_error_t error = {0};
    errno = 0;
    zip_t *zip = wk_zip_open(library, answer_for_file, &file, ZIP_TRUNCATE, &error);
    if (!zip && wk_library_ran_out(saving->draft.path)) return WK_NO_MEMORY;
    if (!zip) return wk_fail(WK_IO, "cannot write %s: libzip gave error %d", saving->draft.path, error.zip_err);

    bool added = true;
    for (int64_t i = 0; added && i < saving->count; i++) {
        char *file_name = wk_format_text("%s.npy", saving->names[i]);
        if (!file_name) status = WK_NO_MEMORY;

        arrays[i] = (array_source){.tensor = saving->tensors[i], .piece = saving->piece, .status = &status};
        added = file_name && add_array(library, zip, file_name, &arrays[i]);
        free(file_name);
    }
    if (added && library->zip_close(zip) == 0) return status;

    if (status == WK_OK && wk_library_ran_out(saving->draft.path)) status = WK_NO_MEMORY;
    if (status == WK_OK) status = wk_fail(WK_IO, "cannot write %s: %s", saving->draft.path, library->zip_strerror(zip));
    library->zip_discard(zip);
    return status;
}

// libzip does not count a name with other control characters than these as UTF-8.
static wk_status check_name(int64_t index, const char *name) {
    if (strlen(name) > MAX_NAME_BYTES)
        return wk_fail(WK_INVALID, "wk_save: name %" PRId64 " is longer than the %d bytes that .npz allows", index,
                       MAX_NAME_BYTES);

    for (; *name; name++)
        if ((unsigned char)*name < ' ' && !strchr("\t\n\r", *name))
            return wk_fail(WK_INVALID, "wk_save: name %" PRId64 " has the control character 0x%02x; use safetensors",
                           index, (unsigned)*name);
    return WK_OK;
}

wk_status wk_npz_write(wk_saving *saving) {
    // libzip would delete an archive with nothing in it.
    static const char empty_archive[22] = "PK\5\6";
    if (saving->count == 0) return wk_draft_write(&saving->draft, empty_archive, sizeof empty_archive);

    for (int64_t i = 0; i < saving->count; i++)
        if (check_name(i, saving->names[i]) != WK_OK) return WK_INVALID;

    const wk_libzip *library = wk_load_libzip();
    array_source *arrays = library ? wk_new((size_t)saving->count * sizeof *arrays) : NULL;
    if (!arrays) return wk_last_status();

    wk_hold_forks();
    const wk_status status = write_archive(saving, library, arrays);
    wk_allow_forks();
    free(arrays);
    return status;
}
