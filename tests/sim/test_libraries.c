// Compile options, libraries and pipelines.
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "client.h"

#define PRELUDE "#include <metal_stdlib>\nusing namespace metal;\n"

static const char TANH[] = PRELUDE "kernel void f(device float *x [[buffer(0)]]) { x[0] = tanh(x[0]); }";
static const char BFLOAT[] = PRELUDE "kernel void f(device bfloat *x [[buffer(0)]]) { x[0] = bfloat(1.0f); }";
static const char MATRIX[] = PRELUDE "kernel void f(device float *x [[buffer(0)]]) {\n"
                                     "    simdgroup_store(simdgroup_float8x8(1.0f), x);\n"
                                     "}";
static const char ARCHIVE[] = "MTLB" PRELUDE "kernel void broken() { mistake }\0" PRELUDE "kernel void sound() {}";

static id new_options(void) {
    return owned(SEND((id)objc_getClass("MTLCompileOptions"), "new"));
}

static id try_pipeline(id function, id *error) {
    return owned(SEND(device, "newComputePipelineStateWithFunction:error:", function, (id)error));
}

static bool mentions(id error, const char *text) {
    return strstr(text_of(SEND(error, "localizedDescription")), text);
}

static id load(const void *bytes, size_t length, id *error) {
    id data = owned((id)dispatch_data_create(bytes, length, NULL, NULL));
    return owned(SEND(device, "newLibraryWithData:error:", data, (id)error));
}

static bool saturates_tanh(id options) {
    id buffer = owned(SEND(device, "newBufferWithBytes:length:options:", (id) & (float){100}, sizeof(float), 0));
    id command_buffer;
    id encoder = encoder_for(try_pipeline(function_of(library_of(TANH, options, NULL), "f"), NULL), &command_buffer);
    bind_buffer(encoder, buffer, 0, 0);
    dispatch_one(encoder);
    SEND(encoder, "endEncoding");
    run(command_buffer);
    return *(float *)send_for_pointer(buffer, "contents") == 1;
}

static void a_mistake_gives_an_error_and_success_may_too(void) {
    id error = 0;
    int64_t before = wk_sim_read_counters().libraries_compiled;
    assert_false(library_of("kernel void f() { mistake; }", 0, &error));
    assert_int_equal(SEND(error, "code"), MTL_COMPILE_FAILURE);
    assert_true(mentions(error, "mistake"));

    id library = library_of(TANH, precise_options(), &error);
    assert_true(library);
    assert_int_equal(SEND(error, "code"), MTL_COMPILE_WARNING);
    assert_int_equal(wk_sim_read_counters().libraries_compiled, before + 1);

    try_pipeline(function_of(library, "absent"), NULL);
    expect_objection("the function is nil");
}

static void the_default_language_has_no_bfloat(void) {
    assert_false(library_of(BFLOAT, 0, NULL));
    assert_false(library_of(BFLOAT, new_options(), NULL));
    assert_true(library_of(BFLOAT, precise_options(), NULL));
}

static void a_language_needs_its_macos(void) {
    id error = 0;
    set("WICK_SIM_MACOS", "13");
    assert_false(library_of(TANH, precise_options(), &error));
    assert_true(mentions(error, "language version"));
    assert_false(load(ARCHIVE, sizeof ARCHIVE, NULL));
}

static void option_values_are_checked(void) {
    SEND(new_options(), "setLanguageVersion:", 31);
    expect_objection("not a language version");
    SEND(new_options(), "setMathMode:", 3);
    expect_objection("not a math mode");
    SEND(new_options(), "setMathFloatingPointFunctions:", 2);
    expect_objection("not a kind of math function");
}

static void safe_maths_alone_leaves_the_fast_functions(void) {
    id options = new_options();
    SEND(options, "setLanguageVersion:", MTL_LANGUAGE(3, 1));
    SEND(options, "setMathMode:", MTL_MATH_SAFE);
    assert_false(saturates_tanh(options));
    SEND(options, "setMathFloatingPointFunctions:", MTL_FUNCTIONS_PRECISE);
    assert_true(saturates_tanh(options));
    assert_true(saturates_tanh(precise_options()));
}

