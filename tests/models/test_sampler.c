// The sampler's steps, on logits whose outcome can be worked out by hand.
#include <math.h>

#include <wick/wick.h>

#include "models/device.h"

// Longer than any shortlist.
enum { VOCABULARY = 600, DRAWS = 2000 };

static float logits[VOCABULARY];
static int counts[VOCABULARY];
static int32_t drawn[DRAWS];

static void set_all(float value) {
    for (int i = 0; i < VOCABULARY; i++) logits[i] = value;
}

static wk_status draw(const wk_sampler_options *options, const int32_t *history, size_t count, int draws) {
    wk_sampler *sampler = wk_sampler_new(options);
    assert_non_null(sampler);
    wk_tensor *row = wk_from_data(test_device(), WK_F32, WK_SHAPE(VOCABULARY), logits);
    for (int i = 0; i < VOCABULARY; i++) counts[i] = 0;

    wk_status status = WK_OK;
    for (int i = 0; i < draws && status == WK_OK; i++) {
        status = wk_sample(sampler, row, history, count, &drawn[i]);
        if (status == WK_OK) counts[drawn[i]]++;
    }

    wk_release(row);
    wk_sampler_free(sampler);
    return status;
}

static int32_t pick(const wk_sampler_options *options, const int32_t *history, size_t count) {
    assert_int_equal(draw(options, history, count, 1), WK_OK);
    return drawn[0];
}

// Tokens 10, 20, 30 and 40 should be drawn in these shares, and no others at all.
static void assert_shares(const wk_sampler_options *options, const double shares[4]) {
    assert_int_equal(draw(options, NULL, 0, DRAWS), WK_OK);
    assert_int_equal(counts[10] + counts[20] + counts[30] + counts[40], DRAWS);

    for (size_t i = 0; i < 4; i++) {
        const double deviation = sqrt(DRAWS * shares[i] * (1 - shares[i]));
        assert_true(fabs(counts[10 * (i + 1)] - DRAWS * shares[i]) <= 4 * deviation);
    }
}

static void greedy_takes_the_first_of_the_likeliest(void **unused) {
    (void)unused;
    set_all(-1);
    logits[77] = logits[500] = 3;
    assert_int_equal(pick(NULL, NULL, 0), 77);
    assert_int_equal(pick(WK_OPTIONS(wk_sampler_options, .repeat_penalty = 2, .top_k = 9), NULL, 0), 77);
    assert_int_equal(pick(WK_OPTIONS(wk_sampler_options, .temperature = 1, .top_p = 1e-20), NULL, 0), 77);
}

static void temperature_top_k_and_top_p(void **unused) {
    (void)unused;
    set_all(-INFINITY);
    logits[10] = logf(0.2f);
    logits[20] = logf(0.4f);
    logits[30] = logf(0.1f);
    logits[40] = logf(0.3f);

    assert_shares(WK_OPTIONS(wk_sampler_options, .temperature = 1), (double[]){0.2, 0.4, 0.1, 0.3});
    assert_shares(WK_OPTIONS(wk_sampler_options, .temperature = 1, .top_k = 9999), (double[]){0.2, 0.4, 0.1, 0.3});
    assert_shares(WK_OPTIONS(wk_sampler_options, .temperature = 1e-300), (double[]){0, 1, 0, 0});
    assert_shares(WK_OPTIONS(wk_sampler_options, .temperature = 0.5), (double[]){4 / 30., 16 / 30., 1 / 30., 9 / 30.});
    assert_shares(WK_OPTIONS(wk_sampler_options, .temperature = 1, .top_k = 2), (double[]){0, 4 / 7., 0, 3 / 7.});
    assert_shares(WK_OPTIONS(wk_sampler_options, .temperature = 1, .top_p = 0.75),
                  (double[]){2 / 9., 4 / 9., 0, 3 / 9.});

    // Top-p sees the probabilities that top-k and the temperature leave.
    assert_shares(WK_OPTIONS(wk_sampler_options, .temperature = 1, .top_k = 3, .top_p = 0.75),
                  (double[]){0, 4 / 7., 0, 3 / 7.});
    assert_shares(WK_OPTIONS(wk_sampler_options, .temperature = 0.5, .top_p = 0.5), (double[]){0, 1, 0, 0});
}

static void top_k_keeps_ties_past_the_shortlist(void **unused) {
    (void)unused;
    set_all(0.9f);
    for (int i = 300; i < 400; i++) logits[i] = 1;

    assert_int_equal(draw(WK_OPTIONS(wk_sampler_options, .temperature = 1, .top_k = 3), NULL, 0, DRAWS), WK_OK);
    for (int i = 0; i < VOCABULARY; i++) assert_int_equal(counts[i] > 0, logits[i] == 1);
}

