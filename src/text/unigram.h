// Unigram: one word to its most likely tokens.
#ifndef WICK_TEXT_UNIGRAM_H
#define WICK_TEXT_UNIGRAM_H

#include <stdatomic.h>

#include "text/piece.h"
#include "text/trie.h"
#include "text/vocabulary.h"

typedef struct wk_unigram_settings {
    int32_t unknown_id; // or -1
    bool byte_fallback; // spell unknown text with the tokens <0x00> to <0xFF>
} wk_unigram_settings;

typedef struct wk_unigram {
    const wk_vocabulary *vocabulary;
    wk_unigram_settings settings;
    wk_trie trie;
    double *scores; // by id
    double lowest_score;
    int32_t byte_ids[256];
    atomic_bool *is_whole; // as in wk_bpe
} wk_unigram;

// Sets up a zeroed model over a complete vocabulary. Text is spelled only with the tokens that then get a score.
wk_status wk_unigram_start(wk_unigram *model, const wk_vocabulary *vocabulary, wk_unigram_settings settings);
wk_status wk_unigram_set_score(wk_unigram *model, int32_t id, double score);
void wk_unigram_free(wk_unigram *model);

// Appends the tokens of a word of valid UTF-8.
wk_status wk_unigram_encode(const wk_unigram *model, wk_span word, wk_word_tokens *out);

#endif
