// Reading the integers of zip archives and pickles.
#ifndef WICK_FORMATS_PYTORCH_BYTES_H
#define WICK_FORMATS_PYTORCH_BYTES_H

#include <stddef.h>
#include <stdint.h>

// `count` is at most 8.
static inline uint64_t wk_little_endian(const void *bytes, size_t count) {
    uint64_t value = 0;
    while (count--) value = value << 8 | ((const uint8_t *)bytes)[count];
    return value;
}

#endif
