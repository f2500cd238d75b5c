// The steps that change text, and what they do to its origins. Where a character could be said to come from either of
// two places, the choice is the tokenizers library's.
#ifndef WICK_TEXT_REWRITE_H
#define WICK_TEXT_REWRITE_H

#include "text/piece.h"
#include "text/steps.h"

// Applies any step but a split to a piece that is not empty. The piece then lies in `out`, or still where it was.
wk_status wk_rewrite(const wk_step *step, wk_matcher *matcher, wk_piece *piece, size_t *room, wk_rewritten *out);

// Works out the origins of the new text from its `changes`, an int32_t for each character: 1 if it is put in, 0 if it
// stands for the next character of the input, and -N if it does so and N more are dropped.
void wk_align(wk_rewritten *out, const wk_piece *input);

// Writes text and changes. `form` is UTF8PROC_COMPOSE or UTF8PROC_DECOMPOSE, with or without UTF8PROC_COMPAT.
void wk_write_normal_form(wk_rewritten *out, const wk_piece *input, utf8proc_option_t form);

#endif
