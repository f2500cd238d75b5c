// Command buffers: when they run, what they keep, and how they fail.
#include <pthread.h>

#include "client.h"

enum { THREADS = 4, ROUNDS = 3000 };

static void work_runs_only_when_it_is_waited_for(void) {
    id buffers[3];
    id command_buffers[3];
    wk_sim_reset_most_in_flight();
    for (int i = 0; i < 3; i++) {
        buffers[i] = buffer_of(4, 0);
        command_buffers[i] = filling(buffers[i], 1);
        assert_int_equal(SEND(command_buffers[i], "status"), MTL_NOT_ENQUEUED);
        SEND(command_buffers[i], "commit");
    }
    assert_int_equal(SEND(command_buffers[0], "status"), MTL_COMMITTED);
    assert_true(send_for_double(command_buffers[0], "GPUStartTime") == 0);
    assert_int_equal(*words_of(buffers[0]), 0);

    SEND(command_buffers[1], "waitUntilCompleted");
    assert_int_equal(*words_of(buffers[0]), 0x01010101);
    assert_int_equal(*words_of(buffers[1]), 0x01010101);
    assert_int_equal(*words_of(buffers[2]), 0);
    assert_int_equal(SEND(command_buffers[1], "error"), 0);
    assert_int_equal(wk_sim_read_counters().in_flight, 1);
    assert_int_equal(wk_sim_read_counters().most_in_flight, 3);

    double start = send_for_double(command_buffers[1], "GPUStartTime");
    assert_true(start > 0 && start >= send_for_double(command_buffers[0], "GPUEndTime"));
    assert_true(start <= send_for_double(command_buffers[1], "GPUEndTime"));
    SEND(command_buffers[2], "waitUntilCompleted");
}

static void spinning_on_the_status_ends(void) {
    id buffer = buffer_of(4, 0);
    id command_buffer = filling(buffer, 1);
    SEND(command_buffer, "commit");
    for (int i = 0; i < 10000 && SEND(command_buffer, "status") != MTL_COMPLETED; i++) {
        assert_int_equal(*words_of(buffer), 0);
    }
    assert_int_equal(*words_of(buffer), 0x01010101);
}

static void enqueueing_fixes_the_order(void) {
    id buffer = buffer_of(4, 0);
    id first = filling(buffer, 1);
    id second = filling(buffer, 2);
    SEND(first, "enqueue");
    SEND(first, "enqueue");
    expect_objection("already enqueued");

    run(second);
    expect_objection("an earlier one is not committed");
    SEND(first, "commit");
    SEND(second, "waitUntilCompleted");
    assert_int_equal(*words_of(buffer), 0x02020202);
}

static void a_full_queue_blocks(void) {
    id first = SEND(queue, "commandBuffer");
    for (int i = 1; i < 64; i++) SEND(queue, "commandBuffer");
    assert_int_equal(SEND(queue, "commandBuffer"), 0);
    expect_objection("uncommitted command buffers fill the queue");

    SEND(first, "commit");
    assert_true(SEND(queue, "commandBuffer"));
    assert_int_equal(SEND(first, "status"), MTL_COMPLETED);
}

static void a_command_buffer_is_committed_once(void) {
    id command_buffer = SEND(queue, "commandBuffer");
    SEND(command_buffer, "waitUntilCompleted");
    expect_objection("not committed");

    run(command_buffer);
    SEND(command_buffer, "commit");
    expect_objection("already committed");
    SEND(command_buffer, "blitCommandEncoder");
    expect_objection("already committed");
}

static void one_encoder_is_open_at_a_time(void) {
    id command_buffer;
    id encoder = encoder_for(0, &command_buffer);
    SEND(command_buffer, "blitCommandEncoder");
    expect_objection("another encoder is still open");
    SEND(command_buffer, "commit");
    expect_objection("an encoder is still open");

    SEND(encoder, "setLabel:", string("label"));
    SEND(encoder, "endEncoding");
    SEND(encoder, "endEncoding");
    expect_objection("has ended");
    bind_buffer(encoder, buffer_of(4, 0), 0, 0);
    expect_objection("has ended");
    dispatch_one(encoder);
    expect_objection("has ended");
}

static void an_encoder_must_end_before_its_pool(void) {
    void *pool = objc_autoreleasePoolPush();
    encoder_for(0, NULL);
    objc_autoreleasePoolPop(pool);
    expect_objection("released without endEncoding");
}

static void a_command_buffer_keeps_its_buffers_until_it_has_run(void) {
    id buffer = SEND(device, "newBufferWithLength:options:", 4, 0);
    id command_buffer = filling(buffer, 1);
    SEND(buffer, "release");
    assert_int_equal(SEND(device, "currentAllocatedSize"), 4);
    assert_int_equal(run(command_buffer), MTL_COMPLETED);
    assert_int_equal(SEND(device, "currentAllocatedSize"), 0);
}

