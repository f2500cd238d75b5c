// A growing run of bytes, which also serves as an array of any plain type.
#ifndef WICK_TEXT_BYTES_H
#define WICK_TEXT_BYTES_H

#include <stdlib.h>
#include <string.h>

#include <wick/base.h>

// Starts zeroed; free(data) ends it. Once an allocation fails, `failed` stays set, so one check can follow many
// appends.
typedef struct wk_bytes {
    char *data;
    size_t length;
    size_t capacity;
    bool failed;
} wk_bytes;

static inline wk_status wk_text_no_memory(void) {
    wk_fail(WK_NO_MEMORY, "out of memory for text");
    return WK_NO_MEMORY;
}

// Returns room for `count` bytes and a NUL after the present ones, or NULL. The length stays as it is.
static inline char *wk_bytes_reserve(wk_bytes *bytes, size_t count) {
    if (bytes->data && bytes->capacity - bytes->length > count) return bytes->data + bytes->length;

    const size_t capacity = 2 * bytes->length + count + 64;
    char *data = realloc(bytes->data, capacity);
    if (!data) {
        bytes->failed = true;
        return NULL;
    }
    bytes->data = data;
    bytes->capacity = capacity;
    return data + bytes->length;
}

static inline void wk_bytes_append(wk_bytes *bytes, const void *data, size_t count) {
    char *room = wk_bytes_reserve(bytes, count);
    if (!room || !count) return;
    memcpy(room, data, count);
    bytes->length += count;
}

static inline wk_status wk_bytes_status(const wk_bytes *bytes) {
    return bytes->failed ? wk_text_no_memory() : WK_OK;
}

// Returns the bytes with a NUL after them, or NULL if any append failed. `length` may be NULL.
static inline char *wk_bytes_text(wk_bytes *bytes, size_t *length) {
    char *end = wk_bytes_reserve(bytes, 0);
    if (wk_bytes_status(bytes) != WK_OK) return NULL;

    *end = '\0';
    if (length) *length = bytes->length;
    return bytes->data;
}

// Text that something else owns.
typedef struct wk_span {
    const char *data;
    size_t length;
} wk_span;

static inline wk_span wk_span_of(const char *text) {
    return (wk_span){text, strlen(text)};
}

static inline wk_span wk_span_of_bytes(const wk_bytes *bytes) {
    return (wk_span){bytes->data ? bytes->data : "", bytes->length};
}

static inline wk_span wk_span_part(wk_span text, size_t start, size_t end) {
    return (wk_span){text.data + start, end - start};
}

static inline bool wk_span_starts_with(wk_span text, wk_span prefix) {
    return text.length >= prefix.length && (!prefix.length || memcmp(text.data, prefix.data, prefix.length) == 0);
}

static inline bool wk_span_equal(wk_span left, wk_span right) {
    return left.length == right.length && wk_span_starts_with(left, right);
}

static inline bool wk_span_is(wk_span text, const char *word) {
    return wk_span_equal(text, wk_span_of(word));
}

// Whether `word` is one of `words`, which single spaces separate.
static inline bool wk_span_is_among(wk_span word, const char *words) {
    for (const char *at = words; word.length && *word.data && (at = strchr(at, *word.data)); at++)
        if ((at == words || at[-1] == ' ') && wk_span_equal(word, (wk_span){at, strcspn(at, " ")})) return true;
    return false;
}

static inline void wk_bytes_append_span(wk_bytes *bytes, wk_span text) {
    wk_bytes_append(bytes, text.data, text.length);
}

#endif
