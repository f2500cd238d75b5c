// Chains of elementwise ops in a graph give the bits that the ops give eagerly, which have tests of their own.
#include <math.h>
#include <string.h>

#include "program.h"
#include "support/expect.h"

enum { RUNS = 3 };

// A GPU compiles most of a case's kernels anew, so it gets fewer cases.
static int cases(int on_cpu) {
    return strcmp(wk_device_name(device), "cpu") == 0 ? on_cpu : on_cpu / 25;
}

static void *bytes_of(wk_tensor *x) {
    const size_t bytes = wk_dtype_bytes(wk_dtype_of(x), wk_numel(x));
    void *data = scratch((int64_t)bytes + 1, 1);
    expect_ok(wk_read(x, data, bytes));
    return data;
}

// Which NaN an op gives is not promised.
static void expect_bits(wk_tensor *got, const char *wanted, const char *what, int index) {
    const size_t size = wk_dtype_bytes(wk_dtype_of(got), 1);
    const char *data = bytes_of(got);
    if (memcmp(data, wanted, size * (size_t)wk_numel(got)) == 0) return;

    const array *ours = download(wk_from_data(cpu, wk_dtype_of(got), wk_shape_of(got), data));
    const array *theirs = download(wk_from_data(cpu, wk_dtype_of(got), wk_shape_of(got), wanted));
    for (size_t i = 0; i < (size_t)ours->count; i++) {
        if (!memcmp(data + i * size, wanted + i * size, size) || (isnan(ours->values[i]) && isnan(theirs->values[i])))
            continue;
        fail_case("%s %d has %a at %zu, and not %a", what, index, ours->values[i], i, theirs->values[i]);
        return;
    }
}

static wk_graph *end_capture(void) {
    wk_graph *graph = wk_capture_end();
    if (!graph) fail_msg("%s", wk_last_error());
    return graph;
}

// Returns the graph's steps.
static size_t check_program(const program *made) {
    wk_tensor *results[MOST_NODES];
    const char *wanted[MOST_NODES];
    const char *wanted_inputs[PROGRAM_INPUTS];
    const int count = run_program(made, results);
    for (int i = 0; i < count; i++) wanted[i] = bytes_of(results[i]);
    for (int i = 0; i < count; i++) wk_release(results[i]);
    for (int i = 0; i < PROGRAM_INPUTS; i++) wanted_inputs[i] = bytes_of(made->inputs[i]->storage);

    expect_ok(wk_capture_begin(device));
    assert_int_equal(run_program(made, results), count);
    wk_graph *graph = end_capture();
    for (int run = 0; run < RUNS; run++) {
        begin_step("run %d", run);
        reset_inputs(made);
        expect_ok(wk_graph_run(graph));
        for (int i = 0; i < count; i++) expect_bits(results[i], wanted[i], "result", i);
        for (int i = 0; i < PROGRAM_INPUTS; i++) expect_bits(made->inputs[i]->storage, wanted_inputs[i], "input", i);
    }

    const size_t steps = wk_graph_steps(graph);
    for (int i = 0; i < count; i++) wk_release(results[i]);
    wk_graph_free(graph);
    return steps;
}

static wk_shape random_shape(void) {
    const wk_shape shapes[] = {WK_SHAPE(3, 4, 32), WK_SHAPE(5, 3, 7), WK_SHAPE(2, 1104),    WK_SHAPE(6, 6, 6),
                               WK_SHAPE(1031),     WK_SHAPE(48, 48),  WK_SHAPE(2, 3, 2, 16)};
    return shapes[random_below(COUNT(shapes))];
}

// Returns how many steps the graphs have, as a share of the programs' ops.
static double check_programs(int count, int ops, unsigned features, size_t most_steps) {
    static const wk_dtype dtypes[] = {WK_BF16, WK_F32, WK_F16, WK_I32, WK_F64, WK_U8,  WK_BF16,
                                      WK_I64,  WK_F32, WK_I8,  WK_U32, WK_I16, WK_BOOL};
    size_t steps = 0;
    int checked = 0;
    for (int i = 0; checked < count; i++) {
        const wk_dtype dtype = dtypes[i % COUNT(dtypes)];
        if ((features & WITH_GRADIENTS && dtype < WK_F16) || !holds(dtype)) continue;

        begin_case("program %d", i);
        const size_t found = check_program(random_program(dtype, random_shape(), ops, features));
        if (found > most_steps) fail_case("the graph has %zu steps", found);
        steps += found;
        checked++;
    }
    return (double)steps / count / ops;
}

