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

// Whether it has only spaces and tabs.
bool is_blank(line given);

typedef struct line_reader line_reader;

// A path of NULL or "-" is standard input. NULL on failure.
line_reader *open_lines(const char *path);
void close_lines(line_reader *input);

typedef enum line_outcome { LINE_READ, LINE_NOT_YET, LINES_ENDED, LINES_FAILED } line_outcome;

// The line lasts until the next call. LINE_NOT_YET means that it has not all come, and `may_wait` is false. At a
// terminal, "> " asks for a line that is waited for.
line_outcome next_line(line_reader *input, bool may_wait, line *out);

typedef wk_status (*line_handler)(void *context, line current);

// Hands over each line as soon as it has ended.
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