static void the_repeat_penalty(void **unused) {
    (void)unused;
    const wk_sampler_options *halving = WK_OPTIONS(wk_sampler_options, .repeat_penalty = 2);
    set_all(-9);
    logits[1] = 4;
    logits[2] = 3;
    logits[3] = 1.5f;
    assert_int_equal(pick(halving, (int32_t[]){1}, 1), 2);
    assert_int_equal(pick(halving, (int32_t[]){1, 1, 1, 2, -5, 9999}, 6), 1);
    assert_int_equal(
        pick(WK_OPTIONS(wk_sampler_options, .repeat_penalty = 2, .repeat_last_n = 2), (int32_t[]){1, 7, 7}, 3), 1);
    assert_int_equal(
        pick(WK_OPTIONS(wk_sampler_options, .repeat_penalty = 2, .repeat_last_n = 3), (int32_t[]){1, 7, 7}, 3), 2);

    set_all(-3);
    logits[5] = -2;
    assert_int_equal(pick(halving, (int32_t[]){5}, 1), 0);
    assert_int_equal(pick(WK_OPTIONS(wk_sampler_options, .repeat_penalty = 0.5), (int32_t[]){599}, 1), 599);

    // The winner is not among the 200 largest logits.
    int32_t history[200];
    for (int i = 0; i < VOCABULARY; i++) logits[i] = 10 - (float)i / 100;
    for (int i = 0; i < 200; i++) history[i] = i;
    assert_int_equal(pick(halving, history, 200), 200);
}

static void a_seed_repeats_whichever_way_the_logits_are_read(void **unused) {
    (void)unused;
    for (int i = 0; i < VOCABULARY; i++) logits[i] = sinf((float)i * 1.7f) * (float)(i % 13);
    wk_sampler_options options = {.size = sizeof options, .temperature = 2, .top_k = 20, .top_p = 0.9, .seed = 5};

    int32_t first[100];
    assert_int_equal(draw(&options, NULL, 0, 100), WK_OK);
    for (int i = 0; i < 100; i++) first[i] = drawn[i];

    // With no history this penalty changes no logit, but it rules the shortlist out.
    options.repeat_penalty = 0.5;
    assert_int_equal(draw(&options, NULL, 0, 100), WK_OK);
    assert_memory_equal(drawn, first, sizeof first);

    options.seed = 6;
    assert_int_equal(draw(&options, NULL, 0, 100), WK_OK);
    assert_memory_not_equal(drawn, first, sizeof first);
}

static void unusable_logits_are_errors(void **unused) {
    (void)unused;
    const wk_sampler_options *ways[] = {NULL, WK_OPTIONS(wk_sampler_options, .temperature = 1),
                                        WK_OPTIONS(wk_sampler_options, .temperature = 1, .top_k = 5)};

    for (int way = 0; way < 3; way++) {
        set_all(-INFINITY);
        assert_int_equal(draw(ways[way], NULL, 0, 1), WK_INVALID);
        assert_error(WK_INVALID, "all -inf");

        set_all(1);
        logits[123] = INFINITY;
        assert_int_equal(draw(ways[way], NULL, 0, 1), WK_INVALID);
        assert_error(WK_INVALID, "infinity");

        logits[123] = -NAN;
        assert_int_equal(draw(ways[way], NULL, 0, 1), WK_INVALID);
        assert_error(WK_INVALID, "NaN");
    }
}

static void wrong_arguments_are_errors(void **unused) {
    (void)unused;
    assert_null(wk_sampler_new(WK_OPTIONS(wk_sampler_options, .temperature = NAN)));
    assert_error(WK_INVALID, "temperature");
    assert_null(wk_sampler_new(WK_OPTIONS(wk_sampler_options, .top_p = 1.5)));
    assert_error(WK_INVALID, "top-p");
    assert_null(wk_sampler_new(WK_OPTIONS(wk_sampler_options, .top_k = -1)));
    assert_error(WK_INVALID, "top-k");
    assert_null(wk_sampler_new(WK_OPTIONS(wk_sampler_options, .repeat_penalty = -1)));
    assert_error(WK_INVALID, "penalty");

    int32_t token;
    wk_sampler *sampler = wk_sampler_new(NULL);
    wk_tensor *matrix = wk_zeros(test_device(), WK_F32, WK_SHAPE(2, 3));
    assert_int_equal(wk_sample(sampler, matrix, NULL, 0, &token), WK_INVALID);
    assert_error(WK_INVALID, "rank 2");

    // A step of a batch of one gives such a row.
    wk_tensor *row = wk_from_data(test_device(), WK_F32, WK_SHAPE(1, 3), (float[]){1, 5, 2});
    assert_int_equal(wk_sample(sampler, row, NULL, 0, &token), WK_OK);
    assert_int_equal(token, 1);

    wk_release(row);
    wk_release(matrix);
    wk_sampler_free(sampler);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(greedy_takes_the_first_of_the_likeliest),
        cmocka_unit_test(temperature_top_k_and_top_p),
        cmocka_unit_test(top_k_keeps_ties_past_the_shortlist),
        cmocka_unit_test(the_repeat_penalty),
        cmocka_unit_test(a_seed_repeats_whichever_way_the_logits_are_read),
        cmocka_unit_test(unusable_logits_are_errors),
        cmocka_unit_test(wrong_arguments_are_errors),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
