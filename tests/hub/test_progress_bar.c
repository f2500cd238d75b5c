// What a download by the wick command shows on a terminal.
#include <fcntl.h>
#include <spawn.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#include "hub/mock_hub.h"

#define ERASE_LINE "\r\033[K"

static char screen[1 << 16];

// Runs `wick inspect` with a new pseudo-terminal as its standard error. The mock's weights are noise, so it fails.
static void inspect_on_a_terminal(void) {
    extern char **environ; // macOS does not declare it

    const int terminal = posix_openpt(O_RDWR | O_NOCTTY);
    assert_true(terminal >= 0 && grantpt(terminal) == 0 && unlockpt(terminal) == 0);
    const int far_end = open(ptsname(terminal), O_RDWR | O_NOCTTY);
    assert_true(far_end >= 0);

    posix_spawn_file_actions_t files;
    posix_spawn_file_actions_init(&files);
    posix_spawn_file_actions_adddup2(&files, far_end, STDERR_FILENO);

    pid_t child;
    char *words[] = {WICK_COMMAND, "inspect", MODEL, NULL};
    assert_int_equal(posix_spawn(&child, words[0], &files, NULL, words, environ), 0);
    posix_spawn_file_actions_destroy(&files);
    close(far_end);

    size_t length = 0;
    for (ssize_t count; (count = read(terminal, screen + length, sizeof screen - 1 - length)) > 0;)
        length += (size_t)count;
    screen[length] = '\0';
    close(terminal);

    int status;
    assert_int_equal(waitpid(child, &status, 0), child);
    assert_true(WIFEXITED(status));
    assert_int_equal(WEXITSTATUS(status), 1);
}

static void assert_shown(const char *words) {
    if (!strstr(screen, words)) fail_msg("\"%s\" is not in \"%s\"", words, screen);
}

static void the_bar_resumes_and_makes_way_for_messages(void **state) {
    (void)state;
    mock.ceiling = WEIGHTS_BYTES / 2;
    inspect_on_a_terminal();
    assert_shown("\r" WEIGHTS " [....................] 0 B / 585.9 KiB");
    assert_shown(ERASE_LINE "wick: ");
    assert_shown("cut off");

    mock.ceiling = WEIGHTS_BYTES;
    inspect_on_a_terminal();
    assert_shown("\r" WEIGHTS " [##########..........] 293.0 KiB / 585.9 KiB");
    assert_shown(ERASE_LINE "wick: ");
    assert_null(strstr(screen, "] 0 B"));

    inspect_on_a_terminal();
    assert_memory_equal(screen, "wick: ", 6);
}

int main(void) {
    const struct CMUnitTest tests[] = {MOCK_TEST(the_bar_resumes_and_makes_way_for_messages)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
