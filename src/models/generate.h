// What chats and descriptions need of generation beyond its public functions.
#ifndef WICK_MODELS_GENERATE_H
#define WICK_MODELS_GENERATE_H

#include <wick/generate.h>

// Tokenizers in the manner of SentencePiece spell a word with the space before it, and drop that space where a text
// begins. A continuation needs it; a chat message with it would get a second one from the template.
typedef enum wk_text_start { WK_TEXT_AFTER_PROMPT, WK_TEXT_ON_ITS_OWN } wk_text_start;

typedef struct wk_text_rules {
    wk_text_start start;

    // Unless NULL, the text is an answer: it stops short of this, however it is tokenized, and has no white space
    // around it.
    const char *end_text;
} wk_text_rules;

// wk_generate, with a choice of how the new tokens become text.
wk_generation *wk_generate_as(wk_text_rules rules, wk_state *state, const wk_tokenizer *tokenizer,
                              const wk_prompt *prompts, size_t count, const wk_generate_options *options);

// Counts what was fed before the generation began, timed by wk_seconds_now, as part of its prefill.
void wk_generation_add_prefill(wk_generation *generation, int64_t tokens, double seconds);
double wk_seconds_now(void);

#endif
