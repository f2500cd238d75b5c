// Classes of characters, normal forms, and GPT-2's printable spelling of bytes.
#include "text/unicode.h"

static bool within(int32_t code, int32_t first, int32_t last) {
    return code >= first && code <= last;
}

bool wk_is_space(int32_t code) {
    return within(code, '\t', '\r') || code == 0x85 ||
           within(utf8proc_category(code), UTF8PROC_CATEGORY_ZS, UTF8PROC_CATEGORY_ZP);
}

bool wk_is_word_character(int32_t code) {
    const utf8proc_category_t category = utf8proc_category(code);
    const bool is_joiner = within(code, 0x200C, 0x200D);
    const bool is_enclosed_letter = within(code, 0x24B6, 0x24E9) || within(code, 0x1F130, 0x1F149) ||
                                    within(code, 0x1F150, 0x1F169) || within(code, 0x1F170, 0x1F189);

    // The range covers letters, marks, decimal digits and letter numbers.
    return within(category, UTF8PROC_CATEGORY_LU, UTF8PROC_CATEGORY_NL) || category == UTF8PROC_CATEGORY_PC ||
           is_joiner || is_enclosed_letter;
}

wk_status wk_check_utf8(const char *function, const char *text, size_t length) {
    if (!text) return length ? wk_fail(WK_INVALID, "%s: the text is NULL", function) : WK_OK;

    const size_t valid = wk_utf8_valid_length(text, length);
    if (valid == length) return WK_OK;
    return wk_fail(WK_INVALID, "%s: the text is not valid UTF-8: byte 0x%02X at offset %zu", function,
                   (unsigned char)text[valid], valid);
}

// A decomposed character: its combining class, its place in the run, and its code, in the order that sorts them.
enum { CODE_BITS = 21, CLASS_SHIFT = 56 };

static int compare_marks(const void *left, const void *right) {
    return *(const uint64_t *)left < *(const uint64_t *)right ? -1 : 1;
}

static void decompose(wk_bytes *keys, wk_span text, utf8proc_option_t form) {
    enum { LONGEST_DECOMPOSITION = 18 };

    for (size_t at = 0; at < text.length; at += wk_utf8_width(text.data[at])) {
        utf8proc_int32_t codes[LONGEST_DECOMPOSITION];
        const utf8proc_ssize_t count =
            utf8proc_decompose_char(wk_utf8_code(text.data + at), codes, LONGEST_DECOMPOSITION, form, NULL);

        for (utf8proc_ssize_t i = 0; i < count; i++) {
            const uint64_t combining_class = (uint64_t)utf8proc_get_property(codes[i])->combining_class;
            const uint64_t place = keys->length / sizeof(uint64_t);
            const uint64_t key = combining_class << CLASS_SHIFT | place << CODE_BITS | (uint64_t)codes[i];
            wk_bytes_append(keys, &key, sizeof key);
        }
    }
}

// utf8proc_map() would do all this, but it orders a run of marks in quadratic time.
static void normalize_run(wk_bytes *out, wk_span text, utf8proc_option_t form, wk_bytes scratch[2]) {
    scratch[0].length = 0;
    decompose(&scratch[0], text, form);

    uint64_t *keys = (uint64_t *)scratch[0].data;
    const size_t count = scratch[0].length / sizeof *keys;
    utf8proc_int32_t *codes = (utf8proc_int32_t *)wk_bytes_reserve(&scratch[1], count * sizeof *codes);
    if (scratch[0].failed || !codes) {
        out->failed = true;
        return;
    }

    for (size_t start = 0, end = 0; start < count; start = ++end) {
        while (end < count && keys[end] >> CLASS_SHIFT) end++;
        if (end - start > 1) qsort(keys + start, end - start, sizeof *keys, compare_marks);
    }

    for (size_t i = 0; i < count; i++) codes[i] = (utf8proc_int32_t)(keys[i] & ((1U << CODE_BITS) - 1));
    wk_bytes_append(out, codes, (size_t)utf8proc_reencode(codes, (utf8proc_ssize_t)count, form | UTF8PROC_STABLE));
}

static bool is_ascii(char byte) {
    return (unsigned char)byte < 0x80;
}

