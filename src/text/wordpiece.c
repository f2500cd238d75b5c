// WordPiece takes the longest token that fits, again and again. If at some point none does, the whole word is unknown.
#include "text/wordpiece.h"

wk_status wk_wordpiece_start(wk_wordpiece *model, const wk_vocabulary *vocabulary, wk_wordpiece_settings settings,
                             wk_span prefix) {
    model->vocabulary = vocabulary;
    model->settings = settings;
    if (settings.whole_words) return WK_OK;

    wk_status status = wk_trie_start(&model->trie, (size_t)vocabulary->count);
    if (status == WK_OK) status = wk_trie_add(&model->trie, prefix, -1);
    for (size_t at = 0; status == WK_OK && at < prefix.length;)
        model->inside = wk_trie_follow(&model->trie, model->inside, wk_trie_character(prefix.data, &at))->to;

    for (int32_t id = 0; status == WK_OK && id < vocabulary->size; id++)
        status = wk_trie_add(&model->trie, wk_vocabulary_spelling(vocabulary, id), id);
    return status;
}

// The longest token from `start` on, or -1.
static int32_t longest_token(const wk_wordpiece *model, wk_span word, size_t start, size_t *end) {
    int32_t found = -1;
    uint32_t node = start ? model->inside : WK_TRIE_ROOT;
    for (size_t at = start; at < word.length;) {
        const wk_trie_edge *edge = wk_trie_follow(&model->trie, node, wk_trie_character(word.data, &at));
        if (!edge->to) break;

        node = edge->to;
        if (edge->id < 0) continue;
        found = edge->id;
        *end = at;
    }
    return found;
}

// Appends nothing if it fails.
static bool add_pieces(const wk_wordpiece *model, wk_span word, wk_word_tokens *out) {
    const size_t ids_length = out->ids.length;
    const size_t ranges_length = out->ranges.length;

    for (size_t start = 0, end = 0; start < word.length; start = end) {
        const int32_t id = longest_token(model, word, start, &end);
        if (id < 0) {
            out->ids.length = ids_length;
            out->ranges.length = ranges_length;
            return false;
        }
        wk_add_word_token(out, id, start, end);
    }
    return true;
}

wk_status wk_wordpiece_encode(const wk_wordpiece *model, wk_span word, wk_word_tokens *out) {
    const wk_wordpiece_settings *settings = &model->settings;
    const bool fits =
        word.length <= settings->longest_word || wk_utf8_count(word.data, word.length) <= settings->longest_word;

    int32_t id = fits ? wk_vocabulary_find(model->vocabulary, word) : -1;
    if (id < 0 && fits && !settings->whole_words && add_pieces(model, word, out)) return WK_OK;
    if (id < 0) id = settings->unknown_id;
    if (id < 0) return wk_fail(WK_CORRUPT, "the vocabulary cannot spell a word, and lacks its own unk_token");

    wk_add_word_token(out, id, 0, word.length);
    return WK_OK;
}
