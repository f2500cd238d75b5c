// The row of the ops that users define. The call brings its own kernel, and may have more operands than a wk_call has
// room for, so code that must see them all goes through wk_operand.
//
//   CUSTOM   any inputs -> at least one output, which may be read too. Any of them may be empty.
#ifndef WICK_CORE_OPS_CUSTOM_H
#define WICK_CORE_OPS_CUSTOM_H

#include <wick/base.h>

#define WK_CUSTOM_OPS(X) X(CUSTOM, custom, WK_ANY_DTYPE, WK_KEEPS, WK_INTERNAL)

struct wk_view;

typedef struct wk_custom_attributes {
    const char *name;            // the user's, which lasts as long as the process
    struct wk_custom_work *work; // see core/custom.h
    const struct wk_view **more; // the inputs, and then the outputs, that the call has no room for
    int more_inputs;
    int more_outputs;
} wk_custom_attributes;

#endif
