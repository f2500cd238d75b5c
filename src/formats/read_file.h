// Reading a small file whole.
#ifndef WICK_FORMATS_READ_FILE_H
#define WICK_FORMATS_READ_FILE_H

#include <wick/base.h>

// Reads a regular file of at most `limit` bytes. `*bytes` ends with a NUL that `*length` leaves out; free() it.
// Errors name the path, and a missing file is WK_NOT_FOUND.
wk_status wk_read_file(const char *path, size_t limit, char **bytes, size_t *length);

#endif
