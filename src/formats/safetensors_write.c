// Writing a safetensors file, whose layout safetensors.c describes.
//
// The format allows no gaps. So the data starts at a multiple of ALIGNMENT, and tensors go in order of the largest
// power of two that divides their size, which aligns each to that power, and so at least to its dtype.
#include <string.h>

#include "formats/json.h"
#include "formats/safetensors.h"
#include "formats/save.h"
#include "hub/paths.h"

enum { ALIGNMENT = 64 };

typedef struct turn {
    int64_t alignment;
    int64_t index;
} turn;

#define FIRST_TURN ((turn){ALIGNMENT, -1})

// Moves on to the next tensor in the file. False at the end.
static bool next_turn(const wk_saving *saving, turn *at) {
    for (; at->alignment > 0; *at = (turn){at->alignment / 2, -1}) {
        while (++at->index < saving->count) {
            const int64_t bytes = wk_packed_bytes(saving->tensors[at->index]) | ALIGNMENT;
            if ((bytes & -bytes) == at->alignment) return true;
        }
    }
    return false;
}

// Gives `value` to `parent`, under `key` unless that is NULL. Returns it, or NULL for lack of memory.
static json_object *add(json_object *parent, const char *key, json_object *value) {
    return (key ? wk_json_set(parent, key, value) : wk_json_append(parent, value)) ? value : NULL;
}

static bool add_sizes(json_object *entry, const char *key, wk_shape sizes) {
    json_object *list = add(entry, key, json_object_new_array());
    for (int i = 0; i < sizes.rank; i++)
        if (!add(list, NULL, json_object_new_int64(sizes.sizes[i]))) return false;
    return list != NULL;
}

static bool describe(const wk_saving *saving, json_object *header) {
    // Older releases of transformers refuse a file without this. The caller's own value replaces it.
    const wk_save_options *options = &saving->options;
    json_object *metadata = add(header, WK_SAFETENSORS_METADATA, json_object_new_object());
    bool added = add(metadata, "format", json_object_new_string("pt"));
    for (int64_t i = 0; added && i < options->metadata_count; i++)
        added = add(metadata, options->metadata_keys[i], json_object_new_string(options->metadata_values[i]));

    int64_t offset = 0;
    for (turn at = FIRST_TURN; added && next_turn(saving, &at);) {
        const wk_tensor *tensor = saving->tensors[at.index];
        json_object *entry = add(header, saving->names[at.index], json_object_new_object());
        added = add(entry, "dtype", json_object_new_string(wk_safetensors_dtypes[wk_dtype_of(tensor)])) &&
                add_sizes(entry, "shape", wk_shape_of(tensor)) &&
                add_sizes(entry, "data_offsets", WK_SHAPE(offset, offset + wk_packed_bytes(tensor)));
        offset += wk_packed_bytes(tensor);
    }
    return added;
}

static wk_status write_header(const wk_draft *draft, json_object *header) {
    const char *text = wk_json_text(header, JSON_C_TO_STRING_PLAIN);
    if (!text) return wk_out_of_memory();

    const size_t length = strlen(text);
    const uint64_t padded = length + (0 - (sizeof padded + length)) % ALIGNMENT;
    if (padded > WK_JSON_MAX_BYTES)
        return wk_fail(WK_INVALID, "wk_save: the names and metadata take %zu bytes; the limit is %d", length,
                       WK_JSON_MAX_BYTES);

    char spaces[ALIGNMENT];
    memset(spaces, ' ', sizeof spaces);
    wk_status status = wk_draft_write(draft, &padded, sizeof padded);
    if (status == WK_OK) status = wk_draft_write(draft, text, length);
    return status == WK_OK ? wk_draft_write(draft, spaces, padded - length) : status;
}

wk_status wk_safetensors_write(wk_saving *saving) {
    for (int64_t i = 0; i < saving->count; i++)
        if (strcmp(saving->names[i], WK_SAFETENSORS_METADATA) == 0)
            return wk_fail(WK_INVALID, "wk_save: safetensors keeps the name '%s' for itself", saving->names[i]);

    json_object *header = json_object_new_object();
    wk_status status = describe(saving, header) ? write_header(&saving->draft, header) : wk_out_of_memory();
    json_object_put(header);

    for (turn at = FIRST_TURN; status == WK_OK && next_turn(saving, &at);)
        status = wk_write_values(saving, saving->tensors[at.index]);
    return status;
}
