// Stable sorting of 32-bit keys with their positions.
#ifndef WICK_CPU_KERNELS_SORT_H
#define WICK_CPU_KERNELS_SORT_H

#include "cpu/kernels/kernels.h"

typedef struct item {
    uint32_t key;
    uint32_t position;
} item;

// Sorts `count` items by key, with as many again as `spare` room. Returns whichever of the two holds the result.
item *ISA(sort_items)(item *items, item *spare, int64_t count);

#endif
