// Joining the group, keeping in step with it, and leaving it.
#include "nn/distributed/group.h"

#include <pthread.h>
#include <sched.h>
#include <stdarg.h>
#include <stdio.h>
#include <unistd.h>

#include "core/array.h"
#include "core/backend.h"
#include "core/capture.h"
#include "core/hash.h"
#include "core/limits.h"
#include "nn/distributed/mpi_library.h"

enum { LONGEST_WORDS = 400 };

// What a rank tells the others: one of these, or else the hash of its words.
enum { ENDED, FAILED };

static struct {
    pthread_once_t once;
    wk_status status; // of joining
    char problem[1024];

    wk_mpi_place place;
    int local_rank;
    uint64_t machine;
    pid_t process;

    pthread_mutex_t lock;
    uint64_t *signs; // one for each rank
    int ended_rank;  // negative until one has
} group = {.once = PTHREAD_ONCE_INIT, .lock = PTHREAD_MUTEX_INITIALIZER, .ended_rank = -1};

// The first rank with this sign, or with any other; -1 if there is none.
static int find_sign(uint64_t sign, bool same) {
    for (int rank = 0; rank < group.place.size; rank++)
        if ((group.signs[rank] == sign) == same) return rank;
    return -1;
}

static wk_status share_sign(uint64_t sign) {
    if (wk_mpi_has_ended()) return wk_fail(WK_INVALID, "the program has already ended MPI");

    if (group.ended_rank < 0) {
        const wk_status status = wk_mpi_all_gather(&sign, group.signs, sizeof sign);
        if (status != WK_OK) return status;
        group.ended_rank = find_sign(ENDED, true);
    }
    return group.ended_rank < 0 ? WK_OK
                                : wk_fail(WK_NETWORK, "rank %d has ended without making this call", group.ended_rank);
}

static wk_status hear(int rank, const char *own, char *heard) {
    memcpy(heard, own, LONGEST_WORDS);
    return wk_mpi_broadcast(heard, LONGEST_WORDS, rank);
}

wk_status wk_group_agree(wk_status own, const char *format, ...) {
    char words[LONGEST_WORDS] = "";
    if (own == WK_OK) {
        va_list arguments;
        va_start(arguments, format);
        vsnprintf(words, sizeof words, format, arguments);
        va_end(arguments);
    } else {
        snprintf(words, sizeof words, "%s", wk_last_error());
    }

    wk_status status = share_sign(own == WK_OK ? wk_hash(0, words, strlen(words)) | 2 : FAILED);
    if (status != WK_OK) return status;

    const int failed = find_sign(FAILED, true);
    const int other = failed >= 0 ? failed : find_sign(group.signs[0], false);
    if (other < 0) return WK_OK;

    char first[LONGEST_WORDS];
    char second[LONGEST_WORDS];
    status = hear(0, words, first);
    if (status == WK_OK) status = hear(other, words, second);
    if (status != WK_OK || own != WK_OK) return own != WK_OK ? own : status;
    if (failed >= 0) return wk_fail(WK_NETWORK, "rank %d has failed: %s", failed, second);
    return wk_fail(WK_INVALID, "rank 0 %s, but rank %d %s", first, other, second);
}

// Ending MPI waits for the other ranks, which may be waiting for this one's GPU. So a program that fails just exits, at
// which mpirun stops the rest.
static void leave(int exit_status, void *unused) {
    (void)unused;
    if (exit_status != 0 || getpid() != group.process || pthread_mutex_trylock(&group.lock) != 0) return;

    if (!wk_mpi_has_ended()) {
        share_sign(ENDED);
        wk_mpi_end();
    }
    pthread_mutex_unlock(&group.lock);
}

#ifdef __GLIBC__
static void leave_at_exit(void) {
    on_exit(leave, NULL);
}
#else
static void leave_whatever_the_status(void) {
    leave(0, NULL);
}

static void leave_at_exit(void) {
    atexit(leave_whatever_the_status);
}
#endif

