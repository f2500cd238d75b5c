// The checkpoints and tokenizers of llama2.c, in GGUF's terms.
#ifndef WICK_FORMATS_LLAMA2C_H
#define WICK_FORMATS_LLAMA2C_H

#include "formats/gguf.h"

// Whether the file starts as a checkpoint does. The first version has no mark, and is known by sizes that make sense.
bool wk_is_llama2c(const wk_weights_file *file);

// Checks a checkpoint, and adds its settings and its tensors under the names that GGUF has for them.
wk_status wk_llama2c_add(wk_weights *weights, const wk_weights_file *file);

// A checkpoint's settings. NULL on failure.
wk_gguf *wk_llama2c_header(const wk_weights_file *file);

// Reads the tokenizer that lies beside a checkpoint. `*header` is NULL if a tokenizer.json is there in its place.
wk_status wk_llama2c_tokenizer(wk_source *source, int64_t vocabulary, wk_gguf **header);

#endif
