// libzip, loaded on first use: linking it and its cipher library would add a millisecond to every start.
#ifndef WICK_FORMATS_LIBZIP_H
#define WICK_FORMATS_LIBZIP_H

#include <zip.h>

// clang-format off
#define WK_ZIP_FUNCTIONS(X)                                                                                            \
    X(open_from_source) X(close) X(discard) X(strerror) X(error_strerror) X(error_fini) X(get_num_entries)             \
    X(stat_index) X(fopen_index) X(fread) X(fclose) X(file_strerror) X(source_function_create) X(source_free)          \
    X(source_seek_compute_offset) X(file_add) X(set_file_compression) X(file_set_dostime)
// clang-format on

typedef struct wk_libzip {
#define WK_ZIP_FIELD(name) __typeof__(zip_##name) *zip_##name;
    WK_ZIP_FUNCTIONS(WK_ZIP_FIELD)
#undef WK_ZIP_FIELD
} wk_libzip;

// NULL, with the error set, if the library is missing.
const wk_libzip *wk_load_libzip(void);

// Opens an archive whose file `answer` reads or writes. libzip's own files are stdio's, and a forked child that exits
// writes their buffers a second time and moves their places. `error` starts zeroed, and is set if this gives NULL.
zip_t *wk_zip_open(const wk_libzip *library, zip_source_callback answer, void *context, int flags, zip_error_t *error);

// The answer to ZIP_SOURCE_ERROR.
zip_int64_t wk_zip_tell_error(void *data, int code, int system_code);

// The answer to ZIP_SOURCE_STAT.
zip_int64_t wk_zip_tell_size(void *data, zip_uint64_t bytes);

#endif
