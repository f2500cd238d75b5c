// What the commands print: results on standard output, and download progress on standard error.
#ifndef WICK_CLI_OUTPUT_H
#define WICK_CLI_OUTPUT_H

#include <json-c/json.h>

#include <wick/base.h>

// Keeps a file that is opened later from taking the place of a closed stream, and getting what is printed there.
void reserve_standard_streams(void);

// Fails if anything printed so far could not be written.
wk_status flush_output(void);

// Prints the object on one line, and frees it.
wk_status print_json(json_object *object);

void add_json_text(json_object *object, const char *key, const char *text);
void add_json_integer(json_object *object, const char *key, int64_t value);
void add_json_ids(json_object *object, const char *key, const int32_t *ids, size_t count);

// To six digits, or null if it is not finite.
void add_json_number(json_object *object, const char *key, double value);

typedef struct size_text {
    char text[24];
} size_text;

// Such as "256.6 MiB".
size_text describe_size(double bytes);

// A wk_progress_callback. On a terminal it draws a bar; elsewhere it prints one line for each large file that arrives.
// Ctrl-C makes it cancel.
bool show_progress(void *context, const char *file, int64_t done, int64_t total);

// On a terminal, shows a short line in place of the last one.
void show_status(const char *text);

// Wipes an unfinished bar, or that line.
void clear_progress(void);

#endif
