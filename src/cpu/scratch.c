// Per-thread scratch blocks, which grow on demand and are freed when their thread ends.
#include "cpu/scratch.h"

#include <pthread.h>
#include <stdlib.h>

#include "cpu/memory.h"

enum { ALIGNMENT = 128, GROWTH_STEP = 1 << 16, LARGEST_KEPT = 16 << 20 };

typedef struct block {
    void *memory;
    size_t bytes;
} block;

static _Thread_local block blocks[WK_SCRATCH_KINDS];
static pthread_key_t exit_key;
static bool has_exit_key;

static void free_blocks_over(block *owned, size_t bytes) {
    for (int kind = 0; kind < WK_SCRATCH_KINDS; kind++) {
        if (owned[kind].bytes <= bytes) continue;
        free(owned[kind].memory);
        owned[kind] = (block){0};
    }
}

static void free_at_exit(void *owned) {
    free_blocks_over(owned, 0);
}

static void create_exit_key(void) {
    has_exit_key = pthread_key_create(&exit_key, free_at_exit) == 0;
}

// Shared blocks hold packed panels, which spread evenly over the sets of L2 only if their pages are huge.
static block new_block(wk_scratch_kind kind, size_t bytes) {
    const bool huge = kind == WK_SCRATCH_SHARED && bytes >= WK_HUGE_PAGE / 4;
    const size_t step = huge ? WK_HUGE_PAGE : GROWTH_STEP;
    const size_t rounded = bytes ? (bytes + step - 1) / step * step : step;

    void *memory = aligned_alloc(huge ? WK_HUGE_PAGE : ALIGNMENT, rounded);
    if (!memory) return (block){0};
    if (huge) wk_cpu_will_fill(memory, rounded);
    return (block){memory, rounded};
}

void *wk_scratch(wk_scratch_kind kind, size_t bytes) {
    block *held = &blocks[kind];
    if (held->memory && bytes <= held->bytes) return held->memory;

    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, create_exit_key);
    if (!has_exit_key || pthread_setspecific(exit_key, blocks) != 0) return NULL;

    free(held->memory);
    *held = new_block(kind, bytes);
    return held->memory;
}

wk_status wk_fail_scratch(void) {
    return wk_fail(WK_NO_MEMORY, "out of memory on cpu: no room for an op's working space");
}

void wk_trim_scratch(void) {
    free_blocks_over(blocks, LARGEST_KEPT);
}
