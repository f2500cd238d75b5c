// Opening devices, and the pool that their memory comes from.
#include <limits.h>
#include <string.h>
#include <sys/resource.h>

#include "support/expect.h"

static const int64_t MEBIBYTE = 1 << 20;

static size_t memory(wk_memory_kind kind) {
    return wk_device_memory(device, kind);
}

static void one_device_has_one_handle(void) {
    assert_ptr_equal(wk_device_at(0), cpu);
    assert_string_equal(wk_device_name(cpu), "cpu");
    assert_ptr_equal(wk_device_open("auto"), wk_device_at(wk_device_count() > 1));

    for (int i = 0; i < wk_device_count(); i++) {
        wk_device *each = wk_device_at(i);
        assert_non_null(each);
        assert_ptr_equal(wk_device_open(wk_device_name(each)), each);
        assert_true(strlen(wk_device_description(each)) > 0);
    }
}

static void missing_devices_are_named(void) {
    static const char *const nonsense[] = {"", "gpu", "CPU", "cpu ", "cuda:", "cuda:-1", "cuda:0x", "cuda0", "%s%n"};

    for (int i = 0; i < COUNT(nonsense); i++) {
        assert_null(wk_device_open(nonsense[i]));
        expect_status(wk_last_status(), WK_INVALID, nonsense[i]);
    }
    assert_null(wk_device_open(NULL));
    assert_null(wk_device_open("cuda:99999999999999999999"));
    assert_null(wk_device_at(-1));
    assert_null(wk_device_at(wk_device_count()));
    assert_null(wk_device_at(INT_MAX));
    expect_status(wk_synchronize(NULL), WK_INVALID, "NULL");

    // A program that does not check the device still learns why it is missing.
    expect_error(wk_zeros(wk_device_open("cuda:999"), WK_F32, WK_SHAPE(1)), WK_DEVICE, "cuda:999");
}

static void the_thread_count_can_be_set(void) {
    const int usual = wk_get_num_threads();
    assert_true(usual >= 1);

    expect_ok(wk_set_num_threads(3));
    expect_status(wk_set_num_threads(-1), WK_INVALID, "-1");
    expect_status(wk_set_num_threads(1025), WK_INVALID, "1025");
    assert_int_equal(wk_get_num_threads(), 3);

    expect_ok(wk_set_num_threads(0));
    assert_int_equal(wk_get_num_threads(), usual);
}

static void a_freed_buffer_is_cached_and_reused(void) {
    wk_empty_cache(device);
    const size_t before = memory(WK_MEMORY_USED);
    assert_int_equal(memory(WK_MEMORY_CACHED), 0);

    for (int round = 0; round < 3; round++) {
        const wk_scope scope = wk_scope_begin();
        wk_transpose(wk_empty(device, WK_U8, WK_SHAPE(3, MEBIBYTE + 1)), 0, 1);
        const size_t taken = memory(WK_MEMORY_USED) - before;
        assert_in_range(taken, 3 * MEBIBYTE + 3, 3.5 * MEBIBYTE);
        assert_int_equal(memory(WK_MEMORY_CACHED), 0);

        wk_scope_end(scope);
        assert_int_equal(memory(WK_MEMORY_USED), before);
        assert_int_equal(memory(WK_MEMORY_CACHED), taken);
        assert_true(memory(WK_MEMORY_PEAK) >= before + taken);
    }

    wk_empty_cache(device);
    assert_int_equal(memory(WK_MEMORY_CACHED), 0);
    assert_in_range(memory(WK_MEMORY_AVAILABLE), 1, memory(WK_MEMORY_TOTAL));
    assert_int_equal(memory((wk_memory_kind)-1), 0);
}

static int64_t peak_resident_bytes(void) {
    struct rusage usage;
    assert_int_equal(getrusage(RUSAGE_SELF, &usage), 0);
#ifdef __APPLE__
    return usage.ru_maxrss;
#else
    return (int64_t)usage.ru_maxrss * 1024;
#endif
}

static void take_steps(wk_tensor *x, wk_tensor *weight, int count) {
    for (int step = 0; step < count; step++) {
        const wk_scope scope = wk_scope_begin();
        expect_ok(wk_check(wk_softmax(wk_relu(wk_matmul(x, weight)), -1)));
        wk_scope_end(scope);
    }
    expect_ok(wk_synchronize(device));
}

