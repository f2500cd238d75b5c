// wick selftest: checks a device's kernels against the CPU.
#include <stdarg.h>
#include <stdio.h>
#include <string.h>

#include "../arguments.h"
#include "../output.h"
#include "../session.h"
#include "../signals.h"
#include "suite.h"

struct suite {
    wk_device *device;
    bool as_json;
    bool stopped;
    int64_t sample;
    int64_t offered;
    int counts[VERDICT_COUNT];
};

static const char *const verdict_names[] = {[PASSED] = "passed", [FAILED] = "failed", [SKIPPED] = "skipped"};

static wk_status report(const suite *all, const char *name, verdict outcome) {
    if (all->as_json) {
        json_object *object = json_object_new_object();
        add_json_text(object, "check", name);
        add_json_text(object, "result", verdict_names[outcome]);
        if (outcome != PASSED) add_json_text(object, "reason", wk_last_error());
        if (print_json(object) != WK_OK) return wk_last_status();
    } else if (outcome == PASSED) {
        printf("ok      %s\n", name);
    } else {
        printf("%-7s %s: %s\n", outcome == FAILED ? "FAILED" : "skipped", name, wk_last_error());
    }

    // If a driver ends the process, the last line tells how far the test came.
    return flush_output();
}

void check(suite *all, check_body *body, const void *settings, const char *format, ...) {
    if (all->stopped || all->offered++ % all->sample != 0) return;

    char name[160];
    va_list values;
    va_start(values, format);
    vsnprintf(name, sizeof name, format, values);
    va_end(values);

    const verdict outcome = judge(all->device, name, body, settings);
    all->counts[outcome]++;
    all->stopped = report(all, name, outcome) != WK_OK || check_interrupt() != WK_OK;
}

static wk_status print_summary(const suite *all) {
    if (!all->as_json) {
        if (all->counts[SKIPPED]) printf("%d skipped\n", all->counts[SKIPPED]);
        printf("%d passed, %d failed\n", all->counts[PASSED], all->counts[FAILED]);
        return flush_output();
    }

    json_object *object = json_object_new_object();
    add_json_text(object, "device", wk_device_name(all->device));
    add_json_text(object, "description", wk_device_description(all->device));
    for (int i = 0; i < VERDICT_COUNT; i++) add_json_integer(object, verdict_names[i], all->counts[i]);
    return print_json(object);
}

// A GPU whose matrix unit failed when it was opened gives right results all the same, from slower kernels.
static void check_matrix_unit(suite *all) {
    const char *failure = strstr(wk_device_description(all->device), "matrix unit failed");
    if (!failure) return;

    wk_fail(WK_DEVICE, "the %s", failure);
    all->counts[FAILED]++;
    all->stopped = report(all, "matrix unit", FAILED) != WK_OK;
}

static wk_status run(const arguments *given) {
    suite all = {.device = open_device(given), .as_json = given->json, .sample = given->sample};
    if (!all.device) return wk_last_status();

    const char *name = wk_device_name(all.device);
    const bool is_cpu = all.device == wk_device_open("cpu");
    if (is_cpu && !given->cpu && !given->device)
        return wk_fail(WK_DEVICE, "there is no GPU to check; --device NAME says why one does not open");
    if (!all.as_json) printf("Checking %s (%s) against the CPU\n", name, wk_device_description(all.device));

    check_matrix_unit(&all);
    check_elementwise(&all);
    check_copies(&all);
    check_shapes(&all);
    check_rows(&all);
    check_reductions(&all);
    check_indexing(&all);
    check_products(&all);
    check_spatial(&all);
    check_positions(&all);
    check_attention(&all);
    check_linear_attention(&all);
    check_optimizers(&all);
    check_losses(&all);
    check_gradients(&all);

    if (all.stopped || print_summary(&all) != WK_OK) return wk_last_status();
    if (all.counts[FAILED]) return wk_fail(WK_DEVICE, "%s failed %d of the checks", name, all.counts[FAILED]);
    return WK_OK;
}

const command selftest_command = {
    .name = "selftest",
    .summary = "Checks every kernel of a GPU against the CPU.",
    .example = "--cpu --sample 10",
    .groups = FLAGS_SELFTEST | FLAGS_DEVICE,
    .run = run,
};
