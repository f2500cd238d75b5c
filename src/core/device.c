// Finding and opening devices, and what becomes of them in a fork.
#include <ctype.h>
#include <stdio.h>

#include "core/array.h"
#include "core/backend.h"
#include "core/last_error.h"
#include "core/lock.h"

enum { MAX_ORDINALS = 64 };

typedef struct device_kind {
    const char *name;
    int (*count)(void); // NULL for the CPU, of which there is one
    wk_status (*open)(wk_device *device, int ordinal);
} device_kind;

// For a kind that is opened only by name.
static int none_listed(void) {
    return 0;
}

// After the CPU, in the order that "auto" prefers.
static const device_kind kinds[] = {
    {"cpu", NULL, wk_cpu_open},
    {"cuda", wk_cuda_count, wk_cuda_open},
    {"metal", wk_metal_count, wk_metal_open},
    {"metal-sim", none_listed, wk_metal_sim_open},
};

enum { CPU = 0, KIND_COUNT = sizeof kinds / sizeof *kinds };

int wk_process_depth = 1;

// A fork does not wait for a device to open, since a vendor's driver may itself fork meanwhile.
static wk_lock opening;
static pthread_mutex_t listing = PTHREAD_MUTEX_INITIALIZER; // held too while `opened` changes
static wk_device *opened[KIND_COUNT][MAX_ORDINALS];

// For each kind of GPU, the depth of the process that started its driver, or 0. No driver works after a fork.
static int started_in[KIND_COUNT];

static void for_each_pool(int (*change)(pthread_mutex_t *)) {
    for (int kind = 0; kind < KIND_COUNT; kind++)
        for (int ordinal = 0; ordinal < MAX_ORDINALS; ordinal++)
            if (opened[kind][ordinal]) change(&opened[kind][ordinal]->pool.lock);
}

// The pools and the trace are held only briefly, and cannot be copied halfway through a change.
static void before_fork(void) {
    pthread_mutex_lock(&listing);
    for_each_pool(pthread_mutex_lock);
    pthread_mutex_lock(&wk_trace_lock);
}

static void after_fork(void) {
    pthread_mutex_unlock(&wk_trace_lock);
    for_each_pool(pthread_mutex_unlock);
    pthread_mutex_unlock(&listing);
}

static void after_fork_in_child(void) {
    wk_process_depth++;
    after_fork();
}

__attribute__((constructor)) static void watch_for_forks(void) {
    pthread_atfork(before_fork, after_fork, after_fork_in_child);
}

static bool is_inherited(int kind) {
    return started_in[kind] && started_in[kind] != wk_process_depth;
}

// With `opening` held. A driver that finds no device leaves nothing that a fork could break.
static int start_and_count(int kind) {
    if (kind == CPU) return 1;
    if (is_inherited(kind)) return 0;

    const int before = started_in[kind];
    started_in[kind] = wk_process_depth;
    const int count = kinds[kind].count();
    if (count == 0) started_in[kind] = before;
    return count < MAX_ORDINALS ? count : MAX_ORDINALS;
}

static int count_of(int kind) {
    wk_lock_take(&opening);
    const int count = start_and_count(kind);
    wk_lock_give(&opening);
    return count;
}

static wk_device *create(int kind, int ordinal) {
    // So that the many calls that reach for the CPU need not expect a lack of memory.
    static wk_device cpu;
    wk_device *device = kind == CPU ? memset(&cpu, 0, sizeof cpu) : calloc(1, sizeof *device);
    if (!device) {
        wk_fail_host_memory();
        return NULL;
    }

    if (kind == CPU)
        snprintf(device->name, sizeof device->name, "%s", kinds[kind].name);
    else
        snprintf(device->name, sizeof device->name, "%s:%d", kinds[kind].name, ordinal);

    if (kinds[kind].open(device, ordinal) != WK_OK) {
        if (kind != CPU) free(device);
        return NULL;
    }

    wk_pool_init(device);
    return device;
}

