// Each thread's working memory, kept from one op to the next.
#ifndef WICK_CPU_SCRATCH_H
#define WICK_CPU_SCRATCH_H

#include <wick/base.h>

// A kernel may hold one block of each kind at a time.
typedef enum wk_scratch_kind {
    WK_SCRATCH_OPERAND, // an operand that the op derives before its main work
    WK_SCRATCH_SHARED,  // what the tasks of one job share
    WK_SCRATCH_TASK,    // one task's own
    WK_SCRATCH_KINDS,
} wk_scratch_kind;

// At least `bytes`, 64-byte aligned and of undefined content, until this thread next asks for the kind. NULL if the
// memory is not there.
void *wk_scratch(wk_scratch_kind kind, size_t bytes);

// Sets the error for a NULL from wk_scratch.
wk_status wk_fail_scratch(void);

// Frees this thread's unusually large blocks.
void wk_trim_scratch(void);

#endif
