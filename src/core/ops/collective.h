// The row of the op that all the ranks of a group run together. No back end has a kernel for it: the call brings its
// own function, and is an op so that it keeps its place among the others, in a graph too.
//
//   COLLECTIVE   (in) -> out, both contiguous. Without an input it works in place.
#ifndef WICK_CORE_OPS_COLLECTIVE_H
#define WICK_CORE_OPS_COLLECTIVE_H

#include <wick/base.h>

#define WK_COLLECTIVE_OPS(X) X(COLLECTIVE, collective, WK_ANY_DTYPE, WK_KEEPS, WK_INTERNAL)

struct wk_call;

typedef struct wk_collective_attributes {
    // With a communicator, the back end calls this inside the device's context, to queue work on the stream. Without,
    // it is called in the back end's place, with no stream, and reads and writes the operands from the host.
    wk_status (*run)(const struct wk_call *call, void *stream);
    void *communicator;
    int kind;
    int argument; // a combination or a root
    int bucket;   // tells calls of one shape apart; 0 for none
} wk_collective_attributes;

#endif
