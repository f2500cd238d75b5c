// The Metal driver on the simulator: ordering, batching, failures and what it leaves behind.
#include <pthread.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include <wick/quantize.h>

#include "sim.h"
#include "support/expect.h"

enum { STEPS = 10000, SHARED_BYTES = 256 << 10 };

static wk_tensor *three(float first) {
    return wk_from_data(device, WK_F32, WK_SHAPE(3), (float[]){first, first + 1, first + 2});
}

static void it_is_opened_only_by_name(void) {
    assert_ptr_not_equal(wk_device_open("auto"), device);
    for (int i = 0; i < wk_device_count(); i++) assert_ptr_not_equal(wk_device_at(i), device);
    assert_ptr_equal(wk_device_open("metal-sim:0"), device);

    assert_null(wk_device_open("metal-sim:1"));
    expect_status(wk_last_status(), WK_DEVICE, "cannot open metal-sim:1");
    assert_null(wk_device_open("metal"));
    expect_status(wk_last_status(), WK_DEVICE, "Metal needs macOS");
}

static void ops_share_a_command_buffer_and_only_a_read_waits(void) {
    wk_tensor *x = three(1);
    expect_ok(wk_synchronize(device));
    const wk_sim_counters before = wk_sim_read_counters();
    for (int i = 0; i < 100; i++) x = wk_affine(x, 1, 1);
    assert_int_equal(wk_sim_read_counters().waits, before.waits);

    EXPECT_VALUES(x, WK_F32, WK_SHAPE(3), 101, 102, 103);
    assert_int_equal(wk_sim_read_counters().command_buffers - before.command_buffers, 1);
}

static void work_in_flight_is_bounded(void) {
    wk_tensor *x = three(0);
    wk_sim_reset_most_in_flight();
    for (int i = 0; i < STEPS; i++) {
        const wk_scope scope = wk_scope_begin();
        expect_ok(wk_check(wk_copy_(x, wk_affine(x, 1, 1))));
        wk_scope_end(scope);
    }
    assert_in_range(wk_sim_read_counters().most_in_flight, 2, 4);
    EXPECT_VALUES(x, WK_F32, WK_SHAPE(3), STEPS, STEPS + 1, STEPS + 2);
}

// Four bytes can be copied in their turn. Three cannot, and must wait.
static void a_write_takes_its_turn(void) {
    for (int64_t count = 3; count <= 4; count++) {
        begin_case("%lld bytes", (long long)count);
        wk_tensor *x = wk_from_data(device, WK_U8, WK_SHAPE(count), (uint8_t[]){1, 2, 3, 4});
        wk_tensor *before = wk_add(x, x);
        const int64_t waits = wk_sim_read_counters().waits;
        expect_ok(wk_write(x, (uint8_t[]){10, 20, 30, 40}, (size_t)count));
        assert_int_equal(wk_sim_read_counters().waits > waits, count == 3);

        wk_tensor *after = wk_add(x, x);
        EXPECT_VALUES(before, WK_U8, WK_SHAPE(count), 2, 4, 6, 8);
        EXPECT_VALUES(after, WK_U8, WK_SHAPE(count), 20, 40, 60, 80);
    }
}

static void one_buffer_may_be_several_operands(void) {
    wk_tensor *x = wk_from_data(device, WK_F32, WK_SHAPE(2, 2), (float[]){1, 2, 3, 4});
    wk_tensor *first = wk_select(x, 0, 0);
    wk_tensor *second = wk_select(x, 0, 1);
    EXPECT_VALUES(wk_mul(first, second), WK_F32, WK_SHAPE(2), 3, 8);
    EXPECT_VALUES(wk_mul(first, wk_clone(second)), WK_F32, WK_SHAPE(2), 3, 8);
    expect_ok(wk_check(wk_copy_(first, second)));
    EXPECT_VALUES(x, WK_F32, WK_SHAPE(2, 2), 3, 4, 3, 4);
}

// The first of several fails, and is waited for long before the read.
static void a_failed_command_buffer_reaches_the_read(void) {
    for (int ops = 1; ops <= 1000; ops *= 1000) {
        begin_case("%d ops", ops);
        wk_tensor *x = three(1);
        expect_ok(wk_synchronize(device));
        wk_sim_fail_command_buffer(1);
        for (int i = 0; i < ops; i++) x = wk_neg(x);

        float values[3];
        expect_status(wk_read(x, values, sizeof values), WK_DEVICE, "metal-sim:0 failed while running queued work");
        EXPECT_VALUES(wk_neg(three(1)), WK_F32, WK_SHAPE(3), -1, -2, -3);
    }
}

static void *wait_elsewhere(void *status) {
    *(wk_status *)status = wk_synchronize(device);
    return NULL;
}

