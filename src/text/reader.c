// Reading the parts of a tokenizer.json.
#include "text/reader.h"

#include <stdarg.h>
#include <stdio.h>

void wk_reader_fail(wk_reader *reader, wk_status status, const char *format, ...) {
    if (reader->status != WK_OK) return;

    char cause[512];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(cause, sizeof cause, format, arguments);
    va_end(arguments);
    reader->status = wk_fail(status, "%s: %s", reader->path, cause);
}

void wk_reader_check(wk_reader *reader, wk_status status) {
    if (status != WK_OK) wk_reader_fail(reader, status, "%s", wk_last_error());
}

void wk_reader_allow(wk_reader *reader, json_object *part, const char *keys) {
    if (!json_object_is_type(part, json_type_object)) return;

    json_object_iter member;
    json_object_object_foreachC(part, member) {
        if (!wk_span_is_among(wk_span_of(member.key), keys))
            wk_reader_fail(reader, WK_UNSUPPORTED, "the setting \"%s\" is not supported", member.key);
    }
}

json_object *wk_reader_optional(wk_reader *reader, const json_object *part, const char *key, json_type type) {
    json_object *value = NULL;
    if (reader->status == WK_OK) reader->status = wk_json_optional(reader->path, part, key, type, &value);
    return value;
}

json_object *wk_reader_required(wk_reader *reader, const json_object *part, const char *key, json_type type) {
    json_object *value = NULL;
    if (reader->status == WK_OK) reader->status = wk_json_required(reader->path, part, key, type, &value);
    return value;
}

size_t wk_reader_count(const wk_reader *reader, const json_object *list) {
    return list && reader->status == WK_OK ? json_object_array_length(list) : 0;
}

bool wk_reader_flag(wk_reader *reader, const json_object *part, const char *key, bool otherwise) {
    const json_object *value = wk_reader_optional(reader, part, key, json_type_boolean);
    return value ? json_object_get_boolean(value) : otherwise;
}

wk_span wk_reader_text(wk_reader *reader, const json_object *part, const char *key) {
    return wk_span_of_json(wk_reader_required(reader, part, key, json_type_string));
}

wk_span wk_reader_type(wk_reader *reader, const json_object *part, const char *role) {
    json_object *type = wk_reader_optional(reader, part, "type", json_type_string);
    if (!type) wk_reader_fail(reader, WK_CORRUPT, "a %s has no \"type\"", role);
    return wk_span_of_json(type);
}

int32_t wk_reader_id(wk_reader *reader, json_object *value) {
    const int64_t id = json_object_is_type(value, json_type_int) ? json_object_get_int64(value) : -1;
    if (id >= 0 && id < WK_MAX_TOKENS) return (int32_t)id;

    wk_reader_fail(reader, WK_CORRUPT, "%.60s is not a token id from 0 to %d", wk_json_shown(value), WK_MAX_TOKENS - 1);
    return 0;
}

wk_span wk_span_of_json(json_object *value) {
    if (!json_object_is_type(value, json_type_string)) return wk_span_of("");
    return (wk_span){json_object_get_string(value), (size_t)json_object_get_string_len(value)};
}
