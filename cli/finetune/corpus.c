// The text to train on: reading it, and dealing out its windows.
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

#include "../lines.h"
#include "job.h"

enum { LONGEST_TEXT = 1 << 30 };

// Every line of it ends with LF, whatever the file has. Empty lines at the end are left out.
typedef struct clean_text {
    char *bytes;
    size_t length;
    size_t room;
    int64_t lines;
    bool has_words;
} clean_text;

static wk_status add_line(void *context, line current) {
    clean_text *text = context;
    const size_t empty_lines = (size_t)(current.number - 1 - text->lines);
    const size_t length = text->length + empty_lines + current.length + 1;
    if (length > LONGEST_TEXT) return wk_fail(WK_INVALID, "the text passes the limit of 1 GiB");

    if (length > text->room) {
        char *larger = realloc(text->bytes, 2 * length);
        if (!larger) return wk_fail(WK_NO_MEMORY, "out of memory");
        text->bytes = larger;
        text->room = 2 * length;
    }

    memset(text->bytes + text->length, '\n', empty_lines);
    memcpy(text->bytes + text->length + empty_lines, current.text, current.length);
    text->bytes[length - 1] = '\n';
    text->length = length;
    text->lines = current.number;
    text->has_words |= strspn(current.text, " \t") < current.length;
    return WK_OK;
}

// The tokenizer's own message has only an offset into the whole text.
static wk_status fail_at_bad_line(const clean_text *text, const char *file, const wk_tokenizer *tokenizer) {
    const char *start = text->bytes;
    for (int64_t number = 1; wk_last_status() == WK_INVALID && number <= text->lines; number++) {
        const char *end = memchr(start, '\n', text->length - (size_t)(start - text->bytes));
        wk_encoding *encoding = wk_encode(tokenizer, start, (size_t)(end - start), NULL);
        if (!encoding) return fail_at_line(file, number);

        wk_encoding_free(encoding);
        start = end + 1;
    }
    return wk_last_status();
}

wk_status read_corpus(corpus *text, const char *path, const wk_tokenizer *tokenizer) {
    struct stat facts;
    if (strcmp(path, "-") != 0 && stat(path, &facts) == 0 && facts.st_size > LONGEST_TEXT)
        return wk_fail(WK_INVALID, "%s passes the limit of 1 GiB", path);

    clean_text clean = {0};
    wk_status status = for_each_line(path, add_line, &clean);
    if (status == WK_OK && !clean.has_words) status = wk_fail(WK_INVALID, "%s holds no text", input_name(path));

    if (status == WK_OK) {
        text->encoding = wk_encode(tokenizer, clean.bytes, clean.length, NULL);
        if (!text->encoding) status = fail_at_bad_line(&clean, input_name(path), tokenizer);
    }
    free(clean.bytes);
    return status;
}

wk_status cut_corpus(corpus *text, const char *path, int64_t vocabulary, int64_t context, uint64_t seed) {
    const int64_t count = (int64_t)wk_encoding_length(text->encoding);
    if (count <= context)
        return wk_fail(WK_INVALID,
                       "%s is too short: it has %" PRId64 " token%s, and a context of %" PRId64 " needs %" PRId64
                       "; give more text%s",
                       input_name(path), count, count == 1 ? "" : "s", context, context + 1,
                       count > 1 ? " or a smaller --context" : "");

    const int32_t *ids = wk_encoding_ids(text->encoding);
    for (int64_t i = 0; i < count; i++)
        if (ids[i] >= vocabulary)
            return wk_fail(WK_INVALID, "%s has the token id %" PRId32 ", outside the model's vocabulary of %" PRId64,
                           input_name(path), ids[i], vocabulary);

    text->context = context;
    text->windows = (count - 1 + context - 1) / context;
    text->seed = seed;
    text->epoch = -1;
    text->order = malloc((size_t)text->windows * sizeof *text->order);
    return text->order ? WK_OK : wk_fail(WK_NO_MEMORY, "out of memory");
}

// Sorts random keys, from a stream that only the seed and the epoch decide.
static wk_status shuffle(corpus *text, int64_t epoch) {
    const uint64_t odd_step = UINT64_C(0x9e3779b97f4a7c15);
    const wk_scope scope = wk_scope_begin();
    wk_tensor *generator = wk_generator(wk_device_open("cpu"), text->seed + (uint64_t)(epoch + 1) * odd_step);
    wk_tensor *keys = wk_randint(generator, WK_I64, WK_SHAPE(text->windows), 0, INT64_MAX);
    const wk_status status = wk_read(wk_argsort(keys, 0, false), text->order, wk_dtype_bytes(WK_I64, text->windows));
    wk_scope_end(scope);

    text->epoch = status == WK_OK ? epoch : -1;
    return status;
}

const int32_t *window_at(corpus *text, int64_t place) {
    const int64_t epoch = place / text->windows;
    if (epoch != text->epoch && shuffle(text, epoch) != WK_OK) return NULL;

    // The last window ends with the text, and so may overlap the one before it.
    const int64_t last_start = (int64_t)wk_encoding_length(text->encoding) - 1 - text->context;
    const int64_t start = text->order[place % text->windows] * text->context;
    return wk_encoding_ids(text->encoding) + (start < last_start ? start : last_start);
}

void free_corpus(corpus *text) {
    wk_encoding_free(text->encoding);
    free(text->order);
}
