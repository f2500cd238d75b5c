// A checked kernel is compiled without optimization, so each access keeps its line and each call its frame.
#include "checks.h"

#include <dlfcn.h>
#include <link.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "compiler.h"
#include "files.h"

// These run on a kernel's stack, which the program's own sanitizers do not know.
#define UNCHECKED __attribute__((no_sanitize("address", "undefined")))

// How far from a range an access may be, and still be taken as meant for it.
enum { NEAR_BYTES = 1 << 20 };

UNCHECKED static bool lies_in(uintptr_t address, size_t bytes, uintptr_t start, size_t length) {
    return address - start <= length && bytes <= length - (address - start);
}

// Narrows a range to the segment of a loaded file that holds its start.
UNCHECKED static int find_segment(struct dl_phdr_info *file, size_t size, void *argument) {
    (void)size;
    sim_range *range = argument;
    for (int i = 0; i < file->dlpi_phnum; i++) {
        const ElfW(Phdr) *segment = &file->dlpi_phdr[i];
        const uintptr_t start = file->dlpi_addr + segment->p_vaddr;
        if (segment->p_type != PT_LOAD || !lies_in(range->start, range->bytes, start, segment->p_memsz)) continue;

        *range = (sim_range){.start = start, .bytes = segment->p_memsz};
        return 1;
    }
    return 0;
}

UNCHECKED static bool is_constant(sim_workspace *workspace, uintptr_t address, size_t bytes) {
    if (lies_in(address, bytes, workspace->constants.start, workspace->constants.bytes)) return true;

    sim_range found = {.start = address, .bytes = bytes};
    if (!dl_iterate_phdr(find_segment, &found)) return false;
    workspace->constants = found;
    return true;
}

UNCHECKED static bool is_allowed(sim_workspace *workspace, uintptr_t address, size_t bytes, bool writes) {
    const sim_group *group = &workspace->group;
    for (const sim_range *range = group->ranges; range < group->ranges + group->range_count; range++)
        if (lies_in(address, bytes, range->start, range->bytes) && (range->writable || !writes)) return true;

    return bytes == 0 || lies_in(address, bytes, (uintptr_t)group, sizeof *group) ||
           (!writes && is_constant(workspace, address, bytes));
}

UNCHECKED static uintptr_t distance(const sim_range *range, uintptr_t address) {
    if (address < range->start) return range->start - address;
    return address - range->start < range->bytes ? 0 : address - range->start - range->bytes;
}

UNCHECKED static void describe(sim_workspace *workspace, uintptr_t address, size_t bytes, bool writes) {
    const sim_group *group = &workspace->group;
    const sim_range *nearest = group->ranges;
    for (const sim_range *range = nearest; range < group->ranges + group->range_count; range++)
        if (distance(range, address) < distance(nearest, address)) nearest = range;

    char *text = workspace->bad_access;
    const size_t room = sizeof workspace->bad_access;
    const char *kind = writes ? "write" : "read";
    if (lies_in(address, bytes, nearest->start, nearest->bytes))
        snprintf(text, room, "a write to %s, which is read-only", nearest->name);
    else if (distance(nearest, address) < NEAR_BYTES)
        snprintf(text, room, "an out-of-bounds %s of %zu bytes at byte %ld of %s, which has %lu", kind, bytes,
                 (long)(address - nearest->start), nearest->name, nearest->bytes);
    else
        snprintf(text, room, "an out-of-bounds %s of %zu bytes, far from any tensor", kind, bytes);
}

// A frame starts with its caller's frame, and then the place to return to.
UNCHECKED static void note_callers(sim_workspace *workspace, void *const *frame, uintptr_t stack) {
    workspace->caller_count = 0;
    while (workspace->caller_count < SIM_MAX_CALLERS &&
           lies_in((uintptr_t)frame, 2 * sizeof *frame, stack, SIM_STACK_BYTES)) {
        workspace->callers[workspace->caller_count++] = frame[1];
        frame = (void *const *)frame[0];
    }
}

// The scheduler runs parts of the library on its own stack, and those are left alone.
UNCHECKED void sim_check_access(unsigned long address, unsigned long bytes, int kind) {
    void *frame = __builtin_frame_address(0);
    const uintptr_t stack = (uintptr_t)frame / SIM_STACK_BYTES * SIM_STACK_BYTES;
    if (lies_in(address, bytes, stack, SIM_STACK_BYTES)) return;

    sim_workspace *workspace = sim_workspace_of(frame);
    if (!workspace) return;

    sim_lane *lane = sim_lane_of(frame);
    if (!lane->checked || (kind != SIM_REFUSED && is_allowed(workspace, address, bytes, kind == SIM_WRITE))) return;

    if (kind == SIM_REFUSED) // NOLINTNEXTLINE(performance-no-int-to-ptr): the hook takes addresses as numbers.
        snprintf(workspace->bad_access, sizeof workspace->bad_access, "%s", (const char *)address);
    else
        describe(workspace, address, bytes, kind == SIM_WRITE);
    note_callers(workspace, (void *const *)frame, stack);
    workspace->group.fault = workspace->bad_access;
    workspace->group.faulty = lane;
    sim_switch(&lane->context, &workspace->group.scheduler);
}

// Each caller gives a line for the function that it is in, and one for each that this was inlined in.
void sim_locate_access(const sim_workspace *workspace, char *place, size_t size) {
    Dl_info module;
    *place = '\0';
    if (workspace->caller_count == 0 || !dladdr(workspace->callers[0], &module)) return;

    char offsets[SIM_MAX_CALLERS][sizeof "0123456789abcdef"];
    const char *arguments[4 + SIM_MAX_CALLERS + 1] = {"addr2line", "-i", "-e", module.dli_fname};
    for (int i = 0; i < workspace->caller_count; i++) {
        const uintptr_t call = (uintptr_t)workspace->callers[i] - 1 - (uintptr_t)module.dli_fbase;
        snprintf(offsets[i], sizeof offsets[i], "%lx", (unsigned long)call);
        arguments[4 + i] = offsets[i];
    }

    char *lines = sim_output_of(arguments);
    char *rest;
    for (char *line = lines ? strtok_r(lines, "\n", &rest) : NULL; line && !*place;
         line = strtok_r(NULL, "\n", &rest)) {
        const char *colon = strrchr(line, ':');
        const long number = colon ? strtol(colon + 1, NULL, 10) : 0;
        if (number == 0 || strstr(line, "/" SIM_FOLDER_PREFIX) || strstr(line, workspace->group.prelude)) continue;

        while (strncmp(line, "./", 2) == 0) line += 2;
        snprintf(place, size, "%.*s:%ld: ", (int)(colon - line), line, number);
    }
    free(lines);
}
