// Byte-pair encoding: one word to its tokens.
#ifndef WICK_TEXT_BPE_H
#define WICK_TEXT_BPE_H

#include <stdatomic.h>

#include "text/piece.h"
#include "text/vocabulary.h"

typedef struct wk_bpe_settings {
    bool has_unknown;   // without an unknown token, a character that has no token is dropped
    int32_t unknown_id; // -1 if the vocabulary lacks the token that was named
    bool fuse_unknown;  // one unknown token for a run of such characters
    bool byte_fallback; // spell such a character with the tokens <0x00> to <0xFF>
    bool ignore_merges; // a word that is in the vocabulary is one token, whatever the merges say
} wk_bpe_settings;

// Covers Latin scripts and all the characters that spell bytes.
enum { WK_BPE_DIRECT_CHARACTERS = 0x180 };

enum { WK_BPE_SEAM_BITS = 18 };

typedef struct wk_bpe {
    const wk_vocabulary *vocabulary;
    wk_bpe_settings settings;
    struct wk_merge *merges; // a hash table, keyed by the pair
    size_t merge_mask;
    uint32_t merge_count;
    int32_t character_ids[WK_BPE_DIRECT_CHARACTERS];
    int32_t byte_ids[256];

    // By a hash of two neighbouring characters: some merge may join across them.
    uint8_t seams[(1 << WK_BPE_SEAM_BITS) / 8];

    // By id: the merges have been seen to turn this token's spelling into this token. Most words are then one look-up.
    // It is all that encoding writes, and any thread that sets an entry is right.
    atomic_bool *is_whole;
} wk_bpe;

// Sets up a zeroed model over a complete vocabulary, with room for `merge_count` merges.
wk_status wk_bpe_start(wk_bpe *bpe, const wk_vocabulary *vocabulary, wk_bpe_settings settings, size_t merge_count);
void wk_bpe_free(wk_bpe *bpe);

// Adds the next merge in order of priority. The caller frees `scratch`, which may serve many calls.
wk_status wk_bpe_add_merge(wk_bpe *bpe, const wk_span pair[2], wk_bytes *scratch);

// Cuts a merge that is written as two tokens with a space between them. Returns false for any other text.
bool wk_split_merge(wk_span text, wk_span pair[2]);

// Adds a merge of token ids, whose rank is from 1. The lowest rank goes first, and among equals the leftmost pair.
typedef struct wk_merge {
    int32_t left;
    int32_t right;
    int32_t result;
    uint32_t rank; // 0 marks an empty slot of the table
} wk_merge;
void wk_bpe_put_merge(wk_bpe *bpe, wk_merge merge);

// SentencePiece joins any two neighbours that spell a token. This appends a wk_merge for each way to cut one in two.
void wk_list_merges(const wk_vocabulary *vocabulary, int32_t id, uint32_t rank, wk_bytes *merges);

// Appends the tokens of a word of valid UTF-8.
wk_status wk_bpe_encode(const wk_bpe *bpe, wk_span text, wk_word_tokens *out);

#endif
