// Shared libraries that are loaded on first use: linking each would slow every start, for files that few runs meet.
#ifndef WICK_FORMATS_LIBRARY_H
#define WICK_FORMATS_LIBRARY_H

#include <wick/base.h>

#ifdef __APPLE__
#define WK_LIBRARY_FILE(name, version) name "." #version ".dylib"
#else
#define WK_LIBRARY_FILE(name, version) name ".so." #version
#endif

// For a list of functions: a struct's fields, and the `symbols` that fill them.
#define WK_FUNCTION_FIELD(name) __typeof__(name) *name;
#define WK_FUNCTION_SYMBOL(name) #name "\0"

typedef struct wk_library {
    const char *need;     // such as "PNG files need libpng"
    const char *files[3]; // to try in turn; all but the first are optional
    const char *symbols;  // each ends with a NUL, and an empty one ends the list
    void *functions;      // a pointer for each symbol
    bool is_loaded;
} wk_library;

// Fills `functions`, once for the process. WK_UNSUPPORTED if the library is missing. After a failure the next call
// tries again.
wk_status wk_library_load(wk_library *library);

// Some of these libraries report a failed allocation as damage to the file, or not at all. For a caller that cleared
// errno before its call, this tells whether there was one, and if so sets the error.
bool wk_library_ran_out(const char *name);

#endif
