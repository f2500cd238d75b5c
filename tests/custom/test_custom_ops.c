// Custom ops from C: layouts, many operands, captures, gradients and refusals. The language is tested from Python.
#include <stdio.h>
#include <string.h>

#include <wick/create.h>
#include <wick/custom.h>
#include <wick/elementwise.h>
#include <wick/interop.h>
#include <wick/reduce.h>

#include "support/expect.h"

#define LIST(...) ((wk_tensor *[]){__VA_ARGS__})

// y = factor * x + y, with a threadgroup for each element.
static const char axpy_source[] =
    "struct Factor { float value; };\n"
    "void axpy(device const float *x, device float *y, constant Factor &factor, Thread t) {\n"
    "    const uint i = t.threadgroup_position_in_grid.x;\n"
    "    y[i] += factor.value * x[i];\n"
    "}\n";

static wk_status axpy_on_cpu(void *context, const wk_launch_options *launch) {
    (void)context;
    void *x;
    void *y;
    if (wk_address_of(launch->inputs[0], &x) != WK_OK || wk_address_of(launch->outputs[0], &y) != WK_OK)
        return wk_last_status();
    if (((uintptr_t)x | (uintptr_t)y) % 16 != 0) return wk_fail(WK_INVALID, "a pointer is not aligned");

    for (int64_t i = 0; i < wk_numel(launch->outputs[0]); i++)
        ((float *)y)[i] += *(const float *)launch->parameters * ((float *)x)[i];
    return WK_OK;
}

static wk_status axpy_backward(const wk_launch_options *launch, const wk_gradient_call *call) {
    call->input_grads[0] = wk_mul(call->output_grads[0], wk_number(*(const float *)launch->parameters));
    call->input_grads[1] = call->output_grads[0];
    return WK_OK;
}

static wk_status forgetful_backward(const wk_launch_options *launch, const wk_gradient_call *call) {
    (void)launch;
    call->input_grads[0] = call->output_grads[0];
    return WK_OK;
}

static wk_tensor *run_axpy(wk_custom_op *op, float factor, wk_tensor *x, wk_tensor *y) {
    return wk_custom_op_run(op, WK_OPTIONS(wk_launch_options, .input_count = 1, .inputs = &x, .output_count = 1,
                                           .outputs = &y, .parameters = &factor, .parameter_bytes = sizeof factor,
                                           .groups = WK_SHAPE(wk_numel(y)), .threads = WK_SHAPE(1)));
}

// Each call makes the op anew, and frees it at once.
static wk_tensor *axpy_with(wk_status (*backward)(const wk_launch_options *, const wk_gradient_call *), float factor,
                            wk_tensor *x, wk_tensor *y) {
    wk_custom_op *op = wk_custom_op_new(
        "axpy", WK_OPTIONS(wk_custom_op_options, .source = axpy_source, .cpu = axpy_on_cpu, .backward = backward));
    wk_tensor *result = run_axpy(op, factor, x, y);
    wk_custom_op_free(op);
    return result;
}

static wk_tensor *axpy(float factor, wk_tensor *x, wk_tensor *y) {
    return axpy_with(axpy_backward, factor, x, y);
}

static wk_tensor *floats(int count, const float *values) {
    return wk_from_data(device, WK_F32, WK_SHAPE(count), values);
}

#define FLOATS(...) floats(COUNT(((float[]){__VA_ARGS__})), (float[]){__VA_ARGS__})

static void any_layout_reaches_a_kernel_that_takes_pointers(void) {
    wk_tensor *x = wk_reshape(FLOATS(1, 2, 3, 4), WK_SHAPE(2, 2));
    wk_tensor *y = wk_reshape(FLOATS(10, 20, 30, 40), WK_SHAPE(2, 2));
    EXPECT_VALUES(axpy(2, wk_transpose(x, 0, 1), y), WK_F32, WK_SHAPE(2, 2), 12, 26, 34, 48);

    expect_ok(wk_check(axpy(-1, wk_select(x, 0, 1), wk_select(y, 1, 1))));
    EXPECT_VALUES(y, WK_F32, WK_SHAPE(2, 2), 12, 23, 34, 44);

    wk_tensor *row = FLOATS(1, 2, 3, 4, 5);
    expect_ok(wk_check(axpy(1, wk_narrow(row, 0, 0, 4), wk_narrow(row, 0, 1, 4))));
    EXPECT_VALUES(row, WK_F32, WK_SHAPE(5), 1, 3, 5, 7, 9);

    wk_tensor *none = wk_empty(device, WK_F32, WK_SHAPE(0));
    expect_ok(wk_check(axpy(1, none, none)));
}

enum { INPUTS = 16, OUTPUTS = 12 };

static wk_status pairs_on_cpu(void *context, const wk_launch_options *launch) {
    (void)context;
    for (int i = 0; i < OUTPUTS; i++)
        wk_copy_(launch->outputs[i], wk_sub(launch->inputs[i + INPUTS - OUTPUTS], wk_square(launch->inputs[i])));
    return WK_OK;
}

static void count_release(void *counter) {
    ++*(int *)counter;
}

