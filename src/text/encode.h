// One text to its tokens, before any are cut off or put around it.
#ifndef WICK_TEXT_ENCODE_H
#define WICK_TEXT_ENCODE_H

#include "text/tokenizer.h"

typedef struct wk_token_place {
    wk_range bytes; // of the text
    int32_t word;
    uint32_t leading_spaces; // that the token is spelled with, if the frame trims them
    uint32_t trailing_spaces;
} wk_token_place;

// Starts zeroed, and the caller frees both lists, after a failure too.
typedef struct wk_text_tokens {
    wk_bytes ids;    // int32_t
    wk_bytes places; // wk_token_place, with the option `details`
} wk_text_tokens;

// Encodes valid text.
wk_status wk_encode_text(const wk_tokenizer *tokenizer, wk_span text, const wk_encode_options *options,
                         wk_text_tokens *tokens);

#endif
