// How the self-test judges a device: what it lets pass, what it fails and what it skips.
#include <math.h>
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>
#include <string.h>

#include <cmocka.h>

#include "selftest/trial.h"

// The reference gives 1 and `wanted`, and the device 1 and `got`.
typedef struct outcome {
    wk_dtype dtype;
    double wanted;
    double got;
    double error;
} outcome;

static void give_outcome(trial *run, const void *settings) {
    const outcome *given = settings;
    const double values[] = {1, run->is_reference ? given->wanted : given->got};
    const bool is_half = given->dtype == WK_F16 || given->dtype == WK_BF16;

    wk_tensor *exact = wk_from_data(run->device, WK_F64, WK_SHAPE(2), values);
    add_result(run, wk_cast(exact, run->is_reference && is_half ? WK_F32 : given->dtype));
    if (run->is_reference && given->error) allow_error(run, wk_full(run->device, WK_F32, WK_SHAPE(), given->error));
}

static verdict verdict_on(wk_dtype dtype, double wanted, double got, double error) {
    return judge(wk_device_open("cpu"), "name", give_outcome, &(outcome){dtype, wanted, got, error});
}

static void exact_results_may_not_differ_at_all(void **unused) {
    (void)unused;
    assert_int_equal(verdict_on(WK_F32, 2, 2, 0), PASSED);
    assert_int_equal(verdict_on(WK_F32, 2, 2 + 0x1p-22, 0), FAILED);
    assert_int_equal(verdict_on(WK_BF16, 1 + 0x1p-9, 1, 0), PASSED);
    assert_int_equal(verdict_on(WK_BF16, 1 + 0x1p-9, 1 + 0x1p-7, 0), FAILED);

    assert_int_equal(verdict_on(WK_I64, 0x1p40, 0x1p40 + 1, 0), FAILED);
    assert_string_equal(wk_last_error(),
                        "result 0 is wrong in 1 of 2 elements; element 1 is 1099511627777, not 1099511627776");
}

static void both_sides_may_be_off_by_the_error(void **unused) {
    (void)unused;
    assert_int_equal(verdict_on(WK_F32, 2, 2.25, 0.125), PASSED);
    assert_int_equal(verdict_on(WK_F32, 2, 1.75, 0.125), PASSED);
    assert_int_equal(verdict_on(WK_F32, 2, 2.2501, 0.125), FAILED);
    assert_int_equal(verdict_on(WK_F32, 2, 1.5, 0.125), FAILED);
    assert_non_null(strstr(wk_last_error(), "element 1 is 1.5, not 2 (1.75 to 2.25 would do)"));
}

static void nan_and_infinity_match_only_themselves(void **unused) {
    (void)unused;
    const double values[] = {NAN, INFINITY, -INFINITY, 2};
    for (int wanted = 0; wanted < 4; wanted++)
        for (int got = 0; got < 4; got++)
            assert_int_equal(verdict_on(WK_F32, values[wanted], values[got], 1), got == wanted ? PASSED : FAILED);
}

typedef struct refusal {
    wk_status status;
    bool is_foreseen;
} refusal;

static void fail_on_the_device(trial *run, const void *settings) {
    const refusal *given = settings;
    run->may_be_refused = given->is_foreseen;
    wk_fail(given->status, "the device's reason");
    add_result(run, run->is_reference ? wk_zeros(run->device, WK_F32, WK_SHAPE(2)) : wk_error_tensor());
}

static void fail_on_both(trial *run, const void *settings) {
    (void)settings;
    run->may_be_refused = true;
    wk_fail(WK_UNSUPPORTED, "nobody can");
    add_result(run, wk_error_tensor());
}

static void only_a_foreseen_refusal_is_skipped(void **unused) {
    (void)unused;
    wk_device *cpu = wk_device_open("cpu");
    assert_int_equal(judge(cpu, "name", fail_on_the_device, &(refusal){WK_UNSUPPORTED, true}), SKIPPED);
    assert_string_equal(wk_last_error(), "the device's reason");
    assert_int_equal(judge(cpu, "name", fail_on_the_device, &(refusal){WK_DEVICE, true}), FAILED);
    assert_int_equal(judge(cpu, "name", fail_on_the_device, &(refusal){WK_UNSUPPORTED, false}), FAILED);
    assert_int_equal(judge(cpu, "name", fail_on_both, NULL), FAILED);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(exact_results_may_not_differ_at_all),
        cmocka_unit_test(both_sides_may_be_off_by_the_error),
        cmocka_unit_test(nan_and_infinity_match_only_themselves),
        cmocka_unit_test(only_a_foreseen_refusal_is_skipped),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
