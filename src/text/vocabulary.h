// A table of tokens, looked up by id or by spelling.
#ifndef WICK_TEXT_VOCABULARY_H
#define WICK_TEXT_VOCABULARY_H

#include "text/bytes.h"

typedef struct wk_vocabulary {
    wk_bytes spellings;      // each with a NUL after it
    struct wk_token *tokens; // by id
    int32_t *slots;          // a hash table of ids plus one
    size_t slot_mask;
    size_t longest; // spelling, in bytes
    int32_t count;  // of tokens
    int32_t size;   // one more than the largest id
} wk_vocabulary;

// Makes room in a zeroed vocabulary for `count` tokens with ids below `id_limit`.
wk_status wk_vocabulary_reserve(wk_vocabulary *vocabulary, size_t count, size_t id_limit);
void wk_vocabulary_free(wk_vocabulary *vocabulary);

// Adds a token that is not there yet. An id that is taken is an error.
wk_status wk_vocabulary_add(wk_vocabulary *vocabulary, wk_span spelling, int32_t id);

// Returns -1 if there is no such token.
int32_t wk_vocabulary_find(const wk_vocabulary *vocabulary, wk_span spelling);

// Looks up the tokens <0x00> to <0xFF>. Without `are_used`, all 256 ids are -1.
void wk_vocabulary_find_bytes(const wk_vocabulary *vocabulary, bool are_used, int32_t *ids);

// The data is NULL if there is no such id.
wk_span wk_vocabulary_spelling(const wk_vocabulary *vocabulary, int32_t id);

// The size of a hash table for `count` entries: a power of two that leaves at least a third of it empty.
size_t wk_hash_table_size(size_t count);

#endif
