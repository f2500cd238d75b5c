// Scopes, references and wrapped memory. A wrapped tensor's release function tells when its last view died.
#include <pthread.h>

#include "support/expect.h"

typedef struct watch {
    float values[4];
    int releases;
} watch;

static void count_release(void *context) {
    ((watch *)context)->releases++;
}

static wk_tensor *watched(watch *subject) {
    *subject = (watch){.values = {1, 2, 3, 4}};
    return wk_wrap(cpu, WK_F32, WK_SHAPE(4), subject->values, subject, count_release);
}

// A new thread has no scope open.
static wk_tensor *on_a_new_thread(void *(*body)(void *), watch *subject) {
    pthread_t thread;
    void *result = NULL;
    assert_int_equal(pthread_create(&thread, NULL, body, subject), 0);
    assert_int_equal(pthread_join(thread, &result), 0);
    return result;
}

static void a_scope_releases_its_own_and_those_inside_it(void) {
    watch first;
    watch second;
    watch third;
    const wk_scope outer = wk_scope_begin();
    watched(&first);

    const wk_scope inner = wk_scope_begin();
    watched(&second);
    wk_scope_end(inner);
    assert_int_equal(first.releases, 0);
    assert_int_equal(second.releases, 1);

    wk_scope_begin();
    watched(&third);
    wk_scope_end(outer);
    assert_int_equal(first.releases, 1);
    assert_int_equal(second.releases, 1);
    assert_int_equal(third.releases, 1);
}

static void ending_a_scope_again_spares_a_later_one(void) {
    watch subject;
    const wk_scope ended = wk_scope_begin();
    wk_scope_end(ended);

    const wk_scope later = wk_scope_begin();
    watched(&subject);
    wk_scope_begin();
    wk_scope_end(ended);
    assert_int_equal(subject.releases, 0);
    wk_scope_end(later);
    assert_int_equal(subject.releases, 1);
}

static void keep_hands_one_tensor_to_the_enclosing_scope(void) {
    watch kept;
    watch dropped;
    const wk_scope outer = wk_scope_begin();
    const wk_scope inner = wk_scope_begin();
    watched(&dropped);
    wk_tensor *x = watched(&kept);

    assert_ptr_equal(wk_scope_keep(inner, x), x);
    assert_int_equal(dropped.releases, 1);

    // Keeping a tensor that an outer scope owns already, as an identity function does, is harmless.
    wk_scope_keep(wk_scope_begin(), x);
    assert_int_equal(kept.releases, 0);

    wk_scope_end(outer);
    assert_int_equal(kept.releases, 1);
}

static void a_reference_outlives_every_scope(void) {
    watch subject;
    const wk_scope scope = wk_scope_begin();
    wk_tensor *x = wk_retain(wk_retain(watched(&subject)));
    wk_scope_end(scope);

    wk_release(x);
    EXPECT_VALUES(x, WK_F32, WK_SHAPE(4), 1, 2, 3, 4);
    assert_int_equal(subject.releases, 0);
    wk_release(x);
    assert_int_equal(subject.releases, 1);

    assert_null(wk_retain(NULL));
    wk_release(NULL);
}

static void a_view_keeps_its_source_alive_and_a_copy_does_not(void) {
    watch viewed;
    watch copied;
    const wk_scope outer = wk_scope_begin();
    wk_scope scope = wk_scope_begin();
    wk_tensor *view = wk_scope_keep(scope, wk_narrow(watched(&viewed), 0, 1, 2));

    scope = wk_scope_begin();
    wk_tensor *copy = wk_scope_keep(scope, wk_clone(watched(&copied)));
    assert_int_equal(viewed.releases, 0);
    assert_int_equal(copied.releases, 1);
    EXPECT_VALUES(view, WK_F32, WK_SHAPE(2), 2, 3);
    EXPECT_VALUES(copy, WK_F32, WK_SHAPE(4), 1, 2, 3, 4);

    wk_scope_end(outer);
    assert_int_equal(viewed.releases, 1);
}

// Releases every result once. Those that are their own argument must have brought a reference of their own.
static void *release_all_but_one(void *subject) {
    wk_tensor *x = watched(subject);
    wk_release(wk_contiguous(x));
    wk_release(wk_cast(x, WK_F32));
    wk_release(wk_to(x, cpu));
    wk_release(wk_copy_(x, x));
    wk_release(wk_scope_keep(wk_scope_begin(), x));
    wk_release(wk_transpose(x, 0, 5));

    for (int64_t k = 2; k < 10; k += 5) {
        const wk_selection top = wk_topk(x, k, 0, true);
        wk_release(top.values);
        wk_release(top.indices);
    }
    return x;
}

static void outside_any_scope_the_caller_owns_each_result(void) {
    watch subject;
    wk_tensor *x = on_a_new_thread(release_all_but_one, &subject);
    assert_int_equal(subject.releases, 0);
    wk_release(x);
    assert_int_equal(subject.releases, 1);
}

