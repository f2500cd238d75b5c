// A GGUF file's tensors, and the parts of a split model.
#include <inttypes.h>
#include <stdio.h>

#include "core/array.h"
#include "formats/gguf.h"
#include "formats/json.h"
#include "hub/paths.h"

enum { MAX_PARTS = 99999 };

// By the format's number. A type that Wick lacks is still measured, so that its file can be checked and listed.
static const struct {
    const char *name;
    wk_dtype dtype;
    int block_values;
    int block_bytes;
} tensor_types[] = {
    [0] = {"F32", WK_F32, 1, 4},
    [1] = {"F16", WK_F16, 1, 2},
    [2] = {"Q4_0", WK_Q4_0, 32, 18},
    [3] = {"Q4_1", WK_Q4_1, 32, 20},
    [6] = {"Q5_0", WK_Q5_0, 32, 22},
    [7] = {"Q5_1", WK_Q5_1, 32, 24},
    [8] = {"Q8_0", WK_Q8_0, 32, 34},
    [9] = {"Q8_1", WK_NO_DTYPE, 32, 36},
    [10] = {"Q2_K", WK_Q2_K, 256, 84},
    [11] = {"Q3_K", WK_Q3_K, 256, 110},
    [12] = {"Q4_K", WK_Q4_K, 256, 144},
    [13] = {"Q5_K", WK_Q5_K, 256, 176},
    [14] = {"Q6_K", WK_Q6_K, 256, 210},
    [15] = {"Q8_K", WK_NO_DTYPE, 256, 292},
    [16] = {"IQ2_XXS", WK_NO_DTYPE, 256, 66},
    [17] = {"IQ2_XS", WK_NO_DTYPE, 256, 74},
    [18] = {"IQ3_XXS", WK_NO_DTYPE, 256, 98},
    [19] = {"IQ1_S", WK_NO_DTYPE, 256, 50},
    [20] = {"IQ4_NL", WK_NO_DTYPE, 32, 18},
    [21] = {"IQ3_S", WK_NO_DTYPE, 256, 110},
    [22] = {"IQ2_S", WK_NO_DTYPE, 256, 82},
    [23] = {"IQ4_XS", WK_NO_DTYPE, 256, 136},
    [24] = {"I8", WK_I8, 1, 1},
    [25] = {"I16", WK_I16, 1, 2},
    [26] = {"I32", WK_I32, 1, 4},
    [27] = {"I64", WK_I64, 1, 8},
    [28] = {"F64", WK_F64, 1, 8},
    [29] = {"IQ1_M", WK_NO_DTYPE, 256, 56},
    [30] = {"BF16", WK_BF16, 1, 2},
    [31] = {"Q4_0_4_4", WK_NO_DTYPE, 32, 18},
    [32] = {"Q4_0_4_8", WK_NO_DTYPE, 32, 18},
    [33] = {"Q4_0_8_8", WK_NO_DTYPE, 32, 18},
    [34] = {"TQ1_0", WK_NO_DTYPE, 256, 54},
    [35] = {"TQ2_0", WK_NO_DTYPE, 256, 66},
    [39] = {"MXFP4", WK_NO_DTYPE, 32, 17},
    [40] = {"NVFP4", WK_NO_DTYPE, 64, 36},
    [41] = {"Q1_0", WK_NO_DTYPE, 128, 18},
    [42] = {"Q2_0", WK_NO_DTYPE, 64, 18},
    [43] = {"F8_E4M3", WK_NO_DTYPE, 1, 1},
};

enum { TYPE_COUNT = sizeof tensor_types / sizeof *tensor_types };

uint32_t wk_gguf_tensor_type(wk_dtype dtype) {
    uint32_t type = 0;
    while (type + 1 < TYPE_COUNT && tensor_types[type].dtype != dtype) type++;
    return type;
}

typedef struct description {
    wk_span name;
    wk_stored_tensor tensor; // with its offset from the start of the data
} description;

// The file lists the sizes from the innermost axis out. Returns how many values there are.
static int64_t take_shape(wk_gguf_cursor *cursor, const char *name, wk_shape *shape) {
    const int64_t most_values = INT64_MAX / 16;

    const uint64_t rank = wk_gguf_take_integer(cursor, 4);
    if (rank > WK_MAX_RANK)
        wk_gguf_fail(cursor, WK_CORRUPT, "tensor '%.80s' has %" PRIu64 " axes; the limit is %d", name, rank,
                     WK_MAX_RANK);
    shape->rank = cursor->status == WK_OK ? (int)rank : 0;

    // Empty axes stay out of the product, so that the strides of an empty tensor fit too.
    int64_t values = 1;
    bool is_empty = false;
    for (int axis = shape->rank - 1; axis >= 0; axis--) {
        const uint64_t size = wk_gguf_take_integer(cursor, 8);
        if (size > (uint64_t)(most_values / values)) {
            wk_gguf_fail(cursor, WK_CORRUPT, "tensor '%.80s' has more values than a file can hold", name);
            return 0;
        }
        shape->sizes[axis] = (int64_t)size;
        is_empty |= size == 0;
        if (size) values *= (int64_t)size;
    }
    return is_empty ? 0 : values;
}

