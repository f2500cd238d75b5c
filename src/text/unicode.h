// What tokenizers need of Unicode: classes of characters and GPT-2's printable spelling of bytes.
#ifndef WICK_TEXT_UNICODE_H
#define WICK_TEXT_UNICODE_H

#include "formats/utf8.h"
#include "text/bytes.h"

// The White_Space property.
bool wk_is_space(int32_t code);

// \w as Unicode's standard for regular expressions has it.
bool wk_is_word_character(int32_t code);

// Fails with WK_INVALID, and the offset, if `text` is not UTF-8.
wk_status wk_check_utf8(const char *function, const char *text, size_t length);

// Appends one printable character for each byte, such as "Ġ" for a space.
void wk_append_spelled_bytes(wk_bytes *out, wk_span text);

// The reverse. A token with any character that stands for no byte is appended as it is.
void wk_append_unspelled_bytes(wk_bytes *out, wk_span token);

// Appends bytes with U+FFFD for each broken sequence, and returns how many it used: all of them, unless `more` is set
// and they end inside a character.
size_t wk_append_repaired(wk_bytes *out, wk_span bytes, bool more);

#define WK_REPLACEMENT_CHARACTER "\xEF\xBF\xBD"

#endif
