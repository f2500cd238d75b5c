// The steps that text goes through before the model, and tokens after it. Each normalizer, pre-tokenizer and decoder of
// a tokenizer.json becomes one or more of these.
#ifndef WICK_TEXT_STEPS_H
#define WICK_TEXT_STEPS_H

#include "text/characters.h"
#include "text/finder.h"
#include "text/reader.h"
#include "text/unicode.h"

#define WK_GPT2_PATTERN "'s|'t|'re|'ve|'m|'ll|'d| ?\\p{L}+| ?\\p{N}+| ?[^\\s\\p{L}\\p{N}]+|\\s+(?!\\S)|\\s+"
#define WK_QWEN_PATTERN                                                                                                \
    "(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\\r\\n\\p{L}\\p{N}]?\\p{L}+|\\p{N}| ?[^\\s\\p{L}\\p{N}]+[\\r\\n]*|"                \
    "\\s*[\\r\\n]+|\\s+(?!\\S)|\\s+"
#define WK_WORD_MARKER "▁"

typedef enum wk_step_kind {
    WK_STEP_REPLACE,       // the matches of `finder` become `text`
    WK_STEP_NORMAL_FORM,   // to `form`
    WK_STEP_MAP,           // each character by `map`
    WK_STEP_CHARSMAP,      // by the SentencePiece rules in `text`
    WK_STEP_TRIM,          // white space goes from the `left`, the `right` or both
    WK_STEP_PREPEND,       // `text` goes in front
    WK_STEP_SPLIT,         // into pieces, at the matches of `finder`; a regular expression's source is `text`
    WK_STEP_SPELL_BYTES,   // each byte becomes a printable character
    WK_STEP_UNSPELL_BYTES, // decoding: the reverse
    WK_STEP_BYTE_TOKENS,   // decoding: runs of <0x00> to <0xFF> become text
    WK_STEP_STRIP,         // decoding: up to `count` of `text` go from the front
    WK_STEP_SPACE_BETWEEN, // decoding: a space goes before each token but the first
    WK_STEP_JOIN_PIECES,   // decoding: the same, but a token that starts with `text` loses that instead
    WK_STEP_CLEAN_UP,      // decoding: no space stays before English punctuation and contractions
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
    wk_finder finder;
    wk_bytes text;
    utf8proc_option_t form;
    wk_split_behavior behavior;
    size_t count;
    wk_character_map map;
    int16_t ascii[128]; // what `map` makes of these, or -1 for nothing
    bool left;
    bool right;
    bool longest_match;  // charsmap: see wk_apply_charsmap()
    bool invert;         // split: what lies between the matches counts as the matches
    bool unless_present; // prepend: not to a piece that starts with the text already
    bool only_at_start;  // prepend: only to the piece that opens the input
    bool drop_in_first;  // replace, in decoding: in the first token the matches become nothing
    bool once;           // strip: from the whole text, not from each token
} wk_step;

enum { WK_MAX_STEPS = 16 };

// Replacements in a row can multiply a text without end, so what all the steps write is held to a multiple of the text.
// Unicode's longest decomposition is 11 times its character.
enum { WK_MAX_GROWTH = 256 };

static inline size_t wk_room_for(wk_span text) {
    return WK_MAX_GROWTH * (text.length + 1);
}

// Takes what a step has written out of `*room`.
wk_status wk_use_room(size_t *room, size_t written);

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

// Reads, with one of those three, a part that is given as JSON text. Its strings may be in single quotes.
void wk_read_steps(wk_reader *reader, void (*read)(wk_reader *, json_object *, wk_steps *), wk_steps *steps,
                   const char *format, ...) WK_PRINTF(4);

// Appends a split that makes a piece of each match of a regular expression, and of what lies between.
void wk_add_isolating_split(wk_reader *reader, wk_steps *steps, wk_span pattern);

// Appends SentencePiece's rules of normalization, unless `map` is empty.
void wk_add_charsmap(wk_reader *reader, wk_steps *steps, wk_span map, bool longest_match);

// Appends a step that puts `prefix` before the input's first character.
void wk_add_prefix_at_start(wk_reader *reader, wk_steps *steps, wk_span prefix);

// Appends the decoder of a SentencePiece BPE model with byte fallback.
void wk_add_sentencepiece_decoder(wk_reader *reader, wk_steps *steps, bool strips_space);

void wk_steps_free(wk_steps *steps);

#endif
