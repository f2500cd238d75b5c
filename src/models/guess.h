// A GPU's guess of the tokens that the samplers will pick, which it makes the inputs of the next step. The host still
// picks every token, so a wrong guess costs a step and changes no result.
#ifndef WICK_MODELS_GUESS_H
#define WICK_MODELS_GUESS_H

#include "text/sampler.h"

// The rows of a step's one input tensor, which a single write refreshes. Inputs are i64, as the ops take them: a cast
// in each layer would stand between calls that fuse. A sequence that sits the step out has position 0.
enum { WK_STEP_IDS, WK_STEP_POSITIONS, WK_STEP_STARTS, WK_STEP_KEY_LENGTHS, WK_STEP_INPUTS };

// References, or NULL where there is no guesser.
typedef struct wk_guesser {
    wk_tensor *settings; // each sequence's sampler
    wk_tensor *history;  // i32 [batch, room]: each sequence's tokens, for a repeat penalty
} wk_guesser;

// Before a capture. `room` is 1 where there is no penalty. Even after a failure the guesser must be released.
wk_status wk_guesser_make(wk_guesser *guesser, wk_device *device, int64_t batch, int64_t room);
void wk_guesser_release(wk_guesser *guesser);

// Tells it of each sequence's sampler, which may be NULL, before a step whose inputs come from the host.
wk_status wk_guesser_follow(const wk_guesser *guesser, wk_sampler *const *samplers);

// Tells it of the tokens that a sequence had before the steps, whose own it notes by itself.
wk_status wk_guesser_recall(const wk_guesser *guesser, int64_t sequence, const int32_t *tokens, int64_t count);

// Gives, in f32, each row of wk_shortlist and then a wk_weight_sums, of which only the token counts unless `sums`.
// Moves `inputs` on by a step.
wk_tensor *wk_guess(const wk_guesser *guesser, wk_tensor *logits, int64_t size, bool sums, wk_tensor *inputs);

enum { WK_GUESS_FLOATS = sizeof(wk_weight_sums) / sizeof(float) };

#endif