static void *leave_a_scope_open(void *subject) {
    wk_scope_begin();
    return watched(subject);
}

static void a_thread_that_ends_takes_its_scopes_along(void) {
    watch subject;
    on_a_new_thread(leave_a_scope_open, &subject);
    assert_int_equal(subject.releases, 1);
}

static void ending_a_scope_twice_does_nothing(void) {
    watch subject;
    const wk_scope outer = wk_scope_begin();
    const wk_scope inner = wk_scope_begin();
    wk_scope_end(inner);

    watched(&subject);
    wk_scope_end(inner);
    wk_scope_end((wk_scope){0});
    assert_int_equal(subject.releases, 0);
    wk_scope_end(outer);
    assert_int_equal(subject.releases, 1);
}

static void scopes_hold_many_tensors_and_nest_deeply(void) {
    watch subject;
    const wk_scope outer = wk_scope_begin();
    wk_tensor *x = watched(&subject);
    for (int i = 0; i < 100000; i++) {
        if (i % 10 == 0) wk_scope_begin();
        x = wk_transpose(x, 0, 0);
    }

    EXPECT_VALUES(x, WK_F32, WK_SHAPE(4), 1, 2, 3, 4);
    wk_scope_end(outer);
    assert_int_equal(subject.releases, 1);
}

static void wrapped_memory_is_shared_and_not_counted(void) {
    const size_t used = wk_device_memory(cpu, WK_MEMORY_USED);
    float *values = scratch(4, sizeof *values);
    wk_tensor *x = wk_wrap(cpu, WK_F32, WK_SHAPE(2, 2), values, NULL, NULL);
    assert_int_equal(wk_device_memory(cpu, WK_MEMORY_USED), used);

    values[1] = 5;
    wk_copy_(wk_select(x, 0, 1), wk_full(cpu, WK_F32, WK_SHAPE(), 7));
    EXPECT_VALUES(x, WK_F32, WK_SHAPE(2, 2), 0, 5, 7, 7);
    assert_true(values[3] == 7);
}

static void a_failed_wrap_releases_at_once(void) {
    watch subject = {0};
    void *data = subject.values;
    expect_error(wk_wrap(NULL, WK_F32, WK_SHAPE(1), data, &subject, count_release), WK_INVALID, "device is NULL");
    expect_error(wk_wrap(cpu, WK_NO_DTYPE, WK_SHAPE(1), data, &subject, count_release), WK_INVALID, "not a dtype");
    expect_error(wk_wrap(cpu, WK_F32, WK_SHAPE(-1), data, &subject, count_release), WK_INVALID, "negative");
    expect_error(wk_wrap(cpu, WK_F32, WK_SHAPE(1), NULL, &subject, count_release), WK_INVALID, "data is NULL");
    expect_error(wk_wrap(cpu, WK_F32, WK_SHAPE(1), (char *)data + 2, &subject, count_release), WK_INVALID, "aligned");
    assert_int_equal(subject.releases, 5);

    const wk_scope scope = wk_scope_begin();
    wk_tensor *empty = wk_wrap(device, WK_F32, WK_SHAPE(0), NULL, &subject, count_release);
    assert_int_equal(wk_check(empty), device == cpu ? WK_OK : WK_UNSUPPORTED);
    wk_scope_end(scope);
    assert_int_equal(subject.releases, 6);
}

static void a_graph_keeps_its_inputs_alive(void) {
    watch subject;
    const wk_scope scope = wk_scope_begin();
    wk_tensor *x = watched(&subject);
    expect_ok(wk_capture_begin(cpu));
    wk_tensor *y = wk_scope_keep(scope, wk_neg(x));
    wk_graph *graph = wk_capture_end();

    expect_ok(wk_graph_run(graph));
    assert_int_equal(subject.releases, 0);
    wk_graph_free(graph);
    assert_int_equal(subject.releases, 1);
    EXPECT_VALUES(y, WK_F32, WK_SHAPE(4), -1, -2, -3, -4);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        TEST(a_scope_releases_its_own_and_those_inside_it),
        TEST(ending_a_scope_again_spares_a_later_one),
        TEST(keep_hands_one_tensor_to_the_enclosing_scope),
        TEST(a_reference_outlives_every_scope),
        TEST(a_view_keeps_its_source_alive_and_a_copy_does_not),
        TEST(outside_any_scope_the_caller_owns_each_result),
        TEST(a_thread_that_ends_takes_its_scopes_along),
        TEST(ending_a_scope_twice_does_nothing),
        TEST(scopes_hold_many_tensors_and_nest_deeply),
        TEST(wrapped_memory_is_shared_and_not_counted),
        TEST(a_failed_wrap_releases_at_once),
        TEST(a_graph_keeps_its_inputs_alive),
    };
    const int status = open_devices();
    return status ? status : cmocka_run_group_tests(tests, NULL, NULL);
}
