// NVTX's ranges, as a profiler receives them through NVIDIA's own header.
#include <wick/trace.h>

#include "support/harness.h"

extern char fake_nsight_ranges[];

static void ops_spans_and_graphs_are_ranges(void) {
    wk_tensor *x = wk_from_data(cpu, WK_F32, WK_SHAPE(2), (float[]){1, 2});
    assert_true(wk_spans_are_seen());

    const wk_span_id step = wk_span_begin("step %d", 1);
    wk_span_begin("inner");
    wk_neg(x);
    wk_span_end(step);
    assert_string_equal(fake_nsight_ranges, "step 1(inner(neg()))");

    assert_int_equal(wk_capture_begin(cpu), WK_OK);
    const wk_span_id layer = wk_span_begin("layer");
    wk_cumsum(x, 0);
    wk_span_end(layer);
    wk_exp(x);
    wk_graph *graph = wk_capture_end();

    *fake_nsight_ranges = '\0';
    assert_int_equal(wk_graph_run(graph), WK_OK);
    wk_graph_free(graph);
    assert_string_equal(fake_nsight_ranges, "graph(layer(cumsum())exp())");
}

int main(void) {
    const struct CMUnitTest tests[] = {TEST(ops_spans_and_graphs_are_ranges)};
    const int status = open_devices();
    return status ? status : cmocka_run_group_tests(tests, NULL, NULL);
}
