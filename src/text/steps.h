// The steps that text goes through before the model, and tokens after it. Each normalizer, pre-tokenizer and decoder of
// a tokenizer.json becomes one or more of these.
#ifndef WICK_TEXT_STEPS_H
#define WICK_TEXT_STEPS_H

#include "text/pattern.h"
#include "text/reader.h"
#include "text/unicode.h"

#define WK_GPT2_PATTERN "'s|'t|'re|'ve|'m|'ll|'d| ?\\p{L}+| ?\\p{N}+| ?[^\\s\\p{L}\\p{N}]+|\\s+(?!\\S)|\\s+"

typedef enum wk_step_kind {
    WK_STEP_REPLACE,       // matches of `pattern` become `text`
    WK_STEP_NORMAL_FORM,   // to `form`
    WK_STEP_PREPEND,       // `text` goes in front
    WK_STEP_SPLIT,         // into pieces, at the matches of `pattern`, whose source is `text`
    WK_STEP_SPELL_BYTES,   // each byte becomes a printable character
    WK_STEP_UNSPELL_BYTES, // decoding: the reverse
    WK_STEP_BYTE_TOKENS,   // decoding: runs of <0x00> to <0xFF> become text
    WK_STEP_STRIP,         // decoding: up to `count` of `text` go from the front
    WK_STEP_SPACE_BETWEEN, // decoding: a space goes before each token but the first
} wk_step_kind;

// What a split does with each match.
typedef enum wk_split_behavior {
    WK_SPLIT_ISOLATED,
    WK_SPLIT_REMOVED,
    WK_SPLIT_MERGED_WITH_PREVIOUS,
    WK_SPLIT_MERGED_WITH_NEXT,
    WK_SPLIT_CONTIGUOUS,
} wk_split_behavior;

typedef struct wk_step {
    wk_step_kind kind;
    pcre2_code *pattern;
    wk_bytes text;
    utf8proc_option_t form;
    wk_split_behavior behavior;
    size_t count;
    bool invert;         // split: what lies between the matches counts as the matches
    bool unless_present; // prepend: not to a piece that starts with the text already
    bool only_at_start;  // prepend: only to the piece that opens the input
    bool drop_in_first;  // replace, in decoding: in the first token the matches become nothing
    bool once;           // strip: from the whole text, not from each token
} wk_step;

enum { WK_MAX_STEPS = 16 };

// Starts zeroed.
typedef struct wk_steps {
    wk_step items[WK_MAX_STEPS];
    int count;
    bool fused; // decoding: a step so far has joined the tokens into one text
} wk_steps;

// Each appends the steps of one part of the file, which may be NULL.
void wk_read_normalizer(wk_reader *reader, json_object *part, wk_steps *steps);
void wk_read_pre_tokenizer(wk_reader *reader, json_object *part, wk_steps *steps);
void wk_read_decoder(wk_reader *reader, json_object *part, wk_steps *steps);

// Appends a split that makes a piece of each match of a regular expression, and of what lies between.
void wk_add_isolating_split(wk_reader *reader, wk_steps *steps, wk_span pattern);

void wk_steps_free(wk_steps *steps);

#endif
