// Reading and checking the header of a safetensors file.
//
// The file is a little-endian 64-bit length, that many bytes of JSON, and the data. The JSON gives each tensor's dtype,
// shape and span of the data; the spans must cover the data exactly, with no gap and no overlap.
#include "formats/safetensors.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "formats/json.h"

enum { LENGTH_BYTES = 8 };

typedef struct span {
    const char *name;
    int64_t begin;
    int64_t end;
} span;

typedef struct reader {
    wk_weights *weights;
    const wk_weights_file *file;
    int64_t data_start;
    span *spans;
    size_t span_count;
} reader;

const char *const wk_safetensors_dtypes[] = {
    [WK_BOOL] = "BOOL", [WK_U8] = "U8",   [WK_I8] = "I8",     [WK_I16] = "I16", [WK_I32] = "I32", [WK_U32] = "U32",
    [WK_I64] = "I64",   [WK_F16] = "F16", [WK_BF16] = "BF16", [WK_F32] = "F32", [WK_F64] = "F64",
};

static wk_status cut_off(const wk_weights_file *file, uint64_t needed) {
    return wk_fail(WK_CORRUPT, "%s is cut off: it has %" PRId64 " bytes and needs at least %" PRIu64, file->path,
                   file->bytes, needed);
}

static wk_status read_header_length(const wk_weights_file *file, size_t *header_bytes) {
    if (file->bytes == 0) return wk_fail(WK_CORRUPT, "%s is empty", file->path);
    if (file->bytes <= LENGTH_BYTES) return cut_off(file, LENGTH_BYTES + strlen("{}"));

    char start[256] = "";
    const size_t start_bytes = file->bytes < (int64_t)sizeof start ? (size_t)file->bytes : sizeof start - 1;
    const wk_status status = wk_weights_file_read(file, start, start_bytes, 0);
    if (status != WK_OK) return status;

    uint64_t length = 0;
    for (int i = LENGTH_BYTES - 1; i >= 0; i--) length = length << 8 | (unsigned char)start[i];

    // Any text has a vast length in its first eight bytes.
    const char *json = start + LENGTH_BYTES;
    if (length > UINT32_MAX || json[strspn(json, " \t\r\n")] != '{')
        return wk_weights_file_refuse(file, "a safetensors file");
    if (length > WK_JSON_MAX_BYTES)
        return wk_fail(WK_CORRUPT, "%s claims a header of %" PRIu64 " bytes; the limit is %d", file->path, length,
                       WK_JSON_MAX_BYTES);
    if (LENGTH_BYTES + length > (uint64_t)file->bytes) return cut_off(file, LENGTH_BYTES + length);

    *header_bytes = length;
    return WK_OK;
}

static wk_status parse_header(const wk_weights_file *file, size_t header_bytes, json_object **header) {
    char *text = malloc(header_bytes + 1);
    if (!text) return wk_fail(WK_NO_MEMORY, "out of memory for the header of %s", file->path);

    wk_status status = wk_weights_file_read(file, text, header_bytes, LENGTH_BYTES);
    if (status == WK_OK) status = wk_json_parse(file->path, text, header_bytes, header);
    free(text);
    return status;
}

static wk_status damaged(const reader *from, const char *name, const char *fault) {
    return wk_fail(WK_CORRUPT, "%s is damaged: tensor '%s' %s", from->file->path, name, fault);
}

// Reads an array of sizes. The parser saturates larger integers to INT64_MAX, so that value is refused too.
static bool read_sizes(json_object *array, size_t count, int64_t *sizes) {
    if (!json_object_is_type(array, json_type_array) || json_object_array_length(array) != count) return false;

    for (size_t i = 0; i < count; i++) {
        json_object *element = json_object_array_get_idx(array, i);
        sizes[i] = json_object_get_int64(element);
        if (!json_object_is_type(element, json_type_int) || sizes[i] < 0 || sizes[i] == INT64_MAX) return false;
    }
    return true;
}

static wk_status read_dtype(const reader *from, const char *name, json_object *value, wk_stored_tensor *tensor) {
    if (!json_object_is_type(value, json_type_string)) return damaged(from, name, "has no dtype");

    const char *stored = json_object_get_string(value);
    for (wk_dtype dtype = WK_BOOL; dtype <= WK_F64; dtype++)
        if (strcmp(stored, wk_safetensors_dtypes[dtype]) == 0) tensor->dtype = dtype;

    snprintf(tensor->dtype_name, sizeof tensor->dtype_name, "%s",
             tensor->dtype ? wk_dtype_name(tensor->dtype) : stored);
    return WK_OK;
}

