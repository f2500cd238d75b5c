// Wick inside a program that has Metal buffers and command buffers of its own, on the simulator.
#include <stdlib.h>
#include <string.h>

#include <wick/elementwise.h>
#include <wick/interop.h>

#include "sim/apple.h"
#include "support/expect.h"

static void (*volatile const entry)(void) = objc_msgSend;

static void *ask(void *receiver, const char *selector, uintptr_t a, uintptr_t b) {
    return ((void *(*)(void *, const char *, uintptr_t, uintptr_t))entry)(receiver, sel_registerName(selector), a, b);
}

static void *new_buffer(wk_device *owner, size_t bytes, uintptr_t options) {
    void *handle = NULL;
    expect_ok(wk_device_handle(owner, &handle));
    return ask(handle, "newBufferWithLength:options:", bytes, options);
}

// Commits a copy to Wick's queue, and does not wait.
static void blit(void *to, size_t to_offset, void *from, size_t from_offset, size_t bytes) {
    void *queue = NULL;
    expect_ok(wk_device_stream(device, &queue));
    expect_ok(wk_stream_follow(device, queue));

    void *pool = objc_autoreleasePoolPush();
    void *commands = ask(queue, "commandBuffer", 0, 0);
    void *encoder = ask(commands, "blitCommandEncoder", 0, 0);
    ((void (*)(void *, const char *, void *, size_t, void *, size_t, size_t))entry)(
        encoder, sel_registerName("copyFromBuffer:sourceOffset:toBuffer:destinationOffset:size:"), from, from_offset,
        to, to_offset, bytes);
    ask(encoder, "endEncoding", 0, 0);
    ask(commands, "commit", 0, 0);
    objc_autoreleasePoolPop(pool);
}

static wk_tensor *three(float first) {
    return wk_from_data(device, WK_F32, WK_SHAPE(3), (float[]){first, first + 1, first + 2});
}

static wk_tensor *over(void *buffer, size_t offset) {
    return wk_borrow_buffer(device, WK_F32, WK_SHAPE(3), buffer, offset, NULL);
}

typedef struct watcher {
    const float *values;
    float seen;
    int releases;
} watcher;

static void note_release(void *context) {
    watcher *watching = context;
    watching->seen = watching->values ? watching->values[1] : 0;
    watching->releases++;
}

static void a_buffer_is_released_after_the_work_that_uses_it(void) {
    void *buffer = new_buffer(device, 16, 0);
    watcher watching = {.values = ask(buffer, "contents", 0, 0)};
    wk_tensor *addend = three(5);

    const wk_scope scope = wk_scope_begin();
    wk_tensor *x = wk_borrow_buffer(device, WK_F32, WK_SHAPE(3), buffer, 4,
                                    WK_OPTIONS(wk_borrow_options, .release = note_release, .context = &watching));
    expect_ok(wk_check(wk_add_(x, addend)));
    assert_true(watching.values[1] == 0 && watching.releases == 0);

    const int64_t buffers = wk_sim_read_counters().live_buffers;
    wk_scope_end(scope);
    assert_true(watching.seen == 5 && watching.releases == 1);

    ask(buffer, "release", 0, 0);
    assert_int_equal(wk_sim_read_counters().live_buffers, buffers - 1);
}

static void the_programs_work_is_ordered_with_wicks(void) {
    wk_tensor *sum = wk_add(three(1), three(10));
    wk_tensor *target = three(0);
    void *from = NULL;
    void *to = NULL;
    size_t from_offset = 0;
    size_t to_offset = 1;
    expect_ok(wk_buffer_of(wk_narrow(sum, 0, 1, 2), &from, &from_offset));
    expect_ok(wk_buffer_of(target, &to, &to_offset));
    assert_true(from_offset == 4 && to_offset == 0);

    blit(to, to_offset, from, from_offset, 8);
    expect_ok(wk_synchronize(device));
    blit(to, 8, from, 0, 4);
    EXPECT_VALUES(target, WK_F32, WK_SHAPE(3), 13, 15, 11);

    blit(to, 0, from, 0, 12);
    expect_ok(wk_write(wk_select(target, 0, 1), &(float){7}, sizeof(float)));
    expect_ok(wk_wait_for_all_streams(device));
    assert_memory_equal(ask(to, "contents", 0, 0), ((float[]){11, 7, 15}), 12);
}

