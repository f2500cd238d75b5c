// The safetensors reader.
#ifndef WICK_FORMATS_SAFETENSORS_H
#define WICK_FORMATS_SAFETENSORS_H

#include "formats/weights.h"

// Checks a file's header and adds its tensors and metadata to `weights`.
wk_status wk_safetensors_add(wk_weights *weights, const char *path);

#endif
