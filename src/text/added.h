// Finding added tokens, such as "<|im_end|>", in text before the model sees it.
#ifndef WICK_TEXT_ADDED_H
#define WICK_TEXT_ADDED_H

#include "text/bytes.h"

typedef struct wk_added_token {
    int32_t id;
    bool special;
    bool single_word; // matches only with no word character on either side
    bool strip_left;  // swallows the white space before it
    bool strip_right;
} wk_added_token;

// A trie of spellings. Starts zeroed; free(nodes.data) ends it.
typedef struct wk_added_set {
    wk_bytes nodes;
    uint32_t roots[256]; // by first byte; like every link, a node's index plus one
} wk_added_set;

wk_status wk_added_insert(wk_added_set *set, wk_span spelling, wk_added_token token);

// A search through one text. Starts zeroed.
typedef struct wk_added_search {
    size_t resume;   // the end of the last spelling that was seen
    size_t start;    // of the last token,
    size_t consumed; // and its end, with the spaces that it swallowed
} wk_added_search;

// Returns the id of the next token, leftmost and then longest, and the ordinary text before it. When none is left it
// returns -1, with the rest of the text.
int32_t wk_added_next(const wk_added_set *set, wk_span text, bool pass_over_special, wk_added_search *search,
                      wk_span *before);

#endif
