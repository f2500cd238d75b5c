// Typed reading of a model's JSON settings. The first failure is kept, and from then on every read gives its fallback,
// so that an architecture can read all of its settings and look at the status once.
#ifndef WICK_MODELS_CONFIG_H
#define WICK_MODELS_CONFIG_H

#include <wick/base.h>

typedef struct wk_config {
    struct json_object *object; // NULL reads as an empty object
    const char *path;
    wk_status *status; // shared with the config's sections
} wk_config;

// Sizes up to this are exact in f32, which positions and token ids pass through, and their products fit in 64 bits.
enum { WK_MAX_CONFIG_SIZE = 1 << 24 };

// `path` and `status` must outlive the config.
wk_config wk_config_open(const char *path, wk_status *status);

// For a file that holds a list, which reads as the value of `key`.
wk_config wk_config_open_list(const char *path, const char *key, wk_status *status);
void wk_config_close(wk_config config);

// Fails with the file's path before the message, unless the config has already failed.
void wk_config_fail(wk_config config, wk_status status, const char *format, ...) WK_PRINTF(3);

// Fails because Wick does not implement the value that `key` has.
void wk_config_refuse(wk_config config, const char *key);

// Refuses every key that has a value and is not in `keys`, which ends with NULL.
void wk_config_allow_only(wk_config config, const char *const *keys);

// Whether the key has a value: it is there, and is neither null nor an empty object.
bool wk_config_has(wk_config config, const char *key);
bool wk_config_is_null(wk_config config, const char *key);
bool wk_config_is_section(wk_config config, const char *key);

// Each of these gives `fallback` for a key with no value. A size is from 1 to WK_MAX_CONFIG_SIZE. A number is finite
// and not negative, and with NAN as its fallback it is required.
int64_t wk_config_integer(wk_config config, const char *key, int64_t fallback, int64_t least, int64_t most);
int64_t wk_config_size(wk_config config, const char *key, int64_t fallback);
double wk_config_number(wk_config config, const char *key, double fallback);
bool wk_config_flag(wk_config config, const char *key, bool fallback);
const char *wk_config_text(wk_config config, const char *key, const char *fallback);

// A nested object, which is not closed by itself.
wk_config wk_config_section(wk_config config, const char *key);

// How many keys the object has.
size_t wk_config_members(wk_config config);

// Lists, where a lone value counts as a list of one.
size_t wk_config_count(wk_config config, const char *key);
const char *wk_config_text_at(wk_config config, const char *key, size_t index);
wk_config wk_config_section_at(wk_config config, const char *key, size_t index);
int32_t wk_config_token_at(wk_config config, const char *key, size_t index);

#endif
