// The cache of compiled kernels: damage, a folder that cannot be made, and processes that write at once.
#include <glob.h>
#include <limits.h>
#include <setjmp.h>
#include <stdarg.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#include <cmocka.h>

#include "gpu/disk_cache.h"

enum { DATA_BYTES = 50000, WRITERS = 4, ROUNDS = 100 };

static char folder[sizeof "/tmp/wick-cache-XXXXXX"];
static char data[DATA_BYTES];

static glob_t list_entries(void) {
    char pattern[PATH_MAX];
    snprintf(pattern, sizeof pattern, "%s/kernels/*", folder);
    glob_t found = {0};
    glob(pattern, 0, NULL, &found);
    return found;
}

static int begin(void **state) {
    (void)state;
    for (int i = 0; i < DATA_BYTES; i++) data[i] = (char)(i * 7 % 251);
    snprintf(folder, sizeof folder, "/tmp/wick-cache-XXXXXX");
    return !mkdtemp(folder) || setenv("WICK_CACHE", folder, 1);
}

static int end(void **state) {
    (void)state;
    glob_t found = list_entries();
    for (size_t i = 0; i < found.gl_pathc; i++) unlink(found.gl_pathv[i]);
    globfree(&found);

    char kernels[PATH_MAX];
    snprintf(kernels, sizeof kernels, "%s/kernels", folder);
    rmdir(kernels);
    return rmdir(folder);
}

static bool holds_data(const char *key) {
    char *loaded = wk_disk_cache_load(key);
    const bool same = loaded && memcmp(loaded, data, DATA_BYTES) == 0;
    free(loaded);
    return same;
}

static void an_entry_comes_back_under_its_own_key(void **state) {
    (void)state;
    assert_null(wk_disk_cache_load("first"));
    wk_disk_cache_store("first", data, DATA_BYTES);
    assert_true(holds_data("first"));
    assert_null(wk_disk_cache_load("second"));
}

static void a_damaged_entry_is_a_miss_and_is_replaced(void **state) {
    (void)state;
    const long places[] = {0, 8, 15, 16, 25, 40, DATA_BYTES};
    for (size_t i = 0; i < 2 * (sizeof places / sizeof *places); i++) {
        wk_disk_cache_store("first", data, DATA_BYTES);
        assert_true(holds_data("first"));

        glob_t found = list_entries();
        assert_int_equal(found.gl_pathc, 1);
        FILE *file = fopen(found.gl_pathv[0], "r+b");
        assert_non_null(file);
        if (i % 2 == 0) {
            assert_int_equal(ftruncate(fileno(file), places[i / 2]), 0);
        } else {
            fseek(file, places[i / 2], SEEK_SET);
            const int byte = fgetc(file);
            fseek(file, places[i / 2], SEEK_SET);
            fputc(byte ^ 0x40, file);
        }
        fclose(file);
        globfree(&found);
        assert_null(wk_disk_cache_load("first"));
    }
}

static void a_folder_that_cannot_be_made_only_loses_the_entry(void **state) {
    (void)state;
    wk_disk_cache_store("plain file", data, DATA_BYTES);
    glob_t found = list_entries();
    assert_int_equal(found.gl_pathc, 1);
    setenv("WICK_CACHE", found.gl_pathv[0], 1);
    globfree(&found);

    wk_disk_cache_store("first", data, DATA_BYTES);
    assert_null(wk_disk_cache_load("first"));
}

static void writers_never_hide_an_entry_from_each_other(void **state) {
    (void)state;
    for (int writer = 0; writer < WRITERS; writer++) {
        if (fork() != 0) continue;

        bool whole = true;
        for (int round = 0; whole && round < ROUNDS; round++) {
            wk_disk_cache_store("shared", data, DATA_BYTES);
            whole = holds_data("shared");
        }
        _exit(!whole);
    }

    for (int writer = 0; writer < WRITERS; writer++) {
        int status = -1;
        wait(&status);
        assert_int_equal(status, 0);
    }
    glob_t found = list_entries();
    assert_int_equal(found.gl_pathc, 1);
    globfree(&found);
}

#define TEST(body) cmocka_unit_test_setup_teardown(body, begin, end)

int main(void) {
    const struct CMUnitTest tests[] = {
        TEST(an_entry_comes_back_under_its_own_key),
        TEST(a_damaged_entry_is_a_miss_and_is_replaced),
        TEST(a_folder_that_cannot_be_made_only_loses_the_entry),
        TEST(writers_never_hide_an_entry_from_each_other),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
