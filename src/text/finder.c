// Plain text and classes of characters are found without PCRE2, since one call to it costs more than a short word does.
#include "text/finder.h"

#include "formats/utf8.h"

wk_finder wk_class_finder(bool (*is_member)(int32_t code), bool takes_runs) {
    wk_finder finder = {.is_member = is_member, .takes_runs = takes_runs};
    for (int32_t code = 0; code < 0x80; code++) finder.ascii[code] = is_member(code);
    return finder;
}

void wk_finder_free(wk_finder *finder) {
    pcre2_code_free(finder->pattern);
    free(finder->plain.data);
}

size_t wk_find_plain(wk_span text, size_t from, wk_span plain) {
    for (size_t at = from; at < text.length; at++)
        if (text.data[at] == plain.data[0] && wk_span_starts_with(wk_span_part(text, at, text.length), plain))
            return at;
    return text.length;
}

// Passes over the characters that are members, or over those that are not.
static size_t skip(const wk_finder *finder, wk_span text, size_t at, bool members) {
    while (at < text.length) {
        const unsigned char lead = (unsigned char)text.data[at];
        if ((lead < 0x80 ? finder->ascii[lead] : finder->is_member(wk_utf8_code(text.data + at))) != members) break;
        at += wk_utf8_width(text.data[at]);
    }
    return at;
}

wk_status wk_find(const wk_finder *finder, wk_matcher *matcher, wk_span text, size_t from, size_t *start, size_t *end) {
    if (finder->pattern) return wk_pattern_find(finder->pattern, matcher, text, from, start, end);

    *start = finder->is_member ? skip(finder, text, from, false)
                               : wk_find_plain(text, from, wk_span_of_bytes(&finder->plain));
    if (*start == text.length)
        *end = *start;
    else if (finder->is_member && finder->takes_runs)
        *end = skip(finder, text, *start, true);
    else
        *end = *start + (finder->is_member ? wk_utf8_width(text.data[*start]) : finder->plain.length);
    return WK_OK;
}
