// Texts, one a line, from a file or standard input. Lines end with LF, CRLF, CR or the end of the input. Byte-order
// marks and empty lines are skipped.
#ifndef WICK_CLI_LINES_H
#define WICK_CLI_LINES_H

#include <wick/base.h>

typedef struct line {
    const char *text; // with a NUL after it, and none in it
    size_t length;
    const char *file;
    int64_t number; // from 1
} line;

typedef wk_status (*line_handler)(void *context, line current);

// Hands over each line as soon as it has ended. A path of NULL or "-" is standard input. At a terminal, "> " asks for
// each line.
wk_status for_each_line(const char *path, line_handler handle, void *context);

// The same for prompts, where a line of only spaces and tabs is skipped too. Fails if there are none, unless `path` is
// NULL.
wk_status for_each_prompt(const char *path, line_handler handle, void *context);

// All of the input as one text, for free(), with its empty lines, and with LF for each line's end.
wk_status read_whole_text(const char *path, char **text, size_t *length);

// The path as messages give it.
const char *input_name(const char *path);

// Puts the line's place before the last error.
wk_status fail_at_line(const char *file, int64_t number);

#endif
