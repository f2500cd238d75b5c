// A stream that gathers text in memory, and gives all of it or none. Both libraries include this.
#ifndef WICK_CORE_MEMORY_STREAM_H
#define WICK_CORE_MEMORY_STREAM_H

#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

// Starts zeroed, and stays in its place while it is open.
typedef struct wk_memory_stream {
    FILE *file;
    char *text;
    size_t length;
    size_t capacity;
    bool failed;
} wk_memory_stream;

static inline ssize_t wk_memory_stream_take(void *context, const char *data, size_t bytes) {
    wk_memory_stream *stream = context;
    if (stream->capacity - stream->length <= bytes) {
        const size_t capacity = 2 * stream->length + bytes + 1;
        char *text = realloc(stream->text, capacity);
        stream->failed |= !text;
        if (!text) return 0;

        stream->text = text;
        stream->capacity = capacity;
    }

    memcpy(stream->text + stream->length, data, bytes);
    stream->length += bytes;
    stream->text[stream->length] = '\0';
    return (ssize_t)bytes;
}

// NULL for lack of memory. When glibc's open_memstream cannot grow, it drops the text and shows no error.
static inline FILE *wk_memory_stream_open(wk_memory_stream *stream) {
#ifdef __GLIBC__
    stream->file = fopencookie(stream, "w", (cookie_io_functions_t){.write = wk_memory_stream_take});
#else
    stream->file = open_memstream(&stream->text, &stream->length);
#endif
    return stream->file;
}

// The `length` bytes that were written, with a NUL after them, for free(). NULL for lack of memory, now or earlier; no
// error is set.
static inline char *wk_memory_stream_close(wk_memory_stream *stream) {
    if (!stream->file) return NULL;

    const bool whole = !ferror(stream->file);
    if (fclose(stream->file) == 0 && whole && !stream->failed) return stream->text ? stream->text : strdup("");
    free(stream->text);
    return NULL;
}

#endif
