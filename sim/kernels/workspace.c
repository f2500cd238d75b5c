// Workspaces are pooled and never freed. Their pages are reserved, and cost memory only once touched.
#include "workspace.h"

#include <pthread.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

// The guard is a multiple of every page size.
enum { GUARD_BYTES = 1 << 16, REDZONE_BYTES = 256, REDZONE_FILL = 0xfe };

// These are present if the program has AddressSanitizer.
__attribute__((weak, visibility("default"))) void poison(const void *, size_t) __asm__("__asan_poison_memory_region");
__attribute__((weak, visibility("default"))) void unpoison(const void *,
                                                           size_t) __asm__("__asan_unpoison_memory_region");

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static sim_workspace *idle;
static sim_workspace *_Atomic newest;

static sim_workspace *new_workspace(void) {
    sim_workspace *workspace = calloc(1, sizeof *workspace);
    if (!workspace) return NULL;

    const size_t bytes = (size_t)(SIM_MAX_THREADS + 1) * SIM_STACK_BYTES;
    char *reserved = mmap(NULL, bytes, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    if (reserved == MAP_FAILED) {
        free(workspace);
        return NULL;
    }
    workspace->stacks = reserved + (0 - (uintptr_t)reserved) % SIM_STACK_BYTES;

    pthread_mutex_lock(&lock);
    workspace->earlier = newest;
    newest = workspace;
    pthread_mutex_unlock(&lock);
    return workspace;
}

// Not a thread-local variable: with over 32 bytes of those in this library, gcc 12's LeakSanitizer crashes at exit.
sim_workspace *sim_workspace_of(const void *address) {
    sim_workspace *workspace = newest;
    while (workspace && (uintptr_t)address - (uintptr_t)workspace->stacks >= (size_t)SIM_MAX_THREADS * SIM_STACK_BYTES)
        workspace = workspace->earlier;
    return workspace;
}

static char *stack_of(const sim_workspace *workspace, unsigned lane) {
    return workspace->stacks + (size_t)lane * SIM_STACK_BYTES + GUARD_BYTES;
}

static bool add_lanes(sim_workspace *workspace, unsigned count) {
    for (; workspace->lane_count < count; workspace->lane_count++) {
        char *stack = stack_of(workspace, workspace->lane_count);
        if (mprotect(stack, SIM_STACK_BYTES - GUARD_BYTES, PROT_READ | PROT_WRITE) != 0) return false;

        sim_lane *lane = sim_lane_of(stack);
        lane->index = workspace->lane_count;
        lane->group = &workspace->group;
        workspace->lanes[workspace->lane_count] = lane;
    }
    return true;
}

// Each region starts at a multiple of the redzone, which suits any alignment, with a whole redzone on each side.
static size_t room_for(size_t bytes) {
    return (bytes + REDZONE_BYTES - 1) / REDZONE_BYTES * REDZONE_BYTES + REDZONE_BYTES;
}

static bool lay_out_memory(sim_workspace *workspace, const sim_entry *entry, const sim_dispatch *dispatch) {
    size_t *sizes = workspace->region_bytes;
    for (int i = 0; i < entry->parameter_count; i++) {
        const sim_parameter *parameter = &entry->parameters[i];
        sizes[i] = parameter->space == SIM_THREADGROUP ? dispatch->threadgroup_bytes[parameter->slot] : 0;
    }
    for (int i = 0; i < entry->variable_count; i++) sizes[entry->parameter_count + i] = entry->variables[i].size;
    workspace->region_count = entry->parameter_count + entry->variable_count;

    size_t needed = 2 * (size_t)REDZONE_BYTES;
    for (int i = 0; i < workspace->region_count; i++) needed += sizes[i] ? room_for(sizes[i]) : 0;
    if (!workspace->memory || needed > workspace->capacity) {
        free(workspace->memory);
        workspace->memory = aligned_alloc(REDZONE_BYTES, needed);
        workspace->capacity = needed;
        if (!workspace->memory) return false;
    }

    if (unpoison) unpoison(workspace->memory, workspace->capacity);
    memset(workspace->memory, REDZONE_FILL, needed);
    if (poison) poison(workspace->memory, workspace->capacity);

    unsigned char *next = workspace->memory + REDZONE_BYTES;
    for (int i = 0; i < workspace->region_count; i++) {
        workspace->group.regions[i] = sizes[i] ? next : workspace->memory;
        if (unpoison) unpoison(next, sizes[i]);
        if (sizes[i]) next += room_for(sizes[i]);
    }
    return true;
}

sim_workspace *sim_take_workspace(const sim_entry *entry, const sim_dispatch *dispatch) {
    pthread_mutex_lock(&lock);
    sim_workspace *workspace = idle;
    if (workspace) idle = workspace->next;
    pthread_mutex_unlock(&lock);

    if (!workspace) workspace = new_workspace();
    if (!workspace) return NULL;

    const uint32_t *size = dispatch->group_size;
    if (add_lanes(workspace, size[0] * size[1] * size[2]) && lay_out_memory(workspace, entry, dispatch))
        return workspace;

    sim_return_workspace(workspace, false);
    return NULL;
}

void sim_return_workspace(sim_workspace *workspace, bool abandoned) {
    // Functions that never returned have left the redzones of their variables on the stacks.
    for (unsigned i = 0; abandoned && unpoison && i < workspace->lane_count; i++)
        unpoison(stack_of(workspace, i), SIM_STACK_BYTES - GUARD_BYTES);

    pthread_mutex_lock(&lock);
    workspace->next = idle;
    idle = workspace;
    pthread_mutex_unlock(&lock);
}

void sim_spoil_memory(sim_workspace *workspace, bool with_nans) {
    for (int i = 0; i < workspace->region_count; i++)
        if (workspace->region_bytes[i])
            memset(workspace->group.regions[i], with_nans ? 0xff : 0x7b, workspace->region_bytes[i]);
}

__attribute__((no_sanitize("address"))) bool sim_redzones_intact(const sim_workspace *workspace) {
    unsigned char changes = 0;
    for (int i = 0; i < workspace->region_count; i++) {
        const unsigned char *region = workspace->group.regions[i];
        const size_t bytes = workspace->region_bytes[i];
        for (int at = 0; bytes > 0 && at < REDZONE_BYTES; at++)
            changes |= (region[-1 - at] ^ REDZONE_FILL) | (region[bytes + at] ^ REDZONE_FILL);
    }
    return changes == 0;
}
