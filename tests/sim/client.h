// A small client of the simulator, whose tests break its rules on purpose.
#ifndef WICK_TESTS_SIM_CLIENT_H
#define WICK_TESTS_SIM_CLIENT_H

#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>

#include "sim/apple.h"

// An object or any other argument that travels in one register.
typedef uintptr_t id;

typedef struct message {
    const char *selector;
    id arguments[6]; // five at most, and the zero that SEND adds
} message;

id send_message(id receiver, message sent);
void *send_for_pointer(id receiver, const char *selector);
double send_for_double(id receiver, const char *selector);

// SEND(receiver, selector, argument...)
#define SEND(receiver, ...) SEND_PADDED(receiver, __VA_ARGS__, 0)
#define SEND_PADDED(receiver, selector, ...) send_message(receiver, (message){selector, {__VA_ARGS__}})

// Every test runs inside a pool, with these, and fails if it leaks or meets an objection that it did not expect.
extern id device;
extern id queue;

int begin_test(void **state);
int end_test(void **state);
void run_body(void **state);

typedef struct test_body {
    void (*run)(void);
} test_body;

#define TEST(body) ((struct CMUnitTest){#body, run_body, begin_test, end_test, &(test_body){body}})

// The program's exit status, which is that of a skip if a test needed clang and there was none.
int finish(int failures);

// Checks that the simulator has objected exactly once since the last check, in a line that holds `text`.
#define expect_objection(text) check_objection(text, __FILE__, __LINE__)
void check_objection(const char *text, const char *file, int line);

// Changes a setting until the test ends.
void set(const char *name, const char *value);

// Replaces the device and the queue, and releases all that the test has made.
void use_family(const char *family);

// Releases the object when the test ends.
id owned(id object);

id string(const char *text);
const char *text_of(id string);
bool is_yes(id result);

// These last until the test ends. Those that compile skip the test if there is no clang.
id buffer_of(uint64_t length, uint64_t options);
id library_of(const char *source, id options, id *error);
id function_of(id library, const char *name);
id pipeline_of(const char *source, const char *name);

// For version 3.1 of the language, with precise maths.
id precise_options(void);

void need_compiler(void);

// An open serial encoder of a new command buffer, with `pipeline` set unless it is nil.
id encoder_for(id pipeline, id *command_buffer);

void bind_buffer(id encoder, id buffer, uint64_t offset, uint64_t index);
void dispatch_groups(id encoder, mtl_size groups, mtl_size group);
void dispatch_threads(id encoder, mtl_size threads, mtl_size group);
void dispatch_one(id encoder);
void fill(id encoder, id buffer, ns_range range, uint8_t value);

// An uncommitted command buffer that sets the first four bytes of `buffer` to `value`.
id filling(id buffer, uint8_t value);

// Commits, waits, and gives the status.
id run(id command_buffer);

uint32_t *words_of(id buffer);

#endif
