// A temporary folder for each test, and checks that the file and hub tests share.
#ifndef WICK_TESTS_HUB_SCRATCH_H
#define WICK_TESTS_HUB_SCRATCH_H

#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>

#include <wick/base.h>

// cmocka fixtures that make a new folder the working directory, and remove it.
int enter_scratch(void **state);
int leave_scratch(void **state);
#define SCRATCH_TEST(test) cmocka_unit_test_setup_teardown(test, enter_scratch, leave_scratch)

// These make the folders above `path`.
void make_parents(const char *path);
void write_bytes(const char *path, const void *bytes, size_t count);
void write_text(const char *path, const char *text);

// The size of a file that is not empty, and is smaller than `room`.
size_t read_bytes(const char *path, void *out, size_t room);

void assert_file_holds(const char *path, const void *bytes, size_t count);
void assert_file_text(const char *path, const char *text);

// -1 if there is no such file.
int64_t file_size(const char *path);

// Checks the last error's status, and that its message contains `words`.
void assert_error(wk_status status, const char *words);

#endif
