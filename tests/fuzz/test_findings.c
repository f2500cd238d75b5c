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

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_graph_may_have_no_steps),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
