// Checking that a refusal is cheap: it must come in a process with a second of CPU time and little memory to spare.
#ifndef WICK_TESTS_LIMITS_CAPPED_H
#define WICK_TESTS_LIMITS_CAPPED_H

#include <stdio.h>

#include <wick/wick.h>

#include "hub/scratch.h"

#define LITERAL(text) text, sizeof(text) - 1

// Says whether Wick took the file.
typedef bool (*attempt)(const char *path);

void assert_refused_cheaply(attempt run, const char *path, wk_status status, const char *words);

// For a test that runs up to its limits, which takes seconds under a sanitizer.
void skip_if_sanitized(void);

// Starts a file, which the others add to, and which is whole after fclose.
FILE *start_file(const char *path, const char *bytes, size_t count);
void add_repeated(FILE *file, const char *bytes, size_t count, size_t times);
void add_integer(FILE *file, uint64_t value, size_t bytes);

// A text file of `start`, `middle` so many times, and `end`.
void write_repeating(const char *path, const char *start, const char *middle, size_t times, const char *end);

// The rest of the file is a hole, which takes no disk.
void write_long(const char *path, const char *start, size_t count, int64_t size);

#endif
