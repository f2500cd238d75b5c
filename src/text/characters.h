// What normalizers do to single characters, and the classes that pre-tokenizers split at.
#ifndef WICK_TEXT_CHARACTERS_H
#define WICK_TEXT_CHARACTERS_H

#include <stdbool.h>
#include <stdint.h>

enum { WK_LONGEST_MAPPING = 3 };

// Writes the characters that `code` becomes, and returns how many. They take at most twice its bytes, and ASCII becomes
// ASCII or nothing.
typedef int (*wk_character_map)(int32_t code, int32_t *out);

int wk_map_lower_case(int32_t code, int32_t *out);

// Drop all marks, or just those that take no space.
int wk_map_without_marks(int32_t code, int32_t *out);
int wk_map_without_accents(int32_t code, int32_t *out);

// Both drop control characters and make white space plain, each by its own lists.
int wk_map_bert_cleaning(int32_t code, int32_t *out);
int wk_map_nmt_cleaning(int32_t code, int32_t *out);

// Puts a space on both sides of each Chinese character.
int wk_map_spaced_ideographs(int32_t code, int32_t *out);

// Unicode's punctuation, and all ASCII that is printed and is no letter or digit.
bool wk_is_punctuation(int32_t code);

#endif