// How many ranks give the same sign as this one: in all, and before it.
static wk_status count_alike(uint64_t sign, int *all, int *before) {
    const wk_status status = wk_mpi_all_gather(&sign, group.signs, sizeof sign);
    *all = *before = 0;
    for (int rank = 0; status == WK_OK && rank < group.place.size; rank++) {
        *all += group.signs[rank] == sign;
        *before += group.signs[rank] == sign && rank < group.place.rank;
    }
    return status;
}

// The pool's threads spin, so ranks that may run on the same cores must not each take them all.
static wk_status share_cores(void) {
    uint64_t cores = group.machine;
#ifdef __linux__
    cpu_set_t mask;
    if (sched_getaffinity(0, sizeof mask, &mask) == 0) cores = wk_hash(cores, &mask, sizeof mask);
#endif

    int sharers;
    int before;
    const wk_status status = count_alike(cores, &sharers, &before);
    const int usable = wk_usable_cores();
    if (status != WK_OK || sharers < 2 || wk_get_num_threads() != usable) return status;
    return wk_set_num_threads(usable > sharers ? usable / sharers : 1);
}

static wk_status meet(void) {
    group.signs = calloc((size_t)group.place.size, sizeof *group.signs);
    if (!group.signs) return wk_fail_host_memory();

    char name[256] = "";
    gethostname(name, sizeof name - 1);
    group.machine = wk_hash(0, name, strlen(name));
    group.process = getpid();

    int neighbours;
    const wk_status status = count_alike(group.machine, &neighbours, &group.local_rank);
    return status == WK_OK ? share_cores() : status;
}

static void join(void) {
    group.status = wk_mpi_start(&group.place);
    if (group.status == WK_OK && group.place.used) group.status = meet();
    if (group.status == WK_OK && group.place.started) leave_at_exit();
    if (group.status == WK_OK) return;

    snprintf(group.problem, sizeof group.problem, "%s", wk_last_error());
    group.place = (wk_mpi_place){.size = 1};
    group.local_rank = 0;
}

wk_status wk_group_join(const char *function) {
    pthread_once(&group.once, join);
    if (group.status == WK_OK && group.place.used && group.process != getpid())
        return wk_fail(WK_INVALID, "%s: this process was forked from a rank, and is not one itself", function);
    return group.status == WK_OK ? WK_OK : wk_fail(group.status, "%s: %s", function, group.problem);
}

bool wk_group_uses_mpi(void) {
    return group.place.used;
}

uint64_t wk_group_machine(void) {
    return group.machine;
}

void wk_group_lock(void) {
    pthread_mutex_lock(&group.lock);
}

void wk_group_unlock(void) {
    pthread_mutex_unlock(&group.lock);
}

wk_status wk_distributed_init(void) {
    return wk_group_join("wk_distributed_init");
}

int wk_distributed_rank(void) {
    pthread_once(&group.once, join);
    return group.place.rank;
}

int wk_distributed_size(void) {
    pthread_once(&group.once, join);
    return group.place.size;
}

int wk_distributed_local_rank(void) {
    pthread_once(&group.once, join);
    return group.local_rank;
}

wk_device *wk_distributed_device(const char *name) {
    if (wk_group_join("wk_distributed_device") != WK_OK) return NULL;

    const bool deals = group.local_rank > 0 && name && (strcmp(name, "auto") == 0 || strcmp(name, "cuda") == 0);
    const int count = deals ? wk_cuda_count() : 0;
    if (count < 2) return wk_device_open(name);

    char own[32];
    snprintf(own, sizeof own, "cuda:%d", group.local_rank % count);
    return wk_device_open(own);
}

wk_status wk_barrier(void) {
    if (wk_group_join("wk_barrier") != WK_OK) return wk_last_status();
    if (wk_is_capturing()) return wk_fail(WK_INVALID, "wk_barrier: a barrier cannot be captured");
    if (!group.place.used) return WK_OK;

    wk_group_lock();
    const wk_status status = wk_group_agree(WK_OK, "is at a barrier");
    wk_group_unlock();
    return status == WK_OK ? WK_OK : wk_fail(status, "wk_barrier: %s", wk_last_error());
}
