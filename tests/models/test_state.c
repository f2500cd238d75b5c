// However tokens reach a state, its logits equal those of a plain f64 forward pass.
#include <math.h>
#include <pthread.h>
#include <string.h>

#include "models/tiny_model.h"

static int32_t tokens[CONTEXT];
static const double *expected;

static wk_state *open_random_state(int64_t batch) {
    for (int i = 0; i < CONTEXT; i++) tokens[i] = (i * i / 3 + 7 * i) % VOCABULARY;

    const tiny_weights *weights = random_weights();
    write_model(weights, "");
    expected = reference_logits(weights, tokens, CONTEXT);
    return open_state(batch);
}

// Releases the tensor. Its rows from `first_row` should be the logits at `count` positions from `position`.
static bool are_logits(wk_tensor *logits, int first_row, int position, int count) {
    float actual[CONTEXT * VOCABULARY];
    bool same = wk_numel(logits) >= (int64_t)(first_row + count) * VOCABULARY &&
                (size_t)wk_numel(logits) <= sizeof actual / sizeof *actual &&
                wk_read(logits, actual, (size_t)wk_numel(logits) * sizeof *actual) == WK_OK;
    wk_release(logits);

    for (int i = 0; i < count * VOCABULARY && same; i++)
        same = fabs(actual[first_row * VOCABULARY + i] - expected[position * VOCABULARY + i]) < 2e-4;
    return same;
}

static size_t length_of(const wk_state *state, int64_t sequence) {
    size_t count;
    assert_non_null(wk_state_tokens(state, sequence, &count));
    return count;
}

static void assert_fails(wk_tensor *result, const char *words) {
    assert_int_equal(wk_check(result), WK_INVALID);
    assert_error(WK_INVALID, words);
    wk_release(result);
}

static void a_whole_context_at_once(void **unused) {
    (void)unused;
    wk_state *state = open_random_state(1);

    wk_tensor *all = wk_state_feed(state, tokens, CONTEXT, WK_OPTIONS(wk_feed_options, .all_logits = true));
    assert_int_equal(wk_size(all, 0), CONTEXT);
    assert_true(are_logits(all, 0, 0, CONTEXT));

    assert_int_equal(wk_state_rewind(state, 0, 0), WK_OK);
    wk_tensor *last = wk_state_feed(state, tokens, CONTEXT, NULL);
    assert_int_equal(wk_rank(last), 1);
    assert_true(are_logits(last, 0, CONTEXT - 1, 1));
    wk_state_free(state);
}

static void steps_while_the_cache_grows(void **unused) {
    (void)unused;
    wk_state *state = open_random_state(1);

    // A step's logits are the caller's own, and outlast the next step.
    wk_tensor *first = wk_state_step(state, tokens, 1);
    for (int i = 1; i < 300; i++) assert_true(are_logits(wk_state_step(state, tokens + i, 1), 0, i, 1));
    assert_true(are_logits(first, 0, 0, 1));

    assert_int_equal(length_of(state, 0), 300);
    assert_memory_equal(wk_state_tokens(state, 0, NULL), tokens, 300 * sizeof *tokens);
    wk_state_free(state);
}

static void rewinding_forgets(void **unused) {
    (void)unused;
    wk_state *state = open_random_state(1);

    wk_release(wk_state_feed(state, tokens, 10, NULL));
    wk_release(wk_state_feed(state, tokens + 100, 30, NULL));
    assert_int_equal(wk_state_rewind(state, 0, 10), WK_OK);
    assert_true(are_logits(wk_state_step(state, tokens + 10, 1), 0, 10, 1));
    assert_true(are_logits(wk_state_feed(state, tokens + 11, 5, NULL), 0, 15, 1));
    wk_state_free(state);
}