static wk_custom_op *new_pairs(int *releases) {
    char source[2048] = "void pairs(";
    for (int i = 0; i < INPUTS + OUTPUTS; i++)
        snprintf(source + strlen(source), 80, "device %sfloat *t%d, ", i < INPUTS ? "const " : "", i);
    snprintf(source + strlen(source), 80, "Thread) {\n");
    for (int i = 0; i < OUTPUTS; i++)
        snprintf(source + strlen(source), 80, "*t%d = *t%d - *t%d * *t%d;\n%s", INPUTS + i, i + INPUTS - OUTPUTS, i, i,
                 i == OUTPUTS - 1 ? "}" : "");
    return wk_custom_op_new("pairs", WK_OPTIONS(wk_custom_op_options, .source = source, .cpu = pairs_on_cpu,
                                                .release = count_release, .context = releases));
}

// All but the sum are temporaries of the graph, which shares their memory wherever it thinks that it can.
static void a_graph_keeps_an_op_of_28_tensors(void) {
    int releases = 0;
    wk_custom_op *op = new_pairs(&releases);
    wk_tensor *x = FLOATS(0);
    wk_tensor *tensors[INPUTS + OUTPUTS + 1];

    expect_ok(wk_capture_begin(device));
    const wk_scope scope = wk_scope_begin();
    for (int i = 0; i < COUNT(tensors); i++)
        tensors[i] = i < INPUTS ? wk_add(x, wk_number(i)) : wk_empty(device, WK_F32, WK_SHAPE(1));
    wk_launch_options launch = {
        sizeof launch, INPUTS, tensors, OUTPUTS, tensors + INPUTS, .groups = WK_SHAPE(1), .threads = WK_SHAPE(1)};
    expect_ok(wk_check(wk_custom_op_run(op, &launch)));
    wk_tensor *sum = wk_clone(tensors[INPUTS]);
    for (int i = 1; i < OUTPUTS; i++) sum = axpy((float)i + 1, tensors[INPUTS + i], sum);
    sum = wk_scope_keep(scope, sum);
    wk_graph *graph = wk_capture_end();

    for (int i = 0; i < COUNT(tensors); i++) tensors[i] = FLOATS(0);
    launch.output_count++;
    expect_error(wk_custom_op_run(op, &launch), WK_UNSUPPORTED, "more than the limit of 28 tensors");
    wk_custom_op_free(op);

    for (int start = 1; start <= 3; start++) {
        double wanted = 0;
        for (int i = 0; i < OUTPUTS; i++)
            wanted += (i + 1) * (start + i + INPUTS - OUTPUTS - (start + i) * (start + i));
        expect_ok(wk_write(x, &(float){(float)start}, sizeof(float)));
        expect_ok(wk_graph_run(graph));
        EXPECT_VALUES(sum, WK_F32, WK_SHAPE(1), wanted);
    }
    assert_int_equal(releases, 0);
    wk_graph_free(graph);
    assert_int_equal(releases, 1);
}

static void gradients_reach_inputs_and_former_values(void) {
    wk_tensor *x = wk_requires_grad_(FLOATS(1, 2), true);
    wk_tensor *w = wk_requires_grad_(FLOATS(3, 4, 5), true);
    wk_tensor *y = wk_mul(w, w);
    assert_string_equal(wk_grad_fn(axpy(7, x, FLOATS(0, 0))), "axpy");

    expect_ok(wk_check(axpy(10, x, wk_narrow(y, 0, 1, 2))));
    EXPECT_VALUES(y, WK_F32, WK_SHAPE(3), 9, 26, 45);
    expect_ok(wk_backward(y, WK_OPTIONS(wk_backward_options, .gradient = FLOATS(1, 2, 3))));
    EXPECT_VALUES(wk_grad(x), WK_F32, WK_SHAPE(2), 20, 30);
    EXPECT_VALUES(wk_grad(w), WK_F32, WK_SHAPE(3), 6, 16, 30);
}

static void no_gradient_is_lost_in_silence(void) {
    wk_tensor *x = wk_requires_grad_(FLOATS(1), true);
    expect_error(axpy_with(NULL, 1, x, FLOATS(0)), WK_UNSUPPORTED, "axpy has no gradient, but an operand requires one");
    expect_error(axpy(1, FLOATS(0), x), WK_INVALID, "a leaf that requires a gradient cannot be changed in place");
    expect_status(wk_backward(axpy_with(forgetful_backward, 1, x, wk_clone(x)), NULL), WK_INVALID,
                  "the gradient of axpy failed: it gave none for the former value of output 0");

    wk_tensor *saved = FLOATS(2);
    wk_tensor *product = wk_mul(x, saved);
    expect_ok(wk_check(axpy(1, FLOATS(1), saved)));
    expect_status(wk_backward(product, NULL), WK_INVALID, "changed in place");
}