static void unretained_buffers_must_outlive_the_work(void) {
    id early = SEND(device, "newBufferWithLength:options:", 4, 0);
    id command_buffer = SEND(queue, "commandBufferWithUnretainedReferences");
    id encoder = SEND(command_buffer, "blitCommandEncoder");
    fill(encoder, early, (ns_range){0, 4}, 1);
    fill(encoder, buffer_of(4, 0), (ns_range){0, 4}, 1);
    SEND(encoder, "endEncoding");
    SEND(command_buffer, "commit");

    SEND(early, "release");
    expect_objection("unretained references");
    SEND(command_buffer, "waitUntilCompleted");
}

static void untracked_buffers_are_not_ordered_between_encoders(void) {
    id buffer = buffer_of(4, MTL_UNTRACKED);
    run(filling(buffer, 1));
    SEND(filling(buffer, 2), "commit");
    run(filling(buffer, 3));
    expect_objection("untracked buffer");

    id command_buffer = filling(buffer, 4);
    id encoder = SEND(command_buffer, "blitCommandEncoder");
    fill(encoder, buffer, (ns_range){0, 4}, 5);
    SEND(encoder, "endEncoding");
    run(command_buffer);
    expect_objection("untracked buffer");
}

// Fills each of four words with a command of its own, and gives the code of the error, or 0.
static id fill_four_words(id buffer) {
    id command_buffer = SEND(queue, "commandBuffer");
    id encoder = SEND(command_buffer, "blitCommandEncoder");
    for (uint64_t i = 0; i < 4; i++) fill(encoder, buffer, (ns_range){4 * i, 4}, 0xff);
    SEND(encoder, "endEncoding");

    id status = run(command_buffer);
    id error = SEND(command_buffer, "error");
    assert_int_equal(status, error ? MTL_FAILED : MTL_COMPLETED);
    if (error) assert_string_equal(text_of(SEND(error, "domain")), "MTLCommandBufferErrorDomain");
    return SEND(error, "code");
}

static void a_command_buffer_fails_on_request(void) {
    id buffer = buffer_of(16, 0);
    wk_sim_fail_command_buffer(2);
    assert_int_equal(fill_four_words(buffer_of(16, 0)), 0);
    assert_int_equal(fill_four_words(buffer), MTL_PAGE_FAULT);
    assert_memory_equal(words_of(buffer), ((uint32_t[]){UINT32_MAX, UINT32_MAX, 0, 0}), 16);
    assert_int_equal(fill_four_words(buffer), 0);
}

static void the_watchdog_kills_long_work_and_then_the_queue(void) {
    id buffer = buffer_of(16, 0);
    set("WICK_SIM_WATCHDOG", "4");
    assert_int_equal(fill_four_words(buffer), 0);
    set("WICK_SIM_WATCHDOG", "3");
    assert_int_equal(fill_four_words(buffer), MTL_TIMEOUT);
    assert_int_equal(fill_four_words(buffer), MTL_TIMEOUT);
    set("WICK_SIM_WATCHDOG", "0");
    assert_int_equal(fill_four_words(buffer), MTL_ACCESS_REVOKED);
}

static void *count_right_rounds(void *count) {
    for (int round = 0; round < ROUNDS; round++) {
        void *pool = objc_autoreleasePoolPush();
        id buffer = SEND(device, "newBufferWithLength:options:", 4, 0);
        run(filling(buffer, (uint8_t)round));
        *(int *)count += *words_of(buffer) == (uint8_t)round * 0x01010101U;
        SEND(buffer, "release");
        objc_autoreleasePoolPop(pool);
    }
    return NULL;
}

static void threads_take_turns_at_a_small_queue(void) {
    queue = owned(SEND(device, "newCommandQueueWithMaxCommandBufferCount:", 2));
    wk_sim_counters before = wk_sim_read_counters();
    pthread_t threads[THREADS];
    int counts[THREADS] = {0};
    for (int i = 0; i < THREADS; i++) {
        assert_int_equal(pthread_create(&threads[i], NULL, count_right_rounds, &counts[i]), 0);
    }
    for (int i = 0; i < THREADS; i++) pthread_join(threads[i], NULL);

    for (int i = 0; i < THREADS; i++) assert_int_equal(counts[i], ROUNDS);
    assert_int_equal(wk_sim_read_counters().command_buffers - before.command_buffers, THREADS * ROUNDS);
    assert_int_equal(wk_sim_read_counters().live_objects, before.live_objects);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        TEST(work_runs_only_when_it_is_waited_for),
        TEST(spinning_on_the_status_ends),
        TEST(enqueueing_fixes_the_order),
        TEST(a_full_queue_blocks),
        TEST(a_command_buffer_is_committed_once),
        TEST(one_encoder_is_open_at_a_time),
        TEST(an_encoder_must_end_before_its_pool),
        TEST(a_command_buffer_keeps_its_buffers_until_it_has_run),
        TEST(unretained_buffers_must_outlive_the_work),
        TEST(untracked_buffers_are_not_ordered_between_encoders),
        TEST(a_command_buffer_fails_on_request),
        TEST(the_watchdog_kills_long_work_and_then_the_queue),
        TEST(threads_take_turns_at_a_small_queue),
    };
    return finish(cmocka_run_group_tests(tests, NULL, NULL));
}
