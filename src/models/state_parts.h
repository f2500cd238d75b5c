// The inside of a state, which its feeds and its steps share.
#ifndef WICK_MODELS_STATE_PARTS_H
#define WICK_MODELS_STATE_PARTS_H

#include <wick/graph.h>

#include "models/architecture.h"
#include "models/guess.h"

typedef struct wk_token_sequence {
    int32_t *tokens;
    int64_t length;
    int64_t room;
    int32_t next; // its token in the latest step, or WK_NO_TOKEN
} wk_token_sequence;

typedef enum wk_step_progress {
    WK_NO_GUESS,
    WK_GUESSED,   // `inputs_on_host` are those that the device has guessed for the next step
    WK_RAN_AHEAD, // and the graph has been run on them
} wk_step_progress;

// A captured step. All zeros is none.
typedef struct wk_step {
    wk_graph *graph;
    wk_tensor *inputs; // i64 [WK_STEP_INPUTS, batch]
    int64_t *inputs_on_host;
    wk_tensor *logits; // [batch, vocabulary], in the model's dtype

    int64_t shortlist_size; // 0 for none
    wk_tensor *shortlists;  // f32, with a row for each sequence
    float *shortlists_on_host;

    // The rest is for a step that guesses its successor's inputs.
    wk_guesser guesser;
    bool has_sums;
    wk_tensor *earlier_logits; // which outlast the run ahead, for a shortlist that may not settle the token; or NULL
    bool has_history;          // the guesser has been given the sequences' tokens
    int distrust;              // steps to go without a wrong guess, before one runs ahead again
    wk_step_progress progress;
} wk_step;

struct wk_state {
    wk_model *model;
    int64_t batch;
    int64_t capacity; // above every length, so that a sequence that sits a step out has a place to write to
    wk_token_sequence *sequences;
    wk_kv_memory *caches;
    wk_step step;
};

// Readies new tokens, or with NULL the places of embeddings, for a pass. They join the sequence only when its length is
// raised. This may grow the cache, and so forget the step.
wk_status wk_state_stage(wk_state *state, wk_token_sequence *target, const int32_t *tokens, size_t count);

// Ends a scope and then a capture whose last op gave `result`.
wk_graph *wk_end_pass(wk_scope scope, wk_tensor *result);

void wk_step_forget(wk_step *step);

// What the device knew of the sequences no longer holds.
static inline void wk_step_note_feed(wk_step *step) {
    step->has_history = false;
    step->progress = WK_NO_GUESS;
}

#endif
