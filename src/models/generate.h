// What a chat needs of generation beyond its public functions.
#ifndef WICK_MODELS_GENERATE_H
#define WICK_MODELS_GENERATE_H

#include <wick/generate.h>

// Tokenizers in the manner of SentencePiece spell a word with the space before it, and drop that space where a text
// begins. A continuation needs it; a chat message with it would get a second one from the template.
typedef enum wk_text_start { WK_TEXT_AFTER_PROMPT, WK_TEXT_ON_ITS_OWN } wk_text_start;

// wk_generate, with a choice of how the new tokens become text.
wk_generation *wk_generate_as(wk_text_start text_start, wk_state *state, const wk_tokenizer *tokenizer,
                              const wk_prompt *prompts, size_t count, const wk_generate_options *options);

#endif
