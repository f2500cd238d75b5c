// LSTM and GRU, by PyTorch's formulas, on floats of one dtype. layers.h has them with weights of their own.
#ifndef WICK_RECURRENT_H
#define WICK_RECURRENT_H

#include <wick/tensor.h>

typedef enum wk_cell {
    WK_LSTM = 0, // four gates: input, forget, cell and output
    WK_GRU = 1,  // three: reset, update and new
} wk_cell;

// Each is [layers * directions, batch, hidden], or NULL for zeros. A GRU has no cell.
typedef struct wk_recurrent_state {
    wk_tensor *hidden;
    wk_tensor *cell;
} wk_recurrent_state;

typedef struct wk_recurrent_options {
    size_t size;
    int64_t layers; // 1 by default
    bool bidirectional;
    bool batch_first; // x and the result are [batch, length, ...]
    bool no_bias;
    double dropout;       // between layers
    wk_tensor *generator; // for that; without one there is no dropout
} wk_recurrent_options;

// x [length, batch, in], with a length of at least 1, gives [length, batch, directions * hidden]. `weights` has `count`
// tensors: for each layer, and within it each direction, weight_ih [gates * hidden, the layer's input], weight_hh
// [gates * hidden, hidden] and, unless `no_bias`, bias_ih and bias_hh [gates * hidden].
//
// `state`, unless NULL, holds the first state, and gets new results for the last; on failure, error tensors.
WK_API wk_tensor *wk_recur(wk_cell cell, wk_tensor *x, wk_tensor *const *weights, int count, wk_recurrent_state *state,
                           const wk_recurrent_options *options);

#endif
