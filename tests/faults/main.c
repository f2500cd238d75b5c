// Fails each request of each kind in each scenario, once alone and once with all that follow it.
//
// Usage: test_faults DEVICE RUNS [PATTERN]
//
// DEVICE is cpu, metal-sim, or cuda for the stand-in. A sweep makes at most RUNS runs, evenly spread from a place that
// WICK_TEST_SEED picks; with WICK_TEST_SAMPLE=1 it fails every request. PATTERN, as bash
// has them with extglob, picks sweeps by "SCENARIO, KIND".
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
    const char *text = getenv(variable);
    return text ? strtoll(text, NULL, 10) : fallback;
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

static bool is_of_files(fault_kind kind) {
    return kind != HOST_MEMORY && kind < DEVICE_MEMORY;
}

static void add_sweeps(sweep_list *list, const scenario *subject, const char *pattern) {
    const bool on_cpu = strcmp(device_name, "cpu") == 0;
    for (fault_kind kind = 0; kind < (on_cpu ? DEVICE_MEMORY : FAULT_KINDS); kind++) {
        char name[128];
        snprintf(name, sizeof name, "%s, %s", subject->name, fault_names[kind]);
        if (fnmatch(pattern, name, FNM_EXTMATCH) != 0) continue;

        // What a GPU's runs do with files the CPU's do too, but for the cache of kernels.
        if (is_of_files(kind) && !on_cpu && !(subject->traits & FIRST_USE)) continue;

        for (int persists = 0; persists < 2; persists++)
            list->items[list->count++] = (sweep){.subject = subject, .kind = kind, .persists = persists};
    }
}

// A kind of fault that never made a call fail is not reaching Wick.
static bool report(const sweep_list *list, fault_kind kind, bool has_files) {
    bool must_have_errors = false;
    sweep total = {0};
    for (const sweep *each = list->items; each < list->items + list->count; each++) {
        if (each->kind != kind) continue;
        must_have_errors = has_files || !is_of_files(kind);
        total.runs += each->runs;
        total.errors += each->errors;
        total.findings += each->findings;
        total.known_flaws += each->known_flaws;
    }

    if (total.runs || total.findings || must_have_errors)
        printf("%s: %" PRId64 " runs, %" PRId64 " with an error, %" PRId64 " with a finding, %" PRId64
               " with a known flaw of another library\n",
               fault_names[kind], total.runs, total.errors, total.findings, total.known_flaws);
    return total.findings == 0 && (total.errors > 0 || !must_have_errors);
}

int main(int count, char **arguments) {
    if (count < 3) {
        fprintf(stderr, "Usage: test_faults DEVICE RUNS [PATTERN]\n");
        return EXIT_FAILURE;
    }

    // The sweeps would cut lines of this log short, and other checks read it.
    unsetenv("WICK_METAL_LOG");

    device_name = arguments[1];
    const unsigned place = !strcmp(device_name, "cpu") ? ON_CPU : !strcmp(device_name, "cuda") ? ON_CUDA : ON_METAL;
    static sweep_list list;
    list.most_runs = number_in("WICK_TEST_SAMPLE", 0) == 1 ? 0 : strtoll(arguments[2], NULL, 10);
    list.seed = (uint64_t)number_in("WICK_TEST_SEED", 1);

    const scenario *const groups[] = {loading_scenarios, generating_scenarios, training_scenarios, saving_scenarios};
    for (size_t i = 0; i < COUNT(groups); i++)
        for (const scenario *subject = groups[i]; subject->name; subject++)
            if (subject->traits & place) add_sweeps(&list, subject, count > 3 ? arguments[3] : "*");

    // The stand-in compiler's kernels must not reach a cache that a real GPU reads.
    if (place == ON_CUDA) setenv("WICK_CACHE", "cache", 1);
    setenv("WICK_CUDA_PORTABLE", "1", 1);
    if (!list.count || start_mock(NULL) != 0 || !inputs_are_written()) return EXIT_FAILURE;
    mock.drops_idle = true;
    run_sweeps(&list);

    bool passed = true;
    for (fault_kind kind = 0; kind < FAULT_KINDS; kind++) passed &= report(&list, kind, count == 3 && place == ON_CPU);
    return stop_mock(NULL) == 0 && passed ? EXIT_SUCCESS : EXIT_FAILURE;
}
