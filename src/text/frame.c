// Turning the post-processor of a tokenizer.json into a frame.
#include "text/frame.h"

#include "text/steps.h"

// A template may name one long list of ids many times.
enum { MOST_SLOTS = 1024 };

static wk_status lay_out(wk_bytes *slots, wk_span shape, int32_t start, int32_t end) {
    slots->length = 0;
    int32_t type = 0;
    for (size_t i = 0; i < shape.length; i++) {
        const char mark = shape.data[i];
        const int32_t sequence = mark == 'A' ? 0 : mark == 'B' ? 1 : -1;
        const wk_slot slot = {sequence, mark == '<' ? start : mark == '>' ? end : -1, type};
        if (slot.sequence >= 0 || slot.id >= 0) wk_bytes_append(slots, &slot, sizeof slot);
        if (mark == '|') type = 1;
    }
    return wk_bytes_status(slots);
}

wk_status wk_frame_set(wk_frame *frame, const char *shape, int32_t start, int32_t end) {
    const wk_status status = lay_out(&frame->single, (wk_span){shape, strcspn(shape, ">") + 1}, start, end);
    return status == WK_OK ? lay_out(&frame->pair, wk_span_of(shape), start, end) : status;
}

// Reads a member such as "cls": ["<s>", 0].
static int32_t read_named_id(wk_reader *reader, const json_object *part, const char *key) {
    const json_object *pair = wk_reader_required(reader, part, key, json_type_array);
    return pair ? wk_reader_id(reader, json_object_array_get_idx(pair, 1)) : -1;
}

static void read_slots(wk_reader *reader, const json_object *part, const char *key, int texts, wk_bytes *slots) {
    const json_object *pieces = wk_reader_required(reader, part, key, json_type_array);
    const json_object *specials = wk_reader_required(reader, part, "special_tokens", json_type_object);

    size_t seen[2] = {0, 0};
    slots->length = 0;
    for (size_t i = 0; i < wk_reader_count(reader, pieces); i++) {
        const json_object *piece = json_object_array_get_idx(pieces, i);
        const json_object *text = wk_reader_optional(reader, piece, "Sequence", json_type_object);
        const json_object *inner = text ? text : wk_reader_required(reader, piece, "SpecialToken", json_type_object);
        const wk_span name = wk_reader_text(reader, inner, "id");
        const int32_t type = json_object_get_int(wk_reader_optional(reader, inner, "type_id", json_type_int));
        if (text) {
            const int32_t sequence = wk_span_is(name, "B");
            seen[sequence]++;
            wk_bytes_append(slots, &(wk_slot){sequence, -1, type}, sizeof(wk_slot));
            continue;
        }

        const json_object *special = wk_reader_required(reader, specials, name.data, json_type_object);
        const json_object *ids = wk_reader_required(reader, special, "ids", json_type_array);
        for (size_t j = 0; j < wk_reader_count(reader, ids); j++) {
            const wk_slot slot = {-1, wk_reader_id(reader, json_object_array_get_idx(ids, j)), type};
            wk_bytes_append(slots, &slot, sizeof slot);
        }
        if (wk_slot_count(slots) > MOST_SLOTS)
            wk_reader_fail(reader, WK_UNSUPPORTED, "its template passes the limit of %d tokens", MOST_SLOTS);
    }

    wk_reader_check(reader, wk_bytes_status(slots));
    if (seen[0] != 1 || seen[1] != (size_t)texts - 1)
        wk_reader_fail(reader, WK_UNSUPPORTED, "a TemplateProcessing that holds the text %zu times is not supported",
                       seen[0] + seen[1]);
}

// A model that never takes pairs must not be refused for the template that it has for them.
static void read_template(wk_reader *reader, const json_object *part, wk_frame *frame) {
    read_slots(reader, part, "single", 1, &frame->single);

    wk_reader lenient = *reader;
    read_slots(&lenient, part, "pair", 2, &frame->pair);
    if (lenient.status != WK_OK) frame->pair.length = 0;
    wk_reader_check(reader, wk_bytes_status(&frame->pair));
}

static void read_trimming(wk_reader *reader, const json_object *part, wk_frame *frame) {
    if (!wk_reader_flag(reader, part, "trim_offsets", true)) return;
    if (++frame->trims > WK_MAX_STEPS)
        wk_reader_fail(reader, WK_UNSUPPORTED, "a Sequence of more than %d steps is not supported", WK_MAX_STEPS);
    frame->has_prefix = wk_reader_flag(reader, part, "add_prefix_space", true);
}

static void read_processor(wk_reader *reader, json_object *part, wk_frame *frame) {
    const wk_span type = wk_reader_type(reader, part, "post-processor");

    if (wk_span_is(type, "Sequence")) {
        wk_reader_allow(reader, part, "type processors");
        const json_object *list = wk_reader_required(reader, part, "processors", json_type_array);
        for (size_t i = 0; i < wk_reader_count(reader, list); i++)
            read_processor(reader, json_object_array_get_idx(list, i), frame);
    } else if (wk_span_is(type, "ByteLevel")) {
        wk_reader_allow(reader, part, "type add_prefix_space trim_offsets use_regex");
        read_trimming(reader, part, frame);
    } else if (wk_slot_count(&frame->single) > 1) {
        wk_reader_fail(reader, WK_UNSUPPORTED, "the post-processor \"%s\" is not supported after one that adds tokens",
                       type.data);
    } else if (wk_span_is(type, "TemplateProcessing")) {
        wk_reader_allow(reader, part, "type single pair special_tokens");
        read_template(reader, part, frame);
    } else if (wk_span_is_among(type, "RobertaProcessing BertProcessing")) {
        const bool is_bert = wk_span_is(type, "BertProcessing");
        wk_reader_allow(reader, part, "type cls sep trim_offsets add_prefix_space");
        if (!is_bert) read_trimming(reader, part, frame);

        const int32_t start = read_named_id(reader, part, "cls");
        const int32_t end = read_named_id(reader, part, "sep");
        wk_reader_check(reader, wk_frame_set(frame, is_bert ? WK_FRAME_BERT : WK_FRAME_ROBERTA, start, end));
    } else {
        wk_reader_fail(reader, WK_UNSUPPORTED, "the post-processor \"%s\" is not supported", type.data);
    }
}

void wk_read_frame(wk_reader *reader, json_object *part, wk_frame *frame) {
    wk_reader_check(reader, wk_frame_set(frame, WK_FRAME_EACH, -1, -1));
    if (part) read_processor(reader, part, frame);
}
