// Parses --id2label.
#include "labels.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

// NULL for text that is not JSON in UTF-8.
static json_object *parse_json(const char *text) {
    json_tokener *parser = json_tokener_new();
    if (!parser) return NULL;

    // The strict parser of json-c 0.18 refuses all but ASCII.
    const int strictness = json_c_version_num() == 18 << 8 ? 0 : JSON_TOKENER_STRICT;
    json_tokener_set_flags(parser, strictness | JSON_TOKENER_VALIDATE_UTF8);
    json_object *value = json_tokener_parse_ex(parser, text, -1);
    json_tokener_free(parser);
    return value;
}

// The list goes through JSON's text, so that its names are checked as the other forms' are.
static json_object *split_at_commas(const char *text) {
    json_object *list = json_object_new_array();
    for (const char *name = text; list && name;) {
        name += strspn(name, " ");
        const char *comma = strchr(name, ',');
        size_t length = strcspn(name, ",");
        while (length && name[length - 1] == ' ') length--;

        json_object_array_add(list, json_object_new_string_len(name, (int)length));
        name = comma ? comma + 1 : NULL;
    }

    const char *json = list ? json_object_to_json_string(list) : NULL;
    json_object *checked = json ? parse_json(json) : NULL;
    json_object_put(list);
    return checked;
}

static const char *name_at(const json_object *names, size_t index) {
    char key[24];
    snprintf(key, sizeof key, "%zu", index);
    json_object *name = json_object_is_type(names, json_type_array) ? json_object_array_get_idx(names, index)
                                                                    : json_object_object_get(names, key);
    return json_object_is_type(name, json_type_string) ? json_object_get_string(name) : "";
}

wk_status parse_label_names(const char *text, label_names *out) {
    *out = (label_names){0};
    if (!text) return WK_OK;

    const char opening = text[strspn(text, " \t\r\n")];
    out->owner = opening == '{' || opening == '[' ? parse_json(text) : split_at_commas(text);
    const size_t count = !out->owner      ? 0
                         : opening == '{' ? (size_t)json_object_object_length(out->owner)
                                          : json_object_array_length(out->owner);
    if (!count)
        return wk_fail(WK_INVALID,
                       "--id2label takes names in UTF-8, as '{\"0\": \"safe\", \"1\": \"unsafe\"}' or as safe,unsafe");

    out->names = (text_list){(const char **)calloc(count, sizeof *out->names.items), count};
    if (!out->names.items) return wk_fail(WK_NO_MEMORY, "out of memory");
    for (size_t index = 0; index < count; index++) {
        out->names.items[index] = name_at(out->owner, index);
        if (!*out->names.items[index]) return wk_fail(WK_INVALID, "--id2label has no name for label %zu", index);
    }
    return WK_OK;
}

void free_label_names(label_names *labels) {
    free((void *)labels->names.items);
    json_object_put(labels->owner);
}