static void an_expression_is_one_step(void) {
    check_programs(cases(300), 8, 0, 1);
}

static void an_expression_with_several_results_is_few_steps(void) {
    assert_true(check_programs(cases(150), 12, WITH_RESULTS, 12) < 0.35);
}

static void views_and_writes_keep_their_meaning(void) {
    assert_true(check_programs(cases(400), 14, WITH_VIEWS | WITH_WRITES | WITH_OTHER_OPS | WITH_RESULTS, SIZE_MAX) <
                0.6);
}

static void a_long_expression_is_cut_where_a_chain_is_full(void) {
    check_programs(cases(25), 45, 0, 4);
}

static void gradients_fuse_too(void) {
    assert_true(check_programs(cases(150), 8, WITH_GRADIENTS, SIZE_MAX) < 0.6);
}

static wk_tensor *gated(wk_tensor *x, wk_tensor *row, double scale) {
    const wk_scope scope = wk_scope_begin();
    wk_tensor *shifted = wk_add(wk_mul(x, wk_number(scale)), wk_cast(wk_exp(row), wk_dtype_of(x)));
    return wk_scope_keep(scope, wk_sub(wk_mul(shifted, wk_neg(shifted)), wk_square(x)));
}

// Rows end in part of a chunk, the work is shared among threads, and the costly op is not repeated for each row.
static void large_chains_in_place_are_right(void) {
    const wk_shape shapes[] = {WK_SHAPE(270003), WK_SHAPE(67, 1032)};
    for (int i = 0; i < COUNT(shapes); i++) {
        begin_case("large");
        array *x = random_array(WK_BF16, shapes[i], PACKED);
        wk_tensor *row = random_array(WK_F32, WK_SHAPE(shapes[i].sizes[shapes[i].rank - 1]), PACKED)->tensor;
        const char *wanted = bytes_of(gated(x->tensor, row, 1.3));

        expect_ok(wk_capture_begin(device));
        const wk_scope scope = wk_scope_begin();
        wk_copy_(x->tensor, gated(x->tensor, row, 1.3));
        wk_scope_end(scope);
        wk_graph *graph = end_capture();

        assert_int_equal(wk_graph_steps(graph), shapes[i].rank);
        expect_ok(wk_graph_run(graph));
        expect_bits(x->tensor, wanted, "input", 0);
        wk_graph_free(graph);
    }
}

// 1 + 2^-12 squared is 1 + 2^-11 + 2^-24, whose last bit only a contracted product would keep.
static void a_product_is_rounded_before_it_is_added(void) {
    wk_tensor *x = wk_full(device, WK_F32, WK_SHAPE(4), 1 + 0x1p-12);
    expect_ok(wk_capture_begin(device));
    const wk_scope scope = wk_scope_begin();
    wk_tensor *y = wk_scope_keep(scope, wk_add(wk_mul(x, x), wk_integer(-1)));
    wk_graph *graph = end_capture();

    assert_int_equal(wk_graph_steps(graph), 1);
    expect_ok(wk_graph_run(graph));
    EXPECT_VALUES(y, WK_F32, WK_SHAPE(4), 0x1p-11, 0x1p-11, 0x1p-11, 0x1p-11);
    wk_graph_free(graph);
}

static void a_zero_divisor_is_still_reported(void) {
    wk_tensor *x = VECTOR(WK_I32, 4, 1)->tensor;
    expect_ok(wk_capture_begin(device));
    const wk_scope scope = wk_scope_begin();
    wk_scope_keep(scope, wk_neg(wk_remainder(x, wk_sub(x, wk_integer(1)))));
    wk_graph *graph = end_capture();

    const wk_status status = wk_graph_run(graph);
    expect_status(status == WK_OK ? wk_synchronize(device) : status, WK_INVALID,
                  "wk_remainder: integer division by zero");
    wk_graph_free(graph);
}

// An argument is a pattern for the tests to run.
int main(int count, char **arguments) {
    if (count > 1) cmocka_set_test_filter(arguments[1]);

    const struct CMUnitTest tests[] = {
        TEST(an_expression_is_one_step),
        TEST(an_expression_with_several_results_is_few_steps),
        TEST(views_and_writes_keep_their_meaning),
        TEST(a_long_expression_is_cut_where_a_chain_is_full),
        TEST(gradients_fuse_too),
        TEST(large_chains_in_place_are_right),
        TEST(a_product_is_rounded_before_it_is_added),
        TEST(a_zero_divisor_is_still_reported),
    };
    const int status = open_devices();
    return status ? status : cmocka_run_group_tests(tests, NULL, NULL);
}