// A type from after this table cannot be measured, and counts as empty.
static void take_type(wk_gguf_cursor *cursor, const char *name, int64_t values, wk_stored_tensor *tensor) {
    const uint32_t type = (uint32_t)wk_gguf_take_integer(cursor, 4);
    snprintf(tensor->dtype_name, sizeof tensor->dtype_name, "GGML type %" PRIu32, type);
    if (cursor->status != WK_OK || type >= TYPE_COUNT || !tensor_types[type].name) return;

    tensor->dtype = tensor_types[type].dtype;
    snprintf(tensor->dtype_name, sizeof tensor->dtype_name, "%s",
             tensor->dtype ? wk_dtype_name(tensor->dtype) : tensor_types[type].name);

    const int block = tensor_types[type].block_values;
    const int64_t row = tensor->shape.rank ? tensor->shape.sizes[tensor->shape.rank - 1] : 1;
    if (row % block)
        wk_gguf_fail(cursor, WK_CORRUPT, "tensor '%.80s' has rows of %" PRId64 ", but a block of %s holds %d", name,
                     row, tensor_types[type].name, block);
    tensor->bytes = values / block * tensor_types[type].block_bytes;
}

static description take_description(wk_gguf_cursor *cursor, int64_t alignment) {
    char name[WK_GGUF_NAME_BYTES];
    description result = {.name = wk_gguf_take_name(cursor, "tensor's name", name)};
    take_type(cursor, name, take_shape(cursor, name, &result.tensor.shape), &result.tensor);

    const uint64_t offset = wk_gguf_take_integer(cursor, 8);
    if (offset % (uint64_t)alignment || offset > INT64_MAX / 4)
        wk_gguf_fail(cursor, WK_CORRUPT, "tensor '%.80s' is at offset %" PRIu64 ", which is %s", name, offset,
                     offset % (uint64_t)alignment ? "not a multiple of the file's alignment" : "past any file's end");
    result.tensor.offset = (int64_t)offset;
    return result;
}

static int64_t read_count(wk_gguf_cursor *cursor, const char *key, int64_t fallback, int64_t least, int64_t most) {
    json_object *value = json_object_object_get(cursor->header->settings, key);
    if (!value) return fallback;

    const int64_t count = json_object_is_type(value, json_type_int) ? json_object_get_int64(value) : -1;
    if (count >= least && count <= most) return count;

    wk_gguf_fail(cursor, WK_CORRUPT, "\"%s\" must be a whole number from %" PRId64 " to %" PRId64 ", not %.60s", key,
                 least, most, wk_json_shown(value));
    return fallback;
}

static int compare_places(const void *left, const void *right) {
    const wk_stored_tensor *a = &((const description *)left)->tensor;
    const wk_stored_tensor *b = &((const description *)right)->tensor;
    if (a->offset != b->offset) return a->offset > b->offset ? 1 : -1;
    return (a->bytes > b->bytes) - (a->bytes < b->bytes);
}

static void check_places(wk_gguf_cursor *cursor, description *all, size_t count, int64_t data_start) {
    if (cursor->status != WK_OK || !count) return;
    qsort(all, count, sizeof *all, compare_places);

    for (size_t i = 1; i < count; i++)
        if (all[i - 1].tensor.offset + all[i - 1].tensor.bytes > all[i].tensor.offset)
            wk_gguf_fail(cursor, WK_CORRUPT, "the tensors '%.*s' and '%.*s' overlap", (int)all[i - 1].name.length,
                         all[i - 1].name.data, (int)all[i].name.length, all[i].name.data);

    const int64_t end = data_start + all[count - 1].tensor.offset + all[count - 1].tensor.bytes;
    if (end > cursor->header->file_bytes)
        wk_gguf_fail(cursor, WK_CORRUPT, "the file is cut off: it has %" PRId64 " bytes, and its tensors need %" PRId64,
                     cursor->header->file_bytes, end);
}

static wk_status add_tensors(wk_weights *weights, const wk_weights_file *file, const wk_gguf *header) {
    wk_gguf_cursor cursor = {.header = header, .at = header->tensors_at};
    const int64_t alignment = read_count(&cursor, "general.alignment", WK_GGUF_ALIGNMENT, 1, UINT32_MAX);

    description *all = NULL;
    size_t count = 0;
    for (size_t capacity = 0; count < header->tensor_count && cursor.status == WK_OK;) {
        if (wk_make_room(&all, &capacity, count, sizeof *all))
            all[count++] = take_description(&cursor, alignment);
        else
            wk_gguf_fail(&cursor, WK_NO_MEMORY, "out of memory");
    }

    const int64_t data_start = ((int64_t)cursor.at + alignment - 1) / alignment * alignment;
    check_places(&cursor, all, count, data_start);

    for (size_t i = 0; i < count && cursor.status == WK_OK; i++) {
        char name[WK_GGUF_NAME_BYTES];
        snprintf(name, sizeof name, "%.*s", (int)all[i].name.length, all[i].name.data);
        all[i].tensor.file = file;
        all[i].tensor.offset += data_start;
        cursor.status = wk_weights_add_tensor(weights, name, &all[i].tensor);
    }
    free(all);
    return cursor.status;
}