static void tensors_over_one_buffer_may_meet_in_an_op(void) {
    wk_tensor *own = wk_from_data(device, WK_F32, WK_SHAPE(4), (float[]){1, 2, 4, 8});
    void *buffer = NULL;
    size_t offset = 0;
    expect_ok(wk_buffer_of(own, &buffer, &offset));
    expect_ok(wk_check(wk_add_(over(buffer, 4), over(buffer, 0))));
    EXPECT_VALUES(wk_add(wk_narrow(own, 0, 1, 3), over(buffer, 0)), WK_F32, WK_SHAPE(3), 4, 9, 18);
}

static void private_storage_is_read_and_written_through_blits(void) {
    void *buffer = new_buffer(device, 16, MTL_PRIVATE);
    wk_tensor *x = over(buffer, 4);
    wk_tensor *bytes = wk_borrow_buffer(device, WK_U8, WK_SHAPE(3), buffer, 0, NULL);
    ask(buffer, "release", 0, 0);

    expect_ok(wk_write(x, (float[]){1, 2, 3}, 12));
    EXPECT_VALUES(wk_add_(x, three(10)), WK_F32, WK_SHAPE(3), 11, 13, 15);
    expect_status(wk_read(bytes, (char[3]){0}, 3), WK_UNSUPPORTED, "multiples of 4 bytes");
}

static void a_buffer_that_cannot_serve_is_refused_and_released(void) {
    void *buffers[] = {new_buffer(device, 16, 0), new_buffer(device, 16, MTL_UNTRACKED),
                       new_buffer(wk_device_open("metal-sim:1"), 16, 0)};
    expect_error(over(buffers[0], 8), WK_INVALID, "12 bytes from offset 8 do not fit in a buffer of 16");
    expect_error(over(buffers[0], 2), WK_INVALID, "not aligned for f32");
    expect_error(over(buffers[1], 0), WK_UNSUPPORTED, "hazards must be tracked");
    expect_error(over(buffers[2], 0), WK_INVALID, "does not belong to metal-sim:0");
    expect_error(over(NULL, 0), WK_INVALID, "NULL");
    expect_error(wk_borrow_buffer(device, WK_F64, WK_SHAPE(1), buffers[0], 0, NULL), WK_UNSUPPORTED, "f64");

    watcher watching = {0};
    expect_error(wk_borrow_buffer(cpu, WK_F32, WK_SHAPE(1), buffers[0], 0,
                                  WK_OPTIONS(wk_borrow_options, .release = note_release, .context = &watching)),
                 WK_UNSUPPORTED, "cpu has no MTLBuffers");
    assert_int_equal(watching.releases, 1);
    expect_status(wk_device_handle(cpu, &(void *){NULL}), WK_UNSUPPORTED, "cpu is not a GPU");
    for (int i = 0; i < COUNT(buffers); i++) ask(buffers[i], "release", 0, 0);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        TEST(a_buffer_is_released_after_the_work_that_uses_it),
        TEST(the_programs_work_is_ordered_with_wicks),
        TEST(tensors_over_one_buffer_may_meet_in_an_op),
        TEST(private_storage_is_read_and_written_through_blits),
        TEST(a_buffer_that_cannot_serve_is_refused_and_released),
    };
    setenv("WICK_TEST_DEVICE", "metal-sim", 1);
    setenv("WICK_SIM_DEVICES", "2", 1);
    const int status = open_devices();
    return status ? status : cmocka_run_group_tests(tests, NULL, NULL);
}
