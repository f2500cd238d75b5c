// What the readers of normalizers, pre-tokenizers and decoders share.
#ifndef WICK_TEXT_PARTS_H
#define WICK_TEXT_PARTS_H

#include "text/steps.h"

#define WK_BYTE_LEVEL_KEYS "type add_prefix_space trim_offsets use_regex"
#define WK_METASPACE_KEYS "type replacement prepend_scheme split add_prefix_space str_rep"

typedef struct wk_part_type {
    const char *name;
    const char *keys;
    void (*read)(wk_reader *reader, json_object *part, wk_steps *steps); // NULL for a Sequence
} wk_part_type;

// Reads a part by its type. `types` ends with a row of zeros, and a Sequence keeps its parts under `list_key`.
void wk_read_part(wk_reader *reader, json_object *part, wk_steps *steps, const char *role, const char *list_key,
                  const wk_part_type *types);

// Takes over the step's finder, and copies its text.
void wk_add_step(wk_reader *reader, wk_steps *steps, wk_step step, wk_span text);
void wk_add_textless_step(wk_reader *reader, wk_steps *steps, wk_step step);

// For a regular expression, or for plain text.
wk_finder wk_make_finder(wk_reader *reader, wk_span source, bool is_plain);

// For the part's "pattern". `source`, which may be NULL, gets a regular expression's text, or else none.
wk_finder wk_read_finder(wk_reader *reader, const json_object *part, wk_span *source);

wk_span wk_read_character(wk_reader *reader, const json_object *part, const char *key);
wk_span wk_read_prepend_scheme(wk_reader *reader, const json_object *part);
void wk_read_replace(wk_reader *reader, json_object *part, wk_steps *steps);

#endif
