// Loading libzip, once for the process, and what its callbacks share.
#include "formats/libzip.h"

#include <string.h>

#include "formats/library.h"

#define SYMBOL(name) "zip_" #name "\0"

static wk_libzip functions;

// Debian and Ubuntu long numbered the same interface 4.
static wk_library libzip = {.need = ".npz files and compressed checkpoints need libzip",
                            .files = {WK_LIBRARY_FILE("libzip", 4), WK_LIBRARY_FILE("libzip", 5)},
                            .symbols = WK_ZIP_FUNCTIONS(SYMBOL),
                            .functions = &functions};

const wk_libzip *wk_load_libzip(void) {
    return wk_library_load(&libzip) == WK_OK ? &functions : NULL;
}

zip_t *wk_zip_open(const wk_libzip *library, zip_source_callback answer, void *context, int flags, zip_error_t *error) {
    zip_source_t *source = library->zip_source_function_create(answer, context, error);
    zip_t *zip = source ? library->zip_open_from_source(source, flags, error) : NULL;
    if (!zip) library->zip_source_free(source);
    return zip;
}

zip_int64_t wk_zip_tell_error(void *data, int code, int system_code) {
    const int codes[] = {code, system_code};
    memcpy(data, codes, sizeof codes);
    return sizeof codes;
}

zip_int64_t wk_zip_tell_size(void *data, zip_uint64_t bytes) {
    zip_stat_t *facts = data;
    facts->size = bytes;
    facts->valid |= ZIP_STAT_SIZE;
    return sizeof *facts;
}
