// Runs tests on the device that $WICK_TEST_DEVICE names, the CPU by default.
//
// A test is a series of cases. A case that fails prints one line, and the test goes on to its other cases before it
// fails, so that a single run on a distant GPU says as much as it can.
//
// For a slow device, WICK_TEST_SAMPLE=N gives it each test's first case and one in N of the others, which
// WICK_TEST_SEED picks. For the rest `device` is the CPU, so every case sees the same data whatever the sample.
#ifndef WICK_TESTS_SUPPORT_HARNESS_H
#define WICK_TESTS_SUPPORT_HARNESS_H

#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>

#include <wick/functional.h>
#include <wick/graph.h>
#include <wick/ops.h>
#include <wick/views.h>

#define COUNT(list) ((int)(sizeof(list) / sizeof((list)[0])))

// The exit status that ctest counts as a skip.
enum { EXIT_SKIPPED = 77 };

extern wk_device *device;
extern wk_device *cpu;

// Opens both devices. Returns 0, or else prints the reason and returns the program's exit status.
int open_devices(void);

typedef struct test_body {
    void (*run)(void);
} test_body;

int begin_test(void **state);
void run_test_body(void **state);
int end_test(void **state);

// An entry of cmocka's list of tests. The body runs inside a scope, with the random numbers freshly seeded.
#define TEST(body) ((struct CMUnitTest){#body, run_test_body, begin_test, end_test, &(test_body){body}})

// Frees the tensors and scratch memory of the case before, and names the next.
void begin_case(const char *format, ...) WK_PRINTF(1);

// Adds to the name of the case.
void describe_case(const char *format, ...) WK_PRINTF(1);

// Names the part of the case that comes next.
void begin_step(const char *format, ...) WK_PRINTF(1);

// Prints a line about the case, and counts it as failed. Too many failures end the test.
void fail_case(const char *format, ...) WK_PRINTF(1);

// Whether the device is Metal's, real or simulated.
bool on_metal(void);

bool on_cuda(void);

// Whether the device has this dtype. If it refuses f64, as Metal does, that is printed as a skip.
bool holds(wk_dtype dtype);

// Whether a case of this many multiply-adds is within $WICK_TEST_MOST_PRODUCTS, which an emulator's runs set. One that
// is not is printed as a skip.
bool affords(int64_t products);

// Zeroed memory that lasts until the case ends.
void *scratch(int64_t count, size_t size);

uint64_t random_bits(void);

// From 0 to `limit` - 1.
int64_t random_below(int64_t limit);

// From -1 to 1.
double random_real(void);

#endif
