// The patterns of a tokenizer.json, which are written for Oniguruma, run by PCRE2.
#ifndef WICK_TEXT_PATTERN_H
#define WICK_TEXT_PATTERN_H

#define PCRE2_CODE_UNIT_WIDTH 8
#include <pcre2.h>

#include "text/bytes.h"

// Compiles a regular expression. Syntax that the two engines read differently is refused by name, and so
// is a pattern that can match nothing. pcre2_code_free() ends it.
wk_status wk_pattern_compile(wk_span source, pcre2_code **pattern);

// What one thread needs for searching. Starts zeroed.
typedef struct wk_matcher {
    pcre2_match_data *data;
    pcre2_match_context *context;
} wk_matcher;

void wk_matcher_free(wk_matcher *matcher);

// Finds the first match at or after `from` in valid UTF-8. If there is none, both ends are the text's length.
wk_status wk_pattern_find(const pcre2_code *pattern, wk_matcher *matcher, wk_span text, size_t from, size_t *start,
                          size_t *end);

#endif
