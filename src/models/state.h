// What generation needs of a state beyond its public functions.
#ifndef WICK_MODELS_STATE_H
#define WICK_MODELS_STATE_H

#include <wick/model.h>

#include "text/sampler.h"

const wk_model *wk_state_model(const wk_state *state);
int64_t wk_state_batch(const wk_state *state);

// Makes room for `length` tokens in every sequence, or for the model's context if that is less.
wk_status wk_state_reserve(wk_state *state, int64_t length);

// wk_state_step for generation. The first sequence has a sampler, as has any with a token, and they differ only in
// their seeds. With `may_go_on`, a GPU may start on the next step with its own guess of the tokens, which that step
// then checks.
wk_status wk_state_decode(wk_state *state, const int32_t *tokens, wk_sampler *const *samplers, bool may_go_on);

// What the last of those gave a sequence, until the next.
wk_logits_row wk_state_logits(const wk_state *state, int64_t sequence);

// Whether it started on the next step.
bool wk_state_is_ahead(const wk_state *state);

// After a call that failed, with its status, which is returned. If the device has failed, the cache cannot be trusted,
// and the sequences are emptied.
wk_status wk_state_recover(wk_state *state, wk_status failure);

#endif
