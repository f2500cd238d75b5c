// Turning the normalizers of a tokenizer.json into steps.
#include "text/charsmap.h"
#include "text/parts.h"

static void read_prepend(wk_reader *reader, json_object *part, wk_steps *steps) {
    wk_add_step(reader, steps, (wk_step){.kind = WK_STEP_PREPEND}, wk_reader_text(reader, part, "prepend"));
}

static void read_normal_form(wk_reader *reader, json_object *part, wk_steps *steps) {
    const char *name = wk_reader_text(reader, part, "type").data;
    const utf8proc_option_t form =
        (strchr(name, 'C') ? UTF8PROC_COMPOSE : UTF8PROC_DECOMPOSE) | (strchr(name, 'K') ? UTF8PROC_COMPAT : 0);
    wk_add_textless_step(reader, steps, (wk_step){.kind = WK_STEP_NORMAL_FORM, .form = form});
}

void wk_add_prefix_at_start(wk_reader *reader, wk_steps *steps, wk_span prefix) {
    wk_add_step(reader, steps, (wk_step){.kind = WK_STEP_PREPEND, .only_at_start = true}, prefix);
}

static void add_map(wk_reader *reader, wk_steps *steps, wk_character_map map) {
    wk_step step = {.kind = WK_STEP_MAP, .map = map};
    for (int32_t code = 0; code < 0x80; code++) {
        int32_t mapped[WK_LONGEST_MAPPING];
        step.ascii[code] = (int16_t)(map(code, mapped) ? mapped[0] : -1);
    }
    wk_add_textless_step(reader, steps, step);
}

static void read_map(wk_reader *reader, json_object *part, wk_steps *steps) {
    const wk_span type = wk_reader_text(reader, part, "type");
    add_map(reader, steps,
            wk_span_is(type, "Lowercase") ? wk_map_lower_case
            : wk_span_is(type, "Nmt")     ? wk_map_nmt_cleaning
                                          : wk_map_without_marks);
}

static void read_bert(wk_reader *reader, json_object *part, wk_steps *steps) {
    const bool lowers = wk_reader_flag(reader, part, "lowercase", true);
    if (wk_reader_flag(reader, part, "clean_text", true)) add_map(reader, steps, wk_map_bert_cleaning);
    if (wk_reader_flag(reader, part, "handle_chinese_chars", true)) add_map(reader, steps, wk_map_spaced_ideographs);
    if (wk_reader_flag(reader, part, "strip_accents", lowers)) {
        wk_add_textless_step(reader, steps, (wk_step){.kind = WK_STEP_NORMAL_FORM, .form = UTF8PROC_DECOMPOSE});
        add_map(reader, steps, wk_map_without_accents);
    }
    if (lowers) add_map(reader, steps, wk_map_lower_case);
}

static void read_strip(wk_reader *reader, json_object *part, wk_steps *steps) {
    const wk_step step = {.kind = WK_STEP_TRIM,
                          .left = wk_reader_flag(reader, part, "strip_left", true),
                          .right = wk_reader_flag(reader, part, "strip_right", true)};
    wk_add_textless_step(reader, steps, step);
}

void wk_add_charsmap(wk_reader *reader, wk_steps *steps, wk_span map, bool longest_match) {
    if (!map.length) return;
    if (!wk_is_charsmap(map)) wk_reader_fail(reader, WK_CORRUPT, "its \"precompiled_charsmap\" is damaged");
    wk_add_step(reader, steps, (wk_step){.kind = WK_STEP_CHARSMAP, .longest_match = longest_match}, map);
}

// Returns false for any other text.
static bool append_from_base64(wk_bytes *out, wk_span text) {
    static const char digits[] = "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789+/";
    uint32_t bits = 0;
    int count = 0;
    while (text.length && text.data[text.length - 1] == '=') text.length--;

    for (size_t i = 0; i < text.length; i++) {
        const char *digit = memchr(digits, text.data[i], sizeof digits - 1);
        if (!digit) return false;

        bits = bits << 6 | (uint32_t)(digit - digits);
        count += 6;
        if (count < 8) continue;
        count -= 8;
        wk_bytes_append(out, &(unsigned char){(unsigned char)(bits >> count)}, 1);
    }
    return true;
}

static void read_precompiled(wk_reader *reader, json_object *part, wk_steps *steps) {
    json_object *text = wk_reader_optional(reader, part, "precompiled_charsmap", json_type_string);
    wk_bytes map = {0};
    if (!append_from_base64(&map, wk_span_of_json(text)))
        wk_reader_fail(reader, WK_CORRUPT, "its \"precompiled_charsmap\" is not Base64");

    wk_reader_check(reader, wk_bytes_status(&map));
    wk_add_charsmap(reader, steps, wk_span_of_bytes(&map), false);
    free(map.data);
}

void wk_read_normalizer(wk_reader *reader, json_object *part, wk_steps *steps) {
    static const wk_part_type types[] = {
        {"Sequence", "type normalizers", NULL},
        {"Replace", "type pattern content", wk_read_replace},
        {"Prepend", "type prepend", read_prepend},
        {"NFC", "type", read_normal_form},
        {"NFD", "type", read_normal_form},
        {"NFKC", "type", read_normal_form},
        {"NFKD", "type", read_normal_form},
        {"Lowercase", "type", read_map},
        {"Nmt", "type", read_map},
        {"StripAccents", "type", read_map},
        {"BertNormalizer", "type clean_text handle_chinese_chars strip_accents lowercase", read_bert},
        {"Strip", "type strip_left strip_right", read_strip},
        {"Precompiled", "type precompiled_charsmap", read_precompiled},
        {0},
    };
    if (part) wk_read_part(reader, part, steps, "normalizer", "normalizers", types);
}
