// What wk_find_entities, wk_classify and wk_embed share: their checks, their encoded texts and their results.
#ifndef WICK_MODELS_ENCODERS_PREDICTIONS_H
#define WICK_MODELS_ENCODERS_PREDICTIONS_H

#include <wick/encoder.h>

typedef struct wk_prediction {
    wk_encoding *encoding; // until the call ends
    size_t cut;
    float *values;
    wk_entity *entities; // each owns its word, and its label follows the word's NUL
    size_t entity_count;
} wk_prediction;

struct wk_predictions {
    wk_task task;
    size_t value_count; // for each text
    size_t count;
    wk_prediction texts[];
};

// Checks a call's arguments, and makes its empty results. NULL on failure.
wk_predictions *wk_begin_predictions(const char *function, wk_task task, const wk_model *model,
                                     const wk_tokenizer *tokenizer, const wk_text *texts, size_t count);

// The most tokens of one text that the model takes, special ones included.
size_t wk_token_limit(const wk_model *model, const wk_tokenizer *tokenizer);

// Puts the text's number before the last error, if there are several.
wk_status wk_fail_at_text(const wk_predictions *predictions, size_t index);

// Returns the predictions if `status` is WK_OK, and frees them if not.
wk_predictions *wk_end_predictions(wk_predictions *predictions, wk_status status);

// The index of the largest value, the first among equals.
size_t wk_best_index(const float *values, size_t count);

// The sum that turns exp(logit - largest) into a probability.
double wk_softmax_total(const float *logits, size_t count, float largest);

#endif
