// Lists of steps, and the reading that the three kinds of part share.
#include <stdarg.h>
#include <stdio.h>

#include "text/parts.h"

static void free_step(wk_step *step) {
    wk_finder_free(&step->finder);
    free(step->text.data);
}

void wk_steps_free(wk_steps *steps) {
    for (int i = 0; i < steps->count; i++) free_step(&steps->items[i]);
}

wk_status wk_use_room(size_t *room, size_t written) {
    if (written > *room)
        return wk_fail(WK_UNSUPPORTED, "the tokenizer's steps write more than the limit of %d times the text",
                       WK_MAX_GROWTH);
    *room -= written;
    return WK_OK;
}

void wk_add_step(wk_reader *reader, wk_steps *steps, wk_step step, wk_span text) {
    wk_bytes_append_span(&step.text, text);
    if (step.text.failed) wk_reader_fail(reader, WK_NO_MEMORY, "out of memory");
    if (steps->count == WK_MAX_STEPS)
        wk_reader_fail(reader, WK_UNSUPPORTED, "a Sequence of more than %d steps is not supported", WK_MAX_STEPS);

    if (reader->status == WK_OK)
        steps->items[steps->count++] = step;
    else
        free_step(&step);
}

void wk_add_textless_step(wk_reader *reader, wk_steps *steps, wk_step step) {
    wk_add_step(reader, steps, step, wk_span_of(""));
}

wk_finder wk_make_finder(wk_reader *reader, wk_span source, bool is_plain) {
    wk_finder finder = {0};
    if (reader->status != WK_OK) return finder;

    // The compiler refuses an empty pattern of either kind.
    if (is_plain && source.length)
        wk_bytes_append_span(&finder.plain, source);
    else
        wk_reader_check(reader, wk_pattern_compile(source, &finder.pattern));
    wk_reader_check(reader, wk_bytes_status(&finder.plain));
    return finder;
}

wk_finder wk_read_finder(wk_reader *reader, const json_object *part, wk_span *source) {
    json_object *pattern = wk_reader_required(reader, part, "pattern", json_type_object);
    const bool is_plain = !json_object_object_get(pattern, "Regex");
    wk_reader_allow(reader, pattern, is_plain ? "String" : "Regex");

    const wk_span text = wk_reader_text(reader, pattern, is_plain ? "String" : "Regex");
    if (source) *source = is_plain ? wk_span_of("") : text;
    return wk_make_finder(reader, text, is_plain);
}

wk_span wk_read_character(wk_reader *reader, const json_object *part, const char *key) {
    const wk_span text = wk_reader_text(reader, part, key);
    if (text.length != wk_utf8_width(text.data[0]))
        wk_reader_fail(reader, WK_CORRUPT, "\"%s\" must be one character", key);
    return text;
}

void wk_read_part(wk_reader *reader, json_object *part, wk_steps *steps, const char *role, const char *list_key,
                  const wk_part_type *types) {
    const wk_span name = wk_reader_type(reader, part, role);
    const wk_part_type *type = types;
    while (type->name && !wk_span_is(name, type->name)) type++;
    if (!type->name) {
        wk_reader_fail(reader, WK_UNSUPPORTED, "the %s \"%s\" is not supported", role, name.data);
        return;
    }

    wk_reader_allow(reader, part, type->keys);
    if (type->read) {
        type->read(reader, part, steps);
        return;
    }

    const json_object *list = wk_reader_required(reader, part, list_key, json_type_array);
    for (size_t i = 0; i < wk_reader_count(reader, list); i++)
        wk_read_part(reader, json_object_array_get_idx(list, i), steps, role, list_key, types);
}

void wk_read_replace(wk_reader *reader, json_object *part, wk_steps *steps) {
    const wk_step step = {.kind = WK_STEP_REPLACE, .finder = wk_read_finder(reader, part, NULL)};
    wk_add_step(reader, steps, step, wk_reader_text(reader, part, "content"));
}

// Older files say add_prefix_space, for "always" or "never".
wk_span wk_read_prepend_scheme(wk_reader *reader, const json_object *part) {
    const bool adds_space = wk_reader_flag(reader, part, "add_prefix_space", true);
    json_object *given = wk_reader_optional(reader, part, "prepend_scheme", json_type_string);
    const wk_span scheme = given ? wk_span_of_json(given) : wk_span_of(adds_space ? "always" : "never");

    if (!wk_span_is_among(scheme, "always first never"))
        wk_reader_fail(reader, WK_UNSUPPORTED, "the prepend_scheme \"%s\" is not supported", scheme.data);
    if (!adds_space && !wk_span_is(scheme, "never"))
        wk_reader_fail(reader, WK_CORRUPT, "add_prefix_space is false, but prepend_scheme is \"%s\"", scheme.data);
    return scheme;
}

void wk_read_steps(wk_reader *reader, void (*read)(wk_reader *, json_object *, wk_steps *), wk_steps *steps,
                   const char *format, ...) {
    char json[1024];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(json, sizeof json, format, arguments);
    va_end(arguments);

    json_object *part = wk_json_literal(json);
    if (part)
        read(reader, part, steps);
    else
        wk_reader_fail(reader, WK_NO_MEMORY, "out of memory");
    json_object_put(part);
}
