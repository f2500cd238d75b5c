// The header of an .npy file, read and written.
//
// The file is the magic, two bytes of version, the header's length, the header and the values. The header is a Python
// literal: {'descr': '<f4', 'fortran_order': False, 'shape': (2, 3), }
#include <errno.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "formats/numpy.h"
#include "hub/paths.h"

enum {
    MAGIC_BYTES = sizeof WK_NPY_MAGIC - 1,
    VERSION_END = MAGIC_BYTES + 2,
    ALIGNMENT = 64,
    MAX_HEADER_BYTES = 1 << 20
};

static const char *const codes[] = {
    [WK_BOOL] = "b1", [WK_U8] = "u1",  [WK_I8] = "i1",  [WK_I16] = "i2", [WK_I32] = "i4",
    [WK_U32] = "u4",  [WK_I64] = "i8", [WK_F16] = "f2", [WK_F32] = "f4", [WK_F64] = "f8"};

// What to call the dtypes that Wick lacks, by how their codes start.
static const char *const other_dtypes[][2] = {
    {"u2", "uint16"}, {"u8", "uint64"}, {"f1", "longdouble"}, {"c", "complex"},    {"O", "object"},
    {"S", "string"},  {"U", "string"},  {"V", "void"},        {"M", "datetime64"}, {"m", "timedelta64"},
};

// The functions that take `text` move it past what they read, and any space before that.

static bool take(const char **text, const char *word) {
    *text += strspn(*text, " \t\r\n");
    const bool found = wk_starts_with(*text, word);
    if (found) *text += strlen(word);
    return found;
}

// Keeps as much of the string as fits.
static bool take_string(const char **text, char *out, size_t size) {
    if (!take(text, "'") && !take(text, "\"")) return false;

    const char *start = *text;
    const char *end = start;
    while (*end && *end != start[-1]) end += *end == '\\' && end[1] ? 2 : 1;
    if (!*end) return false;

    snprintf(out, size, "%.*s", (int)(end - start), start);
    *text = end + 1;
    return true;
}

// Passes over a structured dtype's list, from after its first bracket.
static bool skip_fields(const char **text) {
    for (int depth = 1; depth > 0;) {
        char name[8];
        *text += strcspn(*text, "[]'\"");
        if (take(text, "["))
            depth++;
        else if (take(text, "]"))
            depth--;
        else if (!take_string(text, name, sizeof name))
            return false;
    }
    return true;
}

static bool take_dtype(const char **text, wk_stored_tensor *tensor) {
    char descr[sizeof tensor->dtype_name] = "";
    const bool is_structured = take(text, "[");
    if (is_structured ? !skip_fields(text) : !take_string(text, descr, sizeof descr) || !*descr) return false;

    const char *code = descr + (*descr && strchr("<>|=", *descr));
    const char *name = is_structured ? "structured" : descr;
    for (size_t i = 0; i < sizeof other_dtypes / sizeof *other_dtypes; i++)
        if (wk_starts_with(code, other_dtypes[i][0])) name = other_dtypes[i][1];
    for (size_t dtype = 0; dtype < sizeof codes / sizeof *codes; dtype++)
        if (codes[dtype] && strcmp(code, codes[dtype]) == 0) tensor->dtype = (wk_dtype)dtype;

    snprintf(tensor->dtype_name, sizeof tensor->dtype_name, "%s", tensor->dtype ? wk_dtype_name(tensor->dtype) : name);
    tensor->big_endian = *descr == '>';
    return true;
}

// Counts axes past the limit too.
static bool take_shape(const char **text, wk_shape *shape) {
    if (!take(text, "(")) return false;

    for (bool more = true; !take(text, ")"); more = take(text, ",")) {
        if (!more || **text < '0' || **text > '9') return false;

        char *end;
        errno = 0;
        const int64_t size = strtoll(*text, &end, 10);
        if (errno) return false;

        *text = end + (*end == 'L'); // as Python 2 wrote it
        if (shape->rank < WK_MAX_RANK) shape->sizes[shape->rank] = size;
        shape->rank++;
    }
    return true;
}

static bool take_truth(const char **text, bool *truth) {
    *truth = take(text, "True");
    return *truth || take(text, "False");
}

static bool take_header(const char **text, wk_stored_tensor *tensor) {
    enum { DTYPE = 1, ORDER = 2, SHAPE = 4 };
    if (!take(text, "{")) return false;

    int seen = 0;
    for (bool more = true; !take(text, "}"); more = take(text, ",")) {
        char key[16];
        if (!more || !take_string(text, key, sizeof key) || !take(text, ":")) return false;

        const int field = strcmp(key, "descr") == 0           ? DTYPE
                          : strcmp(key, "fortran_order") == 0 ? ORDER
                          : strcmp(key, "shape") == 0         ? SHAPE
                                                              : 0;
        if (!field || seen & field) return false;
        if (field == DTYPE && !take_dtype(text, tensor)) return false;
        if (field == ORDER && !take_truth(text, &tensor->column_major)) return false;
        if (field == SHAPE && !take_shape(text, &tensor->shape)) return false;
        seen |= field;
    }
    return seen == (DTYPE | ORDER | SHAPE) && take(text, "") && !**text;
}