static void another_threads_wait_does_not_hide_a_failure(void) {
    expect_ok(wk_synchronize(device));
    wk_sim_fail_command_buffer(1);
    wk_tensor *x = wk_neg(wk_neg(three(1)));

    pthread_t thread;
    wk_status theirs = WK_OK;
    assert_int_equal(pthread_create(&thread, NULL, wait_elsewhere, &theirs), 0);
    assert_int_equal(pthread_join(thread, NULL), 0);
    assert_int_equal(theirs, WK_DEVICE);

    float values[3];
    expect_status(wk_read(x, values, sizeof values), WK_DEVICE, "failed while running queued work");
    expect_ok(wk_synchronize(device));
}

// Counted as 2^39 multiplications, of which the key lengths leave few to do.
static void a_long_kernel_is_cut_into_batches(void) {
    const wk_shape shape = WK_SHAPE(1, 64, 8, 8);
    wk_tensor *q = wk_full(device, WK_F32, shape, 1);
    wk_tensor *keys = wk_expand(wk_full(device, WK_F32, WK_SHAPE(8), 3), WK_SHAPE(1, 1, 1 << 26, 8));
    wk_tensor *length = wk_full(device, WK_I64, WK_SHAPE(1), 2);
    expect_ok(wk_synchronize(device));

    const int64_t before = wk_sim_read_counters().command_buffers;
    wk_tensor *result = wk_attention(q, keys, keys, WK_OPTIONS(wk_attention_options, .key_lengths = length));
    float values[64 * 8 * 8];
    expect_ok(wk_read(result, values, sizeof values));
    assert_in_range(wk_sim_read_counters().command_buffers - before, 3, 5);
    for (int i = 0; i < COUNT(values); i++) assert_true(values[i] == 3);
}

// The pool tries twice, and a write that cannot be staged waits, so one refusal is never seen.
static void any_one_allocation_may_fail(void) {
    for (int nth = 1; nth <= 8; nth++) {
        begin_case("allocation %d", nth);
        expect_ok(wk_synchronize(device));
        wk_empty_cache(device);
        wk_sim_fail_allocation(nth);

        wk_tensor *x = three(1);
        wk_tensor *old = wk_neg(x);
        expect_ok(wk_write(x, (float[]){7, 9, 8}, sizeof(float[3])));
        EXPECT_VALUES(wk_topk(wk_add(x, old), 2, 0, true).values, WK_F32, WK_SHAPE(2), 7, 6);
        wk_sim_fail_allocation(0);
    }
}

static void memory_past_the_working_set_is_refused(void) {
    const size_t total = wk_device_memory(device, WK_MEMORY_TOTAL);
    expect_error(wk_empty(device, WK_U8, WK_SHAPE((int64_t)total + 1)), WK_NO_MEMORY, "out of memory on metal-sim:0");
    EXPECT_VALUES(three(1), WK_F32, WK_SHAPE(3), 1, 2, 3);
}

static void f64_is_refused(void) {
    wk_tensor *x = wk_from_data(cpu, WK_F64, WK_SHAPE(2), (double[]){0.5, 0.25});
    expect_error(wk_zeros(device, WK_F64, WK_SHAPE(2)), WK_UNSUPPORTED, "wk_zeros: metal-sim:0 cannot hold f64");
    expect_error(wk_to(x, device), WK_UNSUPPORTED, "wk_to: metal-sim:0 cannot hold f64");
    expect_error(wk_share(x, device), WK_UNSUPPORTED, "wk_share: metal-sim:0 cannot hold f64");
    expect_error(wk_cast(three(1), WK_F64), WK_UNSUPPORTED, "wk_cast: metal-sim:0 cannot hold f64");
    EXPECT_VALUES(wk_copy_(wk_empty(device, WK_F32, WK_SHAPE(2)), x), WK_F32, WK_SHAPE(2), 0.5, 0.25);
}

static void unmap(void *pages) {
    munmap(pages, SHARED_BYTES);
}

