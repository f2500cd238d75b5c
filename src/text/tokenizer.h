// What a tokenizer holds, whichever file it came from.
#ifndef WICK_TEXT_TOKENIZER_H
#define WICK_TEXT_TOKENIZER_H

#include <wick/tokenizer.h>

#include "text/added.h"
#include "text/bpe.h"
#include "text/steps.h"

// In the order that text meets them.
struct wk_tokenizer {
    wk_added_set raw_added;
    wk_steps normalizer;
    wk_added_set normalized_added;
    wk_steps pre_tokenizer;
    wk_bpe model;
    wk_bytes opening_ids; // int32_t: the special tokens that go before a text,
    wk_bytes closing_ids; // and after it
    size_t truncation;    // the length that the file would cut an encoding to

    wk_vocabulary vocabulary;
    wk_vocabulary added;   // kept apart, since the model must not find these
    wk_vocabulary decoded; // the added tokens that normalizing changes, as they are decoded
    bool *is_special;      // by id, up to the size of `added`
    wk_steps decoder;
};

// Fills a zeroed tokenizer from a tokenizer.json. After a failure it is fit only for wk_tokenizer_close().
wk_status wk_read_tokenizer_json(const char *path, wk_tokenizer *tokenizer);

// Appends the normalizer's form of valid text.
wk_status wk_normalize(const wk_tokenizer *tokenizer, wk_span text, wk_bytes *out);

// The spelling of an id, with NULL data if it has none.
wk_span wk_tokenizer_spelling(const wk_tokenizer *tokenizer, int32_t id);

#endif
