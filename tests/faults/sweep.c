#include "faults/sweep.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#include "core/hash.h"
#include "faults/run.h"

// A run that takes this long has hung. The first may have to compile its kernels.
enum { SECONDS_FOR_A_RUN = 280, MOST_PRINTED = 8, FRAMES_OF_A_PLACE = 2 };

const char *const fault_names[FAULT_KINDS] = {
    [HOST_MEMORY] = "host memory",     [READ] = "read",       [WRITE] = "write", [SHORT_WRITE] = "short write",
    [DEVICE_MEMORY] = "device memory", [COMMAND] = "command",
};

// In memory that the children share.
typedef struct sweep_state {
    sweep_result result;
    run_record clean;
    holdings after_clean;
    run_record latest;
    int64_t stride; // 0 until the clean run is done
    int64_t next;
    bool is_done;
} sweep_state;

static void run_with(const sweep_plan *plan, int64_t nth, run_record *record) {
    *record = (run_record){.faults = {.kind = plan->kind, .nth = nth, .persists = plan->persists}};
    alarm(SECONDS_FOR_A_RUN);
    run_scenario(plan->subject, record);
}

static void check_notes(const sweep_state *state) {
    if (strcmp(device_name, "cuda") == 0) return;

    const char *how = state->latest.had_error ? "after an error" : "with no error";
    for (size_t i = 0; i < state->clean.note_count; i++)
        if (state->latest.notes[i] != state->clean.notes[i]) give_up("note %zu is wrong, %s", i + 1, how);
    if (state->latest.note_count != state->clean.note_count) give_up("there are more notes, %s", how);
}

// Describes the first thing of which more is held, or gives NULL.
static const char *growth(holdings before, holdings after) {
    static const char *const names[HOLDING_KINDS] = {"heap blocks", "mapped pages", "descriptors", "bytes of tensors",
                                                     "objects of the device"};
    static char text[64];
    for (int kind = HOLDING_KINDS; kind-- > 0;) {
        if (after.counts[kind] <= before.counts[kind]) continue;
        snprintf(text, sizeof text, "%" PRId64 " %s", after.counts[kind] - before.counts[kind], names[kind]);
        return text;
    }
    return NULL;
}

static void run_clean(const sweep_plan *plan, sweep_state *state) {
    run_with(plan, INT64_MAX, &state->latest);
    state->clean = state->latest;
    state->after_clean = count_holdings();
    state->result.requests = state->clean.faults.requests;

    const int64_t most = plan->most_runs ? plan->most_runs : INT32_MAX;
    state->stride = state->result.requests > most ? (state->result.requests + most - 1) / most : 1;
    const uint64_t seed = plan->seed * 2 + plan->persists;
    state->next = 1 + (int64_t)(wk_hash(seed, plan->subject->name, strlen(plan->subject->name)) % state->stride);
    state->is_done = state->result.requests == 0;
}

static void advance(sweep_state *state) {
    state->is_done = state->latest.faults.faults == 0;
    state->result.runs += !state->is_done;
    state->result.errors += state->latest.had_error;
    state->next = state->latest.faults.first + state->stride;
}

// A cache may grow once, as for a kernel that only the fault calls for. A leak grows when the run is repeated too.
static void run_next(const sweep_plan *plan, sweep_state *state, holdings *held) {
    for (int repeats = 0;; repeats++) {
        const holdings before = *held;
        run_with(plan, state->next, &state->latest);
        check_notes(state);

        *held = count_holdings();
        if (!growth(before, *held)) return;
        if (repeats == 1) give_up("%s leaked", growth(before, *held));
    }
}

static void work_warm(const sweep_plan *plan, sweep_state *state) {
    device = wk_device_open(device_name);
    wk_set_num_threads(1);
    run_with(plan, INT64_MAX, &state->latest);
    count_holdings();
    if (!state->stride) run_clean(plan, state);

    holdings held = count_holdings();
    while (!state->is_done) {
        run_next(plan, state, &held);
        advance(state);
    }
}

// The second try has left the process with all that a clean run keeps for good.
static void work_once(const sweep_plan *plan, sweep_state *state) {
    if (!state->stride) {
        run_clean(plan, state);
        return;
    }

    run_with(plan, state->next, &state->latest);
    check_notes(state);
    const char *leak = growth(state->after_clean, count_holdings());
    if (leak) give_up("%s leaked", leak);
    advance(state);
}

// Findings from one place in the code are printed once.
static void print_finding(const sweep_plan *plan, const run_record *run, int status, uint64_t printed[MOST_PRINTED]) {
    const uint64_t place = 1 | wk_hash(0, run->faults.place, FRAMES_OF_A_PLACE * sizeof *run->faults.place);
    int slot = 0;
    while (slot < MOST_PRINTED && printed[slot] && printed[slot] != place) slot++;
    if (slot == MOST_PRINTED || printed[slot]) return;
    printed[slot] = place;

    printf("%s, %s %" PRId64 "%s: ", plan->subject->name, fault_names[plan->kind], run->faults.first,
           plan->persists ? " and on" : "");
    printf("%s\n   ", *run->finding ? run->finding : WIFSIGNALED(status) ? strsignal(WTERMSIG(status)) : "it exited");
    for (int i = 0; i < FAULT_FRAMES && *run->faults.place[i]; i++) printf(" %s", run->faults.place[i]);
    printf("\n");
}

sweep_result sweep(const sweep_plan *plan) {
    sweep_state *state = mmap(NULL, sizeof *state, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    if (state == MAP_FAILED) abort();

    uint64_t printed[MOST_PRINTED] = {0};
    while (!state->is_done) {
        fflush(stdout);
        const pid_t child = fork();
        if (child == 0) {
            connect_devices();
            (plan->subject->traits & FIRST_USE ? work_once : work_warm)(plan, state);
            _exit(EXIT_SUCCESS);
        }

        int status = -1;
        if (child < 0 || waitpid(child, &status, 0) != child) abort();
        if (status == 0) continue;

        state->result.findings++;
        print_finding(plan, &state->latest, status, printed);
        advance(state);
    }

    const sweep_result result = state->result;
    munmap(state, sizeof *state);
    return result;
}
