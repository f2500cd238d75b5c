// The safetensors reader, and the words that the writer shares with it.
#ifndef WICK_FORMATS_SAFETENSORS_H
#define WICK_FORMATS_SAFETENSORS_H

#include "formats/weights.h"

#define WK_SAFETENSORS_METADATA "__metadata__"

// The format's name for each dtype.
extern const char *const wk_safetensors_dtypes[WK_F64 + 1];

// Checks a file's header and adds its tensors and metadata to `weights`.
wk_status wk_safetensors_add(wk_weights *weights, const wk_weights_file *file);

#endif