static void a_sequence_sits_out_even_when_full(void **unused) {
    (void)unused;
    wk_state *state = open_random_state(3);
    wk_release(wk_state_feed(state, tokens, CONTEXT, WK_OPTIONS(wk_feed_options, .sequence = 0)));
    wk_release(wk_state_feed(state, tokens, 5, WK_OPTIONS(wk_feed_options, .sequence = 2)));

    assert_true(are_logits(wk_state_step(state, (int32_t[]){WK_NO_TOKEN, WK_NO_TOKEN, tokens[5]}, 3), 2, 5, 1));
    assert_true(are_logits(wk_state_step(state, (int32_t[]){WK_NO_TOKEN, tokens[0], WK_NO_TOKEN}, 3), 1, 0, 1));
    assert_true(are_logits(wk_state_step(state, (int32_t[]){WK_NO_TOKEN, tokens[1], tokens[6]}, 3), 2, 6, 1));

    assert_int_equal(length_of(state, 0), CONTEXT);
    assert_int_equal(wk_state_rewind(state, 0, CONTEXT - 1), WK_OK);
    assert_true(are_logits(wk_state_feed(state, tokens + CONTEXT - 1, 1, NULL), 0, CONTEXT - 1, 1));
    wk_state_free(state);
}

static void a_sequence_may_be_fed_its_own_tokens(void **unused) {
    (void)unused;
    wk_state *state = open_random_state(1);

    wk_release(wk_state_feed(state, tokens + 3, 1, NULL));
    for (size_t count = 1; count < 256; count *= 2)
        wk_release(wk_state_feed(state, wk_state_tokens(state, 0, NULL), count, NULL));

    assert_int_equal(length_of(state, 0), 256);
    for (int i = 0; i < 256; i++) assert_int_equal(wk_state_tokens(state, 0, NULL)[i], tokens[3]);
    wk_state_free(state);
}

static void a_wrong_call_changes_nothing(void **unused) {
    (void)unused;
    wk_state *state = open_random_state(2);
    wk_release(wk_state_feed(state, tokens, 4, NULL));

    assert_fails(wk_state_feed(state, (int32_t[]){1, VOCABULARY}, 2, NULL), "32 is outside the model's vocabulary");
    assert_fails(wk_state_feed(state, (int32_t[]){WK_NO_TOKEN}, 1, NULL), "-1 is outside");
    assert_fails(wk_state_feed(state, tokens, 0, NULL), "no tokens");
    assert_fails(wk_state_feed(state, tokens, CONTEXT - 3, NULL), "context of 700");
    assert_fails(wk_state_feed(state, tokens, 1, WK_OPTIONS(wk_feed_options, .sequence = 2)), "no sequence 2");
    assert_fails(wk_state_feed(NULL, tokens, 1, NULL), "NULL");
    assert_fails(wk_state_step(state, (int32_t[]){1, -2}, 2), "-2 is outside");
    assert_fails(wk_state_step(state, tokens, 1), "1 tokens for a batch of 2");
    assert_int_equal(wk_state_rewind(state, 0, 5), WK_INVALID);
    assert_null(wk_state_tokens(state, -1, NULL));

    assert_true(are_logits(wk_state_feed(state, tokens + 4, 1, NULL), 0, 4, 1));
    wk_state_free(state);
}

static void *decode_alone(void *model) {
    wk_state *state = wk_state_new(model, NULL);
    bool right = are_logits(wk_state_feed(state, tokens, 40, NULL), 0, 39, 1);
    for (int i = 40; i < 80; i++) right = are_logits(wk_state_step(state, tokens + i, 1), 0, i, 1) && right;
    wk_state_free(state);
    return right ? model : NULL;
}

static void threads_share_a_model(void **unused) {
    (void)unused;
    wk_state_free(open_random_state(1));
    wk_model *model = try_model(NULL);

    pthread_t threads[4];
    for (int i = 0; i < 4; i++) assert_int_equal(pthread_create(&threads[i], NULL, decode_alone, model), 0);
    for (int i = 0; i < 4; i++) {
        void *result;
        assert_int_equal(pthread_join(threads[i], &result), 0);
        assert_ptr_equal(result, model);
    }

    wk_model_close(model);
    assert_int_equal(wk_device_memory(test_device(), WK_MEMORY_USED), 0);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        SCRATCH_TEST(a_whole_context_at_once),
        SCRATCH_TEST(steps_while_the_cache_grows),
        SCRATCH_TEST(rewinding_forgets),
        SCRATCH_TEST(a_sequence_sits_out_even_when_full),
        SCRATCH_TEST(a_sequence_may_be_fed_its_own_tokens),
        SCRATCH_TEST(a_wrong_call_changes_nothing),
        SCRATCH_TEST(threads_share_a_model),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
