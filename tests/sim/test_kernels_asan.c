// Kernels under AddressSanitizer, which `make sanitize` gives this program.
#include "test_kernels_support.h"

#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/wait.h>
#include <unistd.h>

static bool has_sanitizer(void) {
    setenv("WICK_SIM_ASAN", "1", true);
    return dlsym(RTLD_DEFAULT, "__asan_init") != NULL;
}

static void skip_without_sanitizer(void) {
    if (has_sanitizer()) return;
    puts("Skipped: this program was built without -fsanitize=address");
    skip();
}

// A fault ends the process, so the kernel runs in another, with 64 threads and a buffer of 64 words.
static void expect_fault(const char *body, const char *kind) {
    const sim_kernel *kernel = body_of(body, &usual);
    int ends[2];
    assert_int_equal(pipe(ends), 0);

    const pid_t child = fork();
    if (child == 0) {
        char problem[SIM_PROBLEM_BYTES];
        const sim_dispatch dispatch = grid_of(1, 64, calloc(64, sizeof(uint32_t)), NULL);
        dup2(ends[1], STDERR_FILENO);
        sim_run(kernel, &dispatch, problem);
        _exit(0);
    }
    close(ends[1]);

    static char report[1 << 16];
    size_t length = 0;
    for (ssize_t got = 1; got > 0; length += got > 0 ? (size_t)got : 0)
        got = read(ends[0], report + length, sizeof report - 1 - length);
    report[length] = '\0';
    close(ends[0]);

    int status = 0;
    waitpid(child, &status, 0);
    assert_int_not_equal(status, 0);
    expect_words(report, kind);
    expect_words(report, "program_source:2");
}

static void faults_name_their_line(void **state) {
    (void)state;
    skip_without_sanitizer();
    expect_fault("simd_sum(id);\nout[id + 1] = 1;", "heap-buffer-overflow");
    expect_fault("\nout[id] = scratch[id + 1];", "use-after-poison");
    expect_fault("threadgroup uint tile[63];\nout[id] = tile[id];", "use-after-poison");
    expect_fault("uint own[63]; for (uint i = 0; i < 63; i++) own[i] = out[i];\nout[id] = own[id];", "stack-buffer");
    expect_fault("simdgroup_float8x8 m(1.0f);\nsimdgroup_store(m, (device float *)out + 1);", "heap-buffer-overflow");
}

static void a_misaligned_pointer_is_reported(void **state) {
    (void)state;
    skip_without_sanitizer();
    _Alignas(16) uint32_t out[8];
    expect_problem(body_of("\n((device ulong *)(out + 1))[id] = 1;", &usual), grid_of(1, 1, out, NULL),
                   "program_source:2: a pointer is not aligned");
}

static void sound_kernels_pass_even_after_one_was_stopped(void **state) {
    (void)state;
    skip_without_sanitizer();
    static uint32_t out[100 * 64];
    const sim_kernel *stopped = body_of("uint own[9]; for (uint i = 0; i < 9; i++) own[i] = out[i];"
                                        "if (lane) threadgroup_barrier(mem_flags::mem_none); out[id] = own[id % 9];",
                                        &usual);
    expect_problem(stopped, grid_of(100, 64, out, NULL), "only some threads");

    const sim_kernel *kernel = body_of("uint own[200]; for (uint i = 0; i < 200; i++) own[i] = i;"
                                       "scratch[index] = simd_sum(own[index]);"
                                       "threadgroup_barrier(mem_flags::mem_threadgroup);"
                                       "out[id] = scratch[0] + scratch[63];",
                                       &usual);
    run(kernel, grid_of(100, 64, out, NULL));
    for (int i = 0; i < COUNT(out); i++) assert_int_equal(out[i], 63 * 64 / 2);
}

static void a_program_without_the_sanitizer_is_told_so(void **state) {
    (void)state;
    if (has_sanitizer()) {
        puts("Skipped: this program was built with -fsanitize=address");
        skip();
    }
    expect_body_refusal("", &usual, "WICK_SIM_ASAN needs a program built with -fsanitize=address");
}

int main(void) {
    if (!has_compiler()) return EXIT_SKIPPED;

    const struct CMUnitTest tests[] = {
        cmocka_unit_test(faults_name_their_line),
        cmocka_unit_test(a_misaligned_pointer_is_reported),
        cmocka_unit_test(sound_kernels_pass_even_after_one_was_stopped),
        cmocka_unit_test(a_program_without_the_sanitizer_is_told_so),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
