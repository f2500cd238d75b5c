// What a trace says about a call: its name, its operands, and the work that it stands for.
#ifndef WICK_CORE_TRACE_DESCRIBE_H
#define WICK_CORE_TRACE_DESCRIBE_H

#include "core/call.h"

// Both are cut to fit.
typedef struct wk_call_text {
    char name[128];
    char operands[640];
} wk_call_text;

void wk_describe_call(const wk_call *call, wk_call_text *text);

// The least that any kernel for the call must do. Scratch memory, second reads and padding are not in it.
typedef struct wk_call_cost {
    double bytes;
    double flops;
} wk_call_cost;

// The operand whose values the cost depends on, i64 [batch], or NULL.
const wk_view *wk_lengths_of(const wk_call *call);

// `lengths` holds that operand's values, or is NULL if every key is to count.
wk_call_cost wk_cost_of(const wk_call *call, const int64_t *lengths);

#endif
