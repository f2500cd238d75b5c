// What normalizers do to single characters.
#include "text/characters.h"

#include "text/unicode.h"

static bool within(int32_t code, int32_t first, int32_t last) {
    return code >= first && code <= last;
}

int wk_map_lower_case(int32_t code, int32_t *out) {
    enum { CAPITAL_I_WITH_DOT = 0x130, DOT_ABOVE = 0x307 };

    out[0] = utf8proc_tolower(code);
    out[1] = DOT_ABOVE;
    return code == CAPITAL_I_WITH_DOT ? 2 : 1;
}

int wk_map_without_marks(int32_t code, int32_t *out) {
    *out = code;
    return !within(utf8proc_category(code), UTF8PROC_CATEGORY_MN, UTF8PROC_CATEGORY_ME);
}

int wk_map_without_accents(int32_t code, int32_t *out) {
    *out = code;
    return utf8proc_category(code) != UTF8PROC_CATEGORY_MN;
}

int wk_map_bert_cleaning(int32_t code, int32_t *out) {
    *out = wk_is_space(code) ? ' ' : code;
    if (code == '\t' || code == '\n' || code == '\r') return 1;
    return code != 0xFFFD && !within(utf8proc_category(code), UTF8PROC_CATEGORY_CC, UTF8PROC_CATEGORY_CO);
}

int wk_map_nmt_cleaning(int32_t code, int32_t *out) {
    const bool is_space = within(code, '\t', '\n') || within(code, '\f', '\r') || code == 0x1680 ||
                          within(code, 0x200B, 0x200F) || within(code, 0x2028, 0x2029) || code == 0x2581 ||
                          code == 0xFEFF || code == 0xFFFD;
    *out = is_space ? ' ' : code;
    return is_space || !(within(code, 0x01, 0x1F) || code == 0x7F || code == 0x8F || code == 0x9F);
}

// The tokenizers library starts Extension E at U+2B920, a little after Unicode does.
int wk_map_spaced_ideographs(int32_t code, int32_t *out) {
    const bool is_ideograph = within(code, 0x3400, 0x4DBF) || within(code, 0x4E00, 0x9FFF) ||
                              within(code, 0xF900, 0xFAFF) || within(code, 0x20000, 0x2A6DF) ||
                              within(code, 0x2A700, 0x2B81F) || within(code, 0x2B920, 0x2CEAF) ||
                              within(code, 0x2F800, 0x2FA1F);
    out[0] = is_ideograph ? ' ' : code;
    out[1] = code;
    out[2] = ' ';
    return is_ideograph ? 3 : 1;
}

bool wk_is_punctuation(int32_t code) {
    return within(utf8proc_category(code), UTF8PROC_CATEGORY_PC,
                  code < 0x80 ? UTF8PROC_CATEGORY_SO : UTF8PROC_CATEGORY_PO);
}
