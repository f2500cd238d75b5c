// Finding and opening devices.
#include <ctype.h>
#include <stdio.h>

#include "core/array.h"
#include "core/backend.h"
#include "core/last_error.h"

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

static pthread_mutex_t opening = PTHREAD_MUTEX_INITIALIZER;
static wk_device *opened[KIND_COUNT][MAX_ORDINALS];

static int count_of(int kind) {
    const int count = kinds[kind].count ? kinds[kind].count() : 1;
    return count < MAX_ORDINALS ? count : MAX_ORDINALS;
}

static wk_device *create(int kind, int ordinal) {
    wk_device *device = calloc(1, sizeof *device);
    if (!device) {
        wk_fail_host_memory();
        return NULL;
    }

    if (kind == CPU)
        snprintf(device->name, sizeof device->name, "%s", kinds[kind].name);
    else
        snprintf(device->name, sizeof device->name, "%s:%d", kinds[kind].name, ordinal);

    if (kinds[kind].open(device, ordinal) != WK_OK) {
        free(device);
        return NULL;
    }

    wk_pool_init(device);
    return device;
}

static wk_device *open_device(int kind, long ordinal) {
    if (ordinal >= (kind == CPU ? 1 : MAX_ORDINALS)) {
        wk_fail(WK_DEVICE, "there is no device %s:%ld", kinds[kind].name, ordinal);
        return NULL;
    }

    pthread_mutex_lock(&opening);
    if (!opened[kind][ordinal]) opened[kind][ordinal] = create(kind, (int)ordinal);
    wk_device *device = opened[kind][ordinal];
    pthread_mutex_unlock(&opening);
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
