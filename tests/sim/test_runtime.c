// Messages, reference counts, pools and Foundation's classes.
#include <pthread.h>
#include <signal.h>
#include <string.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#include "client.h"

static void (*volatile const entry)(void) = objc_msgSend;

static void on_another_thread(void *(*body)(void *), void *argument) {
    pthread_t thread;
    assert_int_equal(pthread_create(&thread, NULL, body, argument), 0);
    pthread_join(thread, NULL);
}

static void a_message_to_nil_gives_zero(void) {
    assert_int_equal(SEND(0, "anything:", 7), 0);
    assert_true(send_for_double(0, "GPUEndTime") == 0);
    assert_null(objc_getClass("MTLDevice"));
}

static void selectors_must_be_registered(void) {
    char name[] = "name";
    assert_ptr_equal(sel_registerName(name), sel_registerName("name"));
    assert_int_equal(((id(*)(id, const char *))entry)(device, name), 0);
    expect_objection("not from sel_registerName");
}

static void unknown_selectors_are_refused(void) {
    assert_false(is_yes(SEND(device, "respondsToSelector:", (id)sel_registerName("commit"))));
    SEND(device, "commit");
    expect_objection("[MTLDevice commit]: unknown selector");
}

static void selectors_of_a_later_macos_are_unknown(void) {
    id options = precise_options();
    id selector = (id)sel_registerName("setMathMode:");
    assert_true(is_yes(SEND(options, "respondsToSelector:", selector)));

    set("WICK_SIM_MACOS", "14.7");
    assert_false(is_yes(SEND(options, "respondsToSelector:", selector)));
    SEND(options, "setMathMode:", MTL_MATH_SAFE);
    expect_objection("before macOS 15.0");
}

static void a_bool_is_one_byte(void) {
    id no = SEND(device, "supportsFamily:", MTL_APPLE + 9);
    assert_int_equal((uint8_t)no, 0);
    assert_int_not_equal((int)no, 0);
    SEND(precise_options(), "setFastMathEnabled:", 2);
    expect_objection("not a BOOL");
}

static void a_large_result_follows_the_calling_convention(void) {
    typedef mtl_size size_method(id, const char *);
    const char *selector = sel_registerName("maxThreadsPerThreadgroup");
#ifdef __x86_64__
    void (*volatile const for_structs)(void) = objc_msgSend_stret;
    SEND(device, "maxThreadsPerThreadgroup");
    expect_objection("objc_msgSend_stret");
#else
    void (*volatile const for_structs)(void) = objc_msgSend;
#endif
    mtl_size size = ((size_method *)for_structs)(device, selector);
    assert_memory_equal(&size, (&(mtl_size){1024, 1024, 1024}), sizeof size);
}

static void receivers_and_arguments_must_be_objects_of_their_class(void) {
    int number = 0;
    SEND((id)&number, "length");
    expect_objection("the receiver is not an object");
    SEND(device, "newLibraryWithSource:options:error:", (id) "kernel", 0, 0);
    expect_objection("the source is not an object");
    SEND(device, "newLibraryWithData:error:", string("MTLB"), 0);
    expect_objection("of class NSString, not OS_dispatch_data");
}

static void an_object_ends_at_its_last_release(void) {
    id buffer = SEND(device, "newBufferWithLength:options:", 16, 0);
    assert_int_equal(SEND(buffer, "retain"), buffer);
    SEND(buffer, "release");
    assert_int_equal(SEND(buffer, "length"), 16);

    SEND(buffer, "release");
    SEND(buffer, "length");
    expect_objection("(MTLBuffer) is used after its last release");
    SEND(buffer, "release");
    expect_objection("after its last release");
}

static void borrowed_objects_cannot_be_released(void) {
    SEND(SEND(queue, "commandBuffer"), "release");
    expect_objection("does not own this MTLCommandBuffer");

    set("WICK_SIM_DEVICES", "2");
    SEND(SEND(owned((id)MTLCopyAllDevices()), "objectAtIndex:", 1), "release");
    expect_objection("does not own this MTLDevice");
}

static void only_retained_objects_outlive_their_pool(void) {
    void *outer = objc_autoreleasePoolPush();
    id kept = owned(SEND(string("kept"), "retain"));
    void *inner = objc_autoreleasePoolPush();
    id lost = string("lost");
    objc_autoreleasePoolPop(outer);

    assert_string_equal(text_of(kept), "kept");
    text_of(lost);
    expect_objection("after its last release");
    objc_autoreleasePoolPop(inner);
    expect_objection("not open on this thread");
}

