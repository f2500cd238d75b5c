// What zero-shot classification needs of a SigLIP model, besides its vision tower.
#ifndef WICK_MODELS_SIGLIP_H
#define WICK_MODELS_SIGLIP_H

#include <wick/model.h>

// A stateless pass from i32 `ids` [batch, context] to f32 [batch, width], with rows of length 1.
wk_tensor *wk_siglip_text_pass(const wk_model *model, int variant, wk_tensor *ids);

// f32 [images, labels], from f32 embeddings.
wk_tensor *wk_siglip_logits(const wk_model *model, wk_tensor *images, wk_tensor *labels);

#endif