static void a_device_without_a_body_says_so(void) {
    const bool on_cpu = device == cpu;
    wk_custom_op *op = wk_custom_op_new("axpy", WK_OPTIONS(wk_custom_op_options, .source = on_cpu ? axpy_source : NULL,
                                                           .cpu = on_cpu ? NULL : axpy_on_cpu));
    expect_error(run_axpy(op, 1, FLOATS(1), FLOATS(1)), WK_UNSUPPORTED,
                 on_cpu ? "axpy has no CPU function" : "axpy has no source, so it cannot run on");
    wk_custom_op_free(op);
}

static void expect_refused_source(const char *name, const char *source, const char *words) {
    int releases = 0;
    wk_custom_op *op = wk_custom_op_new(name, WK_OPTIONS(wk_custom_op_options, .source = source, .first_line = 10,
                                                         .release = count_release, .context = &releases));
    assert_null(op);
    assert_int_equal(releases, 1);
    expect_error(wk_custom_op_run(op, NULL), WK_INVALID, words);
}

static void what_the_compilers_would_read_differently_is_refused(void) {
    expect_refused_source("a(); void b", "", "is not an identifier");
    expect_refused_source("f", NULL, "neither a source nor a CPU function");
    expect_refused_source("f", "\r\n\r\nkernel void f() {}", "f.metal:12: error: leave out 'kernel'");
    expect_refused_source("f", "void f() {\nthreadgroup vec<float, 2 * 2> tile[8]; }",
                          "f.metal:11: error: an op cannot");
    expect_refused_source("f", "void f() { float threadgroup sum; }", "f.metal:10: error: an op cannot");
    expect_refused_source("f", "/* double\n*/ double x;", "f.metal:11: error: Metal has no 'double'");
    expect_refused_source("f", "\n # include \"common.metal\"", "f.metal:11: error: only Metal's own headers");
    expect_refused_source("f", "void f() {}\n}", "f.metal:11: error: this '}' closes nothing");
    expect_refused_source("f", "\nvoid f() {\n{}", "f.metal:11: error: this '{' is never closed");
    expect_refused_source("f", "\n/*/", "f.metal:11: error: this comment has no end");
}

static void a_wrong_launch_is_refused(void) {
    wk_custom_op *op = wk_custom_op_new("axpy", WK_OPTIONS(wk_custom_op_options, .source = "", .cpu = axpy_on_cpu));
    wk_tensor *y = FLOATS(1, 2);
    const struct {
        wk_launch_options launch;
        wk_status status;
        const char *words;
    } cases[] = {
        {{.output_count = -1}, WK_INVALID, "needs an output"},
        {{.input_count = 1}, WK_INVALID, "no list of 1 inputs"},
        {{.input_count = 1, .inputs = LIST(NULL)}, WK_INVALID, "NULL"},
        {{.output_count = 2, .outputs = LIST(y, wk_narrow(y, 0, 1, 1))}, WK_INVALID, "outputs 0 and 1 share memory"},
        {{.outputs = LIST(wk_expand(y, WK_SHAPE(2, 2)))}, WK_INVALID, "is broadcast"},
        {{.template_count = 17, .templates = (wk_template_argument[17]){{0}}}, WK_UNSUPPORTED, "limit of 16"},
        {{.template_count = 1, .templates = &(wk_template_argument){WK_Q4_0, 0}}, WK_UNSUPPORTED, "q4_0"},
        {{.parameter_bytes = 3585}, WK_UNSUPPORTED, "limit of 3584"},
        {{.parameter_bytes = 4}, WK_INVALID, "the parameters are NULL"},
        {{.threads = WK_SHAPE(32, 33)}, WK_INVALID, "from 1 to 1024 threads"},
        {{.threads = WK_SHAPE(0)}, WK_INVALID, "from 1 to 1024 threads"},
        {{.groups = WK_SHAPE(1 << 16, 1 << 15)}, WK_INVALID, "2^31 - 1 threadgroups"},
        {{.groups = WK_SHAPE(1, 1, 1, 1)}, WK_INVALID, "up to three axes"},
        {{.groups = WK_SHAPE(1 << 22), .threads = WK_SHAPE(1024)}, WK_INVALID, "over 2^32 - 1 threads"},
        {{.threadgroup_bytes = 32769}, WK_UNSUPPORTED, "limit of 32768"},
    };
    for (int i = 0; i < COUNT(cases); i++) {
        wk_launch_options launch = cases[i].launch;
        launch.size = sizeof launch;
        if (launch.output_count == 0) launch.output_count = 1;
        if (!launch.outputs) launch.outputs = &y;
        expect_error(wk_custom_op_run(op, &launch), cases[i].status, cases[i].words);
    }
    EXPECT_VALUES(y, WK_F32, WK_SHAPE(2), 1, 2);
    wk_custom_op_free(op);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        TEST(any_layout_reaches_a_kernel_that_takes_pointers),
        TEST(a_graph_keeps_an_op_of_28_tensors),
        TEST(gradients_reach_inputs_and_former_values),
        TEST(no_gradient_is_lost_in_silence),
        TEST(a_device_without_a_body_says_so),
        TEST(what_the_compilers_would_read_differently_is_refused),
        TEST(a_wrong_launch_is_refused),
    };
    const int status = open_devices();
    return status ? status : cmocka_run_group_tests(tests, NULL, NULL);
}
