// What generation needs of a state beyond its public functions.
#ifndef WICK_MODELS_STATE_H
#define WICK_MODELS_STATE_H

#include <wick/model.h>

const wk_model *wk_state_model(const wk_state *state);
int64_t wk_state_batch(const wk_state *state);

// Makes room for `length` tokens in every sequence, or for the model's context if that is less.
wk_status wk_state_reserve(wk_state *state, int64_t length);

// A step's results. They belong to the state, and its next step overwrites them.
typedef struct wk_step_results {
    wk_tensor *logits;    // [batch, vocabulary], in the model's dtype
    wk_tensor *shortlist; // wk_shortlist of the logits, or NULL
} wk_step_results;

// wk_state_step with no copy of the logits, and with a shortlist of that size, unless 0, made in the same graph.
wk_status wk_state_advance(wk_state *state, const int32_t *tokens, int64_t shortlist_size, wk_step_results *results);

// After a call that failed, with its status, which is returned. If the device has failed, the cache cannot be trusted,
// and the sequences are emptied.
wk_status wk_state_recover(wk_state *state, wk_status failure);

#endif
