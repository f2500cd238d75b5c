// libzip, loaded on first use: linking it and its cipher library would add a millisecond to every start.
#ifndef WICK_FORMATS_LIBZIP_H
#define WICK_FORMATS_LIBZIP_H

#include <zip.h>

// clang-format off
#define WK_ZIP_FUNCTIONS(X)                                                                                            \
    X(open) X(fdopen) X(close) X(discard) X(strerror) X(error_init_with_code) X(error_strerror) X(error_fini)          \
    X(get_num_entries) X(stat_index) X(fopen_index) X(fread) X(fclose) X(file_strerror) X(source_function)             \
    X(source_free) X(file_add) X(set_file_compression) X(file_set_dostime)
// clang-format on

typedef struct wk_libzip {
#define WK_ZIP_FIELD(name) __typeof__(zip_##name) *zip_##name;
    WK_ZIP_FUNCTIONS(WK_ZIP_FIELD)
#undef WK_ZIP_FIELD
} wk_libzip;

// NULL, with the error set, if the library is missing.
const wk_libzip *wk_load_libzip(void);

#endif
