// Training takes no more memory after its first steps, eager or captured.
#include <stdlib.h>
#ifdef __GLIBC__
#include <malloc.h>
#endif

#include "small_run.h"
#include "support/expect.h"

enum { WARM_UP = 10, STEPS = 10000 };

// A leak of the smallest block at each step would be ten times this.
enum { HEAP_SLACK = 32 << 10 };

typedef struct footprint {
    size_t used;
    size_t held; // with the cache: it grows with every allocation from the driver
    size_t peak;
    size_t heap;
} footprint;

static footprint measure(void) {
    expect_ok(wk_synchronize(device));
    footprint now = {.used = wk_device_memory(device, WK_MEMORY_USED),
                     .peak = wk_device_memory(device, WK_MEMORY_PEAK)};
    now.held = now.used + wk_device_memory(device, WK_MEMORY_CACHED);
#ifdef __GLIBC__
    if (device == cpu) now.heap = mallinfo2().uordblks;
#endif
    return now;
}

static void run_steps(const small_run *run, wk_graph *graph) {
    footprint warm = {0};
    for (int step = 0; step < WARM_UP + STEPS; step++) {
        if (step == WARM_UP) warm = measure();
        if ((graph ? wk_graph_run(graph) : step_run(run)) != WK_OK) fail_msg("%s", wk_last_error());
    }

    const footprint last = measure();
    assert_int_equal(last.used, warm.used);
    assert_int_equal(last.held, warm.held);
    assert_int_equal(last.peak, warm.peak);
    assert_in_range(last.heap, 0, warm.heap + HEAP_SLACK);
    EXPECT_VALUES(wk_optimizer_steps(run->optimizer), WK_I64, WK_SHAPE(), WARM_UP + STEPS);
}

static void eager_steps(void) {
    const small_run run = begin_run(device, 0, 16);
    run_steps(&run, NULL);
    end_run(&run);
}

static void captured_steps(void) {
    const small_run run = begin_run(device, 0, 16);
    expect_ok(wk_capture_begin(device));
    expect_ok(step_run(&run));
    wk_graph *graph = wk_capture_end();
    assert_non_null(graph);

    run_steps(&run, graph);
    wk_graph_free(graph);
    end_run(&run);
}

int main(void) {
    const struct CMUnitTest tests[] = {TEST(eager_steps), TEST(captured_steps)};
    const int status = open_devices();
    return status ? status : cmocka_run_group_tests(tests, NULL, NULL);
}
