// Translating Oniguruma's patterns for PCRE2, and searching with them.
#include "text/pattern.h"

// PCRE2's own \s also takes U+180E, which Unicode no longer counts as a space.
#define SPACES "\\t-\\r\\x{85}\\p{Z}"

#define GENERAL_CATEGORIES                                                                                             \
    "L Lu Ll Lt Lm Lo M Mn Mc Me N Nd Nl No P Pc Pd Ps Pe Pi Pf Po S Sm Sc Sk So Z Zs Zl Zp C Cc Cf Co Cn"

// Each of the next four takes the rest of a pattern and returns the length of the construct that opens it, or 0 if the
// engines could disagree on it.

static size_t escape_length(const char *rest, bool in_class) {
    if (!rest[1]) return 0;
    if (strchr("SAz", rest[1])) return in_class ? 0 : 2;
    if (strchr("sdDrntf !\"#$%&'()*+,-./:;<=>?@[\\]^_`{|}~", rest[1])) return 2;
    if (!strchr("pP", rest[1]) || rest[2] != '{') return 0;

    // A script's name means more characters to PCRE2 than to Oniguruma.
    const wk_span name = {rest + 3, strcspn(rest + 3, "}")};
    return name.data[name.length] && wk_span_is_among(name, GENERAL_CATEGORIES) ? name.length + 4 : 0;
}

static size_t group_length(const char *rest) {
    static const char *const openings[] = {"(?:", "(?i:", "(?=", "(?!", "(?<=", "(?<!", "(?>"};

    for (size_t i = 0; i < sizeof openings / sizeof *openings; i++)
        if (strncmp(rest, openings[i], strlen(openings[i])) == 0) return strlen(openings[i]);
    return rest[1] == '?' || rest[1] == '*' ? 0 : 1;
}

// To Oniguruma, {,n} is a count, and {n,m}+ and {n}? repeat the repetition.
static size_t count_length(const char *rest) {
    const size_t length = 1 + strspn(rest + 1, "0123456789,");
    if (rest[1] == ',' || rest[length] != '}' || rest[length + 1] == '+' || rest[length + 1] == '?') return 0;
    return length + 1;
}

static size_t construct_length(const char *rest, bool in_class) {
    if (*rest == '\\') return escape_length(rest, in_class);
    if (in_class) return !*rest || *rest == '[' || strncmp(rest, "&&", 2) == 0 ? 0 : 1;
    if (strncmp(rest, "[]", 2) == 0 || strncmp(rest, "[^]", 3) == 0) return 0;
    if (*rest == '(') return group_length(rest);
    return *rest == '{' ? count_length(rest) : *rest != '\0';
}

// The source has a NUL after it.
static wk_status translate(wk_span source, wk_bytes *out) {
    bool in_class = false;
    for (const char *rest = source.data; rest < source.data + source.length;) {
        wk_span construct = {rest, construct_length(rest, in_class)};
        if (!construct.length)
            return wk_fail(WK_UNSUPPORTED, "the pattern syntax that starts \"%.16s\" is not supported", rest);
        rest += construct.length;

        if (wk_span_is(construct, "[") || wk_span_is(construct, "]")) in_class = wk_span_is(construct, "[");
        if (wk_span_is(construct, "\\s")) construct = wk_span_of(in_class ? SPACES : "[" SPACES "]");
        if (wk_span_is(construct, "\\S")) construct = wk_span_of("[^" SPACES "]");
        wk_bytes_append_span(out, construct);
    }
    return wk_bytes_status(out);
}

static wk_status compile(wk_span source, wk_span translated, pcre2_code **pattern) {
    const uint32_t flags = PCRE2_UTF | PCRE2_UCP | PCRE2_MULTILINE;
    int error;
    size_t offset;
    *pattern = pcre2_compile((PCRE2_SPTR)translated.data, translated.length, flags, &error, &offset, NULL);
    if (!*pattern && error == PCRE2_ERROR_HEAP_FAILED) return wk_text_no_memory();
    if (!*pattern) {
        PCRE2_UCHAR cause[128];
        pcre2_get_error_message(error, cause, sizeof cause);
        return wk_fail(WK_CORRUPT, "the pattern \"%.100s\" is not valid: %s", source.data, (const char *)cause);
    }

    uint32_t matches_nothing;
    pcre2_pattern_info(*pattern, PCRE2_INFO_MATCHEMPTY, &matches_nothing);
    if (matches_nothing)
        return wk_fail(WK_UNSUPPORTED, "the pattern \"%.100s\" can match empty text, which is not supported",
                       source.data);

    // Where the system forbids generated code this fails, and PCRE2 interprets the pattern instead.
    pcre2_jit_compile(*pattern, PCRE2_JIT_COMPLETE);
    return WK_OK;
}

wk_status wk_pattern_compile(wk_span source, pcre2_code **pattern) {
    wk_bytes translated = {0};
    wk_bytes_append_span(&translated, wk_span_of("(*LF)"));
    wk_status status = translate(source, &translated);
    if (status == WK_OK) status = compile(source, wk_span_of_bytes(&translated), pattern);
    free(translated.data);
    return status;
}

void wk_matcher_free(wk_matcher *matcher) {
    pcre2_match_data_free(matcher->data);
    pcre2_match_context_free(matcher->context);
}

static int search(const pcre2_code *pattern, const wk_matcher *matcher, wk_span text, size_t from) {
    return pcre2_match(pattern, (PCRE2_SPTR)text.data, text.length, from, PCRE2_NO_UTF_CHECK, matcher->data,
                       matcher->context);
}

// Going back over one very long run can pass PCRE2's limit on steps honestly, so allow steps in proportion to the text.
static int search_with_more_steps(const pcre2_code *pattern, wk_matcher *matcher, wk_span text, size_t from) {
    enum { DEFAULT_STEPS = 10 * 1000 * 1000, STEPS_PER_BYTE = 8 };

    if (!matcher->context) matcher->context = pcre2_match_context_create(NULL);
    if (!matcher->context) return PCRE2_ERROR_NOMEMORY;

    const size_t steps = DEFAULT_STEPS + STEPS_PER_BYTE * text.length;
    pcre2_set_match_limit(matcher->context, steps < UINT32_MAX ? (uint32_t)steps : UINT32_MAX);
    return search(pattern, matcher, text, from);
}

wk_status wk_pattern_find(const pcre2_code *pattern, wk_matcher *matcher, wk_span text, size_t from, size_t *start,
                          size_t *end) {
    *start = *end = text.length;
    if (!matcher->data) matcher->data = pcre2_match_data_create(1, NULL);
    if (!matcher->data) return wk_text_no_memory();

    int result = search(pattern, matcher, text, from);
    if (result == PCRE2_ERROR_MATCHLIMIT) result = search_with_more_steps(pattern, matcher, text, from);
    if (result == PCRE2_ERROR_NOMATCH) return WK_OK;
    if (result == PCRE2_ERROR_NOMEMORY) return wk_text_no_memory();
    if (result < 0) {
        PCRE2_UCHAR cause[128];
        pcre2_get_error_message(result, cause, sizeof cause);
        return wk_fail(WK_UNSUPPORTED, "the tokenizer's pattern cannot search this text: %s", (const char *)cause);
    }

    const PCRE2_SIZE *ends = pcre2_get_ovector_pointer(matcher->data);
    *start = ends[0];
    *end = ends[1];
    return WK_OK;
}
