// Typed reading of a model's JSON settings.
#include "models/config.h"

#include <inttypes.h>
#include <math.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "formats/json.h"
#include "formats/read_file.h"
#include "formats/utf8.h"
#include "hub/paths.h"

wk_config wk_config_open(const char *path, wk_status *status) {
    wk_config config = {.path = path, .status = status};
    *status = wk_json_read(path, &config.object);
    if (*status != WK_OK) config.object = NULL;
    return config;
}

wk_config wk_config_open_list(const char *path, const char *key, wk_status *status) {
    wk_config config = {.path = path, .status = status};
    char *list;
    size_t length;
    *status = wk_read_file(path, WK_JSON_MAX_BYTES, &list, &length);
    if (*status != WK_OK) return config;

    char *object = wk_format_text("{\"%s\":%s}", key, list + wk_utf8_mark_length(list, length));
    *status = object ? wk_json_parse(path, object, strlen(object), &config.object) : WK_NO_MEMORY;
    free(object);
    free(list);
    return config;
}

void wk_config_close(wk_config config) {
    json_object_put(config.object);
}

void wk_config_fail(wk_config config, wk_status status, const char *format, ...) {
    if (*config.status != WK_OK) return;

    char message[512];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(message, sizeof message, format, arguments);
    va_end(arguments);
    *config.status = wk_fail(status, "%s: %s", config.path, message);
}

// NULL for a key with no value, and for every key once the config has failed.
static json_object *member(wk_config config, const char *key) {
    json_object *value = NULL;
    if (*config.status != WK_OK || !json_object_object_get_ex(config.object, key, &value)) return NULL;
    return json_object_is_type(value, json_type_object) && !json_object_object_length(value) ? NULL : value;
}

static void fail_as_not(wk_config config, const char *key, json_object *value, const char *expected) {
    wk_config_fail(config, WK_CORRUPT, "\"%s\" must be %s, not %.80s", key, expected, wk_json_shown(value));
}

void wk_config_refuse(wk_config config, const char *key) {
    wk_config_fail(config, WK_UNSUPPORTED, "Wick does not implement the setting \"%.80s\": %.160s", key,
                   wk_json_shown(member(config, key)));
}

void wk_config_allow_only(wk_config config, const char *const *keys) {
    if (!config.object) return;

    json_object_iter entry;
    json_object_object_foreachC(config.object, entry) {
        const char *const *allowed = keys;
        while (*allowed && strcmp(*allowed, entry.key) != 0) allowed++;
        if (!*allowed && wk_config_has(config, entry.key)) wk_config_refuse(config, entry.key);
    }
}

bool wk_config_has(wk_config config, const char *key) {
    return member(config, key) != NULL;
}

bool wk_config_is_null(wk_config config, const char *key) {
    json_object *value = NULL;
    return json_object_object_get_ex(config.object, key, &value) && !value;
}

bool wk_config_is_section(wk_config config, const char *key) {
    return json_object_is_type(member(config, key), json_type_object);
}

static bool is_number(const json_object *value) {
    return json_object_is_type(value, json_type_int) || json_object_is_type(value, json_type_double);
}

// 4096.0 passes, since some tools write every number so.
static int64_t as_integer(wk_config config, const char *key, json_object *value, int64_t fallback, int64_t least,
                          int64_t most) {
    if (!value) return fallback;

    const double number = is_number(value) ? json_object_get_double(value) : NAN;
    if (number >= (double)least && number <= (double)most && number == floor(number)) return (int64_t)number;

    char expected[80];
    snprintf(expected, sizeof expected, "a whole number from %" PRId64 " to %" PRId64, least, most);
    fail_as_not(config, key, value, expected);
    return fallback;
}

int64_t wk_config_integer(wk_config config, const char *key, int64_t fallback, int64_t least, int64_t most) {
    return as_integer(config, key, member(config, key), fallback, least, most);
}

int64_t wk_config_size(wk_config config, const char *key, int64_t fallback) {
    return wk_config_integer(config, key, fallback, 1, WK_MAX_CONFIG_SIZE);
}

double wk_config_number(wk_config config, const char *key, double fallback) {
    json_object *value = member(config, key);
    if (!value) {
        if (isnan(fallback)) wk_config_fail(config, WK_CORRUPT, "\"%s\" is missing", key);
        return fallback;
    }

    const double number = is_number(value) ? json_object_get_double(value) : NAN;
    if (isfinite(number) && number >= 0) return number;
    fail_as_not(config, key, value, "a finite number that is not negative");
    return fallback;
}

static bool has_type(wk_config config, const char *key, json_object *value, json_type type, const char *expected) {
    if (value && !json_object_is_type(value, type)) fail_as_not(config, key, value, expected);
    return json_object_is_type(value, type);
}

bool wk_config_flag(wk_config config, const char *key, bool fallback) {
    json_object *value = member(config, key);
    return has_type(config, key, value, json_type_boolean, "true or false") ? json_object_get_boolean(value) : fallback;
}

const char *wk_config_text(wk_config config, const char *key, const char *fallback) {
    json_object *value = member(config, key);
    return has_type(config, key, value, json_type_string, "a string") ? json_object_get_string(value) : fallback;
}

wk_config wk_config_section(wk_config config, const char *key) {
    json_object *value = member(config, key);
    config.object = has_type(config, key, value, json_type_object, "an object") ? value : NULL;
    return config;
}

size_t wk_config_members(wk_config config) {
    return config.object && *config.status == WK_OK ? (size_t)json_object_object_length(config.object) : 0;
}

size_t wk_config_count(wk_config config, const char *key) {
    json_object *value = member(config, key);
    return json_object_is_type(value, json_type_array) ? json_object_array_length(value) : value != NULL;
}

static json_object *item(wk_config config, const char *key, size_t index) {
    json_object *value = member(config, key);
    return json_object_is_type(value, json_type_array) ? json_object_array_get_idx(value, index) : value;
}

const char *wk_config_text_at(wk_config config, const char *key, size_t index) {
    json_object *value = item(config, key, index);
    return has_type(config, key, value, json_type_string, "a list of strings") ? json_object_get_string(value) : "";
}

wk_config wk_config_section_at(wk_config config, const char *key, size_t index) {
    json_object *value = item(config, key, index);
    config.object = has_type(config, key, value, json_type_object, "a list of objects") ? value : NULL;
    return config;
}

// Some configs write -1 for no token.
int32_t wk_config_token_at(wk_config config, const char *key, size_t index) {
    return (int32_t)as_integer(config, key, item(config, key, index), -1, -1, INT32_MAX);
}
