// A chain: elementwise ops, casts and fills that run as one call, with each element going through all of them in turn.
#ifndef WICK_CORE_CHAIN_H
#define WICK_CORE_CHAIN_H

#include "core/call.h"

enum { WK_CHAIN_STEPS = 48 };

// A chain's values are numbered: its inputs first, and from WK_CHAIN_INPUTS on the results of its steps.
enum { WK_CHAIN_VALUES = WK_CHAIN_INPUTS + WK_CHAIN_STEPS, WK_CHAIN_BY_VALUE = UINT8_MAX };

// An op with a formula, COPY or FILL. It has no padding, so that it can be part of a key.
typedef struct wk_chain_step {
    uint16_t op;
    uint8_t dtype;  // that of an elementwise op's attributes, or of what is copied
    uint8_t result; // the dtype that it rounds to
    uint8_t arity;  // FILL has one operand, which goes by value
    uint8_t operands[WK_MAX_ARITY];
} wk_chain_step;

// All the views have one shape. An output overlaps no other output, and no input but one that is the very same view.
// In a call the axes are merged where they can be, and are in the first output's memory order; there is at least one.
typedef struct wk_chain {
    int input_count;
    int output_count;
    int step_count;
    wk_view inputs[WK_CHAIN_INPUTS];
    wk_view outputs[WK_CHAIN_OUTPUTS];
    uint8_t stored[WK_CHAIN_OUTPUTS]; // the value that each output gets, which is a step's
    wk_chain_step steps[WK_CHAIN_STEPS];
    uint64_t values[WK_CHAIN_STEPS][WK_MAX_ARITY]; // as in the attributes of the steps' own calls

    const wk_view *operands[WK_CHAIN_INPUTS + WK_CHAIN_OUTPUTS]; // for its call
} wk_chain;

// The inputs and then the outputs, with no gap.
static inline int wk_chain_view_count(const wk_chain *chain) {
    return chain->input_count + chain->output_count;
}

static inline wk_view *wk_chain_view(wk_chain *chain, int index) {
    return index < chain->input_count ? &chain->inputs[index] : &chain->outputs[index - chain->input_count];
}

// Whether the view is one of the chain's inputs.
bool wk_chain_reads(const wk_chain *chain, const wk_view *view);

// Whether a call is a chain, or could be a step of one.
bool wk_can_chain(const wk_call *call);

void wk_chain_of(const wk_call *call, wk_chain *chain);

// The call points into the chain.
wk_call wk_chain_call(wk_chain *chain);

// Makes one chain of two that run in this order, if they meet in an operand and that is both right and worth it.
// `unneeded` has a bit for each output that nothing else reads: the first's, and from WK_CHAIN_OUTPUTS on the second's.
bool wk_chain_join(const wk_chain *first, const wk_chain *second, unsigned unneeded, wk_chain *joined);

// Merges the axes, and puts them in the memory order of `leader`, which is one of the chain's views.
void wk_chain_coalesce(wk_chain *chain, const wk_view *leader);

#endif