static wk_status read_shape(const reader *from, const char *name, json_object *value, wk_shape *shape) {
    const size_t rank = json_object_is_type(value, json_type_array) ? json_object_array_length(value) : 0;
    if (rank > WK_MAX_RANK)
        return wk_fail(WK_UNSUPPORTED, "%s: tensor '%s' has %zu axes; the limit is %d", from->file->path, name, rank,
                       WK_MAX_RANK);
    if (!read_sizes(value, rank, shape->sizes)) return damaged(from, name, "has no valid shape");

    shape->rank = (int)rank;
    return WK_OK;
}

static wk_status check_bytes(const reader *from, const char *name, const wk_stored_tensor *tensor) {
    const int64_t bytes = wk_stored_bytes(tensor);
    if (bytes < 0) return damaged(from, name, "has a shape too large");
    if (!tensor->dtype || bytes == tensor->bytes) return WK_OK;
    return wk_fail(WK_CORRUPT, "%s is damaged: tensor '%s' has %" PRId64 " bytes, but its shape needs %" PRId64,
                   from->file->path, name, tensor->bytes, bytes);
}

static wk_status read_tensor(reader *from, const char *name, json_object *entry) {
    int64_t offsets[2];
    if (!read_sizes(json_object_object_get(entry, "data_offsets"), 2, offsets) || offsets[0] > offsets[1] ||
        offsets[1] > INT64_MAX - from->data_start)
        return damaged(from, name, "has no valid data_offsets");
    from->spans[from->span_count++] = (span){name, offsets[0], offsets[1]};

    wk_stored_tensor tensor = {
        .file = from->file,
        .offset = from->data_start + offsets[0],
        .bytes = offsets[1] - offsets[0],
    };
    wk_status status = read_dtype(from, name, json_object_object_get(entry, "dtype"), &tensor);
    if (status == WK_OK) status = read_shape(from, name, json_object_object_get(entry, "shape"), &tensor.shape);
    if (status == WK_OK) status = check_bytes(from, name, &tensor);
    return status == WK_OK ? wk_weights_add_tensor(from->weights, name, &tensor) : status;
}

static wk_status read_metadata(const reader *from, json_object *header) {
    json_object *metadata;
    wk_status status = wk_json_optional(from->file->path, header, WK_SAFETENSORS_METADATA, json_type_object, &metadata);
    if (status != WK_OK || !metadata) return status;

    json_object_object_foreach(metadata, key, value) {
        if (!json_object_is_type(value, json_type_string))
            return wk_fail(WK_CORRUPT, "%s is damaged: its metadata '%s' is not a string", from->file->path, key);
        status = wk_weights_add_metadata(from->weights, key, json_object_get_string(value));
        if (status != WK_OK) return status;
    }
    return WK_OK;
}

static int compare_spans(const void *left, const void *right) {
    const span *a = left;
    const span *b = right;
    if (a->begin != b->begin) return a->begin < b->begin ? -1 : 1;
    return (a->end > b->end) - (a->end < b->end);
}

static wk_status check_spans(const reader *from) {
    qsort(from->spans, from->span_count, sizeof *from->spans, compare_spans);

    int64_t covered = 0;
    for (size_t i = 0; i < from->span_count; i++) {
        const span *next = &from->spans[i];
        if (next->begin != covered)
            return damaged(from, next->name, next->begin < covered ? "overlaps another" : "has a gap before it");
        covered = next->end;
    }

    const int64_t spare = from->file->bytes - from->data_start - covered;
    if (spare < 0) return cut_off(from->file, (uint64_t)(from->data_start + covered));
    if (spare > 0)
        return wk_fail(WK_CORRUPT, "%s is damaged: %" PRId64 " bytes follow its last tensor", from->file->path, spare);
    return WK_OK;
}

static wk_status read_tensors(reader *from, json_object *header) {
    from->spans = malloc(((size_t)json_object_object_length(header) + 1) * sizeof *from->spans);
    if (!from->spans) return wk_fail(WK_NO_MEMORY, "out of memory for the tensors of %s", from->file->path);

    json_object_object_foreach(header, name, entry) {
        const wk_status status = strcmp(name, WK_SAFETENSORS_METADATA) == 0 ? WK_OK : read_tensor(from, name, entry);
        if (status != WK_OK) return status;
    }
    return check_spans(from);
}

wk_status wk_safetensors_add(wk_weights *weights, const wk_weights_file *file) {
    size_t header_bytes = 0;
    json_object *header = NULL;
    wk_status status = read_header_length(file, &header_bytes);
    if (status == WK_OK) status = parse_header(file, header_bytes, &header);
    if (status != WK_OK) return status;

    reader from = {.weights = weights, .file = file, .data_start = LENGTH_BYTES + (int64_t)header_bytes};
    status = read_metadata(&from, header);
    if (status == WK_OK) status = read_tensors(&from, header);

    free(from.spans);
    json_object_put(header);
    return status;
}