// The simulator objects if pages are unmapped under their buffer. Values at 4 bytes past a page's start are copied.
static void shared_memory_is_read_in_place_and_outlives_its_work(void) {
    enum { VALUES = SHARED_BYTES / sizeof(float) / 2 };
    for (int lead = 0; lead <= 2; lead++) {
        begin_case("%d floats into a page", lead);
        float *pages = mmap(NULL, SHARED_BYTES, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
        assert_ptr_not_equal(pages, MAP_FAILED);
        for (int i = 0; i < VALUES; i++) pages[lead + i] = (float)i;

        const size_t used = wk_device_memory(device, WK_MEMORY_USED);
        const wk_scope scope = wk_scope_begin();
        wk_tensor *shared = wk_share(wk_wrap(cpu, WK_F32, WK_SHAPE(VALUES), pages + lead, pages, unmap), device);
        assert_int_equal(wk_device_memory(device, WK_MEMORY_USED) == used, lead != 1);

        wk_tensor *last = wk_scope_keep(scope, wk_neg(wk_narrow(shared, 0, -2, 2)));
        assert_int_not_equal(msync(pages, SHARED_BYTES, MS_ASYNC), 0);
        EXPECT_VALUES(last, WK_F32, WK_SHAPE(2), 2.0 - VALUES, 1.0 - VALUES);
    }
}

// GGUF aligns a tensor to 32 bytes, which is seldom a whole number of blocks into its page.
static void shared_blocks_are_read_in_place(void) {
    enum { BLOCK_BYTES = 34, BLOCKS = 2048 };
    static const int leads[] = {32, 4064, 8};
    for (int i = 0; i < COUNT(leads); i++) {
        begin_case("%d bytes into a page", leads[i]);
        char *pages = mmap(NULL, SHARED_BYTES, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
        assert_ptr_not_equal(pages, MAP_FAILED);
        char *blocks = pages + leads[i];
        const uint8_t last[BLOCK_BYTES] = {0x00, 0x38, 6, 0xfe}; // a scale of 0.5
        memcpy(blocks + (size_t)(BLOCKS - 1) * BLOCK_BYTES, last, sizeof last);

        const size_t used = wk_device_memory(device, WK_MEMORY_USED);
        wk_tensor *shared = wk_share(wk_wrap(cpu, WK_Q8_0, WK_SHAPE(BLOCKS, 32), blocks, pages, unmap), device);
        assert_int_equal(wk_device_memory(device, WK_MEMORY_USED) == used, leads[i] != 8);

        wk_tensor *row = wk_select(shared, 0, -1);
        EXPECT_VALUES(wk_narrow(wk_dequantize(row, WK_F32), 0, 0, 3), WK_F32, WK_SHAPE(3), 3, -1, 0);

        uint8_t read[BLOCK_BYTES];
        expect_ok(wk_read(row, read, sizeof read));
        assert_memory_equal(read, last, sizeof last);
    }
}

static void the_gpus_time_is_counted(void) {
    double times[3];
    expect_ok(wk_device_busy_time(device, &times[0]));
    wk_neg(three(1));
    expect_ok(wk_device_busy_time(device, &times[1]));
    expect_ok(wk_device_busy_time(device, &times[2]));
    assert_true(times[1] > times[0] && times[2] == times[1]);
    expect_status(wk_device_busy_time(cpu, times), WK_UNSUPPORTED, "cpu does not count");
}

static void steps_leave_nothing_behind(void) {
    wk_tensor *input = three(0);
    expect_ok(wk_capture_begin(device));
    wk_tensor *output = wk_softmax(wk_neg(input), 0);
    wk_graph *graph = wk_capture_end();

    wk_sim_counters warm = {0};
    for (int step = 0; step < STEPS + 2; step++) {
        if (step == 2) warm = wk_sim_read_counters();
        const wk_scope scope = wk_scope_begin();
        expect_ok(wk_graph_run(graph));
        expect_ok(wk_write(input, (float[]){(float)step, 0, 1}, sizeof(float[3])));
        wk_add(output, three(1));
        expect_ok(wk_synchronize(device));
        wk_scope_end(scope);
    }

    const wk_sim_counters after = wk_sim_read_counters();
    wk_graph_free(graph);
    assert_int_equal(after.live_objects, warm.live_objects);
    assert_int_equal(after.live_buffers, warm.live_buffers);
    assert_int_equal(after.live_bytes, warm.live_bytes);
    assert_int_equal(after.pipelines_made, warm.pipelines_made);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        TEST(it_is_opened_only_by_name),
        TEST(ops_share_a_command_buffer_and_only_a_read_waits),
        TEST(work_in_flight_is_bounded),
        TEST(a_write_takes_its_turn),
        TEST(one_buffer_may_be_several_operands),
        TEST(a_failed_command_buffer_reaches_the_read),
        TEST(another_threads_wait_does_not_hide_a_failure),
        TEST(a_long_kernel_is_cut_into_batches),
        TEST(any_one_allocation_may_fail),
        TEST(memory_past_the_working_set_is_refused),
        TEST(f64_is_refused),
        TEST(shared_memory_is_read_in_place_and_outlives_its_work),
        TEST(shared_blocks_are_read_in_place),
        TEST(the_gpus_time_is_counted),
        TEST(steps_leave_nothing_behind),
    };
    setenv("WICK_TEST_DEVICE", "metal-sim", 1);
    const int status = open_devices();
    return status ? status : cmocka_run_group_tests(tests, NULL, NULL);
}
