// The sums by op that a trace keeps.
#ifndef WICK_CORE_TRACE_TABLE_H
#define WICK_CORE_TRACE_TABLE_H

#include <wick/trace.h>

// All zeros when empty. It owns its rows' texts.
typedef struct wk_op_sums {
    wk_trace_row *rows;
    uint64_t *keys; // a hash for each row, until they are sorted
    size_t count;
    size_t capacity;
    size_t key_capacity;
} wk_op_sums;

// Adds to the row with the same device, op and operands. False for want of memory.
bool wk_add_to_sums(wk_op_sums *sums, const wk_trace_row *part);

// Puts the slowest first. Nothing may be added after this.
void wk_sort_sums(wk_op_sums *sums);

char *wk_format_sums(const wk_op_sums *sums);
void wk_free_sums(wk_op_sums *sums);

#endif