// Each result is 125 KiB, so one that leaked at every step would add 60 MiB to the process.
static void memory_stays_flat_over_many_steps(void) {
    wk_tensor *x = wk_zeros(device, WK_F32, WK_SHAPE(250, 4));
    wk_tensor *weight = wk_zeros(device, WK_F32, WK_SHAPE(4, 128));
    take_steps(x, weight, 5);
    const size_t held = memory(WK_MEMORY_USED) + memory(WK_MEMORY_CACHED);
    const int64_t resident = peak_resident_bytes();

    take_steps(x, weight, 500);
    assert_int_equal(memory(WK_MEMORY_USED) + memory(WK_MEMORY_CACHED), held);
    assert_in_range(peak_resident_bytes() - resident, 0, 16 * MEBIBYTE);
}

// As when a sequence grows by a token at each step. All these buffers together are 2 GiB.
static void growing_sizes_do_not_pile_up_in_the_cache(void) {
    for (int64_t step = 1; step <= 256; step++) {
        const wk_scope scope = wk_scope_begin();
        expect_ok(wk_check(wk_empty(device, WK_U8, WK_SHAPE(step, MEBIBYTE / 16))));
        wk_scope_end(scope);
        assert_in_range(memory(WK_MEMORY_CACHED), 0, 100 * MEBIBYTE);
    }
}

// The pool's steps here are 128 and 136 MiB.
static void a_large_buffer_wastes_little_until_its_size_varies(void) {
    const size_t before = memory(WK_MEMORY_USED);
    const int64_t mebibytes[][2] = {{129, 130}, {130, 130}, {131, 136}, {135, 136}};
    wk_empty_cache(device);

    for (int i = 0; i < COUNT(mebibytes); i++) {
        const wk_scope scope = wk_scope_begin();
        expect_ok(wk_check(wk_empty(device, WK_U8, WK_SHAPE(mebibytes[i][0], MEBIBYTE))));
        assert_int_equal(memory(WK_MEMORY_USED) - before, mebibytes[i][1] * MEBIBYTE);
        wk_scope_end(scope);
    }
    assert_int_equal(memory(WK_MEMORY_CACHED), (130 + 136) * MEBIBYTE);
}

static void too_large_an_allocation_is_an_error(void) {
    const size_t before = memory(WK_MEMORY_USED);
    const int64_t sizes[] = {2 * (int64_t)memory(WK_MEMORY_TOTAL), INT64_C(1) << 46, INT64_C(1) << 58};

    for (int i = 0; i < COUNT(sizes); i++) {
        begin_case("%lld bytes", (long long)sizes[i]);
        expect_error(wk_empty(device, WK_U8, WK_SHAPE(sizes[i])), WK_NO_MEMORY, "out of memory");
        assert_int_equal(memory(WK_MEMORY_USED), before);

        wk_tensor *one = wk_full(device, WK_F32, WK_SHAPE(), 1);
        wk_tensor *vast = wk_expand(one, WK_SHAPE(sizes[i] / 4));
        expect_error(wk_exp(vast), WK_NO_MEMORY, wk_device_name(device));
        wk_tensor *pairs = wk_expand(one, WK_SHAPE(sizes[i] / 8, 2));
        expect_error(wk_topk(pairs, 1, 1, true).indices, WK_NO_MEMORY, "out of memory");
        expect_error(wk_matmul(vast, vast), WK_NO_MEMORY, "out of memory");
        EXPECT_VALUES(wk_neg(one), WK_F32, WK_SHAPE(), -1);
    }
}

// The buffer goes back to the pool, and out again to an upload, while the op that reads it may still be queued.
static void reuse_waits_for_queued_work(void) {
    enum { ROUNDS = 20, LENGTH = 1 << 16 };
    float *values = scratch(LENGTH, sizeof *values);
    wk_tensor *total = wk_zeros(device, WK_F32, WK_SHAPE(LENGTH));

    for (int round = 1; round <= ROUNDS; round++) {
        const wk_scope scope = wk_scope_begin();
        values[LENGTH - 1] = (float)round;
        wk_copy_(total, wk_add(total, wk_from_data(device, WK_F32, WK_SHAPE(LENGTH), values)));
        wk_scope_end(scope);
        if (round % 5 == 0) wk_empty_cache(device);
    }
    EXPECT_VALUES(wk_select(total, 0, -1), WK_F32, WK_SHAPE(), 210);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        TEST(one_device_has_one_handle),
        TEST(missing_devices_are_named),
        TEST(the_thread_count_can_be_set),
        TEST(a_freed_buffer_is_cached_and_reused),
        TEST(memory_stays_flat_over_many_steps),
        TEST(growing_sizes_do_not_pile_up_in_the_cache),
        TEST(a_large_buffer_wastes_little_until_its_size_varies),
        TEST(too_large_an_allocation_is_an_error),
        TEST(reuse_waits_for_queued_work),
    };
    const int status = open_devices();
    return status ? status : cmocka_run_group_tests(tests, NULL, NULL);
}
