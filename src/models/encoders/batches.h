// Runs any number of encodings through a model, those of like length together.
#ifndef WICK_MODELS_ENCODERS_BATCHES_H
#define WICK_MODELS_ENCODERS_BATCHES_H

#include <wick/encoder.h>

typedef struct wk_piece {
    const wk_encoding *encoding; // not empty; with its details if it has types
    void *result;                // for the receiver
} wk_piece;

// Takes the head's output for one piece: a row for each token, or one for all.
typedef void wk_piece_receiver(const wk_model *model, wk_piece piece, const float *values);

// Reorders `pieces`. Fails if an output is not finite.
wk_status wk_run_pieces(const wk_model *model, wk_piece *pieces, size_t count, bool has_types,
                        wk_piece_receiver *receive);

#endif