static void a_command_buffer_in_flight_still_needs_a_reference(void) {
    void *pool = objc_autoreleasePoolPush();
    id command_buffer = SEND(queue, "commandBuffer");
    SEND(command_buffer, "commit");
    objc_autoreleasePoolPop(pool);

    SEND(command_buffer, "waitUntilCompleted");
    expect_objection("after its last release");
    run(SEND(queue, "commandBuffer"));
}

static void *ask_name(void *unused) {
    SEND(device, "name");
    return unused;
}

static void *pop_pool(void *token) {
    objc_autoreleasePoolPop(token);
    return NULL;
}

static void *leave_pool_open(void *unused) {
    objc_autoreleasePoolPush();
    return ask_name(unused);
}

static void pools_belong_to_one_thread(void) {
    on_another_thread(ask_name, NULL);
    expect_objection("autoreleased with no pool");
    on_another_thread(pop_pool, objc_autoreleasePoolPush());
    expect_objection("not open on this thread");
    on_another_thread(leave_pool_open, NULL);
    expect_objection("never popped");
}

static void leaks_are_counted_and_named(void) {
    wk_sim_counters before = wk_sim_read_counters();
    buffer_of(16, 0);
    buffer_of(100, 0);
    wk_sim_counters after = wk_sim_read_counters();
    assert_int_equal(after.live_objects - before.live_objects, 2);
    assert_int_equal(after.live_buffers - before.live_buffers, 2);
    assert_int_equal(after.live_bytes - before.live_bytes, 116);

    wk_sim_check_leaks(before.objects_made);
    expect_objection("2 leaked, the newest of class MTLBuffer");
}

static void strings_hold_only_utf8(void) {
    id blank = SEND((id)objc_getClass("NSString"), "alloc");
    assert_string_equal(text_of(owned(SEND(blank, "initWithUTF8String:", (id) "caf\xc3\xa9"))), "caf\xc3\xa9");
    assert_string_equal(text_of(string("")), "");
    assert_int_equal(string("caf\xe9"), 0);
    assert_int_equal(string("\xc0\x80"), 0);
    string(NULL);
    expect_objection("NULL");
}

static void arrays_check_their_index(void) {
    SEND(owned((id)MTLCopyAllDevices()), "objectAtIndex:", 1);
    expect_objection("index 1 is beyond an array of 1");
}

static void without_a_handler_a_broken_rule_prints_one_line_and_aborts(void) {
    int ends[2];
    assert_int_equal(pipe(ends), 0);
    pid_t child = fork();
    if (child == 0) {
        setrlimit(RLIMIT_CORE, &(struct rlimit){0, 0});
        dup2(ends[1], STDERR_FILENO);
        wk_sim_set_handler(NULL, NULL);
        SEND(device, "fly");
        _exit(0);
    }
    close(ends[1]);

    int status = 0;
    const char expected[] = "metal-sim: [MTLDevice fly]: unknown selector\n";
    char output[sizeof expected] = "";
    waitpid(child, &status, 0);
    assert_true(read(ends[0], output, sizeof output - 1) > 0);
    close(ends[0]);
    assert_true(WIFSIGNALED(status) && WTERMSIG(status) == SIGABRT);
    assert_string_equal(output, expected);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        TEST(a_message_to_nil_gives_zero),
        TEST(selectors_must_be_registered),
        TEST(unknown_selectors_are_refused),
        TEST(selectors_of_a_later_macos_are_unknown),
        TEST(a_bool_is_one_byte),
        TEST(a_large_result_follows_the_calling_convention),
        TEST(receivers_and_arguments_must_be_objects_of_their_class),
        TEST(an_object_ends_at_its_last_release),
        TEST(borrowed_objects_cannot_be_released),
        TEST(only_retained_objects_outlive_their_pool),
        TEST(a_command_buffer_in_flight_still_needs_a_reference),
        TEST(pools_belong_to_one_thread),
        TEST(leaks_are_counted_and_named),
        TEST(strings_hold_only_utf8),
        TEST(arrays_check_their_index),
        TEST(without_a_handler_a_broken_rule_prints_one_line_and_aborts),
    };
    return finish(cmocka_run_group_tests(tests, NULL, NULL));
}
