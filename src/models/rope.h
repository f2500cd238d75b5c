// Rotary position embedding: its frequencies from a config, and its angles for a pass.
#ifndef WICK_MODELS_ROPE_H
#define WICK_MODELS_ROPE_H

#include <wick/functional.h>

#include "models/config.h"

typedef struct wk_rope_table {
    int64_t pairs;
    float frequencies[WK_MAX_HEAD_DIM / 2]; // radians a position
    double magnitude;                       // multiplies the cosines and sines
    int64_t context;

    // How they came about.
    float unscaled[WK_MAX_HEAD_DIM / 2];
    double theta;
    const char *scaling; // its type, which lives as long as the config
    wk_config section;   // its settings
    int64_t trained_context;
} wk_rope_table;

// For a head of `head_dim` channels, which is even and at most WK_MAX_HEAD_DIM. `context` is the config's
// max_position_embeddings, which the scaling may extend.
wk_rope_table wk_read_rope(wk_config config, int64_t head_dim, int64_t context);

// The same for a model that turns only the start of a head, of any size: the config's partial_rotary_factor of it, or
// else `usual_share`.
wk_rope_table wk_read_partial_rope(wk_config config, int64_t head_dim, double usual_share, int64_t context);

// Each f32 [batch, 1, length, pairs].
typedef struct wk_rotation {
    wk_tensor *cosines;
    wk_tensor *sines;
} wk_rotation;

// `positions` is [batch, length], and `frequencies` is f32 [pairs].
wk_rotation wk_rotation_at(wk_tensor *positions, wk_tensor *frequencies, double magnitude);

#endif
