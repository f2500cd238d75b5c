// Mixes: which dtype each of a model's weights is stored in.
#ifndef WICK_MODELS_MIX_H
#define WICK_MODELS_MIX_H

#include <wick/model.h>

#include "models/parameters.h"

typedef struct wk_mix {
    const char *name;
    wk_dtype dtype;     // of most matrices
    uint32_t file_type; // GGUF's general.file_type
    bool is_medium;     // the matrices that matter most get more bits
} wk_mix;

// NULL, with an error that lists the names, if there is none.
const wk_mix *wk_find_mix(const char *name);

wk_dtype wk_mix_dtype(const wk_mix *mix, const wk_model *model, const wk_parameter *parameter);

#endif
