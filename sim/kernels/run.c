// Shares a dispatch's threadgroups among the processors, in a scrambled order that is the same on every run.
#include "kernel.h"

#include <pthread.h>
#include <sched.h>
#include <stdatomic.h>
#include <stdio.h>
#include <string.h>

#include "checks.h"
#include "scheduler.h"

// A worker is started for a dispatch only if it would have enough threads to run to pay for that.
enum { MAX_WORKERS = 8, THREADS_PER_WORKER = 2048, CLAIMS_PER_WORKER = 64 };

typedef struct job {
    const sim_entry *entry;
    const sim_dispatch *dispatch;
    unsigned groups[3];
    uint64_t count;
    uint64_t stride; // shares no factor with the count, so that its multiples visit every group
    uint64_t batch;
    atomic_uint_fast64_t claimed;
    atomic_bool failed;
    char *problem;
} job;

// Apple's GPUs flush denormal floats to zero, and keep denormal halves.
#if defined(__x86_64__)
enum { FLUSH_DENORMALS = 0x9fc0 };

static uint64_t swap_float_mode(uint64_t mode) {
    const uint64_t before = __builtin_ia32_stmxcsr();
    __builtin_ia32_ldmxcsr((unsigned)mode);
    return before;
}
#else
enum { FLUSH_DENORMALS = 1 << 24 };

static uint64_t swap_float_mode(uint64_t mode) {
    uint64_t before;
    __asm__ volatile("mrs %0, fpcr\nmsr fpcr, %1" : "=&r"(before) : "r"(mode));
    return before;
}
#endif

static void report(job *j, const sim_workspace *workspace) {
    if (atomic_exchange(&j->failed, true)) return;

    const sim_group *group = &workspace->group;
    char place[SIM_PROBLEM_BYTES / 2] = "";
    if (group->fault == workspace->bad_access)
        sim_locate_access(workspace, place, sizeof place);
    else if (group->faulty)
        snprintf(place, sizeof place, "%s:%u: ", group->faulty->file, group->faulty->line);

    if (group->subject && group->faulty)
        snprintf(j->problem, SIM_PROBLEM_BYTES, "%s%s (%s, threadgroup %u, thread %u)", place, group->fault,
                 group->subject, group->position[0], group->faulty->index);
    else
        snprintf(j->problem, SIM_PROBLEM_BYTES, "%s%s (kernel %s, threadgroup %u, %u, %u)", place, group->fault,
                 j->entry->name, group->position[0], group->position[1], group->position[2]);
}

static bool run_turn(const job *j, sim_workspace *workspace, uint64_t turn) {
    sim_group *group = &workspace->group;
    uint64_t rest = (uint64_t)((unsigned __int128)(turn + 1) * j->stride % j->count);
    for (int axis = 0; axis < 3; axis++) {
        group->position[axis] = (unsigned)(rest % j->groups[axis]);
        rest /= j->groups[axis];

        const unsigned left = group->threads[axis] - group->position[axis] * group->full_size[axis];
        group->size[axis] = left < group->full_size[axis] ? left : group->full_size[axis];
    }
    return sim_run_group(workspace, j->entry, (unsigned)turn);
}

// A worker that gets no memory leaves its share to the others.
static void *work(void *argument) {
    job *j = argument;
    sim_workspace *workspace = sim_take_workspace(j->entry, j->dispatch);
    if (!workspace) return NULL;

    sim_group *group = &workspace->group;
    group->buffers = j->dispatch->buffers;
    memcpy(group->full_size, j->dispatch->group_size, sizeof group->full_size);
    memcpy(group->threads, j->dispatch->threads, sizeof group->threads);
    memcpy(group->groups, j->groups, sizeof group->groups);

    const uint64_t mode = swap_float_mode(FLUSH_DENORMALS);
    bool sound = true;
    while (sound && !atomic_load(&j->failed)) {
        const uint64_t first = atomic_fetch_add(&j->claimed, j->batch);
        if (first >= j->count) break;
        for (uint64_t turn = first; sound && turn < first + j->batch && turn < j->count; turn++)
            sound = run_turn(j, workspace, turn);
    }
    swap_float_mode(mode);

    if (!sound) report(j, workspace);
    sim_return_workspace(workspace, !sound);
    return NULL;
}

static uint64_t common_factor(uint64_t a, uint64_t b) {
    return b == 0 ? a : common_factor(b, a % b);
}

static uint64_t count_workers(uint64_t groups, uint64_t group_threads) {
    uint64_t workers = groups / ((THREADS_PER_WORKER + group_threads - 1) / group_threads);
    cpu_set_t allowed;
    if (workers < 2 || sched_getaffinity(0, sizeof allowed, &allowed) != 0) return 1;

    if (workers > (uint64_t)CPU_COUNT(&allowed)) workers = (uint64_t)CPU_COUNT(&allowed);
    return workers < MAX_WORKERS ? workers : MAX_WORKERS;
}

bool sim_run(const sim_kernel *kernel, const sim_dispatch *dispatch, char problem[SIM_PROBLEM_BYTES]) {
    job j = {.entry = kernel->code, .dispatch = dispatch, .count = 1, .problem = problem};
    uint64_t group_threads = 1;
    for (int axis = 0; axis < 3; axis++) {
        const uint64_t size = dispatch->group_size[axis];
        group_threads *= size;
        if (group_threads == 0 || group_threads > SIM_MAX_THREADS) {
            snprintf(problem, SIM_PROBLEM_BYTES, "a threadgroup must have from 1 to %d threads", SIM_MAX_THREADS);
            return false;
        }
        j.groups[axis] = (unsigned)((dispatch->threads[axis] + size - 1) / size);
        if (__builtin_mul_overflow(j.count, j.groups[axis], &j.count)) {
            snprintf(problem, SIM_PROBLEM_BYTES, "the grid has more threadgroups than the simulator can count");
            return false;
        }
    }
    if (j.count == 0) return true;

    const uint64_t workers = count_workers(j.count, group_threads);
    j.batch = j.count / (workers * CLAIMS_PER_WORKER) + 1;
    j.stride = j.count / 8 * 5 + 1;
    while (common_factor(j.stride, j.count) != 1) j.stride++;

    pthread_t helpers[MAX_WORKERS];
    uint64_t started = 0;
    while (started + 1 < workers && pthread_create(&helpers[started], NULL, work, &j) == 0) started++;
    work(&j);
    while (started > 0) pthread_join(helpers[--started], NULL);

    if (atomic_load(&j.claimed) > 0) return !atomic_load(&j.failed);
    snprintf(problem, SIM_PROBLEM_BYTES, "the simulator ran out of memory for the threads of kernel %s", kernel->name);
    return false;
}
