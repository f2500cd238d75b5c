// SentencePiece's compiled rules of normalization, which tokenizer.json calls Precompiled.
#ifndef WICK_TEXT_CHARSMAP_H
#define WICK_TEXT_CHARSMAP_H

#include "text/piece.h"

// Whether `map` has the right form. The links inside it are checked as they are followed.
bool wk_is_charsmap(wk_span map);

// Writes text and changes. With `longest_match` the rules apply as in SentencePiece, and otherwise as in the tokenizers
// library, which looks at one short grapheme cluster or one character at a time. It stops once it is past `room` bytes.
void wk_apply_charsmap(wk_rewritten *out, const wk_piece *input, wk_span map, bool longest_match, size_t room);

#endif
