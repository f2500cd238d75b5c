// WordPiece and WordLevel: one word to its tokens.
#ifndef WICK_TEXT_WORDPIECE_H
#define WICK_TEXT_WORDPIECE_H

#include "text/piece.h"
#include "text/trie.h"
#include "text/vocabulary.h"

enum { WK_USUAL_LONGEST_WORD = 100 };

typedef struct wk_wordpiece_settings {
    int32_t unknown_id;  // -1 if the vocabulary lacks the token that was named
    size_t longest_word; // in characters; a longer one is unknown
    bool whole_words;    // WordLevel: a word is never cut
} wk_wordpiece_settings;

// free(trie.edges) ends it.
typedef struct wk_wordpiece {
    const wk_vocabulary *vocabulary;
    wk_wordpiece_settings settings;
    wk_trie trie;
    uint32_t inside; // the node that the search starts from within a word: that of the prefix, such as "##"
} wk_wordpiece;

// Sets up a zeroed model over a complete vocabulary.
wk_status wk_wordpiece_start(wk_wordpiece *model, const wk_vocabulary *vocabulary, wk_wordpiece_settings settings,
                             wk_span prefix);

// Appends the tokens of a word of valid UTF-8.
wk_status wk_wordpiece_encode(const wk_wordpiece *model, wk_span word, wk_word_tokens *out);

#endif
