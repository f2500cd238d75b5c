#include "faults/trigger.h"

#include <dlfcn.h>
#include <execinfo.h>
#include <link.h>
#include <stdio.h>
#include <string.h>

enum { MOST_FRAMES = 48, OWN_FRAMES = 2, FRAMES_OF_THE_LOADER = 10, MOST_RANGES = 16 };

static _Thread_local trigger *armed;

static struct {
    uintptr_t start;
    uintptr_t end;
} device_code[MOST_RANGES];
static int device_ranges;

static int note_device_code(struct dl_phdr_info *library, size_t size, void *unused) {
    (void)size, (void)unused;
    const char *name = library->dlpi_name;
    if (!strstr(name, "libwick-metal-sim") && !strstr(name, "libcuda.") && !strstr(name, "libnvrtc.")) return 0;

    for (const ElfW(Phdr) *part = library->dlpi_phdr; part < library->dlpi_phdr + library->dlpi_phnum; part++) {
        if (part->p_type != PT_LOAD || !(part->p_flags & PF_X) || device_ranges == MOST_RANGES) continue;
        device_code[device_ranges].start = library->dlpi_addr + part->p_vaddr;
        device_code[device_ranges++].end = library->dlpi_addr + part->p_vaddr + part->p_memsz;
    }
    return 0;
}

// The first backtrace loads the unwinder.
__attribute__((constructor)) static void prepare(void) {
    void *frame;
    backtrace(&frame, 1);
    dl_iterate_phdr(note_device_code, NULL);
}

bool is_in_device(const void *address) {
    for (int i = 0; i < device_ranges; i++)
        if ((uintptr_t)address >= device_code[i].start && (uintptr_t)address < device_code[i].end) return true;
    return false;
}

trigger *arm(trigger *wanted) {
    trigger *before = armed;
    armed = wanted;
    return before;
}

static void note_place(trigger *fired, void *const *frames, int count) {
    for (int i = 0; i < FAULT_FRAMES && i < count; i++) {
        Dl_info found;
        if (!dladdr(frames[i], &found)) return;

        const char *slash = strrchr(found.dli_fname, '/');
        snprintf(fired->place[i], sizeof fired->place[i], "%s+%#tx", slash ? slash + 1 : found.dli_fname,
                 (char *)frames[i] - 1 - (char *)found.dli_fbase);
    }
}

// A device may reach the host's memory and files through libc. And glibc ends the process if it has no memory for the
// thread-local variables of a library that was opened late, such as libjpeg.
static bool must_succeed(void *const *frames, int count) {
    for (int i = 0; i < count; i++)
        if (is_in_device(frames[i])) return true;

    for (int i = 0; i < count && i < FRAMES_OF_THE_LOADER; i++) {
        Dl_info found;
        if (dladdr(frames[i], &found) && found.dli_sname && strcmp(found.dli_sname, "__tls_get_addr") == 0) return true;
    }
    return false;
}

bool fault_is_due(fault_kind kind) {
    trigger *own = armed;
    if (!own || ++own->requests[kind] < own->nth || own->kind != kind || (own->faults && !own->persists)) return false;

    armed = NULL;
    void *frames[MOST_FRAMES];
    const int count = backtrace(frames, MOST_FRAMES);

    const bool is_spared = kind < DEVICE_MEMORY && must_succeed(frames, count);
    if (!is_spared && own->faults++ == 0) {
        own->first = own->requests[kind];
        note_place(own, frames + OWN_FRAMES, count - OWN_FRAMES);
    }
    armed = own;
    return !is_spared;
}

bool fault_is_repeated(void) {
    return armed && armed->faults > 1;
}
