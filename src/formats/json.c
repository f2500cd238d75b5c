// Parsing JSON with json-c: limits, errors that give the place, and keys that hold a NUL.
#include "formats/json.h"

#include <errno.h>
#include <locale.h>
#include <stdlib.h>
#include <string.h>
#ifdef __APPLE__
#include <xlocale.h>
#endif

#include "formats/read_file.h"
#include "formats/utf8.h"

#define NUL_ESCAPE "\\u0000"
#define NUL_IN_KEY "\xC0\x80"

static wk_status syntax_error(const char *name, const char *text, size_t offset, const char *cause) {
    size_t line = 1;
    size_t column = 1;
    for (size_t i = 0; i < offset; i++) {
        line += text[i] == '\n';
        column = text[i] == '\n' ? 1 : column + !wk_utf8_is_continuation(text[i]);
    }
    return wk_fail(WK_CORRUPT, "%s is not valid JSON: %s at line %zu, column %zu", name, cause, line, column);
}

// Rewrites the NUL escapes between `start` and the closing quote at `end`. Spaces fill the gap after the key, so that
// later offsets stay true.
static void protect_key(char *start, char *end) {
    char *out = start;
    for (const char *in = start; in <= end;) {
        const bool is_nul = strncmp(in, NUL_ESCAPE, strlen(NUL_ESCAPE)) == 0;
        const size_t width = *in == '\\' ? 2 : 1;
        memmove(out, is_nul ? NUL_IN_KEY : in, width);
        out += width;
        in += is_nul ? strlen(NUL_ESCAPE) : width;
    }
    memset(out, ' ', (size_t)(end + 1 - out));
}

// From a string's first quote to its last, or to the end of the text.
static const char *string_end(const char *quote) {
    const char *end = quote + 1;
    while (*end && *end != '"') end += *end == '\\' && end[1] ? 2 : 1;
    return end;
}

// Before 0.17, json-c's parser may crash or drop a member when an allocation fails, so there has to be room for all
// that it could need. The memory is not touched.
static bool parser_has_room(size_t length, size_t objects, size_t members, size_t values) {
    if (json_c_version_num() >= 17 << 8) return true;

    void *volatile room = malloc(3 * length + 800 * objects + 200 * members + 130 * values + (256 << 10));
    const bool has_room = room != NULL;
    free(room);
    return has_room;
}

// The parser would take seconds and gigabytes to reach a limit. Each value but a container's first follows a comma.
static wk_status check_limits(const char *name, const char *text) {
    int depth = 0;
    int objects = 0;
    int members = 0;
    int values = 0;
    const char *at = text;
    for (; *at; at++) {
        // json-c takes these around a key, where they would hide its double quotes.
        if (*at == '\'') return syntax_error(name, text, (size_t)(at - text), "a single quote");
        if (*at == '"') at = string_end(at);
        if (!*at) break;

        const bool opens = *at == '{' || *at == '[';
        depth += opens - (*at == '}' || *at == ']');
        objects += *at == '{';
        members += *at == ':';
        values += opens || *at == ',';
        if (depth > WK_JSON_MAX_DEPTH)
            return wk_fail(WK_UNSUPPORTED, "%s is nested more than %d deep", name, WK_JSON_MAX_DEPTH);
        if (objects > WK_JSON_MAX_OBJECTS)
            return wk_fail(WK_UNSUPPORTED, "%s has more than the limit of %d JSON objects", name, WK_JSON_MAX_OBJECTS);
        if (values > WK_JSON_MAX_VALUES)
            return wk_fail(WK_UNSUPPORTED, "%s has more than the limit of %d JSON values", name, WK_JSON_MAX_VALUES);
    }

    if (parser_has_room((size_t)(at - text), (size_t)objects, (size_t)members, (size_t)values)) return WK_OK;
    return wk_fail(WK_NO_MEMORY, "out of memory parsing %s", name);
}

// json-c would silently cut a key at its NUL, and so merge two entries of a vocabulary.
static void protect_keys(char *text) {
    if (!strstr(text, NUL_ESCAPE)) return;

    for (char *quote = strchr(text, '"'); quote;) {
        char *end = quote + (string_end(quote) - quote);
        if (!*end) return;

        if (end[1 + strspn(end + 1, " \t\r\n")] == ':') protect_key(quote + 1, end);
        quote = strchr(end + 1, '"');
    }
}

// Where char is signed, the strict parser of json-c 0.18 takes each byte past ASCII for a control character.
static bool can_be_strict(const char *text) {
    if (json_c_version_num() != 18 << 8) return true;

    while (*text && !(*text & 0x80)) text++;
    return !*text;
}

// json-c copies the thread's locale to parse in. glibc copies any but its own "C" under a lock, which a forked child
// would never get back from another thread.
static json_object *run_parser(json_tokener *parser, const char *text, size_t length) {
    locale_t plain = newlocale(LC_ALL_MASK, "C", (locale_t)0);
    if (!plain) return NULL;

    locale_t before = uselocale(plain);
    json_object *value = json_tokener_parse_ex(parser, text, (int)length + 1);
    uselocale(before);
    freelocale(plain);
    return value;
}

json_object *wk_json_literal(const char *text) {
    json_tokener *parser = json_tokener_new();
    if (!parser) return NULL;

    json_object *value = run_parser(parser, text, strlen(text));
    json_tokener_free(parser);
    return value;
}

