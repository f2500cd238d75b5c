#include "faults/sweep.h"

#include <inttypes.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#include "core/hash.h"
#include "faults/run.h"

// A run that takes this long has hung. The first may have to compile its kernels.
enum { SECONDS_FOR_A_RUN = 280, MOST_PRINTED = 100, FRAMES_OF_A_PLACE = 4 };

#define CRASHED "it crashed"

const char *const fault_names[FAULT_KINDS] = {
    [HOST_MEMORY] = "host memory",     [READ] = "read",       [WRITE] = "write", [SHORT_WRITE] = "short write",
    [DEVICE_MEMORY] = "device memory", [COMMAND] = "command",
};

// In memory that the children share.
typedef struct progress {
    sweep_list list;
    int index;
    int64_t stride; // 0 until the sweep has started
    int64_t next;

    const scenario *known; // the one that `clean` is a run of
    run_record clean;
    holdings after_clean;
    run_record latest;
} progress;

static progress *state;

static sweep *current(void) {
    return &state->list.items[state->index];
}

static void run_with(int64_t nth) {
    state->latest = (run_record){.faults = {.kind = current()->kind, .nth = nth, .persists = current()->persists}};
    alarm(SECONDS_FOR_A_RUN);
    run_scenario(current()->subject, &state->latest);
}

