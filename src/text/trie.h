// Finding the tokens that a text starts with, a character at a time. The edges of all nodes share one hash table.
#ifndef WICK_TEXT_TRIE_H
#define WICK_TEXT_TRIE_H

#include "formats/utf8.h"
#include "text/bytes.h"

enum { WK_TRIE_ROOT = 0 };

typedef struct wk_trie_edge {
    uint32_t from;
    uint32_t character; // its bytes
    uint32_t to;        // 0 marks an empty slot
    int32_t id;         // of the token that ends here, or -1
} wk_trie_edge;

// free(edges) ends it.
typedef struct wk_trie {
    wk_trie_edge *edges;
    size_t mask;
    uint32_t count;
} wk_trie;

// Sets up a zeroed trie for about `tokens` tokens.
wk_status wk_trie_start(wk_trie *trie, size_t tokens);

// Adds a spelling of valid UTF-8. It takes over from an earlier token that is spelled the same.
wk_status wk_trie_add(wk_trie *trie, wk_span spelling, int32_t id);

// The bytes of the character at `*at` as one number. Moves `*at` past it.
static inline uint32_t wk_trie_character(const char *text, size_t *at) {
    uint32_t character = (unsigned char)text[(*at)++];
    if (character < 0x80) return character;

    for (size_t rest = wk_utf8_width((char)character) - 1; rest > 0; rest--)
        character = character << 8 | (unsigned char)text[(*at)++];
    return character;
}

// The edge from a node, or the empty slot where it belongs.
static inline wk_trie_edge *wk_trie_follow(const wk_trie *trie, uint32_t from, uint32_t character) {
    for (size_t at = ((uint64_t)character << 32 | from) * 0x9E3779B97F4A7C15U >> 36;; at++) {
        wk_trie_edge *edge = &trie->edges[at & trie->mask];
        if (!edge->to || (edge->from == from && edge->character == character)) return edge;
    }
}

#endif