// Split models

typedef struct split {
    int64_t index; // from 0
    int64_t parts;
    int64_t tensors; // in all the parts, or -1 if the file does not say
} split;

static wk_status read_split(const wk_gguf *header, split *out) {
    wk_gguf_cursor cursor = {.header = header};

    // A model whose parts were merged again counts none.
    out->parts = read_count(&cursor, "split.count", 1, 0, MAX_PARTS);
    if (!out->parts) out->parts = 1;
    out->index = read_count(&cursor, "split.no", 0, 0, out->parts - 1);
    out->tensors = out->parts > 1 ? read_count(&cursor, "split.tensors.count", -1, 0, INT32_MAX) : -1;
    return cursor.status;
}

#define PART_ENDING "-%05" PRId64 "-of-%05" PRId64 ".gguf"

// Opens part `index` of the model that `known` is a part of, as a file of `owner`.
static wk_gguf *open_part(wk_weights *owner, wk_source *source, const wk_gguf *known, split place, int64_t index,
                          const wk_weights_file **file) {
    char ending[64];
    snprintf(ending, sizeof ending, PART_ENDING, place.index + 1, place.parts);
    if (!wk_ends_with(known->path, ending)) {
        wk_fail(WK_NOT_FOUND,
                "%s is part %" PRId64 " of %" PRId64 " of a split model; to find the others, its name must end in %s",
                known->path, place.index + 1, place.parts, ending);
        return NULL;
    }

    const char *base = strrchr(known->path, '/') ? strrchr(known->path, '/') + 1 : known->path;
    char *name = wk_format_text("%.*s" PART_ENDING, (int)(strlen(base) - strlen(ending)), base, index + 1, place.parts);
    const char *path = NULL;
    if (name && wk_source_file(source, name, &path) == WK_NOT_FOUND)
        wk_fail(WK_NOT_FOUND, "a part of the split model is missing: %s", wk_last_error());
    free(name);

    *file = path ? wk_weights_add_file(owner, path) : NULL;
    wk_gguf *header = *file ? wk_gguf_read(*file) : NULL;
    split found;
    if (header && read_split(header, &found) == WK_OK) {
        if (found.index == index && found.parts == place.parts && found.tensors == place.tensors) return header;
        wk_fail(WK_CORRUPT, "%s is not part %" PRId64 " of the model that %s is a part of", path, index + 1, base);
    }
    wk_gguf_close(header);
    return NULL;
}

wk_status wk_gguf_turn_to_first_part(wk_source *source, wk_gguf **header) {
    split place;
    const wk_status status = read_split(*header, &place);
    if (status == WK_OK && place.index == 0) return WK_OK;

    const wk_weights_file *file;
    wk_weights *owner = status == WK_OK ? wk_weights_new((*header)->path) : NULL;
    wk_gguf *first = owner ? open_part(owner, source, *header, place, 0, &file) : NULL;
    wk_weights_close(owner);
    wk_gguf_close(*header);
    *header = first;
    return first ? WK_OK : wk_last_status();
}

static wk_status add_parts(wk_weights *weights, const wk_weights_file *known_file, const wk_gguf *known,
                           wk_source *source) {
    split place;
    wk_status status = read_split(known, &place);

    for (int64_t index = 0; status == WK_OK && index < place.parts; index++) {
        const wk_weights_file *file = known_file;
        wk_gguf *other = index == place.index ? NULL : open_part(weights, source, known, place, index, &file);
        if (index != place.index && !other) return wk_last_status();

        status = add_tensors(weights, file, other ? other : known);
        if (status == WK_OK && index == 0) status = wk_gguf_add_metadata(weights, other ? other : known);
        wk_gguf_close(other);
    }

    if (status != WK_OK || place.tensors < 0 || place.tensors == wk_weights_count(weights)) return status;
    return wk_fail(WK_CORRUPT, "%s: the split model should have %" PRId64 " tensors, but its parts hold %" PRId64,
                   known->path, place.tensors, wk_weights_count(weights));
}

wk_status wk_gguf_add(wk_weights *weights, const wk_weights_file *file, wk_source *source) {
    wk_gguf *header = wk_gguf_read(file);
    wk_source *neighbours = header && !source ? wk_source_open(file->path, NULL) : NULL;
    if (!source) source = neighbours;

    const wk_status status = header && source ? add_parts(weights, file, header, source) : wk_last_status();
    wk_source_close(neighbours);
    wk_gguf_close(header);
    return status;
}
