// Text on its way to the model, with where in the input each of its bytes came from.
#ifndef WICK_TEXT_PIECE_H
#define WICK_TEXT_PIECE_H

#include "text/bytes.h"

// In bytes.
typedef struct wk_range {
    uint32_t start;
    uint32_t end;
} wk_range;

typedef struct wk_piece {
    wk_span text;
    const wk_range *origins; // for each byte, one whole character of the input; NULL if no offsets are wanted
    bool at_start;           // it comes from the first character of the input
} wk_piece;

static inline wk_piece wk_piece_part(const wk_piece *whole, size_t start, size_t end) {
    return (wk_piece){wk_span_part(whole->text, start, end), whole->origins ? whole->origins + start : NULL,
                      whole->at_start && start == 0};
}

// A piece's new form. Starts zeroed.
typedef struct wk_rewritten {
    wk_bytes text;
    wk_bytes origins;
    wk_bytes changes; // see wk_align()
} wk_rewritten;

static inline void wk_rewritten_free(wk_rewritten *out) {
    free(out->text.data);
    free(out->origins.data);
    free(out->changes.data);
}

// Appends the origins of `count` new bytes, which all come from the input's byte `at`.
static inline void wk_repeat_origin(wk_rewritten *out, const wk_piece *input, size_t at, size_t count) {
    wk_range *room = input->origins ? (wk_range *)wk_bytes_reserve(&out->origins, count * sizeof *room) : NULL;
    if (!room) return;

    for (size_t i = 0; i < count; i++) room[i] = input->origins[at];
    out->origins.length += count * sizeof *room;
}

// Appends `count` times the same change, for wk_align().
static inline void wk_repeat_change(wk_rewritten *out, const wk_piece *input, int32_t change, size_t count) {
    for (size_t i = 0; input->origins && i < count; i++) wk_bytes_append(&out->changes, &change, sizeof change);
}

// Where a model puts the tokens of its words. Starts zeroed.
typedef struct wk_word_tokens {
    wk_bytes ids;    // int32_t
    wk_bytes ranges; // within the word, if `keeps_ranges`
    bool keeps_ranges;
    wk_bytes scratch; // for the model, which leaves it empty
} wk_word_tokens;

static inline void wk_add_word_token(wk_word_tokens *out, int32_t id, size_t start, size_t end) {
    wk_bytes_append(&out->ids, &id, sizeof id);
    if (out->keeps_ranges) wk_bytes_append(&out->ranges, &(wk_range){(uint32_t)start, (uint32_t)end}, sizeof(wk_range));
}

#endif
