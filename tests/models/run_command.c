// Runs the wick command, and checks what it printed.
#include "models/run_command.h"

#include <fcntl.h>
#include <spawn.h>
#include <stdio.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#include "hub/scratch.h"

struct command_result result;

void read_text(const char *path, char *text, size_t room) {
    FILE *file = fopen(path, "rb");
    text[file ? fread(text, 1, room - 1, file) : 0] = '\0';
    if (file) fclose(file);
}

pid_t start_wick(const char *errors, const char **words) {
    extern char **environ; // macOS does not declare it

    posix_spawn_file_actions_t files;
    posix_spawn_file_actions_init(&files);
    posix_spawn_file_actions_addopen(&files, STDIN_FILENO, "in", O_RDONLY | O_CREAT | O_NOCTTY, 0600);
    posix_spawn_file_actions_addopen(&files, STDOUT_FILENO, "out", O_WRONLY | O_CREAT | O_TRUNC, 0600);
    posix_spawn_file_actions_addopen(&files, STDERR_FILENO, errors, O_WRONLY | O_CREAT | O_TRUNC | O_NOCTTY, 0600);

    pid_t child;
    assert_int_equal(posix_spawn(&child, words[0], &files, NULL, (char **)words, environ), 0);
    posix_spawn_file_actions_destroy(&files);
    return child;
}

void wait_for_wick(pid_t child) {
    int status;
    assert_int_equal(waitpid(child, &status, 0), child);

    result.status = WIFEXITED(status) ? WEXITSTATUS(status) : -1;
    read_text("out", result.out, sizeof result.out);
    read_text("err", result.err, sizeof result.err);
}

void run_wick(const char *errors, const char **words) {
    wait_for_wick(start_wick(errors, words));
}

void assert_contains(const char *text, const char *words) {
    if (!strstr(text, words)) fail_msg("\"%s\" is not in \"%s\"", words, text);
}

void assert_printed(const char *words) {
    if (result.status != 0) fail_msg("exit status %d: %s", result.status, result.err);
    assert_contains(result.out, words);
}

void assert_output(const char *text) {
    assert_printed("");
    assert_string_equal(result.out, text);
}

void assert_one_line(int status, const char *words) {
    assert_contains(result.err, words);
    assert_int_equal(result.status, status);
    assert_memory_equal(result.err, "wick: ", 6);
    assert_string_equal(strchr(result.err, '\n'), "\n");
    assert_string_equal(result.out, "");
}
