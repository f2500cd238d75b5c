// Loading libzip, once for the process.
#include "formats/libzip.h"

#include "formats/library.h"

#define SYMBOL(name) "zip_" #name "\0"

static wk_libzip functions;

// Debian and Ubuntu long numbered the same interface 4.
static wk_library library = {.need = ".npz files and compressed checkpoints need libzip",
                             .files = {WK_LIBRARY_FILE("libzip", 4), WK_LIBRARY_FILE("libzip", 5)},
                             .symbols = WK_ZIP_FUNCTIONS(SYMBOL),
                             .functions = &functions};

const wk_libzip *wk_load_libzip(void) {
    return wk_library_load(&library) == WK_OK ? &functions : NULL;
}
