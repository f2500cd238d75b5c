// The one way from an elementwise op's entry point to its call.
#ifndef WICK_OPS_FORMULA_H
#define WICK_OPS_FORMULA_H

#include "core/op_table.h"

typedef struct wk_formula {
    const char *function;
    wk_op op;
    int count;
    wk_tensor *operands[WK_MAX_ARITY];

    // Plain arguments, which follow the operands, and have no say in the dtype.
    int setting_count;
    double settings[WK_MAX_ARITY - 1];

    wk_tensor *destination;     // one of the operands, for an in-place form
    wk_dtype dtype;             // to compute in, if not the operands' common one
    bool checks_ranges;         // a value that an integer dtype cannot hold is refused, where otherwise it wraps
    const struct wk_rule *rule; // for the gradient, if not the op's own
} wk_formula;

// Checks, promotes and broadcasts the operands, and runs or records the op. May change `formula`.
wk_tensor *wk_evaluate(wk_formula *formula);

#endif
