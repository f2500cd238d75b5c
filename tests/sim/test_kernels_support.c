// Compiles and runs small kernels for the tests of sim/kernels.
#include "test_kernels_support.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { SOURCE_BYTES = 8192 };

const sim_compile_options usual = {
    .language_version = VERSION(3, 1),
    .simd_shuffles = true,
    .simd_reductions = true,
    .matrices = true,
    .bfloat = true,
};

bool has_compiler(void) {
    if (!sim_compiler()) puts("Skipped: no clang++ was found, and WICK_SIM_CLANG names none");
    return sim_compiler() != NULL;
}

static const sim_module *compile(const char *source, const sim_compile_options *options, char **log) {
    char text[SOURCE_BYTES];
    const int length =
        snprintf(text, sizeof text, "#include <metal_stdlib>\nusing namespace metal;\n#line 1\n%s", source);
    assert_true(length < SOURCE_BYTES);
    return sim_compile(text, options, log);
}

static const char *wrap(const char *body, char source[SOURCE_BYTES]) {
    snprintf(source, SOURCE_BYTES,
             "kernel void test(device uint *out [[buffer(0)]], device float *reals [[buffer(1)]], "
             "threadgroup uint *scratch [[threadgroup(0)]], uint id [[thread_position_in_grid]], "
             "uint group [[threadgroup_position_in_grid]], uint index [[thread_index_in_threadgroup]], "
             "uint lane [[thread_index_in_simdgroup]], uint simdgroup [[simdgroup_index_in_threadgroup]]) { %s }",
             body);
    return source;
}

const sim_kernel *kernel_of(const char *source, const sim_compile_options *options) {
    char *log;
    const sim_module *module = compile(source, options, &log);
    if (!module) fail_msg("%s\n%s", source, log);

    const sim_kernel *kernel = sim_find_kernel(module, "test");
    assert_non_null(kernel);
    return kernel;
}

const sim_kernel *body_of(const char *body, const sim_compile_options *options) {
    char source[SOURCE_BYTES];
    return kernel_of(wrap(body, source), options);
}

void expect_words(const char *text, const char *words) {
    if (!text || !strstr(text, words)) fail_msg("\"%s\" is not in: %s", words, text ? text : "nothing");
}

void expect_refusal(const char *source, const sim_compile_options *options, const char *words) {
    char *log;
    if (compile(source, options, &log)) fail_msg("this compiles: %s", source);
    expect_words(log, words);
    free(log);
}

void expect_body_refusal(const char *body, const sim_compile_options *options, const char *words) {
    char source[SOURCE_BYTES];
    expect_refusal(wrap(body, source), options, words);
}

sim_dispatch grid_of(unsigned groups, unsigned threads, void *out, void *reals) {
    return (sim_dispatch){
        .buffers = {out, reals},
        .threadgroup_bytes = {256},
        .threads = {groups * threads, 1, 1},
        .group_size = {threads, 1, 1},
    };
}

void run(const sim_kernel *kernel, sim_dispatch dispatch) {
    char problem[SIM_PROBLEM_BYTES];
    if (!sim_run(kernel, &dispatch, problem)) fail_msg("%s", problem);
}

void expect_problem(const sim_kernel *kernel, sim_dispatch dispatch, const char *words) {
    char problem[SIM_PROBLEM_BYTES];
    if (sim_run(kernel, &dispatch, problem)) fail_msg("there was no objection about \"%s\"", words);
    expect_words(problem, words);
}
