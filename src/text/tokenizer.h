// What a tokenizer holds, whichever file it came from.
#ifndef WICK_TEXT_TOKENIZER_H
#define WICK_TEXT_TOKENIZER_H

#include <wick/tokenizer.h>

#include "text/added.h"
#include "text/bpe.h"
#include "text/frame.h"
#include "text/steps.h"
#include "text/unigram.h"
#include "text/wordpiece.h"

typedef enum wk_tokenizer_kind { WK_MODEL_BPE, WK_MODEL_UNIGRAM, WK_MODEL_WORDPIECE } wk_tokenizer_kind;

enum { WK_SPECIAL_COUNT = WK_SPECIAL_MASK + 1 };

// By wk_special_token: "unk_token" and so on.
extern const char *const wk_special_token_keys[WK_SPECIAL_COUNT];

// In the order that text meets them.
struct wk_tokenizer {
    wk_added_set raw_added;
    wk_steps normalizer;
    wk_added_set normalized_added;
    wk_steps pre_tokenizer;
    wk_tokenizer_kind kind; // which of the next three is in use
    wk_bpe bpe;
    wk_unigram unigram;
    wk_wordpiece wordpiece;
    wk_frame frame;
    bool ends_once; // SigLIP: a text that has the frame's last token at its end does not get another

    int32_t special_ids[WK_SPECIAL_COUNT];
    size_t max_length;
    bool truncates_left;
    bool pads_left;

    wk_vocabulary vocabulary;
    wk_vocabulary added;   // kept apart, since the model must not find these
    wk_vocabulary decoded; // the added tokens that normalizing changes, as they are decoded
    bool *is_special;      // by id, up to the size of `added`
    wk_steps decoder;
};

// Fills a new tokenizer from a tokenizer.json. After a failure it is fit only for wk_tokenizer_close().
wk_status wk_read_tokenizer_json(const char *path, wk_tokenizer *tokenizer);

// The parts of that file that older files hold too. The added tokens come last, and once.
void wk_read_vocabulary(wk_reader *reader, json_object *tokens, wk_vocabulary *vocabulary);
void wk_read_added_tokens(wk_reader *reader, const json_object *list, wk_tokenizer *tokenizer);

// Appends the normalizer's form of valid text.
wk_status wk_normalize(const wk_tokenizer *tokenizer, wk_span text, wk_bytes *out);

// The spelling of an id, with NULL data if it has none.
wk_span wk_tokenizer_spelling(const wk_tokenizer *tokenizer, int32_t id);

#endif
