// Counting references.
#ifndef WICK_CORE_REFERENCES_H
#define WICK_CORE_REFERENCES_H

#include <stdatomic.h>
#include <stdbool.h>

// Drops one of the caller's references. A sole owner has no one to race with, and is spared the locked instruction.
static inline bool wk_drops_last(atomic_long *references) {
    return atomic_load_explicit(references, memory_order_acquire) == 1 ||
           atomic_fetch_sub_explicit(references, 1, memory_order_acq_rel) == 1;
}

#endif