// With `opening` held.
static wk_device *find_or_create(int kind, int ordinal) {
    if (is_inherited(kind)) {
        wk_fail_forked(kinds[kind].name);
        return NULL;
    }
    if (opened[kind][ordinal]) return opened[kind][ordinal];

    start_and_count(kind);
    const int before = started_in[kind];
    if (kind != CPU) started_in[kind] = wk_process_depth;
    wk_device *device = create(kind, ordinal);
    if (!device) started_in[kind] = before;

    pthread_mutex_lock(&listing);
    opened[kind][ordinal] = device;
    pthread_mutex_unlock(&listing);
    return device;
}

static wk_device *open_device(int kind, long ordinal) {
    if (ordinal >= (kind == CPU ? 1 : MAX_ORDINALS)) {
        wk_fail(WK_DEVICE, "there is no device %s:%ld", kinds[kind].name, ordinal);
        return NULL;
    }

    wk_lock_take(&opening);
    wk_device *device = find_or_create(kind, (int)ordinal);
    wk_lock_give(&opening);
    return device;
}

static wk_device *open_best(void) {
    const wk_earlier_error earlier = wk_remember_error();
    wk_device *device = NULL;
    for (int kind = CPU + 1; kind < KIND_COUNT && !device; kind++)
        for (int ordinal = 0; !device && ordinal < count_of(kind); ordinal++) device = open_device(kind, ordinal);

    if (!device) device = open_device(CPU, 0);
    if (device) wk_restore_error(&earlier, WK_OK);
    return device;
}

wk_device *wk_device_open(const char *name) {
    if (!name) name = "";
    if (strcmp(name, "auto") == 0) return open_best();

    for (int kind = 0; kind < KIND_COUNT; kind++) {
        const size_t length = strlen(kinds[kind].name);
        if (strncmp(name, kinds[kind].name, length) != 0) continue;

        const char *rest = name + length;
        if (*rest == '\0') return open_device(kind, 0);
        if (*rest != ':' || !isdigit((unsigned char)rest[1])) continue;

        char *end;
        const long ordinal = strtol(rest + 1, &end, 10);
        if (*end == '\0') return open_device(kind, ordinal);
    }

    wk_fail(WK_INVALID,
            "there is no device called \"%s\"; the names are auto, cpu, cuda, cuda:N, metal, metal:N and metal-sim",
            name);
    return NULL;
}

int wk_device_count(void) {
    int count = 0;
    for (int kind = 0; kind < KIND_COUNT; kind++) count += count_of(kind);
    return count;
}

wk_device *wk_device_at(int index) {
    int ordinal = index;
    for (int kind = 0; ordinal >= 0 && kind < KIND_COUNT; kind++) {
        if (ordinal < count_of(kind)) return open_device(kind, ordinal);
        ordinal -= count_of(kind);
    }

    wk_fail(WK_INVALID, "wk_device_at: index %d is out of range (0 to %d)", index, wk_device_count() - 1);
    return NULL;
}

const char *wk_device_name(const wk_device *device) {
    return device ? device->name : "";
}

const char *wk_device_description(const wk_device *device) {
    return device ? device->description : "";
}

wk_status wk_synchronize(wk_device *device) {
    if (!device) return wk_fail_no_device("wk_synchronize");
    return device->backend->synchronize(device);
}

wk_status wk_device_busy_time(wk_device *device, double *seconds) {
    if (!device) return wk_fail_no_device("wk_device_busy_time");
    if (!seconds) return wk_fail(WK_INVALID, "wk_device_busy_time: the result pointer is NULL");

    const wk_status status = wk_synchronize(device);
    if (status != WK_OK || (device->backend->busy_seconds && device->backend->busy_seconds(device, seconds)))
        return status;
    return wk_fail(WK_UNSUPPORTED, "wk_device_busy_time: %s does not count its time", device->name);
}
