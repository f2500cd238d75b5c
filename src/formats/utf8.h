// Checking and stepping through UTF-8.
#ifndef WICK_FORMATS_UTF8_H
#define WICK_FORMATS_UTF8_H

#include <stdbool.h>
#include <string.h>

#include <utf8proc.h>

// The length of the longest prefix of `text` that is valid UTF-8.
static inline size_t wk_utf8_valid_length(const char *text, size_t length) {
    const utf8proc_uint8_t *bytes = (const utf8proc_uint8_t *)text;
    size_t at = 0;
    while (at < length) {
        utf8proc_int32_t code;
        const utf8proc_ssize_t width =
            bytes[at] < 0x80 ? 1 : utf8proc_iterate(bytes + at, (utf8proc_ssize_t)(length - at), &code);
        if (width < 0) break;
        at += (size_t)width;
    }
    return at;
}

// The length of the byte-order mark that `text` starts with: 3 or 0.
static inline size_t wk_utf8_mark_length(const char *text, size_t length) {
    return length >= 3 && memcmp(text, "\xEF\xBB\xBF", 3) == 0 ? 3 : 0;
}

static inline bool wk_utf8_is_continuation(char byte) {
    return ((unsigned char)byte & 0xC0) == 0x80;
}

// The length of the character that starts with `lead`.
static inline size_t wk_utf8_width(char lead) {
    const unsigned char byte = (unsigned char)lead;
    return byte < 0xC0 ? 1 : byte < 0xE0 ? 2 : byte < 0xF0 ? 3 : 4;
}

// The number of characters in valid text.
static inline size_t wk_utf8_count(const char *text, size_t length) {
    size_t count = 0;
    for (size_t i = 0; i < length; i++) count += !wk_utf8_is_continuation(text[i]);
    return count;
}

// The character at the start of valid text.
static inline int32_t wk_utf8_code(const char *text) {
    utf8proc_int32_t code;
    utf8proc_iterate((const utf8proc_uint8_t *)text, (utf8proc_ssize_t)wk_utf8_width(*text), &code);
    return code;
}

// The offset of the character that ends at `end`, which is above zero, in valid text.
static inline size_t wk_utf8_previous(const char *text, size_t end) {
    size_t start = end - 1;
    while (start > 0 && wk_utf8_is_continuation(text[start])) start--;
    return start;
}

#endif
