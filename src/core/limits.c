// The limits that the machine, its cgroups and the process's rlimits put on cores and memory.
#include "core/limits.h"

#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>
#include <unistd.h>

#ifdef __APPLE__
#include <mach/mach.h>
#include <sys/sysctl.h>
#else
#include <sched.h>
#endif

// Tightens the bounds to a limit of which `used` bytes are taken. A negative limit is none.
static void tighten(wk_memory_bounds *bounds, int64_t limit, int64_t used) {
    if (limit < 0) return;
    if (used < 0) used = 0;

    const uint64_t left = used < limit ? (uint64_t)(limit - used) : 0;
    if ((uint64_t)limit < bounds->total) bounds->total = (size_t)limit;
    if (left < bounds->available) bounds->available = (size_t)left;
}

static int64_t soft_limit(int resource) {
    struct rlimit limit;
    if (getrlimit(resource, &limit) != 0 || limit.rlim_cur >= (rlim_t)INT64_MAX) return -1;
    return (int64_t)limit.rlim_cur;
}

#ifdef __APPLE__

int wk_usable_cores(void) {
    int cores = 0;
    size_t size = sizeof cores;
    if (sysctlbyname("hw.perflevel0.physicalcpu", &cores, &size, NULL, 0) != 0)
        cores = (int)sysconf(_SC_NPROCESSORS_ONLN);
    return cores > 0 ? cores : 1;
}

wk_memory_bounds wk_usable_memory(void) {
    wk_memory_bounds bounds = {SIZE_MAX, SIZE_MAX};
    const int64_t page = sysconf(_SC_PAGESIZE);

    // macOS compresses or evicts every other page on demand.
    vm_statistics64_data_t pages = {0};
    mach_msg_type_number_t count = HOST_VM_INFO64_COUNT;
    const mach_port_t host = mach_host_self();
    host_statistics64(host, HOST_VM_INFO64, (host_info64_t)&pages, &count);
    mach_port_deallocate(mach_task_self(), host);
    tighten(&bounds, sysconf(_SC_PHYS_PAGES) * page, ((int64_t)pages.wire_count + pages.compressor_page_count) * page);

    mach_task_basic_info_data_t task = {0};
    count = MACH_TASK_BASIC_INFO_COUNT;
    task_info(mach_task_self(), MACH_TASK_BASIC_INFO, (task_info_t)&task, &count);
    tighten(&bounds, soft_limit(RLIMIT_AS), (int64_t)task.virtual_size);
    return bounds;
}

#else

enum { LINE_BYTES = 1024, PATH_BYTES = 2 * LINE_BYTES, KIB = 1024, MAX_CPUS = 8192 };

// Copies the first line of folder/name that starts with `key`, and returns what follows the key, or NULL.
static const char *find_line(const char *folder, const char *name, const char *key, char line[LINE_BYTES]) {
    char path[PATH_BYTES + LINE_BYTES];
    snprintf(path, sizeof path, "%s/%s", folder, name);
    FILE *file = fopen(path, "re");
    if (!file) return NULL;

    bool found = false;
    while (!found && fgets(line, LINE_BYTES, file)) found = strncmp(line, key, strlen(key)) == 0;
    fclose(file);
    return found ? line + strlen(key) : NULL;
}

// The number after `key`, or -1 if there is none, as when a limit reads "max".
static int64_t read_number(const char *folder, const char *name, const char *key) {
    char line[LINE_BYTES];
    const char *text = find_line(folder, name, key, line);
    if (!text) return -1;

    char *end;
    const int64_t number = strtoll(text, &end, 10);
    return end == text ? -1 : number;
}

static bool lists(char *controllers, const char *controller) {
    for (const char *listed; (listed = strsep(&controllers, ","));)
        if (strcmp(listed, controller) == 0) return true;
    return false;
}