void wk_append_normalized(wk_bytes *out, wk_span text, utf8proc_option_t form) {
    // Old releases of utf8proc lose U+11A7 after a Hangul syllable. It joins nothing, so a run may start there.
    const wk_span lost_vowel = wk_span_of("\xE1\x86\xA7");
    wk_bytes scratch[2] = {{0}, {0}};

    // ASCII is normal already, and never joins what precedes it; only its last character may take a mark.
    for (size_t at = 0; at < text.length;) {
        size_t start = at;
        while (start + 1 < text.length && is_ascii(text.data[start]) && is_ascii(text.data[start + 1])) start++;
        wk_bytes_append_span(out, wk_span_part(text, at, start));

        at = start + 1;
        while (at < text.length && !is_ascii(text.data[at]) &&
               !wk_span_starts_with(wk_span_part(text, at, text.length), lost_vowel))
            at++;
        normalize_run(out, wk_span_part(text, start, at), form, scratch);
    }

    free(scratch[0].data);
    free(scratch[1].data);
}

// Printable Latin-1 stands for itself. The other 68 bytes, in order, take the characters from U+0100 on.
static int32_t character_of_byte(int32_t byte) {
    if (byte <= 0x20) return 0x100 + byte;
    if (within(byte, 0x7F, 0xA0)) return 0x121 + byte - 0x7F;
    return byte == 0xAD ? 0x143 : byte;
}

static int32_t byte_of_character(int32_t code) {
    if (code < 0x100) return character_of_byte(code) == code ? code : -1;
    if (code < 0x121) return code - 0x100;
    if (code < 0x143) return code - 0x121 + 0x7F;
    return code == 0x143 ? 0xAD : -1;
}

void wk_append_spelled_bytes(wk_bytes *out, wk_span text) {
    char *next = wk_bytes_reserve(out, 2 * text.length);
    if (!next) return;

    for (size_t i = 0; i < text.length; i++) {
        const int32_t code = character_of_byte((unsigned char)text.data[i]);
        if (code >= 0x80) *next++ = (char)(0xC0 | code >> 6);
        *next++ = (char)(code >= 0x80 ? 0x80 | (code & 0x3F) : code);
    }
    out->length = (size_t)(next - out->data);
}

void wk_append_unspelled_bytes(wk_bytes *out, wk_span token) {
    char *next = wk_bytes_reserve(out, token.length);
    if (!next) return;

    for (size_t at = 0; at < token.length; at += wk_utf8_width(token.data[at])) {
        const int32_t byte = byte_of_character(wk_utf8_code(token.data + at));
        if (byte < 0) {
            wk_bytes_append_span(out, token);
            return;
        }
        *next++ = (char)byte;
    }
    out->length = (size_t)(next - out->data);
}

// How many of these bytes, which do not start with a whole character, could be the start of one. Unicode recommends one
// U+FFFD for each such sequence.
static size_t partial_length(wk_span bytes) {
    const unsigned char lead = (unsigned char)bytes.data[0];
    if (!within(lead, 0xC2, 0xF4)) return 0;

    const int32_t lowest = lead == 0xE0 ? 0xA0 : lead == 0xF0 ? 0x90 : 0x80;
    const int32_t highest = lead == 0xED ? 0x9F : lead == 0xF4 ? 0x8F : 0xBF;
    if (bytes.length < 2 || !within((unsigned char)bytes.data[1], lowest, highest)) return 1;
    return bytes.length > 2 && wk_utf8_is_continuation(bytes.data[2]) ? 3 : 2;
}

size_t wk_append_repaired(wk_bytes *out, wk_span bytes, bool more) {
    for (size_t at = 0;;) {
        const size_t valid = wk_utf8_valid_length(bytes.data + at, bytes.length - at);
        wk_bytes_append(out, bytes.data + at, valid);
        at += valid;
        if (at == bytes.length) return at;

        const size_t partial = partial_length(wk_span_part(bytes, at, bytes.length));
        if (more && at + partial == bytes.length) return at;
        wk_bytes_append_span(out, wk_span_of(WK_REPLACEMENT_CHARACTER));
        at += partial ? partial : 1;
    }
}
