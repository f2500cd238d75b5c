// What the simulator reads from a kernel's signature, and what it refuses to compile.
#include "test_kernels_support.h"

#include <stdlib.h>

static void expect_argument(const sim_argument *got, sim_argument wanted) {
    assert_string_equal(got->name, wanted.name);
    assert_int_equal(got->space, wanted.space);
    assert_int_equal(got->slot, wanted.slot);
    assert_int_equal(got->size, wanted.size);
    assert_int_equal(got->alignment, wanted.alignment);
    assert_int_equal(got->writable, wanted.writable);
}

static void signatures_are_reflected(void **state) {
    (void)state;
    const sim_kernel *kernel =
        kernel_of("struct Padded { long a; char b; };\n"
                  "template <typename T, int N> struct Many { T at[N]; };\n"
                  "enum { FIRST = 3 };\n"
                  "[[max_total_threads_per_threadgroup(2 << 6)]] kernel void test(\n"
                  "    device float3 *out [[buffer(FIRST + 1)]], uint2 id [[thread_position_in_grid]],\n"
                  "    const device Many<half, 3> *in [[ buffer(0) ]], constant Padded &shape,\n"
                  "    threadgroup uint4 *scratch [[threadgroup(4)]], device packed_float3 *last) {\n"
                  "    threadgroup char flag;\n"
                  "    threadgroup float tile[4][5], total;\n"
                  "    threadgroup float *alias = tile[0];\n"
                  "}",
                  &usual);
    assert_string_equal(kernel->name, "test");
    assert_int_equal(kernel->max_threads, 128);
    assert_int_equal(kernel->static_threadgroup_bytes, 96);
    assert_int_equal(kernel->argument_count, 5);
    expect_argument(&kernel->arguments[0], (sim_argument){"out", SIM_DEVICE, 4, 16, 16, true});
    expect_argument(&kernel->arguments[1], (sim_argument){"in", SIM_DEVICE, 0, 6, 2, false});
    expect_argument(&kernel->arguments[2], (sim_argument){"shape", SIM_CONSTANT, 1, 16, 8, false});
    expect_argument(&kernel->arguments[3], (sim_argument){"scratch", SIM_THREADGROUP, 4, 16, 16, true});
    expect_argument(&kernel->arguments[4], (sim_argument){"last", SIM_DEVICE, 2, 12, 4, true});
}

static void kernels_are_found_after_preprocessing(void **state) {
    (void)state;
    char *log;
    const sim_module *module = sim_compile("#define MAKE(name) kernel void name() {}\n"
                                           "MAKE(first) MAKE(second)\n"
                                           "#if __METAL_VERSION__ != 310\n"
                                           "kernel void hidden() {}\n"
                                           "#endif\n"
                                           "// kernel void commented() {}\n"
                                           "void helper() {}\n"
                                           "[[kernel, host_name(\"outer\")]] void inner(void) {}",
                                           &usual, &log);
    assert_non_null(module);
    assert_null(log);

    const char *const present[] = {"first", "second", "outer"};
    const char *const absent[] = {"hidden", "commented", "helper", "inner"};
    for (int i = 0; i < COUNT(present); i++) assert_non_null(sim_find_kernel(module, present[i]));
    for (int i = 0; i < COUNT(absent); i++) assert_null(sim_find_kernel(module, absent[i]));
}

static void errors_name_their_line(void **state) {
    (void)state;
    expect_refusal("\n\nint f() { return missing; }", &usual, "program_source:3:");
    expect_refusal("#line 40 \"gemm.metal\"\n\ndouble x();", &usual, "gemm.metal:41: error: Metal has no 'double'");
    expect_refusal("\nvoid f() { (]; }", &usual, "program_source:2: error: unmatched ']'");
    expect_refusal("void f() {", &usual, "unmatched '{'");
    expect_refusal("#include <cmath>", &usual, "'cmath' file not found");
}

static void bad_signatures_are_refused(void **state) {
    (void)state;
    const char *const cases[][2] = {
        {"kernel int test() { return 0; }", "must return void"},
        {"kernel void test(float *x [[buffer(0)]]) {}", "name device, constant or threadgroup"},
        {"kernel void test(thread float *x [[buffer(0)]]) {}", "name device, constant or threadgroup"},
        {"kernel void test(uint x [[thread_position]]) {}", "known built-in"},
        {"kernel void test(device float *x [[threadgroup(0)]]) {}", "does not suit"},
        {"kernel void test(device float x [[buffer(0)]]) {}", "pointer or a reference"},
        {"kernel void test(device float *x [[buffer(31)]]) {}", "out of range"},
        {"kernel void test(device int *x [[buffer(1)]], constant int &y [[buffer(1)]]) {}", "already taken"},
        {"kernel void test(ulong x [[thread_position_in_grid]]) {}", "ushort or uint"},
        {"kernel void test(uint x [[thread_position_in_grid]], uint2 y [[threads_per_grid]]) {}", "one width"},
        {"kernel void test(uint x [[thread_index_in_simdgroup]], ushort y [[threads_per_simdgroup]]) {}", "one type"},
        {"kernel void test() {} [[host_name(\"test\")]] kernel void other() {}", "two kernels are named"},
        {"void f() { threadgroup float x[4]; }", "must be declared in a kernel"},
        {"template <typename T> kernel void test(device T *x) {}", "no template"},
        {"constant int x [[function_constant(0)]];", "no function constants"},
    };
    for (int i = 0; i < COUNT(cases); i++) expect_refusal(cases[i][0], &usual, cases[i][1]);
}

