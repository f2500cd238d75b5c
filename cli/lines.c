// Reads input a line at a time.
#include "lines.h"

#include <errno.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum { LONGEST_LINE = 1 << 30 };

typedef struct reader {
    FILE *stream;
    const char *file;
    char *text;
    size_t length;
    size_t room;
    int64_t number;
    bool after_return;
    bool ended;
} reader;

wk_status fail_at_line(const char *file, int64_t number) {
    return wk_fail(wk_last_status(), "%s, line %" PRId64 ": %s", file, number, wk_last_error());
}

static wk_status add_byte(reader *input, int byte) {
    if (byte == '\0') return wk_fail(WK_INVALID, "this is not UTF-8 text, for it holds a NUL byte; is it UTF-16?");
    if (input->length == LONGEST_LINE) return wk_fail(WK_INVALID, "the line is longer than 1 GiB");

    if (input->length + 1 >= input->room) {
        const size_t room = 2 * input->room + 256;
        char *larger = realloc(input->text, room);
        if (!larger) return wk_fail(WK_NO_MEMORY, "out of memory");
        input->text = larger;
        input->room = room;
    }

    input->text[input->length++] = (char)byte;
    input->text[input->length] = '\0';
    return WK_OK;
}

static wk_status read_line(reader *input) {
    input->length = 0;
    input->number++;

    int byte = getc_unlocked(input->stream);
    if (byte == '\n' && input->after_return) byte = getc_unlocked(input->stream);
    for (; byte != '\n' && byte != '\r' && byte != EOF; byte = getc_unlocked(input->stream))
        if (add_byte(input, byte) != WK_OK) return fail_at_line(input->file, input->number);

    input->after_return = byte == '\r';
    input->ended = byte == EOF;
    return ferror(input->stream) ? wk_fail(WK_IO, "cannot read %s: %s", input->file, strerror(errno)) : WK_OK;
}

static bool is_stdin(const char *path) {
    return !path || strcmp(path, "-") == 0;
}

const char *input_name(const char *path) {
    return is_stdin(path) ? "standard input" : path;
}

wk_status for_each_line(const char *path, line_handler handle, void *context) {
    static const char mark[] = "\xef\xbb\xbf";

    reader input = {.stream = is_stdin(path) ? stdin : fopen(path, "rb"), .file = input_name(path)};
    if (!input.stream) return wk_fail(WK_IO, "cannot open %s: %s", path, strerror(errno));

    const bool is_typed = isatty(fileno(input.stream));
    wk_status status = WK_OK;
    while (status == WK_OK && !input.ended) {
        if (is_typed) fputs("> ", stderr);
        status = read_line(&input);
        if (is_typed && input.ended) fputc('\n', stderr);
        if (status != WK_OK || !input.length) continue;

        // Files that were joined have a mark where each began.
        const size_t start = strncmp(input.text, mark, sizeof mark - 1) == 0 ? sizeof mark - 1 : 0;
        const line current = {input.text + start, input.length - start, input.file, input.number};
        if (current.length && handle(context, current) != WK_OK) status = fail_at_line(input.file, input.number);
    }

    free(input.text);
    if (input.stream != stdin) fclose(input.stream);
    return status;
}

typedef struct prompt_filter {
    line_handler handle;
    void *context;
    bool found_one;
} prompt_filter;

static wk_status skip_blank(void *context, line current) {
    prompt_filter *filter = context;
    if (strspn(current.text, " \t") == current.length) return WK_OK;

    filter->found_one = true;
    return filter->handle(filter->context, current);
}

wk_status for_each_prompt(const char *path, line_handler handle, void *context) {
    prompt_filter filter = {.handle = handle, .context = context};
    const wk_status status = for_each_line(path, skip_blank, &filter);
    if (status != WK_OK || filter.found_one || !path) return status;
    return wk_fail(WK_INVALID, "%s holds no prompts", input_name(path));
}

wk_status read_whole_text(const char *path, char **text, size_t *length) {
    static const char mark[] = "\xef\xbb\xbf";

    reader input = {.stream = is_stdin(path) ? stdin : fopen(path, "rb"), .file = input_name(path), .number = 1};
    *text = NULL;
    *length = 0;
    if (!input.stream) return wk_fail(WK_IO, "cannot open %s: %s", path, strerror(errno));

    wk_status status = WK_OK;
    for (int byte; status == WK_OK && (byte = getc_unlocked(input.stream)) != EOF; input.after_return = byte == '\r') {
        if (byte == '\n' && input.after_return) continue;

        const bool ends_line = byte == '\n' || byte == '\r';
        if (add_byte(&input, ends_line ? '\n' : byte) != WK_OK) status = fail_at_line(input.file, input.number);
        input.number += ends_line;
        if (input.length == strlen(mark) && strcmp(input.text, mark) == 0) input.length = 0;
    }

    if (status == WK_OK && ferror(input.stream))
        status = wk_fail(WK_IO, "cannot read %s: %s", input.file, strerror(errno));
    if (input.stream != stdin) fclose(input.stream);
    *text = input.text;
    *length = input.length;
    return status;
}
