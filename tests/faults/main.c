// Fails each request of each kind in each scenario, once alone and once with all that follow it.
//
// Usage: test_faults DEVICE RUNS [PATTERN]
//
// DEVICE is cpu, metal-sim, or cuda for the stand-in. A sweep makes at most RUNS runs, evenly spread from a place that
// WICK_TEST_SEED picks; with WICK_TEST_SAMPLE=1 it fails every request. PATTERN picks sweeps by "SCENARIO, KIND".
#include <fnmatch.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#include "faults/inputs.h"
#include "faults/sweep.h"
#include "hub/mock_hub.h"

static int64_t number_in(const char *variable, int64_t fallback) {
    return getenv(variable) ? strtoll(getenv(variable), NULL, 10) : fallback;
}

// In a child, so that this process never uses Wick, and each of its children starts afresh.
static bool inputs_are_written(void) {
    const pid_t child = fork();
    if (child == 0) {
        write_inputs();
        _exit(EXIT_SUCCESS);
    }

    int status = -1;
    return waitpid(child, &status, 0) == child && status == 0;
}

static void sweep_kinds(sweep_plan plan, const char *pattern, sweep_result totals[FAULT_KINDS]) {
    const fault_kind end = strcmp(device_name, "cpu") == 0 ? DEVICE_MEMORY : FAULT_KINDS;
    for (plan.kind = 0; plan.kind < end; plan.kind++) {
        char name[128];
        snprintf(name, sizeof name, "%s, %s", plan.subject->name, fault_names[plan.kind]);
        if (fnmatch(pattern, name, 0) != 0) continue;

        // What a GPU's runs do with files the CPU's do too, but for the cache of kernels.
        const bool on_files = plan.kind != HOST_MEMORY && plan.kind < DEVICE_MEMORY;
        if (on_files && end == FAULT_KINDS && !(plan.subject->traits & FIRST_USE)) continue;

        for (int persists = 0; persists < 2; persists++) {
            plan.persists = persists;
            const sweep_result result = sweep(&plan);
            if (!result.requests && !result.findings) break;

            printf("%-44s %-6s %6" PRId64 " requests %6" PRId64 " runs %6" PRId64 " errors %4" PRId64 " findings\n",
                   name, persists ? "and on" : "alone", result.requests, result.runs, result.errors, result.findings);
            totals[plan.kind].runs += result.runs;
            totals[plan.kind].errors += result.errors;
            totals[plan.kind].findings += result.findings;
        }
    }
}

int main(int count, char **arguments) {
    if (count < 3) {
        fprintf(stderr, "Usage: test_faults DEVICE RUNS [PATTERN]\n");
        return EXIT_FAILURE;
    }

    device_name = arguments[1];
    const unsigned place = !strcmp(device_name, "cpu") ? ON_CPU : !strcmp(device_name, "cuda") ? ON_CUDA : ON_METAL;
    sweep_plan plan = {.most_runs = number_in("WICK_TEST_SAMPLE", 0) == 1 ? 0 : strtoll(arguments[2], NULL, 10),
                       .seed = (uint64_t)number_in("WICK_TEST_SEED", 1)};

    // The stand-in compiler's kernels must not reach a cache that a real GPU reads.
    if (place == ON_CUDA) setenv("WICK_CACHE", "cache", 1);
    setenv("WICK_CUDA_PORTABLE", "1", 1);
    if (start_mock(NULL) != 0 || !inputs_are_written()) return EXIT_FAILURE;

    sweep_result totals[FAULT_KINDS] = {0};
    const scenario *const lists[] = {loading_scenarios, generating_scenarios, training_scenarios, saving_scenarios};
    for (size_t i = 0; i < COUNT(lists); i++)
        for (plan.subject = lists[i]; plan.subject->name; plan.subject++)
            if (plan.subject->traits & place) sweep_kinds(plan, count > 3 ? arguments[3] : "*", totals);

    // A kind of fault that never made a call fail is not reaching Wick.
    bool passed = true;
    for (fault_kind kind = 0; kind < FAULT_KINDS; kind++) {
        const bool is_expected = count == 3 && (kind == HOST_MEMORY || (kind < DEVICE_MEMORY) == (place == ON_CPU));
        passed &= totals[kind].findings == 0 && (totals[kind].errors > 0 || !is_expected);
        printf("%s: %" PRId64 " runs, %" PRId64 " with an error, %" PRId64 " findings\n", fault_names[kind],
               totals[kind].runs, totals[kind].errors, totals[kind].findings);
    }
    return stop_mock(NULL) == 0 && passed ? EXIT_SUCCESS : EXIT_FAILURE;
}
