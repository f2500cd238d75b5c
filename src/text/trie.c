// Building a trie of tokens.
#include "text/trie.h"

#include "text/vocabulary.h"

static wk_status resize(wk_trie *trie, size_t slots) {
    const wk_trie larger = {calloc(slots, sizeof *trie->edges), slots - 1, trie->count};
    if (!larger.edges) return wk_text_no_memory();

    for (size_t i = 0; trie->edges && i <= trie->mask; i++) {
        const wk_trie_edge *edge = &trie->edges[i];
        if (edge->to) *wk_trie_follow(&larger, edge->from, edge->character) = *edge;
    }
    free(trie->edges);
    *trie = larger;
    return WK_OK;
}

wk_status wk_trie_start(wk_trie *trie, size_t tokens) {
    return resize(trie, wk_hash_table_size(2 * tokens));
}

wk_status wk_trie_add(wk_trie *trie, wk_span spelling, int32_t id) {
    const size_t slots = wk_hash_table_size(trie->count + spelling.length);
    if (slots > trie->mask + 1 && resize(trie, slots) != WK_OK) return WK_NO_MEMORY;

    uint32_t node = WK_TRIE_ROOT;
    for (size_t at = 0; at < spelling.length;) {
        const uint32_t character = wk_trie_character(spelling.data, &at);
        wk_trie_edge *edge = wk_trie_follow(trie, node, character);
        if (!edge->to) *edge = (wk_trie_edge){node, character, ++trie->count, -1};
        if (at == spelling.length) edge->id = id;
        node = edge->to;
    }
    return WK_OK;
}
