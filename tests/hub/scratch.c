// Temporary folders and the files in them.
#include "hub/scratch.h"

#include <ftw.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

static char folder[1024];

int enter_scratch(void **state) {
    (void)state;
    const char *parent = getenv("TMPDIR");
    snprintf(folder, sizeof folder, "%s/wick-test-XXXXXX", parent ? parent : "/tmp");
    return mkdtemp(folder) ? chdir(folder) : -1;
}

static int remove_entry(const char *path, const struct stat *facts, int kind, struct FTW *place) {
    (void)facts, (void)kind, (void)place;
    return remove(path);
}

int leave_scratch(void **state) {
    (void)state;
    return chdir("/") == 0 ? nftw(folder, remove_entry, 16, FTW_DEPTH | FTW_PHYS) : -1;
}

void make_parents(const char *path) {
    for (const char *slash = strchr(path, '/'); slash; slash = strchr(slash + 1, '/')) {
        char parent[1024];
        snprintf(parent, sizeof parent, "%.*s", (int)(slash - path), path);
        mkdir(parent, 0777);
    }
}

void write_bytes(const char *path, const void *bytes, size_t count) {
    make_parents(path);
    FILE *file = fopen(path, "wb");
    assert_non_null(file);
    assert_int_equal(fwrite(bytes, 1, count, file), count);
    assert_int_equal(fclose(file), 0);
}

void write_text(const char *path, const char *text) {
    write_bytes(path, text, strlen(text));
}

size_t read_bytes(const char *path, void *out, size_t room) {
    FILE *file = fopen(path, "rb");
    assert_non_null(file);
    const size_t count = fread(out, 1, room, file);
    fclose(file);
    assert_in_range(count, 1, room - 1);
    return count;
}

void assert_file_holds(const char *path, const void *bytes, size_t count) {
    FILE *file = fopen(path, "rb");
    char *found = malloc(count + 1);
    assert_non_null(file);
    assert_non_null(found);
    assert_int_equal(fread(found, 1, count + 1, file), count);
    assert_true(memcmp(found, bytes, count) == 0);

    free(found);
    fclose(file);
}

void assert_file_text(const char *path, const char *text) {
    assert_file_holds(path, text, strlen(text));
}

int64_t file_size(const char *path) {
    struct stat facts;
    return stat(path, &facts) == 0 ? facts.st_size : -1;
}

void assert_error(wk_status status, const char *words) {
    if (wk_last_status() != status || !strstr(wk_last_error(), words))
        fail_msg("wanted status %d and \"%s\"; got %d and \"%s\"", status, words, wk_last_status(), wk_last_error());
}
