// Turning the decoders of a tokenizer.json into steps.
#include "text/parts.h"

// A decoder that works on the joined text could change what a stream has given out already.
static void require_separate_tokens(wk_reader *reader, const json_object *part, const wk_steps *steps) {
    if (steps->fused)
        wk_reader_fail(reader, WK_UNSUPPORTED, "the decoder \"%s\" is not supported after Fuse or ByteLevel",
                       wk_reader_text(reader, part, "type").data);
}

static void read_replace_decoder(wk_reader *reader, json_object *part, wk_steps *steps) {
    require_separate_tokens(reader, part, steps);
    wk_read_replace(reader, part, steps);
}

static void read_metaspace_decoder(wk_reader *reader, json_object *part, wk_steps *steps) {
    require_separate_tokens(reader, part, steps);
    const wk_span marker = wk_read_character(reader, part, "replacement");
    const bool drops = !wk_span_is(wk_read_prepend_scheme(reader, part), "never");
    const wk_step step = {
        .kind = WK_STEP_REPLACE, .finder = wk_make_finder(reader, marker, true), .drop_in_first = drops};
    wk_add_step(reader, steps, step, wk_span_of(" "));
}

static void read_byte_level_decoder(wk_reader *reader, json_object *part, wk_steps *steps) {
    require_separate_tokens(reader, part, steps);
    wk_add_textless_step(reader, steps, (wk_step){.kind = WK_STEP_UNSPELL_BYTES});
    steps->fused = true;
}

static void read_byte_fallback(wk_reader *reader, json_object *part, wk_steps *steps) {
    require_separate_tokens(reader, part, steps);
    wk_add_textless_step(reader, steps, (wk_step){.kind = WK_STEP_BYTE_TOKENS});
}

static void read_fuse(wk_reader *reader, json_object *part, wk_steps *steps) {
    (void)reader;
    (void)part;
    steps->fused = true;
}

static void read_strip(wk_reader *reader, json_object *part, wk_steps *steps) {
    if (json_object_get_int64(wk_reader_required(reader, part, "stop", json_type_int)) != 0)
        wk_reader_fail(reader, WK_UNSUPPORTED, "the decoder \"Strip\" is not supported with a \"stop\" other than 0");

    const size_t count = json_object_get_uint64(wk_reader_required(reader, part, "start", json_type_int));
    const wk_step step = {.kind = WK_STEP_STRIP, .count = count, .once = steps->fused};
    wk_add_step(reader, steps, step, wk_read_character(reader, part, "content"));
}

static void read_wordpiece(wk_reader *reader, json_object *part, wk_steps *steps) {
    require_separate_tokens(reader, part, steps);
    wk_add_step(reader, steps, (wk_step){.kind = WK_STEP_JOIN_PIECES}, wk_reader_text(reader, part, "prefix"));
    if (wk_reader_flag(reader, part, "cleanup", true))
        wk_add_textless_step(reader, steps, (wk_step){.kind = WK_STEP_CLEAN_UP});
}

void wk_read_decoder(wk_reader *reader, json_object *part, wk_steps *steps) {
    static const wk_part_type types[] = {
        {"Sequence", "type decoders", NULL},
        {"Replace", "type pattern content", read_replace_decoder},
        {"Metaspace", WK_METASPACE_KEYS, read_metaspace_decoder},
        {"ByteLevel", WK_BYTE_LEVEL_KEYS, read_byte_level_decoder},
        {"ByteFallback", "type", read_byte_fallback},
        {"Fuse", "type", read_fuse},
        {"Strip", "type content start stop", read_strip},
        {"WordPiece", "type prefix cleanup", read_wordpiece},
        {0},
    };
    if (part)
        wk_read_part(reader, part, steps, "decoder", "decoders", types);
    else
        wk_add_textless_step(reader, steps, (wk_step){.kind = WK_STEP_SPACE_BETWEEN});
}

void wk_add_sentencepiece_decoder(wk_reader *reader, wk_steps *steps, bool strips_space) {
    wk_read_steps(reader, wk_read_decoder, steps,
                  "{'type': 'Replace', 'pattern': {'String': '" WK_WORD_MARKER "'}, 'content': ' '}");
    wk_read_steps(reader, wk_read_decoder, steps, "{'type': 'ByteFallback'}");
    wk_read_steps(reader, wk_read_decoder, steps, "{'type': 'Fuse'}");
    if (strips_space)
        wk_read_steps(reader, wk_read_decoder, steps, "{'type': 'Strip', 'content': ' ', 'start': 1, 'stop': 0}");
}
