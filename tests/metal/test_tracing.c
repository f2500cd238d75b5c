// A trace's times and Metal's own capture, on the simulator.
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include <wick/trace.h>

#include "sim.h"
#include "support/expect.h"

static wk_tensor *three(void) {
    return wk_from_data(device, WK_F32, WK_SHAPE(3), (float[]){1, 2, 3});
}

static void each_op_has_the_time_of_its_own_command_buffer(void) {
    wk_tensor *x = three();
    double before;
    double after;
    expect_ok(wk_device_busy_time(device, &before));
    const int64_t command_buffers = wk_sim_read_counters().command_buffers;

    wk_trace *trace = wk_trace_begin(NULL);
    for (int i = 0; i < 10; i++) x = wk_affine(x, 1, 1);
    expect_ok(wk_trace_end(trace));
    expect_ok(wk_device_busy_time(device, &after));

    // Each time is cut to whole nanoseconds.
    assert_true(fabs(wk_trace_row_at(trace, 0)->seconds - (after - before)) <= 10e-9);
    assert_int_equal(wk_sim_read_counters().command_buffers - command_buffers, 10);
    wk_trace_free(trace);
    EXPECT_VALUES(x, WK_F32, WK_SHAPE(3), 11, 12, 13);
}

static void a_trace_leaves_a_failure_for_the_next_wait(void) {
    wk_trace *trace = wk_trace_begin(NULL);
    wk_sim_fail_command_buffer(1);
    wk_affine(three(), 1, 1);
    expect_ok(wk_trace_end(trace));
    wk_trace_free(trace);
    expect_status(wk_synchronize(device), WK_DEVICE, "page fault");
}

static void a_capture_holds_the_work_inside_it(void) {
    char folder[] = "/tmp/wick-capture-XXXXXX";
    char document[64];
    char list[96];
    assert_non_null(mkdtemp(folder));
    snprintf(document, sizeof document, "%s/step.gputrace", folder);
    snprintf(list, sizeof list, "%s/simulated.txt", document);

    wk_sim_set("MTL_CAPTURE_ENABLED", "0");
    expect_status(wk_metal_capture_begin(device, document), WK_UNSUPPORTED, "MTL_CAPTURE_ENABLED=1");
    wk_sim_set("MTL_CAPTURE_ENABLED", "1");
    expect_status(wk_metal_capture_begin(cpu, document), WK_UNSUPPORTED, "cpu is not one");
    expect_status(wk_metal_capture_begin(device, "step.json"), WK_INVALID, "must end in .gputrace");
    expect_status(wk_metal_capture_begin(device, "\xff.gputrace"), WK_INVALID, "UTF-8");
    expect_status(wk_metal_capture_end(device), WK_INVALID, "is not capturing");

    // The first op's command buffer is open when the capture begins, and the others' when it ends.
    wk_tensor *x = wk_affine_(three(), 1, 1);
    const int64_t mark = wk_sim_read_counters().objects_made;
    expect_ok(wk_metal_capture_begin(device, document));
    expect_status(wk_metal_capture_begin(device, document), WK_INVALID, "already capturing");
    for (int i = 0; i < 5; i++) wk_affine_(x, 1, 1);
    expect_ok(wk_metal_capture_end(device));
    expect_status(wk_metal_capture_begin(device, document), WK_IO, "File exists");
    wk_sim_check_leaks(mark);

    char text[256] = "";
    FILE *file = fopen(list, "r");
    assert_non_null(file);
    assert_true(fread(text, 1, sizeof text - 1, file) > 0);
    fclose(file);
    assert_string_equal(text, "command buffer of 5 commands\n");
    assert_int_equal(remove(list) | rmdir(document) | rmdir(folder), 0);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        TEST(each_op_has_the_time_of_its_own_command_buffer),
        TEST(a_trace_leaves_a_failure_for_the_next_wait),
        TEST(a_capture_holds_the_work_inside_it),
    };
    setenv("WICK_TEST_DEVICE", "metal-sim", 1);
    const int status = open_devices();
    return status ? status : cmocka_run_group_tests(tests, NULL, NULL);
}
