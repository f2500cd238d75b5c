// A product and the elementwise op after it, which Hopper runs as one step, give the results of the two steps.
#include <stdlib.h>
#include <string.h>

#include <wick/wick.h>

#include "support/expect.h"

enum { RESULTS = 2 };

typedef struct operands {
    wk_tensor *x;      // [m, k]
    wk_tensor *weight; // [n, k], in either layout
    wk_tensor *bias;
    wk_tensor *other; // [m, n]
} operands;

typedef struct form {
    const char *name;
    void (*run)(const operands *in, wk_tensor **results);
    size_t fused_steps;
} form;

static wk_tensor *product(const operands *in) {
    return wk_linear(in->x, in->weight, in->bias);
}

static void activated(const operands *in, wk_tensor **results) {
    results[0] = wk_gelu(product(in));
}

static void activated_and_kept(const operands *in, wk_tensor **results) {
    results[1] = product(in);
    results[0] = wk_gelu_tanh(results[1]);
}

static void activated_in_place(const operands *in, wk_tensor **results) {
    results[0] = wk_relu_(product(in));
}

static void first_operand(const operands *in, wk_tensor **results) {
    results[0] = wk_sub(product(in), in->other);
}

static void second_operand(const operands *in, wk_tensor **results) {
    results[0] = wk_swiglu(in->other, product(in));
}

static void added_in_place(const operands *in, wk_tensor **results) {
    wk_tensor *sum = wk_clone(in->other);
    results[0] = wk_add_(sum, product(in));
}

static void with_itself(const operands *in, wk_tensor **results) {
    wk_tensor *y = product(in);
    results[0] = wk_mul(y, y);
}

static void with_one_row(const operands *in, wk_tensor **results) {
    results[0] = wk_add(product(in), wk_narrow(in->other, 0, 1, 1));
}

static void with_a_number(const operands *in, wk_tensor **results) {
    results[0] = wk_mul(product(in), wk_number(3));
}

static void of_a_part(const operands *in, wk_tensor **results) {
    results[0] = wk_relu(wk_narrow(product(in), 0, 0, 5));
}

static void over_its_own_input(const operands *in, wk_tensor **results) {
    const operands own = {wk_narrow(results[0] = wk_clone(in->other), 1, 0, wk_size(in->x, 1)), in->weight, in->bias,
                          NULL};
    wk_add_(results[0], product(&own));
}

#define FORM(run, steps)                                                                                               \
    { #run, run, steps }

static const form forms[] = {
    FORM(activated, 1),      FORM(activated_and_kept, 1), FORM(activated_in_place, 1), FORM(first_operand, 1),
    FORM(second_operand, 1), FORM(added_in_place, 2),     FORM(with_itself, 2),        FORM(with_one_row, 2),
    FORM(with_a_number, 2),  FORM(of_a_part, 2),          FORM(over_its_own_input, 3),
};

// Eighths from -1 to 1. Their sums are exact in f32, in any order.
static wk_tensor *eighths(wk_tensor *generator, wk_dtype dtype, wk_shape shape) {
    return wk_cast(wk_affine(wk_randint(generator, WK_I32, shape, -8, 9), 0.125, 0), dtype);
}

static void run_form(const form *what, const operands *in, wk_tensor **results) {
    const wk_scope scope = wk_scope_begin();
    what->run(in, results);
    for (int i = 0; i < RESULTS; i++) wk_retain(results[i]);
    wk_scope_end(scope);
}

// With the 132 cores that the sizes below suit.
static bool is_hopper(void) {
    const char *name = wk_device_description(device);
    return (strstr(name, "H100 80GB HBM3") || strstr(name, "H200")) && !getenv("WICK_CUDA_PORTABLE");
}

static void check_form(const form *what, wk_dtype dtype, const int64_t sizes[3], bool transposed, bool biased) {
    begin_case("%s", what->name);
    const int64_t m = sizes[0];
    const int64_t n = sizes[1];
    const int64_t k = sizes[2];
    wk_tensor *generator = wk_generator(device, 5);
    const operands in = {
        .x = eighths(generator, dtype, WK_SHAPE(m, k)),
        .weight = transposed ? wk_transpose(eighths(generator, dtype, WK_SHAPE(k, n)), 0, 1)
                             : eighths(generator, dtype, WK_SHAPE(n, k)),
        .bias = biased ? eighths(generator, dtype, WK_SHAPE(n)) : NULL,
        .other = eighths(generator, dtype, WK_SHAPE(m, n)),
    };

    wk_tensor *separate[RESULTS] = {NULL};
    wk_tensor *fused[RESULTS] = {NULL};
    run_form(what, &in, separate);
    expect_ok(wk_capture_begin(device));
    run_form(what, &in, fused);
    wk_graph *graph = wk_capture_end();
    for (int run = 0; run < 3; run++) expect_ok(wk_graph_run(graph));
    if (is_hopper() && wk_graph_steps(graph) != what->fused_steps) fail_case("%zu steps", wk_graph_steps(graph));

    for (int i = 0; i < RESULTS && fused[i]; i++) {
        int64_t differing = -1;
        expect_ok(wk_read(wk_sum(wk_ne(fused[i], separate[i]), WK_ALL_AXES, false), &differing, sizeof differing));
        if (differing != 0) fail_case("%lld values of result %d differ", (long long)differing, i);
        wk_release(fused[i]);
        wk_release(separate[i]);
    }
    wk_graph_free(graph);
}

// With both widths of tile, edges in every axis, and cores that take several tiles. Other devices get a token size.
static void products_then_ops(void) {
    static const int64_t sizes[][3] = {
        {2001, 1000, 72}, {4200, 1528, 328}, {4200, 1336, 136}, {16800, 192, 8}, {9, 24, 16}};

    for (int i = 0; i < COUNT(forms); i++)
        for (int j = is_hopper() ? 0 : COUNT(sizes) - 1; j < COUNT(sizes) - is_hopper(); j++)
            for (int transposed = 0; transposed < 2; transposed++)
                check_form(&forms[i], (i + j) % 2 ? WK_F16 : WK_BF16, sizes[j], transposed, (i + transposed) % 3 > 0);
}

// With the smallest tile and the largest.
static void small_f32_products_then_ops(void) {
    static const int64_t sizes[][3] = {{12, 24, 16}, {500, 900, 36}};

    for (int i = 0; i < COUNT(forms); i++)
        for (int j = 0; j < (is_hopper() ? COUNT(sizes) : 1); j++)
            check_form(&forms[i], WK_F32, sizes[j], (i + j) % 2, (i + j) % 3 > 0);
}

int main(void) {
    const struct CMUnitTest tests[] = {TEST(products_then_ops), TEST(small_f32_products_then_ops)};
    const int status = open_devices();
    return status ? status : cmocka_run_group_tests(tests, NULL, NULL);
}
