// Compiles and runs small kernels for the tests of sim/kernels.
#ifndef WICK_TESTS_SIM_TEST_KERNELS_SUPPORT_H
#define WICK_TESTS_SIM_TEST_KERNELS_SUPPORT_H

#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>

#include "kernels/kernel.h"

#define COUNT(list) ((int)(sizeof(list) / sizeof((list)[0])))
#define VERSION(major, minor) ((major) << 16 | (minor))

// The exit status that ctest counts as a skip.
enum { EXIT_SKIPPED = 77 };

// Metal 3.1 with precise maths, on a GPU that has everything.
extern const sim_compile_options usual;

// If there is none, says that the tests are skipped.
bool has_compiler(void);

// The kernel `test` of a source, which is put after <metal_stdlib> and counts its own lines. It must compile.
const sim_kernel *kernel_of(const char *source, const sim_compile_options *options);

// The same for a body, all on line 1 unless it has newlines. It may use `device uint *out`, `device float *reals`,
// `threadgroup uint *scratch` of 256 bytes, and the uints `id`, `group`, `index`, `lane` and `simdgroup`.
const sim_kernel *body_of(const char *body, const sim_compile_options *options);

// The source or the body does not compile, with `words` in the log.
void expect_refusal(const char *source, const sim_compile_options *options, const char *words);
void expect_body_refusal(const char *body, const sim_compile_options *options, const char *words);

sim_dispatch grid_of(unsigned groups, unsigned threads, void *out, void *reals);

void run(const sim_kernel *kernel, sim_dispatch dispatch);

// The kernel breaks a rule, with `words` in the reason.
void expect_problem(const sim_kernel *kernel, sim_dispatch dispatch, const char *words);

void expect_words(const char *text, const char *words);

#endif