static void check_notes(void) {
    const char *how = state->latest.errors ? "after an error" : "with no error";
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

static void run_clean(void) {
    run_with(INT64_MAX);
    state->clean = state->latest;
    state->after_clean = count_holdings();
    state->known = current()->subject;
}

static void end_sweep(void) {
    const sweep *own = current();
    if (own->requests)
        printf("%-26s %-13s %-6s %5" PRId64 " requests %5" PRId64 " runs %5" PRId64 " errors %3" PRId64 " findings\n",
               own->subject->name, fault_names[own->kind], own->persists ? "and on" : "alone", own->requests, own->runs,
               own->errors, own->findings);
    state->index++;
    state->stride = 0;
}

static void start_sweep(void) {
    sweep *own = current();
    own->requests = state->clean.faults.requests[own->kind];

    const int64_t most = state->list.most_runs;
    state->stride = most && own->requests > most ? (own->requests + most - 1) / most : 1;
    const uint64_t draw = wk_hash(2 * state->list.seed + own->persists, own->subject->name, strlen(own->subject->name));
    state->next = 1 + (int64_t)(draw % (uint64_t)state->stride);
    if (!own->requests) end_sweep();
}

// Only a sweep of every request goes on past those of the clean run, until a run meets no fault.
static void advance(void) {
    const trigger *faults = &state->latest.faults;
    current()->runs += faults->faults > 0;
    current()->errors += state->latest.errors > 0;
    state->next = faults->first + state->stride;
    if (!faults->faults || (state->list.most_runs && state->next > current()->requests)) end_sweep();
}

// A cache may grow once, as for a kernel that only the fault calls for. A leak grows when the run is repeated too.
static void run_next(holdings *held) {
    for (int repeats = 0;; repeats++) {
        const holdings before = *held;
        run_with(state->next);
        check_notes();

        *held = count_holdings();
        if (!growth(before, *held)) return;
        if (repeats == 1) give_up("%s leaked", growth(before, *held));
    }
}

// Goes on until a sweep needs a new process.
static void work_warm(void) {
    device = wk_device_open(device_name);
    wk_set_num_threads(1);

    const scenario *warm = NULL;
    holdings held = {{0}};
    while (state->index < state->list.count && !(current()->subject->traits & FIRST_USE)) {
        if (warm != current()->subject) {
            warm = current()->subject;
            run_with(INT64_MAX);
            held = count_holdings();
        } else if (state->known != warm) {
            run_clean();
        } else if (!state->stride) {
            start_sweep();
        } else {
            run_next(&held);
            advance();
        }
    }
}

// The second try has left the process with all that a clean run keeps for good.
static void work_once(void) {
    if (state->known != current()->subject) {
        run_clean();
    } else if (!state->stride) {
        start_sweep();
    } else {
        run_with(state->next);
        check_notes();
        holdings held = count_holdings();

        // No op waits for the pool's new threads, which may hold memory while they start. A leak outlasts that.
        if (growth(state->after_clean, held)) {
            usleep(300000);
            held = count_holdings();
        }

        // While commands fail, Metal's driver tries its other probe too, whose code the simulator keeps.
        if (strcmp(device_name, "metal-sim") == 0 && current()->kind == COMMAND && current()->persists)
            held.counts[HEAP_BLOCKS] = 0;

        const char *leak = growth(state->after_clean, held);
        if (leak) give_up("%s leaked", leak);
        advance();
    }
}

// What other libraries do wrong when one of their own allocations fails. Such a run is counted apart.
static bool is_known_flaw(const run_record *run) {
    static const struct {
        const char *library;
        const char *finding;
    } flaws[] = {
        {"libzip.", "1 heap blocks leaked"},         // 1.7, as it opens an entry
        {"ld-linux", "heap blocks leaked"},          // glibc 2.36, in dlopen
        {"libwebp.", CRASHED},                       // 1.2, in the lossless decoder
        {"libcurl.", "a call failed with status 8"}, // 7.88 blames the network
    };

    // The request's callers, up to Wick.
    for (int frame = 0; frame < FAULT_FRAMES && !strstr(run->faults.place[frame], "libwick"); frame++)
        for (size_t i = 0; i < COUNT(flaws) && run->faults.kind == HOST_MEMORY; i++)
            if (strstr(run->faults.place[frame], flaws[i].library) && strstr(run->finding, flaws[i].finding))
                return true;
    return false;
}

// Findings from one place in the code are printed once.
static void print_finding(void) {
    static uint64_t printed[MOST_PRINTED];
    const run_record *run = &state->latest;
    const uint64_t place = 1 | wk_hash(0, run->faults.place, FRAMES_OF_A_PLACE * sizeof *run->faults.place);
    int slot = 0;
    while (slot < MOST_PRINTED && printed[slot] && printed[slot] != place) slot++;
    if (slot == MOST_PRINTED || printed[slot]) return;
    printed[slot] = place;

    printf("%s, %s %" PRId64 "%s: ", current()->subject->name, fault_names[current()->kind], run->faults.first,
           current()->persists ? " and on" : "");
    printf("%s\n   ", run->finding);
    for (int i = 0; i < FAULT_FRAMES && *run->faults.place[i]; i++) printf(" %s", run->faults.place[i]);
    printf("\n");
}

void run_sweeps(sweep_list *list) {
    state = mmap(NULL, sizeof *state, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    if (state == MAP_FAILED) abort();

    // Lines are out before a fork or a crash, and printing leaves no block on the heap.
    static char line[BUFSIZ];
    setvbuf(stdout, line, _IOLBF, sizeof line);

    state->list = *list;
    while (state->index < list->count) {
        const pid_t child = fork();
        if (child == 0) {
            connect_devices();
            (current()->subject->traits & FIRST_USE ? work_once : work_warm)();
            _exit(EXIT_SUCCESS);
        }

        int status = -1;
        if (child < 0 || waitpid(child, &status, 0) != child) abort();
        if (status == 0) continue;

        const bool hung = WIFSIGNALED(status) && WTERMSIG(status) == SIGALRM;
        if (!*state->latest.finding)
            snprintf(state->latest.finding, sizeof state->latest.finding, hung ? "it hung" : CRASHED);
        if (is_known_flaw(&state->latest)) {
            current()->known_flaws++;
        } else {
            current()->findings++;
            print_finding();
        }
        advance();
    }

    *list = state->list;
    munmap(state, sizeof *state);
}
