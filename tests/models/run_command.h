// Running the wick command in a test's scratch folder.
#ifndef WICK_TESTS_MODELS_RUN_COMMAND_H
#define WICK_TESTS_MODELS_RUN_COMMAND_H

#include <sys/types.h>

#define WICK_WITH_ERRORS_TO(path, ...) run_wick(path, (const char *[]){WICK_COMMAND, __VA_ARGS__, NULL})
#define WICK(...) WICK_WITH_ERRORS_TO("err", __VA_ARGS__)
#define ON_TINY "--device", test_device_name(), "-m", TINY

// Of the last run. The status is -1 after a signal.
extern struct command_result {
    int status;
    char out[65536];
    char err[4096];
} result;

// Standard input is the file "in", and standard output "out".
pid_t start_wick(const char *errors, const char **words);
void wait_for_wick(pid_t child);
void run_wick(const char *errors, const char **words);

// Gives "" for a missing file.
void read_text(const char *path, char *text, size_t room);

void assert_contains(const char *text, const char *words);

// The run succeeded, and its output contains these words, or is this text.
void assert_printed(const char *words);
void assert_output(const char *text);

// It ended with this status, no output, and one line of error that contains these words.
void assert_one_line(int status, const char *words);

#endif
