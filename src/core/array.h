// Growing an array on the heap.
#ifndef WICK_CORE_ARRAY_H
#define WICK_CORE_ARRAY_H

#include <stdlib.h>
#include <string.h>

#include <wick/base.h>

static inline wk_status wk_fail_host_memory(void) {
    wk_fail(WK_NO_MEMORY, "out of host memory");
    return WK_NO_MEMORY;
}

// Makes room for one more item after the first `count`. `array` is the address of the pointer to the items.
// On failure nothing changes and no error is set.
static inline bool wk_make_room(void *array, size_t *capacity, size_t count, size_t item_bytes) {
    if (count < *capacity) return true;

    void *items;
    memcpy(&items, array, sizeof items);
    const size_t wanted = *capacity ? 2 * *capacity : 16;
    items = realloc(items, wanted * item_bytes);
    if (!items) return false;

    memcpy(array, &items, sizeof items);
    *capacity = wanted;
    return true;
}

#endif
