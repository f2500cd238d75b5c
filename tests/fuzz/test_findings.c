// What fuzzing has found, each as the smallest case that shows it. Some show only under a sanitizer.
#include <wick/wick.h>

#include "hub/scratch.h"

static wk_device *cpu(void) {
    return wk_device_open("cpu");
}

static void a_graph_may_have_no_steps(void **state) {
    (void)state;
    assert_int_equal(wk_capture_begin(cpu()), WK_OK);
    wk_graph *graph = wk_capture_end();
    assert_non_null(graph);
    assert_int_equal(wk_graph_steps(graph), 0);
    assert_int_equal(wk_graph_run(graph), WK_OK);
    wk_graph_free(graph);
}

// The weight of the logit of 0 was NaN, and top-p counted it outside its table.
static void a_repeat_penalty_may_not_round_to_zero(void **state) {
    (void)state;
    assert_null(
        wk_sampler_new(WK_OPTIONS(wk_sampler_options, .repeat_penalty = 1e-46, .temperature = 1, .top_p = 0.5)));
    assert_error(WK_INVALID, "the repeat penalty must be above 0, not 1e-46");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_graph_may_have_no_steps),
        cmocka_unit_test(a_repeat_penalty_may_not_round_to_zero),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