// Visits the folders of this process's cgroups and of their ancestors, in version 2 and in version 1's `controller`.
// A container sees its own group at the root, and the folders below it may not exist.
static void visit_cgroups(const char *controller, void (*visit)(const char *folder, void *result), void *result) {
    FILE *file = fopen("/proc/self/cgroup", "re");
    if (!file) return;

    char line[LINE_BYTES];
    while (fgets(line, sizeof line, file)) {
        char *rest = line;
        strsep(&rest, ":");
        char *controllers = strsep(&rest, ":");
        char *group = strsep(&rest, "\n");
        if (!controllers || !group) continue;

        const bool unified = !*controllers;
        if (!unified && !lists(controllers, controller)) continue;

        for (;;) {
            char folder[PATH_BYTES];
            snprintf(folder, sizeof folder, "/sys/fs/cgroup/%s%s", unified ? "" : controller, group);
            visit(folder, result);

            char *slash = strrchr(group, '/');
            if (!slash) break;
            *slash = '\0';
        }
    }
    fclose(file);
}

static void apply_cpu_quota(const char *folder, void *result) {
    int64_t quota = read_number(folder, "cpu.cfs_quota_us", "");
    int64_t period = read_number(folder, "cpu.cfs_period_us", "");

    char line[LINE_BYTES];
    if (find_line(folder, "cpu.max", "", line)) {
        char *rest;
        quota = strtoll(line, &rest, 10);
        period = strtoll(rest, NULL, 10);
    }
    if (quota <= 0 || period <= 0) return;

    int *cores = result;
    const int64_t allowed = (quota - 1) / period + 1;
    if (allowed < *cores) *cores = (int)allowed;
}

int wk_usable_cores(void) {
    cpu_set_t mask[MAX_CPUS / CPU_SETSIZE];
    int cores = sched_getaffinity(0, sizeof mask, mask) == 0 ? CPU_COUNT_S(sizeof mask, mask)
                                                             : (int)sysconf(_SC_NPROCESSORS_ONLN);
    visit_cgroups("cpu", apply_cpu_quota, &cores);
    return cores > 0 ? cores : 1;
}

static void apply_memory_limit(const char *folder, void *result) {
    static const struct {
        const char *limit;
        const char *usage;
        const char *active_cache;
        const char *inactive_cache;
    } versions[] = {
        {"memory.max", "memory.current", "active_file ", "inactive_file "},
        {"memory.limit_in_bytes", "memory.usage_in_bytes", "total_active_file ", "total_inactive_file "},
    };

    for (size_t i = 0; i < sizeof versions / sizeof *versions; i++) {
        // Version 1 writes "no limit" as a number near 2^63.
        const int64_t limit = read_number(folder, versions[i].limit, "");
        if (limit < 0 || limit > INT64_MAX / 2) continue;

        const int64_t cache = read_number(folder, "memory.stat", versions[i].active_cache) +
                              read_number(folder, "memory.stat", versions[i].inactive_cache);
        tighten(result, limit, read_number(folder, versions[i].usage, "") - cache);
    }
}

static void apply_rlimit(wk_memory_bounds *bounds, int resource, const char *usage) {
    const int64_t limit = soft_limit(resource);
    if (limit >= 0) tighten(bounds, limit, read_number("/proc/self", "status", usage) * KIB);
}

wk_memory_bounds wk_usable_memory(void) {
    wk_memory_bounds bounds = {SIZE_MAX, SIZE_MAX};
    const int64_t installed = (int64_t)sysconf(_SC_PHYS_PAGES) * sysconf(_SC_PAGESIZE);
    const int64_t available = read_number("/proc", "meminfo", "MemAvailable:") * KIB;
    tighten(&bounds, installed, available < 0 ? 0 : installed - available);

    visit_cgroups("memory", apply_memory_limit, &bounds);
    apply_rlimit(&bounds, RLIMIT_AS, "VmSize:");
    apply_rlimit(&bounds, RLIMIT_DATA, "VmData:");
    return bounds;
}

#endif