static void a_family_compiles_only_what_it_has(void) {
    use_family("apple5");
    assert_false(library_of(BFLOAT, precise_options(), NULL));
    use_family("mac2");
    assert_true(library_of(BFLOAT, precise_options(), NULL));
    assert_false(library_of(MATRIX, precise_options(), NULL));
    use_family("paravirtual");
    assert_true(library_of(MATRIX, precise_options(), NULL));
}

static void precompiled_sources_are_compiled_on_demand(void) {
    need_compiler();
    int64_t before = wk_sim_read_counters().libraries_compiled;
    id library = load(ARCHIVE, sizeof ARCHIVE, NULL);
    assert_true(function_of(library, "sound"));
    assert_false(function_of(library, "absent"));
    assert_int_equal(wk_sim_read_counters().libraries_compiled, before);
    function_of(library, "broken");
    expect_objection("does not compile");
}

static void damaged_or_missing_libraries_give_errors(void) {
    id error = 0;
    assert_false(load(ARCHIVE + 1, sizeof ARCHIVE - 1, NULL));
    assert_false(load(ARCHIVE, sizeof ARCHIVE - 1, &error));
    assert_true(mentions(error, "Invalid"));

    char path[] = "library-XXXXXX";
    int file = mkstemp(path);
    assert_int_equal(write(file, ARCHIVE, sizeof ARCHIVE), sizeof ARCHIVE);
    close(file);
    id url = SEND((id)objc_getClass("NSURL"), "fileURLWithPath:", string(path));
    id library = owned(SEND(device, "newLibraryWithURL:error:", url, 0));
    unlink(path);
    assert_true(library);
    assert_false(SEND(device, "newLibraryWithURL:error:", url, (id)&error));
    assert_int_equal(SEND(error, "code"), MTL_FILE_NOT_FOUND);
}

static void mac2_takes_only_14_constant_arguments(void) {
    char source[1024];
    int used = snprintf(source, sizeof source, PRELUDE "kernel void f(");
    for (int i = 0; i < 15; i++) {
        used += snprintf(source + used, sizeof source - used, "constant int &a%d [[buffer(%d)]]%s", i, i,
                         i < 14 ? ", " : ") {}");
    }
    assert_true(pipeline_of(source, "f"));
    use_family("mac2");
    id error = 0;
    assert_false(try_pipeline(function_of(library_of(source, precise_options(), NULL), "f"), &error));
    assert_true(mentions(error, "constant buffer arguments"));
}

static void a_pipeline_must_fit_the_gpu(void) {
    const char source[] = PRELUDE "kernel void fits() { threadgroup float tile[8192]; tile[0] = 0; }\n"
                                  "kernel void large() { threadgroup float tile[8193]; tile[0] = 0; }\n"
                                  "[[max_total_threads_per_threadgroup(2048)]] kernel void wide() {}";
    id pipeline = pipeline_of(source, "fits");
    assert_int_equal(SEND(pipeline, "staticThreadgroupMemoryLength"), 32768);
    assert_int_equal(SEND(pipeline, "threadExecutionWidth"), 32);
    assert_false(pipeline_of(source, "large"));
    assert_false(pipeline_of(source, "wide"));
}

static void functions_and_pipelines_serve_only_their_own_device(void) {
    id pipeline = pipeline_of(TANH, "f");
    id function = function_of(library_of(TANH, precise_options(), NULL), "f");
    set("WICK_SIM_DEVICES", "2");
    device = SEND(owned((id)MTLCopyAllDevices()), "objectAtIndex:", 1);
    queue = owned(SEND(device, "newCommandQueue"));

    try_pipeline(function, NULL);
    expect_objection("another device");
    SEND(encoder_for(pipeline, NULL), "endEncoding");
    expect_objection("another device");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        TEST(a_mistake_gives_an_error_and_success_may_too),
        TEST(the_default_language_has_no_bfloat),
        TEST(a_language_needs_its_macos),
        TEST(option_values_are_checked),
        TEST(safe_maths_alone_leaves_the_fast_functions),
        TEST(a_family_compiles_only_what_it_has),
        TEST(precompiled_sources_are_compiled_on_demand),
        TEST(damaged_or_missing_libraries_give_errors),
        TEST(mac2_takes_only_14_constant_arguments),
        TEST(a_pipeline_must_fit_the_gpu),
        TEST(functions_and_pipelines_serve_only_their_own_device),
    };
    return finish(cmocka_run_group_tests(tests, NULL, NULL));
}
