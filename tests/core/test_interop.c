// Borrowed memory on the CPU, and the refusals of devices that cannot share theirs. CUDA's side is in tests/gpu and
// tests/python.
#include <wick/create.h>
#include <wick/elementwise.h>
#include <wick/interop.h>

#include "support/expect.h"

static int releases;

static void count_release(void *counter) {
    ++*(int *)counter;
}

static wk_tensor *borrow(wk_device *where, wk_shape shape, wk_shape strides, void *data) {
    return wk_borrow(where, WK_I32, shape, data,
                     WK_OPTIONS(wk_borrow_options, .strides = strides, .release = count_release, .context = &releases));
}

static void borrowed_memory_is_used_in_place_until_its_last_view_dies(void) {
    int32_t values[] = {0, 1, 2, 3, 4, 5};
    releases = 0;

    const wk_scope outer = wk_scope_begin();
    const wk_scope inner = wk_scope_begin();
    wk_tensor *x = borrow(cpu, WK_SHAPE(3, 2), WK_SHAPE(1, 3), values);
    EXPECT_VALUES(wk_to(x, device), WK_I32, WK_SHAPE(3, 2), 0, 3, 1, 4, 2, 5);
    wk_tensor *row = wk_scope_keep(inner, wk_select(x, 0, 2));

    void *address = NULL;
    expect_ok(wk_address_of(row, &address));
    expect_ok(wk_write(row, (int32_t[]){7, 8}, 2 * sizeof(int32_t)));
    assert_ptr_equal(address, &values[2]);
    assert_true(values[2] == 7 && values[5] == 8 && releases == 0);

    wk_scope_end(outer);
    assert_int_equal(releases, 1);
}

static void a_tensor_over_our_own_memory_is_seen_to_overlap_it(void) {
    enum { COUNT = 100 };
    double sums[COUNT];
    for (int i = 0; i < COUNT; i++) sums[i] = i + (i + 1);

    for (int wraps = 0; wraps < 2; wraps++) {
        wk_tensor *x = wk_arange(cpu, WK_I32, 0, COUNT + 1, 1);
        void *address = NULL;
        expect_ok(wk_address_of(x, &address));
        wk_tensor *start = wraps ? wk_wrap(cpu, WK_I32, WK_SHAPE(COUNT), address, NULL, NULL)
                                 : wk_borrow(cpu, WK_I32, WK_SHAPE(COUNT), address, NULL);
        expect_values(wk_to(wk_add_(wk_narrow(x, 0, 1, COUNT), start), device), WK_I32, WK_SHAPE(COUNT), sums);
    }
}

static void read_only_memory_is_never_written(void) {
    int32_t values[] = {1, 2};
    wk_tensor *x = wk_borrow(cpu, WK_I32, WK_SHAPE(2), values, WK_OPTIONS(wk_borrow_options, .read_only = true));
    assert_true(wk_is_read_only(wk_select(x, 0, 1)) && !wk_is_read_only(wk_clone(x)));
    expect_error(wk_copy_(x, wk_integer(0)), WK_INVALID, "wk_copy_: cannot write to read-only memory");
    expect_status(wk_write(x, values, sizeof values), WK_INVALID, "read-only");
}

static void a_refusal_releases_at_once(void) {
    int32_t values[2] = {0};
    releases = 0;
    expect_error(borrow(cpu, WK_SHAPE(2), WK_SHAPE(-1), values), WK_UNSUPPORTED, "negative");
    expect_error(borrow(cpu, WK_SHAPE(2), WK_SHAPE(1, 1), values), WK_INVALID, "2 strides were given for 1 axes");
    expect_error(borrow(cpu, WK_SHAPE(3), WK_SHAPE(INT64_MAX), values), WK_INVALID, "too large");
    expect_error(borrow(cpu, WK_SHAPE(1), WK_SHAPE(), (char *)values + 1), WK_INVALID, "not aligned");
    expect_error(borrow(cpu, WK_SHAPE(1), WK_SHAPE(), NULL), WK_INVALID, "NULL");
    assert_int_equal(releases, 5);

    expect_status(wk_stream_follow(cpu, NULL), WK_UNSUPPORTED, "cpu has no streams");
    if (!on_metal()) return;

    void *address;
    expect_error(borrow(device, WK_SHAPE(2), WK_SHAPE(), values), WK_UNSUPPORTED, "cannot share its memory");
    expect_status(wk_address_of(wk_empty(device, WK_I32, WK_SHAPE(2)), &address), WK_UNSUPPORTED, "cannot share");
    assert_int_equal(releases, 6);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        TEST(borrowed_memory_is_used_in_place_until_its_last_view_dies),
        TEST(a_tensor_over_our_own_memory_is_seen_to_overlap_it),
        TEST(read_only_memory_is_never_written),
        TEST(a_refusal_releases_at_once),
    };
    const int status = open_devices();
    return status ? status : cmocka_run_group_tests(tests, NULL, NULL);
}
