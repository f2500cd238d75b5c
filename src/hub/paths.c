// Building and checking paths and other short text.
#include "hub/paths.h"

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

wk_status wk_out_of_memory(void) {
    return wk_fail(WK_NO_MEMORY, "out of memory while finding the model's files");
}

void *wk_new(size_t bytes) {
    void *memory = calloc(1, bytes);
    if (!memory) wk_out_of_memory();
    return memory;
}

char *wk_format_text(const char *format, ...) {
    char *text;
    va_list arguments;
    va_start(arguments, format);
    const int length = vasprintf(&text, format, arguments);
    va_end(arguments);

    if (length >= 0) return text;
    wk_out_of_memory();
    return NULL;
}

bool wk_starts_with(const char *text, const char *start) {
    return strncmp(text, start, strlen(start)) == 0;
}

bool wk_ends_with(const char *text, const char *ending) {
    const size_t length = strlen(text);
    return length >= strlen(ending) && strcmp(text + length - strlen(ending), ending) == 0;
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
