// The steps that change text.
#include "text/rewrite.h"

#include "text/charsmap.h"

static void keep(wk_rewritten *out, const wk_piece *input, size_t start, size_t end) {
    wk_bytes_append(&out->text, input->text.data + start, end - start);
    if (input->origins) wk_bytes_append(&out->origins, input->origins + start, (end - start) * sizeof(wk_range));
}

static void put(wk_rewritten *out, const wk_piece *input, size_t at, const wk_bytes *text) {
    wk_bytes_append(&out->text, text->data, text->length);
    wk_repeat_origin(out, input, at, text->length);
}

void wk_align(wk_rewritten *out, const wk_piece *input) {
    if (!input->origins || out->text.failed || out->changes.failed) return;

    const int32_t *change = (const int32_t *)out->changes.data;
    size_t next = 0;
    for (size_t at = 0; at < out->text.length; at += wk_utf8_width(out->text.data[at]), change++) {
        const bool takes_last = next == input->text.length || (*change > 0 && next > 0);
        wk_repeat_origin(out, input, next - takes_last, wk_utf8_width(out->text.data[at]));
        for (int32_t i = *change; i <= 0 && next < input->text.length; i++)
            next += wk_utf8_width(input->text.data[next]);
    }
}

// A replacement comes from the last character that it replaces.
static wk_status replace(const wk_step *step, wk_matcher *matcher, wk_piece *input, size_t room, wk_rewritten *out) {
    for (size_t at = 0, end; at < input->text.length && out->text.length <= room; at = end) {
        size_t start;
        const wk_status status = wk_find(&step->finder, matcher, input->text, at, &start, &end);
        if (status != WK_OK) return status;

        keep(out, input, at, start);
        if (start < end) put(out, input, end - 1, &step->text);
        if (start == 0) input->at_start &= step->text.length && end == wk_utf8_width(input->text.data[0]);
    }
    return WK_OK;
}

static void spell_bytes(const wk_piece *input, wk_rewritten *out) {
    wk_append_spelled_bytes(&out->text, input->text);
    if (!input->origins || out->text.failed) return;

    const char *spelled = out->text.data;
    for (size_t at = 0; at < input->text.length; at++, spelled += wk_utf8_width(*spelled))
        wk_repeat_origin(out, input, at, wk_utf8_width(*spelled));
}

// Writes what one character becomes, and returns its length.
static size_t map_character(const wk_step *step, const char *character, char *out) {
    if ((unsigned char)*character < 0x80) {
        *out = (char)step->ascii[(int)*character];
        return step->ascii[(int)*character] >= 0;
    }

    int32_t codes[WK_LONGEST_MAPPING];
    const int count = step->map(wk_utf8_code(character), codes);
    size_t length = 0;
    for (int i = 0; i < count; i++) length += (size_t)utf8proc_encode_char(codes[i], (utf8proc_uint8_t *)out + length);
    return length;
}

static void map_characters(const wk_step *step, wk_piece *input, wk_rewritten *out) {
    const wk_span text = input->text;
    char *room = wk_bytes_reserve(&out->text, 2 * text.length);
    if (!room) return;

    size_t length = 0;
    for (size_t at = 0; at < text.length; at += wk_utf8_width(text.data[at])) {
        const size_t count = map_character(step, text.data + at, room + length);
        wk_repeat_origin(out, input, at, count);
        length += count;
        if (!length) input->at_start = false;
    }
    out->text.length = length;
}

static wk_piece trim(const wk_step *step, const wk_piece *input) {
    const wk_span text = input->text;
    size_t start = 0;
    size_t end = text.length;
    while (step->left && start < end && wk_is_space(wk_utf8_code(text.data + start)))
        start += wk_utf8_width(text.data[start]);
    while (step->right && start < end && wk_is_space(wk_utf8_code(text.data + wk_utf8_previous(text.data, end))))
        end = wk_utf8_previous(text.data, end);
    return wk_piece_part(input, start, end);
}

static bool needs_prefix(const wk_step *step, const wk_piece *input) {
    if (step->only_at_start && !input->at_start) return false;
    return !step->unless_present || !wk_span_starts_with(input->text, wk_span_of_bytes(&step->text));
}

wk_status wk_rewrite(const wk_step *step, wk_matcher *matcher, wk_piece *piece, size_t *room, wk_rewritten *out) {
    wk_status status = WK_OK;
    out->text.length = out->origins.length = out->changes.length = 0;

    switch (step->kind) {
    case WK_STEP_SPELL_BYTES:
        spell_bytes(piece, out);
        break;
    case WK_STEP_REPLACE:
        status = replace(step, matcher, piece, *room, out);
        break;
    case WK_STEP_MAP:
        map_characters(step, piece, out);
        break;
    case WK_STEP_NORMAL_FORM:
        wk_write_normal_form(out, piece, step->form);
        wk_align(out, piece);
        break;
    case WK_STEP_CHARSMAP:
        wk_apply_charsmap(out, piece, wk_span_of_bytes(&step->text), step->longest_match, *room);
        wk_align(out, piece);
        break;
    case WK_STEP_TRIM:
        *piece = trim(step, piece);
        return WK_OK;
    default:
        if (!needs_prefix(step, piece)) return WK_OK;
        put(out, piece, 0, &step->text);
        keep(out, piece, 0, piece->text.length);
    }

    if (out->text.failed || out->origins.failed || out->changes.failed) return wk_text_no_memory();
    piece->text = wk_span_of_bytes(&out->text);
    if (piece->origins && out->origins.data) piece->origins = (const wk_range *)out->origins.data;
    return status == WK_OK ? wk_use_room(room, out->text.length) : status;
}