static wk_status cut_off(const char *label, int64_t total, int64_t needed) {
    return wk_fail(WK_CORRUPT, "%s is cut off: it has %" PRId64 " bytes and needs at least %" PRId64, label, total,
                   needed);
}

// Sets where the header starts, and where it ends.
static wk_status find_header(const char *label, wk_npy_read *read, const void *source, int64_t total, int64_t *start,
                             int64_t *end) {
    unsigned char lead[VERSION_END];
    if (total < VERSION_END) return cut_off(label, total, VERSION_END);
    wk_status status = read(source, lead, sizeof lead, 0);
    if (status != WK_OK) return status;

    const int major = lead[MAGIC_BYTES];
    const int minor = lead[MAGIC_BYTES + 1];
    if (memcmp(lead, WK_NPY_MAGIC, MAGIC_BYTES) != 0) return wk_fail(WK_CORRUPT, "%s is not a NumPy array", label);
    if (major < 1 || major > 3 || minor != 0)
        return wk_fail(WK_UNSUPPORTED, "%s has .npy version %d.%d; Wick reads 1.0, 2.0 and 3.0", label, major, minor);

    uint32_t length = 0;
    *start = VERSION_END + (major == 1 ? 2 : 4);
    if (total < *start) return cut_off(label, total, *start);
    status = read(source, &length, (size_t)(*start - VERSION_END), VERSION_END);
    if (status != WK_OK) return status;

    *end = *start + length;
    if (length > MAX_HEADER_BYTES)
        return wk_fail(WK_CORRUPT, "%s claims a header of %" PRIu32 " bytes; the limit is %d", label, length,
                       MAX_HEADER_BYTES);
    return total < *end ? cut_off(label, total, *end) : WK_OK;
}

static wk_status check_size(const char *label, int64_t total, wk_stored_tensor *tensor) {
    if (tensor->shape.rank > WK_MAX_RANK)
        return wk_fail(WK_UNSUPPORTED, "%s has %d axes; the limit is %d", label, tensor->shape.rank, WK_MAX_RANK);

    const int64_t needed = wk_stored_bytes(tensor);
    if (needed < 0 || needed > INT64_MAX - tensor->offset)
        return wk_fail(WK_CORRUPT, "%s is damaged: its shape is too large", label);

    tensor->bytes = total - tensor->offset;
    if (!tensor->dtype || tensor->bytes == needed) return WK_OK;
    if (tensor->bytes < needed) return cut_off(label, total, tensor->offset + needed);
    return wk_fail(WK_CORRUPT, "%s is damaged, or holds several arrays: %" PRId64 " bytes follow the first", label,
                   tensor->bytes - needed);
}

wk_status wk_npy_describe(const char *label, wk_npy_read *read, const void *source, int64_t total,
                          wk_stored_tensor *tensor) {
    int64_t start = 0;
    wk_status status = find_header(label, read, source, total, &start, &tensor->offset);
    if (status != WK_OK) return status;

    const size_t length = (size_t)(tensor->offset - start);
    char *header = wk_new(length + 1);
    if (!header) return WK_NO_MEMORY;

    const char *text = header;
    status = read(source, header, length, start);
    if (status == WK_OK && !take_header(&text, tensor))
        status = wk_fail(WK_CORRUPT, "%s is damaged: its header makes no sense at byte %" PRId64, label,
                         start + (text - header));
    free(header);
    return status == WK_OK ? check_size(label, total, tensor) : status;
}

static wk_status read_from_file(const void *file, void *out, size_t bytes, int64_t offset) {
    return wk_weights_file_read(file, out, bytes, offset);
}

wk_status wk_npy_add(wk_weights *weights, const wk_weights_file *file) {
    wk_stored_tensor tensor = {.file = file};
    const wk_status status = wk_npy_describe(file->path, read_from_file, file, file->bytes, &tensor);
    return status == WK_OK ? wk_weights_add_tensor(weights, "arr_0", &tensor) : status;
}

wk_npy_header wk_npy_header_for(const wk_tensor *tensor) {
    enum { START = VERSION_END + 2 };
    const wk_dtype dtype = wk_dtype_of(tensor);
    const int rank = wk_rank(tensor);

    // A tensor's sizes multiply to under 2^63, so their digits are few.
    wk_npy_header header = {WK_NPY_MAGIC "\1\0", 0};
    char *text = header.text;
    size_t end = START;
    end +=
        (size_t)snprintf(text + end, sizeof header.text - end, "{'descr': '%c%s', 'fortran_order': False, 'shape': (",
                         wk_dtype_bytes(dtype, 1) == 1 ? '|' : '<', codes[dtype]);
    for (int axis = 0; axis < rank; axis++)
        end += (size_t)snprintf(text + end, sizeof header.text - end, "%s%" PRId64, axis ? ", " : "",
                                wk_size(tensor, axis));
    end += (size_t)snprintf(text + end, sizeof header.text - end, "%s), }", rank == 1 ? "," : "");

    header.bytes = (end / ALIGNMENT + 1) * ALIGNMENT;
    memset(text + end, ' ', header.bytes - end);
    text[header.bytes - 1] = '\n';
    text[VERSION_END] = (char)(header.bytes - START);
    return header;
}
