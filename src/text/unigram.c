// Unigram finds the tokens whose scores have the highest sum, by Viterbi's method: from left to right, the best way to
// reach each place in the word. Of two that are as good, the one whose last token is longer wins.
#include "text/unigram.h"

#include <math.h>

// How far below the rarest token an unknown character is scored.
static const double UNKNOWN_PENALTY = 10;

// The last token of the best way to a place.
typedef struct arrival {
    double score;
    uint32_t length; // 0 until the place is reached
    int32_t id;
} arrival;

wk_status wk_unigram_start(wk_unigram *model, const wk_vocabulary *vocabulary, wk_unigram_settings settings) {
    model->vocabulary = vocabulary;
    model->settings = settings;
    model->lowest_score = INFINITY;
    wk_vocabulary_find_bytes(vocabulary, settings.byte_fallback, model->byte_ids);

    model->scores = calloc((size_t)vocabulary->size + 1, sizeof *model->scores);
    model->is_whole = calloc((size_t)vocabulary->size + 1, sizeof *model->is_whole);
    return model->scores && model->is_whole ? wk_trie_start(&model->trie, (size_t)vocabulary->size)
                                            : wk_text_no_memory();
}

wk_status wk_unigram_set_score(wk_unigram *model, int32_t id, double score) {
    if (!isfinite(score)) return wk_fail(WK_CORRUPT, "the score of token %d is not a finite number", id);

    model->scores[id] = score;
    if (score < model->lowest_score) model->lowest_score = score;
    return wk_trie_add(&model->trie, wk_vocabulary_spelling(model->vocabulary, id), id);
}

void wk_unigram_free(wk_unigram *model) {
    free(model->trie.edges);
    free(model->scores);
    free((void *)model->is_whole);
}

static void offer(arrival *best, size_t start, size_t end, int32_t id, double score) {
    const double total = best[start].score + score;
    if (!best[end].length || total > best[end].score) best[end] = (arrival){total, (uint32_t)(end - start), id};
}

static void search(const wk_unigram *model, wk_span word, arrival *best) {
    for (size_t start = 0, next; start < word.length; start = next) {
        next = start + wk_utf8_width(word.data[start]);
        bool is_known = false;

        uint32_t node = WK_TRIE_ROOT;
        for (size_t at = start; at < word.length;) {
            const wk_trie_edge *edge = wk_trie_follow(&model->trie, node, wk_trie_character(word.data, &at));
            if (!edge->to) break;

            node = edge->to;
            if (edge->id < 0) continue;
            offer(best, start, at, edge->id, model->scores[edge->id]);
            is_known |= at == next;
        }
        if (!is_known) offer(best, start, next, model->settings.unknown_id, model->lowest_score - UNKNOWN_PENALTY);
    }
}

// Moves each token of the best way from the place where it ends to the place where it starts.
static void turn_around(arrival *best, size_t length) {
    arrival token = best[length];
    for (size_t at = length; at > 0;) {
        at -= token.length;
        const arrival before = best[at];
        best[at] = token;
        token = before;
    }
}

// A run of unknown characters is one token, or else its bytes, each of which covers the whole run.
static wk_status add_unknown(const wk_unigram *model, wk_span word, size_t start, size_t end, wk_word_tokens *out) {
    int32_t id = wk_vocabulary_find(model->vocabulary, wk_span_part(word, start, end));

    size_t spelled = start;
    while (id < 0 && spelled < end && model->byte_ids[(unsigned char)word.data[spelled]] >= 0) spelled++;
    if (spelled == end) {
        for (size_t i = start; i < end; i++)
            wk_add_word_token(out, model->byte_ids[(unsigned char)word.data[i]], start, end);
        return WK_OK;
    }

    if (id < 0) id = model->settings.unknown_id;
    if (id < 0)
        return wk_fail(WK_CORRUPT, "the vocabulary has no token for U+%04X, and no unk_id",
                       (unsigned)wk_utf8_code(word.data + start));
    wk_add_word_token(out, id, start, end);
    return WK_OK;
}

wk_status wk_unigram_encode(const wk_unigram *model, wk_span word, wk_word_tokens *out) {
    const int32_t whole = wk_vocabulary_find(model->vocabulary, word);
    if (whole >= 0 && atomic_load_explicit(&model->is_whole[whole], memory_order_relaxed)) {
        wk_add_word_token(out, whole, 0, word.length);
        return WK_OK;
    }

    arrival *best = (arrival *)wk_bytes_reserve(&out->scratch, (word.length + 1) * sizeof *best);
    if (!best) return wk_text_no_memory();
    memset(best, 0, (word.length + 1) * sizeof *best);
    search(model, word, best);
    turn_around(best, word.length);
    if (whole >= 0 && best[0].length == word.length)
        atomic_store_explicit(&model->is_whole[whole], true, memory_order_relaxed);

    const int32_t unknown = model->settings.unknown_id;
    wk_status status = WK_OK;
    for (size_t start = 0, end; status == WK_OK && start < word.length; start = end) {
        end = start + best[start].length;
        if (best[start].id != unknown) {
            wk_add_word_token(out, best[start].id, start, end);
            continue;
        }

        while (end < word.length && best[end].id == unknown) end += best[end].length;
        status = add_unknown(model, word, start, end, out);
    }
    return status;
}
