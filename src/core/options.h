// Reading a caller's options struct, which may be older or newer than the library. Both libraries include this.
//
// A struct grows by a field that is aligned to 8 bytes, and then by any others. A smaller one could land in the old
// padding, which callers leave unset, and would not change the size.
#ifndef WICK_CORE_OPTIONS_H
#define WICK_CORE_OPTIONS_H

#include <string.h>

#include <wick/base.h>

// Fills `out`, of `size` bytes, from `given` (which may be NULL), with zeros for the fields that the caller lacks.
static inline wk_status wk_read_options(const char *function, void *out, size_t size, const void *given) {
    enum { LARGEST_OPTIONS = 4096 };

    memset(out, 0, size);
    if (!given) return WK_OK;

    size_t given_size;
    memcpy(&given_size, given, sizeof given_size);
    if (given_size < sizeof given_size || given_size > LARGEST_OPTIONS)
        return wk_fail(WK_INVALID, "%s: the options' size field is %zu; set it to the struct's sizeof", function,
                       given_size);

    for (size_t i = size; i < given_size; i++)
        if (((const unsigned char *)given)[i])
            return wk_fail(WK_UNSUPPORTED, "%s: an option is set that Wick %s lacks", function, wk_version());

    memcpy(out, given, given_size < size ? given_size : size);
    return WK_OK;
}

#endif
