// What a model's files say about generating.
#ifndef WICK_MODELS_GENERATION_CONFIG_H
#define WICK_MODELS_GENERATION_CONFIG_H

#include <wick/model.h>

#include "models/config.h"

// Sets the model's end tokens from config.json and, unless the source is NULL, from the files beside it. Fails through
// `config`, as for a rule of decoding that Wick lacks.
void wk_read_generation_config(wk_model *model, wk_config config, wk_source *source);

#endif
