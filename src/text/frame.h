// The post-processor: which special tokens go around one text or a pair, and what type each token has.
#ifndef WICK_TEXT_FRAME_H
#define WICK_TEXT_FRAME_H

#include "text/reader.h"

typedef struct wk_slot {
    int32_t sequence; // 0 or 1 for a text, -1 for a special token
    int32_t id;
    int32_t type;
} wk_slot;

// Starts zeroed.
typedef struct wk_frame {
    wk_bytes single; // of wk_slot
    wk_bytes pair;   // empty if the file has no usable template for pairs
    int trims;       // how many times the spaces that a token is spelled with come off its offsets,
    bool has_prefix; // but for a single one at the start, which may not be in the text
} wk_frame;

// Shapes of a pair, whose part up to the first text and one ">" after it is the shape of a single text. "A" and "B" are
// the texts, "<" and ">" the start and end tokens, and after "|" the type is 1.
#define WK_FRAME_EACH "<A>|<B>"
#define WK_FRAME_BERT "<A>|B>"
#define WK_FRAME_ROBERTA "<A>>B>"
#define WK_FRAME_T5 "A>B>"

// Lays out a frame by one of those shapes. A token whose id is negative is left out.
wk_status wk_frame_set(wk_frame *frame, const char *shape, int32_t start, int32_t end);

// Reads the post-processor of a tokenizer.json, which may be NULL.
void wk_read_frame(wk_reader *reader, json_object *part, wk_frame *frame);

static inline size_t wk_slot_count(const wk_bytes *slots) {
    return slots->length / sizeof(wk_slot);
}

#endif
