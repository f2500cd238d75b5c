// Reading the parts of a tokenizer.json. The first failure sticks and later reads give defaults, so that a part is read
// in straight lines and checked once.
#ifndef WICK_TEXT_READER_H
#define WICK_TEXT_READER_H

#include "formats/json.h"
#include "text/bytes.h"

typedef struct wk_reader {
    const char *path;
    wk_status status;
} wk_reader;

// Fails with a message that opens with the file's path, unless the reader has failed already.
void wk_reader_fail(wk_reader *reader, wk_status status, const char *format, ...) WK_PRINTF(3);

// Takes on the failure, if it is one, that wk_last_error() describes.
void wk_reader_check(wk_reader *reader, wk_status status);

// Refuses by name any member of `part` that is not among `keys`, which spaces separate.
void wk_reader_allow(wk_reader *reader, json_object *part, const char *keys);

// A member of the given type, or NULL.
json_object *wk_reader_optional(wk_reader *reader, const json_object *part, const char *key, json_type type);
json_object *wk_reader_required(wk_reader *reader, const json_object *part, const char *key, json_type type);

// The length of a list, or 0 for NULL or after a failure: loops over a list end at the first failure.
size_t wk_reader_count(const wk_reader *reader, const json_object *list);

// An optional true or false.
bool wk_reader_flag(wk_reader *reader, const json_object *part, const char *key, bool otherwise);

// A required string, which has a NUL after it.
wk_span wk_reader_text(wk_reader *reader, const json_object *part, const char *key);

// The "type" of a part, which `role` names in the error if it has none.
wk_span wk_reader_type(wk_reader *reader, const json_object *part, const char *role);

// A value that must be a token id.
int32_t wk_reader_id(wk_reader *reader, json_object *value);

// The text of a JSON string, or "" for any other value.
wk_span wk_span_of_json(json_object *value);

// Ids index tables, so a damaged one must not ask for gigabytes.
enum { WK_MAX_TOKENS = 1 << 22 };

#endif
