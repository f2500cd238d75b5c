// Running a call under caps, and writing the large files that it is given.
#include "limits/capped.h"

#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

// Sanitizers multiply both time and memory.
#ifdef SANITIZED
enum { SECONDS = 20, SPARE_MIB = 2048 };
#else
enum { SECONDS = 1, SPARE_MIB = 320 };
#endif

void skip_if_sanitized(void) {
#ifdef SANITIZED
    print_message("Skipped: under sanitizers, tests/formats and tests/text try these limits without the caps\n");
    skip();
#endif
}

static void set_caps(void) {
    char sizes[256] = "";
    read_bytes("/proc/self/statm", sizes, sizeof sizes);
    const rlim_t bytes = strtoul(sizes, NULL, 10) * (rlim_t)getpagesize() + ((rlim_t)SPARE_MIB << 20);
    if (setrlimit(RLIMIT_AS, &(struct rlimit){bytes, bytes}) != 0) _exit(1);
    if (setrlimit(RLIMIT_CPU, &(struct rlimit){SECONDS, SECONDS}) != 0) _exit(1);
}

void assert_refused_cheaply(attempt run, const char *path, wk_status status, const char *words) {
    struct {
        wk_status status;
        char message[1024];
    } outcome = {0};
    int ends[2];
    assert_int_equal(pipe(ends), 0);

    const pid_t child = fork();
    if (child == 0) {
        set_caps();
        if (!run(path)) outcome.status = wk_last_status();
        snprintf(outcome.message, sizeof outcome.message, "%s", outcome.status ? wk_last_error() : "it was taken");
        _exit(write(ends[1], &outcome, sizeof outcome) != sizeof outcome);
    }

    int ending = 0;
    close(ends[1]);
    const bool answered = read(ends[0], &outcome, sizeof outcome) == sizeof outcome;
    close(ends[0]);
    assert_int_equal(waitpid(child, &ending, 0), child);
    if (WIFSIGNALED(ending) && WTERMSIG(ending) == SIGKILL)
        fail_msg("no refusal with \"%s\" within %d s of CPU time", words, SECONDS);
    if (!answered) fail_msg("no refusal with \"%s\": the process ended with %#x", words, (unsigned)ending);

    wk_fail(outcome.status, "%s", outcome.message);
    assert_error(status, words);
}

FILE *start_file(const char *path, const char *bytes, size_t count) {
    FILE *file = fopen(path, "wb");
    assert_non_null(file);
    add_repeated(file, bytes, count, 1);
    return file;
}

void add_repeated(FILE *file, const char *bytes, size_t count, size_t times) {
    char block[1 << 14];
    const size_t fitting = count && count <= sizeof block && times > 1 ? sizeof block / count : 0;
    for (size_t i = 0; i < fitting && i < times; i++) memcpy(block + i * count, bytes, count);

    for (; fitting && times >= fitting; times -= fitting) fwrite(block, count, fitting, file);
    for (; times > 0; times--) fwrite(bytes, 1, count, file);
    assert_false(ferror(file));
}

void add_integer(FILE *file, uint64_t value, size_t bytes) {
    add_repeated(file, (const char *)&value, bytes, 1);
}

void write_repeating(const char *path, const char *start, const char *middle, size_t times, const char *end) {
    FILE *file = start_file(path, start, strlen(start));
    add_repeated(file, middle, strlen(middle), times);
    fputs(end, file);
    assert_int_equal(fclose(file), 0);
}

void write_long(const char *path, const char *start, size_t count, int64_t size) {
    write_bytes(path, start, count);
    assert_int_equal(truncate(path, size), 0);
}
