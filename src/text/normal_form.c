// Unicode's normal forms. utf8proc_map() would give the text, but not where each character came from, and it orders a
// run of marks in quadratic time.
#include "text/rewrite.h"

typedef struct character {
    int32_t code;
    int32_t change; // as wk_align() takes it
    uint32_t place; // keeps the sort stable
    int32_t combining_class;
} character;

static int compare_marks(const void *left, const void *right) {
    const character *first = left;
    const character *second = right;
    if (first->combining_class != second->combining_class) return first->combining_class - second->combining_class;
    return first->place < second->place ? -1 : 1;
}

static void decompose(wk_bytes *list, wk_span text, utf8proc_option_t form) {
    enum { LONGEST_DECOMPOSITION = 18 };

    for (size_t at = 0; at < text.length; at += wk_utf8_width(text.data[at])) {
        utf8proc_int32_t codes[LONGEST_DECOMPOSITION];
        const utf8proc_ssize_t count =
            utf8proc_decompose_char(wk_utf8_code(text.data + at), codes, LONGEST_DECOMPOSITION, form, NULL);

        for (utf8proc_ssize_t i = 0; i < count; i++) {
            const character next = {codes[i], i > 0, (uint32_t)(list->length / sizeof next),
                                    utf8proc_get_property(codes[i])->combining_class};
            wk_bytes_append(list, &next, sizeof next);
        }
    }
}

static void order_marks(character *list, size_t count) {
    for (size_t start = 0, end = 0; start < count; start = ++end) {
        while (end < count && list[end].combining_class) end++;
        if (end - start > 1) qsort(list + start, end - start, sizeof *list, compare_marks);
    }
}

// Makes `starter` the character that it forms with the next one, if there is such a one.
static bool join(character *starter, const character *next) {
    // These join nothing before them. Old releases of utf8proc think that U+11A7 does, and lose it.
    if (next->code < 0x300 || next->code == 0x11A7 || (next->code >= 0x3400 && next->code <= 0xFFFF)) return false;

    utf8proc_int32_t pair[] = {starter->code, next->code};
    if (utf8proc_normalize_utf32(pair, 2, UTF8PROC_COMPOSE | UTF8PROC_STABLE) != 1) return false;
    starter->code = pair[0];
    starter->change += next->change - 1;
    return true;
}

// Returns how many characters are left.
static size_t compose(character *list, size_t count) {
    character *starter = NULL;
    size_t kept = 0;
    for (size_t i = 0; i < count; i++) {
        const bool is_reached =
            starter && (starter == &list[kept - 1] || list[kept - 1].combining_class < list[i].combining_class);
        if (is_reached && join(starter, &list[i])) continue;

        if (!list[i].combining_class) starter = &list[kept];
        list[kept++] = list[i];
    }
    return kept;
}

static void write_run(wk_rewritten *out, const wk_piece *input, wk_span run, utf8proc_option_t form,
                      wk_bytes *scratch) {
    scratch->length = 0;
    decompose(scratch, run, form);

    character *list = (character *)scratch->data;
    size_t count = scratch->length / sizeof *list;
    char *room = wk_bytes_reserve(&out->text, 4 * count);
    out->text.failed |= scratch->failed;
    if (!room) return;

    order_marks(list, count);
    if (form & UTF8PROC_COMPOSE) count = compose(list, count);
    for (size_t i = 0; i < count; i++) {
        room += utf8proc_encode_char(list[i].code, (utf8proc_uint8_t *)room);
        wk_repeat_change(out, input, list[i].change, 1);
    }
    out->text.length = (size_t)(room - out->text.data);
}

static bool is_ascii(char byte) {
    return (unsigned char)byte < 0x80;
}

void wk_write_normal_form(wk_rewritten *out, const wk_piece *input, utf8proc_option_t form) {
    const wk_span text = input->text;
    wk_bytes scratch = {0};

    // ASCII is normal already, and never joins what precedes it; only its last character may take a mark.
    for (size_t at = 0; at < text.length;) {
        size_t start = at;
        while (start + 1 < text.length && is_ascii(text.data[start]) && is_ascii(text.data[start + 1])) start++;
        wk_bytes_append_span(&out->text, wk_span_part(text, at, start));
        wk_repeat_change(out, input, 0, start - at);

        at = start + 1;
        while (at < text.length && !is_ascii(text.data[at])) at++;
        write_run(out, input, wk_span_part(text, start, at), form, &scratch);
    }
    free(scratch.data);
}
