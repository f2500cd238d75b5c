// The model file of SentencePiece, such as spm.model or tokenizer.model.
#ifndef WICK_TEXT_SENTENCEPIECE_H
#define WICK_TEXT_SENTENCEPIECE_H

#include "text/reader.h"

// As the file numbers them.
typedef enum wk_piece_type {
    WK_PIECE_NORMAL = 1,
    WK_PIECE_UNKNOWN = 2,
    WK_PIECE_CONTROL = 3,
    WK_PIECE_USER_DEFINED = 4,
} wk_piece_type;

enum { WK_SENTENCEPIECE_UNIGRAM = 1, WK_SENTENCEPIECE_BPE = 2 };

typedef struct wk_scored_piece {
    wk_span text; // valid UTF-8
    float score;
    uint32_t type;
} wk_scored_piece;

// Starts zeroed. Its spans lie in `file`.
typedef struct wk_sentencepiece {
    char *file;
    wk_bytes pieces; // wk_scored_piece, by id
    uint64_t algorithm;
    wk_span charsmap;
    bool byte_fallback;
    bool keeps_extra_spaces;
} wk_sentencepiece;

// Reads the file at the reader's path, which must be made by `algorithm`. Free the model after a failure too.
void wk_read_sentencepiece(wk_reader *reader, uint64_t algorithm, wk_sentencepiece *model);
void wk_free_sentencepiece(wk_sentencepiece *model);

static inline size_t wk_piece_count(const wk_sentencepiece *model) {
    return model->pieces.length / sizeof(wk_scored_piece);
}

#endif