static void what_metal_lacks_is_refused(void **state) {
    (void)state;
    const char *const cases[][2] = {
        {"long long x;", "no 'long long'"},
        {"goto end; end:;", "no 'goto'"},
        {"int half = 1;", "error"},
        {"int vertex;", "reserved"},
        {"int none[0];", "zero size"},
        {"threadgroup int x = 0;", "no initializer"},
        {"constant uint &x = id; x = 1;", "const"},
        {"erf(1.0f);", "undeclared identifier 'erf'"},
        {"expf(1.0f);", "undeclared identifier 'expf'"},
        {"min(id, 1);", "ambiguous"},
        {"max(half(1), 0.0f);", "ambiguous"},
        {"bfloat x = 1.0f;", "no viable conversion"},
        {"half x = bfloat(1.0f);", "no viable conversion"},
        {"bfloat(1.0f) + half(1);", "ambiguous"},
        {"bfloat x = exp(bfloat(1.0f));", "no viable conversion"},
        {"float2 x = int2(1);", "no viable conversion"},
        {"as_type<ulong>(1.0f);", "equal size"},
        {"simd_shuffle(ulong(id), 0);", "no matching function"},
        {"simd_sum(long(id));", "no matching function"},
        {"simd_max(bfloat(1.0f));", "no matching function"},
        {"simd_shuffle_xor(true, 1);", "no matching function"},
        {"atomic_fetch_max_explicit((device atomic_float *)reals, 1.0f, memory_order_relaxed);", "no matching"},
        {"atomic<short> x;", "no atomic of this type"},
        {"simdgroup_matrix<float, 4, 4> m;", "8 by 8"},
        {"simdgroup_half8x8 m; simdgroup_load(m, reals);", "no matching function"},
    };
    for (int i = 0; i < COUNT(cases); i++) expect_body_refusal(cases[i][0], &usual, cases[i][1]);
}

static void features_need_their_language_version(void **state) {
    (void)state;
    const struct {
        const char *body;
        uint64_t without;
        uint64_t with;
        const char *words;
    } cases[] = {
        {"simdgroup_float8x8 m;", VERSION(2, 2), VERSION(2, 3), "simdgroup_float8x8"},
        {"device atomic_float *x;", VERSION(2, 4), VERSION(3, 0), "atomic_float"},
        {"bfloat x;", VERSION(3, 0), VERSION(3, 1), "bfloat"},
        {"nextafter(1.0f, 2.0f);", VERSION(3, 0), VERSION(3, 1), "nextafter"},
        {"auto f = [](int x) { return x; };", VERSION(3, 1), VERSION(4, 0), "lambdas need Metal 3.2"},
    };
    for (int i = 0; i < COUNT(cases); i++) {
        sim_compile_options options = usual;
        options.language_version = cases[i].without;
        expect_body_refusal(cases[i].body, &options, cases[i].words);
        options.language_version = cases[i].with;
        body_of(cases[i].body, &options);
    }
}

static void features_need_their_gpu_once_used(void **state) {
    (void)state;
    const sim_compile_options old = {.language_version = VERSION(3, 1)};
    const char *const cases[][2] = {
        {"out[0] = simd_shuffle(id, 0);", "no SIMD shuffles"},
        {"out[0] = simd_sum(id);", "no SIMD reductions"},
        {"reals[0] = bfloat(reals[1]);", "no bfloat"},
        {"simdgroup_float8x8 m; simdgroup_load(m, reals);", "no simdgroup_matrix"},
        {"atomic_fetch_add_explicit((device atomic_float *)reals, 1.0f, memory_order_relaxed);", "no float atomics"},
    };
    for (int i = 0; i < COUNT(cases); i++) expect_body_refusal(cases[i][0], &old, cases[i][1]);

    kernel_of("inline float unused(float x) { return simd_sum(float(bfloat(x))); }\n"
              "kernel void test() { threadgroup_barrier(mem_flags::mem_none); }",
              &old);
}

int main(void) {
    if (!has_compiler()) return EXIT_SKIPPED;

    const struct CMUnitTest tests[] = {
        cmocka_unit_test(signatures_are_reflected),
        cmocka_unit_test(kernels_are_found_after_preprocessing),
        cmocka_unit_test(errors_name_their_line),
        cmocka_unit_test(bad_signatures_are_refused),
        cmocka_unit_test(what_metal_lacks_is_refused),
        cmocka_unit_test(features_need_their_language_version),
        cmocka_unit_test(features_need_their_gpu_once_used),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
