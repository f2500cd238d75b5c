// Classes of characters and GPT-2's printable spelling of bytes.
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
