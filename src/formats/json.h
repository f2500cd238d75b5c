// Parsing JSON into json-c's objects, which callers read with json-c and release with json_object_put().
//
// The text is UTF-8, with or without a byte-order mark, and holds one object. NaN, Infinity and -Infinity are numbers,
// as Python writes them. Of two members with one key the last counts, and an integer past 64 bits saturates.
#ifndef WICK_FORMATS_JSON_H
#define WICK_FORMATS_JSON_H

#include <json-c/json.h>

#include <wick/base.h>

// json-c takes some 800 bytes for an object, and 100 for any other value.
enum {
    WK_JSON_MAX_BYTES = 100 * 1000 * 1000,
    WK_JSON_MAX_DEPTH = 64,
    WK_JSON_MAX_VALUES = 1 << 23,
    WK_JSON_MAX_OBJECTS = 1 << 18,
};

// Parses `length` bytes, which need no NUL after them. Errors give `name`, the line and the column.
wk_status wk_json_parse(const char *name, const char *text, size_t length, json_object **root);

// Parses a file. A missing one is WK_NOT_FOUND.
wk_status wk_json_read(const char *path, json_object **root);

// Parses JSON of Wick's own. NULL, with no error set, for lack of memory.
json_object *wk_json_literal(const char *text);

// Finds a member, and fails, with `name` in the message, if it has another type. An integer passes for a double.
// `*value` is NULL if the member is missing or null, or if `object` is NULL.
wk_status wk_json_optional(const char *name, const json_object *object, const char *key, json_type type,
                           json_object **value);

// As wk_json_optional(), but a missing or null member is an error.
wk_status wk_json_required(const char *name, const json_object *object, const char *key, json_type type,
                           json_object **value);

// Both take over `value`, and give it to a container. They return false, with no error set, for lack of memory, which
// may have left the value or the container NULL.
bool wk_json_set(json_object *object, const char *key, json_object *value);
bool wk_json_append(json_object *list, json_object *value);

// The value as JSON, in a style of json-c's and with slashes as they are. The text lasts until the value is next
// spelled or is freed. NULL, with no error set, for lack of memory.
const char *wk_json_text(json_object *value, int style);

// The same for a message, so never NULL.
const char *wk_json_shown(json_object *value);

// json-c's keys are C strings, so a \u0000 in a key is held as the bytes C0 80, which valid UTF-8 never has. This
// writes a key's true bytes to `out`, which has room for strlen(key), and returns their count. It adds no NUL.
size_t wk_json_key_bytes(const char *key, char *out);

#endif