// Parses text that has a NUL after it and may be overwritten.
static wk_status parse_in_place(const char *name, char *text, size_t length, json_object **root) {
    const size_t mark = wk_utf8_mark_length(text, length);
    text += mark;
    length -= mark;

    const wk_status status = check_limits(name, text);
    if (status != WK_OK) return status;

    const size_t valid = wk_utf8_valid_length(text, length);
    if (valid < length) return syntax_error(name, text, valid, "a byte that is not UTF-8");
    if (strlen(text) < length) return syntax_error(name, text, strlen(text), "a NUL byte");
    protect_keys(text);

    json_tokener *parser = json_tokener_new_ex(WK_JSON_MAX_DEPTH + 1);
    if (!parser) return wk_fail(WK_NO_MEMORY, "out of memory parsing %s", name);
    const bool is_strict = can_be_strict(text);
    json_tokener_set_flags(parser, is_strict ? JSON_TOKENER_STRICT : 0);
    json_object *value = run_parser(parser, text, length);
    const enum json_tokener_error error = json_tokener_get_error(parser);
    const size_t end = json_tokener_get_parse_end(parser);
    json_tokener_free(parser);

    // By its words, since the installed json-c may have a code that the headers lacked.
    if (strcmp(json_tokener_error_desc(error), "out of memory") == 0)
        return wk_fail(WK_NO_MEMORY, "out of memory parsing %s", name);
    if (error != json_tokener_success && end >= length) return syntax_error(name, text, length, "it ends early");
    if (error != json_tokener_success) return syntax_error(name, text, end, json_tokener_error_desc(error));

    // Before 0.17, json-c has no error code for a failed allocation: it stops short and reports success.
    if (end < length || !json_object_is_type(value, json_type_object)) {
        json_object_put(value);
        if (end < length && !is_strict) return syntax_error(name, text, end, "unexpected character");
        return end < length ? wk_fail(WK_NO_MEMORY, "out of memory parsing %s", name)
                            : wk_fail(WK_CORRUPT, "%s does not hold a JSON object", name);
    }

    *root = value;
    return WK_OK;
}

wk_status wk_json_parse(const char *name, const char *text, size_t length, json_object **root) {
    *root = NULL;
    if (length > WK_JSON_MAX_BYTES)
        return wk_fail(WK_UNSUPPORTED, "%s has %zu bytes; the limit is %d", name, length, WK_JSON_MAX_BYTES);

    char *copy = malloc(length + 1);
    if (!copy) return wk_fail(WK_NO_MEMORY, "out of memory parsing %s", name);
    if (length) memcpy(copy, text, length);
    copy[length] = '\0';

    const wk_status status = parse_in_place(name, copy, length, root);
    free(copy);
    return status;
}

wk_status wk_json_read(const char *path, json_object **root) {
    *root = NULL;

    char *text;
    size_t length;
    wk_status status = wk_read_file(path, WK_JSON_MAX_BYTES, &text, &length);
    if (status == WK_OK) status = parse_in_place(path, text, length, root);
    free(text);
    return status;
}

bool wk_json_set(json_object *object, const char *key, json_object *value) {
    if (object && value && json_object_object_add(object, key, value) == 0) return true;
    json_object_put(value);
    return false;
}

bool wk_json_append(json_object *list, json_object *value) {
    if (list && value && json_object_array_add(list, value) == 0) return true;
    json_object_put(value);
    return false;
}

// Where its buffer cannot grow, json-c leaves a piece out and goes on, so only errno tells. A malloc that succeeds may
// set that too, but then the second try finds its buffer large enough.
const char *wk_json_text(json_object *value, int style) {
    for (int tries = 0; tries < 2; tries++) {
        errno = 0;
        const char *text = json_object_to_json_string_ext(value, style | JSON_C_TO_STRING_NOSLASHESCAPE);
        if (text && errno != ENOMEM) return text;
    }
    return NULL;
}

const char *wk_json_shown(json_object *value) {
    const char *text = wk_json_text(value, JSON_C_TO_STRING_PLAIN);
    return text ? text : "?";
}

static const char *type_in_words(json_type type) {
    static const char *const words[] = {
        [json_type_null] = "null",      [json_type_boolean] = "true or false", [json_type_double] = "a number",
        [json_type_int] = "an integer", [json_type_object] = "an object",      [json_type_array] = "a list",
        [json_type_string] = "a string"};
    return words[type];
}

wk_status wk_json_optional(const char *name, const json_object *object, const char *key, json_type type,
                           json_object **value) {
    *value = json_object_object_get(object, key);

    const json_type found = json_object_get_type(*value);
    if (!*value || found == type || (found == json_type_int && type == json_type_double)) return WK_OK;

    const char *shown = wk_json_shown(*value);
    *value = NULL;
    return wk_fail(WK_CORRUPT, "%s: \"%s\" must be %s, not %.60s", name, key, type_in_words(type), shown);
}

wk_status wk_json_required(const char *name, const json_object *object, const char *key, json_type type,
                           json_object **value) {
    const wk_status status = wk_json_optional(name, object, key, type, value);
    if (status != WK_OK || *value) return status;
    return wk_fail(WK_CORRUPT, "%s: \"%s\" is missing", name, key);
}

size_t wk_json_key_bytes(const char *key, char *out) {
    size_t length = 0;
    while (*key) {
        const bool is_nul = *key == NUL_IN_KEY[0];
        out[length++] = (char)(is_nul ? '\0' : *key);
        key += is_nul ? strlen(NUL_IN_KEY) : 1;
    }
    return length;
}
