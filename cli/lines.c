// Reads input a line at a time.
#include "lines.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <poll.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "signals.h"

enum { LONGEST_LINE = 1 << 30, BUFFER_BYTES = 64 << 10 };

static const char mark[] = "\xef\xbb\xbf";

// stdio is not used, since it cannot tell whether the next byte would have to be waited for.
struct line_reader {
    int descriptor;
    bool is_stdin;
    bool is_typed;
    bool ended;
    const char *file;

    char *text; // the line so far
    size_t length;
    size_t room;
    int64_t number;
    bool after_return;

    size_t taken;
    size_t filled;
    char buffer[BUFFER_BYTES];
};

wk_status fail_at_line(const char *file, int64_t number) {
    return wk_fail(wk_last_status(), "%s, line %" PRId64 ": %s", file, number, wk_last_error());
}

static wk_status add_byte(line_reader *input, char byte) {
    if (byte == '\0') return wk_fail(WK_INVALID, "this is not UTF-8 text, for it holds a NUL byte; is it UTF-16?");
    if (input->length == LONGEST_LINE) return wk_fail(WK_INVALID, "the line is longer than 1 GiB");

    if (input->length + 1 >= input->room) {
        const size_t room = 2 * input->room + 256;
        char *larger = realloc(input->text, room);
        if (!larger) return wk_fail(WK_NO_MEMORY, "out of memory");
        input->text = larger;
        input->room = room;
    }

    input->text[input->length++] = byte;
    input->text[input->length] = '\0';
    return WK_OK;
}

static bool is_stdin(const char *path) {
    return !path || strcmp(path, "-") == 0;
}

const char *input_name(const char *path) {
    return is_stdin(path) ? "standard input" : path;
}

line_reader *open_lines(const char *path) {
    line_reader *input = calloc(1, sizeof *input);
    if (!input) {
        wk_fail(WK_NO_MEMORY, "out of memory");
        return NULL;
    }

    input->is_stdin = is_stdin(path);
    input->descriptor = input->is_stdin ? STDIN_FILENO : open(path, O_RDONLY | O_CLOEXEC);
    if (input->descriptor < 0) {
        wk_fail(WK_IO, "cannot open %s: %s", path, strerror(errno));
        free(input);
        return NULL;
    }

    input->is_typed = isatty(input->descriptor);
    if (input->is_typed) fputs("Reading each line that you type, until Ctrl-D.\n", stderr);
    input->file = input_name(path);
    input->number = 1;
    return input;
}

void close_lines(line_reader *input) {
    if (!input) return;

    if (!input->is_stdin) close(input->descriptor);
    free(input->text);
    free(input);
}

// A signal ends the wait in poll, while read would start again.
static wk_status wait_for_input(const line_reader *input) {
    struct pollfd wanted = {.fd = input->descriptor, .events = POLLIN};
    while (!is_interrupted() && poll(&wanted, 1, -1) < 0 && errno == EINTR) continue;
    if (check_interrupt() == WK_OK) return WK_OK;
    if (!input->is_typed) return fail_at_line(input->file, input->number);

    fputc('\n', stderr);
    return WK_CANCELLED;
}

static wk_status refill(line_reader *input) {
    if (wait_for_input(input) != WK_OK) return WK_CANCELLED;

    ssize_t count = read(input->descriptor, input->buffer, BUFFER_BYTES);
    while (count < 0 && errno == EINTR) count = read(input->descriptor, input->buffer, BUFFER_BYTES);
    if (count < 0) return wk_fail(WK_IO, "cannot read %s: %s", input->file, strerror(errno));

    input->taken = 0;
    input->filled = (size_t)count;
    input->ended = count == 0;
    return WK_OK;
}

// Adds the buffer's bytes to the text, up to the next line's end if there is one, which is taken but not added.
static wk_status take_bytes(line_reader *input, bool *ends_line) {
    *ends_line = false;
    while (input->taken < input->filled && !*ends_line) {
        const char byte = input->buffer[input->taken++];
        const bool is_second_half = byte == '\n' && input->after_return;
        input->after_return = byte == '\r';
        if (is_second_half) continue;

        *ends_line = byte == '\n' || byte == '\r';
        if (!*ends_line && add_byte(input, byte) != WK_OK) return fail_at_line(input->file, input->number);
    }
    return WK_OK;
}

// Files that were joined have a mark where each began.
static line end_line(line_reader *input) {
    const size_t start = input->length && strncmp(input->text, mark, strlen(mark)) == 0 ? strlen(mark) : 0;
    const line ended = {input->length ? input->text + start : "", input->length - start, input->file, input->number++};
    input->length = 0;
    return ended;
}

line_outcome next_line(line_reader *input, bool may_wait, line *out) {
    while (!input->ended) {
        if (input->taken == input->filled) {
            if (!may_wait && poll(&(struct pollfd){.fd = input->descriptor, .events = POLLIN}, 1, 0) == 0)
                return LINE_NOT_YET;

            if (input->is_typed && may_wait && !input->length) fputs("> ", stderr);
            if (refill(input) != WK_OK) return LINES_FAILED;
            if (input->is_typed && input->ended) fputc('\n', stderr);
        }

        bool ends_line;
        if (take_bytes(input, &ends_line) != WK_OK) return LINES_FAILED;
        if (!ends_line && !input->ended) continue;

        *out = end_line(input);
        if (out->length) return LINE_READ;
    }
    return LINES_ENDED;
}

bool is_blank(line given) {
    return strspn(given.text, " \t") == given.length;
}

wk_status for_each_line(const char *path, line_handler handle, void *context) {
    line_reader *input = open_lines(path);
    if (!input) return wk_last_status();

    wk_status status = WK_OK;
    line current;
    for (line_outcome outcome; status == WK_OK && (outcome = next_line(input, true, &current)) != LINES_ENDED;) {
        if (outcome != LINE_READ)
            status = wk_last_status();
        else if (handle(context, current) != WK_OK)
            status = fail_at_line(current.file, current.number);
    }

    close_lines(input);
    return status;
}

typedef struct prompt_filter {
    line_handler handle;
    void *context;
    bool found_one;
} prompt_filter;

static wk_status skip_blank(void *context, line current) {
    prompt_filter *filter = context;
    if (is_blank(current)) return WK_OK;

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
    *text = NULL;
    *length = 0;
    line_reader *input = open_lines(path);
    if (!input) return wk_last_status();

    wk_status status = WK_OK;
    while (status == WK_OK && !input->ended) {
        bool ends_line = false;
        status = input->taken == input->filled ? refill(input) : take_bytes(input, &ends_line);
        if (ends_line && add_byte(input, '\n') != WK_OK) status = fail_at_line(input->file, input->number);
        input->number += ends_line;
    }

    if (input->length && strncmp(input->text, mark, strlen(mark)) == 0) {
        input->length -= strlen(mark);
        memmove(input->text, input->text + strlen(mark), input->length + 1);
    }
    *text = input->text;
    *length = input->length;
    input->text = NULL;
    close_lines(input);
    return status;
}
