// Building and checking paths.
#include "hub/paths.h"

#include <stdarg.h>
#include <stdio.h>
#include <string.h>

char *wk_format_text(const char *format, ...) {
    char *text;
    va_list arguments;
    va_start(arguments, format);
    const int length = vasprintf(&text, format, arguments);
    va_end(arguments);

    if (length >= 0) return text;
    wk_fail(WK_NO_MEMORY, "out of memory");
    return NULL;
}

char *wk_parent_folder(const char *path) {
    const char *slash = strrchr(path, '/');
    if (!slash) return wk_format_text(".");
    return wk_format_text("%.*s", slash == path ? 1 : (int)(slash - path), path);
}

bool wk_stays_inside(const char *name) {
    for (const char *letter = name; *letter; letter++)
        if ((unsigned char)*letter < ' ') return false;

    for (const char *part = name;;) {
        const size_t length = strcspn(part, "/");
        if (length <= 2 && strspn(part, ".") == length) return false;
        if (!part[length]) return true;
        part += length + 1;
    }
}
