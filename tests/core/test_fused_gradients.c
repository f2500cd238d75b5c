// Gradients that a GPU runs as one step with a neighbour give the results of the two steps.
#include <string.h>

#include <wick/wick.h>

#include "support/array.h"
#include "support/expect.h"

enum { ROWS = 5, X = 0, WEIGHT, INPUTS };

static bool is_cpu(void) {
    return strcmp(wk_device_name(device), "cpu") == 0;
}

// The sum with the gradient that went around the norm is made in place on the norm's gradient if the other is the
// caller's, and else on the other.
static void differentiate(wk_tensor *const *inputs, wk_tensor *given, bool scaled, wk_tensor **gradients) {
    const wk_scope scope = wk_scope_begin();
    wk_tensor *around = inputs[X];
    wk_tensor *normed =
        scaled ? wk_layer_norm(around, inputs[WEIGHT], NULL, 1e-5) : wk_rms_norm(around, inputs[WEIGHT], 1e-5);
    wk_tensor *sum = wk_add(scaled ? wk_neg(around) : around, normed);
    expect_ok(wk_gradients(sum, inputs, INPUTS, WK_OPTIONS(wk_backward_options, .gradient = given), gradients));
    for (int i = 0; i < INPUTS; i++) wk_retain(gradients[i]);
    wk_scope_end(scope);
}

static void check_width(wk_dtype dtype, int64_t width, bool scaled) {
    begin_case("%s, width %lld", wk_dtype_name(dtype), (long long)width);
    wk_tensor *const inputs[] = {wk_requires_grad_(random_array(dtype, WK_SHAPE(1, ROWS, width), PACKED)->tensor, true),
                                 wk_requires_grad_(random_array(dtype, WK_SHAPE(width), PACKED)->tensor, true)};
    wk_tensor *given = random_array(dtype, WK_SHAPE(1, ROWS, width), PACKED)->tensor;

    wk_tensor *separate[INPUTS];
    wk_tensor *fused[INPUTS];
    differentiate(inputs, given, scaled, separate);
    expect_ok(wk_capture_begin(device));
    differentiate(inputs, given, scaled, fused);
    wk_graph *graph = wk_capture_end();
    for (int run = 0; run < 2; run++) expect_ok(wk_graph_run(graph));

    // The forward pass takes two steps.
    const size_t steps = 3 + scaled + is_cpu();
    if (wk_graph_steps(graph) > steps) fail_case("%zu steps", wk_graph_steps(graph));
    for (int i = 0; i < INPUTS; i++) {
        int64_t differing = -1;
        expect_ok(wk_read(wk_sum(wk_ne(fused[i], separate[i]), WK_ALL_AXES, false), &differing, sizeof differing));
        if (differing != 0) fail_case("%lld values of gradient %d differ", (long long)differing, i);
        wk_release(fused[i]);
        wk_release(separate[i]);
    }
    wk_graph_free(graph);
}

// In chunks, by single elements, and too long for a team's registers.
static void norms_with_rows_of_every_kind(void) {
    check_width(WK_BF16, 768, true);
    check_width(WK_F32, 96, false);
    check_width(WK_F16, 37, false);
    check_width(WK_F32, 8200, true);
}

int main(void) {
    const struct CMUnitTest tests[] = {TEST(norms_with_rows_of_every_kind)};
    const int status = open_devices();
    return status ? status : cmocka_run_group_tests(tests, NULL, NULL);
}
