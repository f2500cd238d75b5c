// What a step looks for in text: a regular expression, plain text, or the characters of a class.
#ifndef WICK_TEXT_FINDER_H
#define WICK_TEXT_FINDER_H

#include "text/pattern.h"

// Starts zeroed, and then has one of `pattern`, `plain` and `is_member`.
typedef struct wk_finder {
    pcre2_code *pattern;
    wk_bytes plain;
    bool (*is_member)(int32_t code);
    bool ascii[128]; // what `is_member` says of these
    bool takes_runs; // a match is all the members in a row, not just one
} wk_finder;

wk_finder wk_class_finder(bool (*is_member)(int32_t code), bool takes_runs);
void wk_finder_free(wk_finder *finder);

// Finds the first match at or after `from` in valid UTF-8. If there is none, both ends are the text's length.
wk_status wk_find(const wk_finder *finder, wk_matcher *matcher, wk_span text, size_t from, size_t *start, size_t *end);

// Where plain text, which is not empty, first stands at or after `from`, or else the length of `text`.
size_t wk_find_plain(wk_span text, size_t from, wk_span plain);

#endif
