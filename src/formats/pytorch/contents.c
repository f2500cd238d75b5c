// Flattening what a PyTorch file holds: tensors by their dotted paths, plain values as metadata, and an outline of the
// whole in the JSON of docs/checkpoints.md.
//
// Shared containers can make a small pickle unfold without end, so each thing that the walk makes is paid for.
#include <inttypes.h>
#include <stdio.h>

#include "core/array.h"
#include "core/memory_stream.h"
#include "formats/json.h"
#include "formats/pytorch/objects.h"
#include "formats/utf8.h"

#define OUTLINE_KEY "wick_outline"
#define LONE_TENSOR "tensor"

enum { DEEPEST = 64, LONGEST_NAME = 1023 };

// About in bytes of memory.
enum { BUDGET = 128 << 20, VALUE_COST = 96, METADATA_COST = 96, TENSOR_COST = 384 };

typedef struct walker {
    wk_weights *weights;
    const wk_torch_file *file;
    const char *file_path;
    bool with_metadata;

    FILE *outline;
    char path[LONGEST_NAME + 2]; // one that fills this was cut
    int depth;
    size_t spent;
    wk_status status; // the first failure, which ends the walk
} walker;

// The items of a container.
typedef struct sequence {
    wk_pickled *const *items;
    size_t count;
} sequence;

static void visit(walker *walk, const wk_pickled *value, bool is_named);

static void refuse(walker *walk, wk_status status, const char *problem) {
    if (walk->status == WK_OK)
        walk->status = wk_fail(status, "%s %s%s%.200s%s", walk->file_path, problem, *walk->path ? ", at '" : "",
                               walk->path, *walk->path ? "'" : "");
}

static bool pay(walker *walk, size_t cost) {
    walk->spent += cost;
    if (walk->spent > BUDGET) refuse(walk, WK_UNSUPPORTED, "has contents past the limit of 128 MiB, besides tensors");
    return walk->status == WK_OK;
}

static bool is_text(const wk_pickled *value) {
    return value->kind == WK_PICKLED_TEXT && wk_utf8_valid_length(value->bytes, value->count) == value->count;
}

static bool has_whole_path(const walker *walk) {
    return strlen(walk->path) <= LONGEST_NAME;
}

// Writes a number, a bool or a string, and frees it.
static void write_scalar(walker *walk, json_object *scalar, bool is_named) {
    const char *json = scalar ? wk_json_text(scalar, JSON_C_TO_STRING_PLAIN) : NULL;
    if (!json)
        walk->status = wk_fail_host_memory();
    else if (pay(walk, strlen(json)))
        fputs(json, walk->outline);

    if (json && is_named && walk->with_metadata && has_whole_path(walk) && strcmp(walk->path, OUTLINE_KEY) != 0 &&
        pay(walk, METADATA_COST + strlen(walk->path) + strlen(json)))
        walk->status = wk_weights_add_metadata(
            walk->weights, walk->path,
            json_object_is_type(scalar, json_type_string) ? json_object_get_string(scalar) : json);
    json_object_put(scalar);
}

// Text stands for bytes by its code points, which are all under 256.
static void write_bytes(walker *walk, const char *tag, const wk_pickled *value) {
    static const char digits[] = "0123456789abcdef";
    const bool is_spelled = value->kind == WK_PICKLED_TEXT;
    if (!pay(walk, 4 * (size_t)value->count)) return;
    if (is_spelled && !is_text(value)) refuse(walk, WK_CORRUPT, "is damaged: it has text that is not UTF-8");

    fprintf(walk->outline, "{\"%s\":\"", tag);
    for (size_t at = 0; walk->status == WK_OK && at < value->count;) {
        const uint8_t byte = is_spelled ? (uint8_t)wk_utf8_code(value->bytes + at) : (uint8_t)value->bytes[at];
        putc_unlocked(digits[byte >> 4], walk->outline);
        putc_unlocked(digits[byte & 15], walk->outline);
        at += is_spelled ? wk_utf8_width(value->bytes[at]) : 1;
    }
    fputs("\"}", walk->outline);
}

static void add_tensor(walker *walk, const wk_pickled *call) {
    const char *name = walk->depth == 1 ? LONE_TENSOR : walk->path;
    if (!has_whole_path(walk)) refuse(walk, WK_UNSUPPORTED, "has a name past the limit of 1023 bytes");
    if (!pay(walk, TENSOR_COST + strlen(name))) return;

    wk_stored_tensor tensor;
    walk->status = wk_torch_describe_tensor(walk->file, name, call, &tensor);
    if (walk->status == WK_OK) walk->status = wk_weights_add_tensor(walk->weights, name, &tensor);
    if (walk->status != WK_OK) return;

    fputs("{\"tensor\":", walk->outline);
    write_scalar(walk, json_object_new_string(name), false);
    putc_unlocked('}', walk->outline);
}

// Extends the path by a key that is text or an integer, and otherwise by a position. Returns the old length.
static size_t enter(walker *walk, const wk_pickled *key, size_t position) {
    const size_t length = strlen(walk->path);
    char *end = walk->path + length;
    const size_t room = sizeof walk->path - length;
    const char *dot = walk->depth > 1 ? "." : "";

    if (key && key->kind == WK_PICKLED_TEXT && is_text(key) && !memchr(key->bytes, '\0', key->count))
        snprintf(end, room, "%s%.*s", dot, (int)key->count, key->bytes);
    else
        snprintf(end, room, "%s%" PRId64, dot,
                 key && key->kind == WK_PICKLED_INTEGER ? key->integer : (int64_t)position);
    return length;
}

static void visit_items(walker *walk, const char *tag, const wk_pickled *container) {
    if (tag) fprintf(walk->outline, "{\"%s\":", tag);
    putc_unlocked('[', walk->outline);
    for (size_t i = 0; walk->status == WK_OK && i < container->count; i++) {
        if (i) putc_unlocked(',', walk->outline);

        // The long lists are of numbers, and spelling out each one's place would take longer than writing it.
        const wk_pickled *item = container->items[i];
        const bool is_number = item->kind == WK_PICKLED_INTEGER || item->kind == WK_PICKLED_FLOAT;
        const size_t length = is_number ? strlen(walk->path) : enter(walk, NULL, i);
        visit(walk, item, false);
        walk->path[length] = '\0';
    }
    fputs(tag ? "]}" : "]", walk->outline);
}

// `*done` counts the dict's pairs so far.
static void visit_pairs(walker *walk, sequence pairs, size_t *done) {
    for (size_t i = 0; walk->status == WK_OK && i < pairs.count; i += 2, ++*done) {
        fputs(*done ? ",[" : "[", walk->outline);
        const size_t length = enter(walk, pairs.items[i], *done);
        visit(walk, pairs.items[i], false);
        putc_unlocked(',', walk->outline);
        visit(walk, pairs.items[i + 1], true);
        walk->path[length] = '\0';
        putc_unlocked(']', walk->outline);
    }
}

static bool is_list(const wk_pickled *value) {
    return value && (value->kind == WK_PICKLED_LIST || value->kind == WK_PICKLED_TUPLE);
}

static void refuse_object(walker *walk) {
    refuse(walk, WK_UNSUPPORTED, "holds an object that is neither a tensor nor plain data");
}

// `start` is NULL, a dict, or a list of pairs as Python 2 gave an OrderedDict. `rest` was set afterwards.
static void visit_dict(walker *walk, const wk_pickled *start, sequence rest) {
    size_t done = 0;
    fputs("{\"dict\":[", walk->outline);
    if (start && start->kind == WK_PICKLED_DICT)
        visit_pairs(walk, (sequence){start->items, start->count}, &done);
    else if (start && !is_list(start))
        refuse_object(walk);

    const size_t listed = start && is_list(start) ? start->count : 0;
    for (size_t i = 0; walk->status == WK_OK && i < listed; i++) {
        const wk_pickled *pair = start->items[i];
        if (is_list(pair) && pair->count == 2)
            visit_pairs(walk, (sequence){pair->items, pair->count}, &done);
        else
            refuse_object(walk);
    }
    visit_pairs(walk, rest, &done);
    fputs("]}", walk->outline);
}

static void visit_device(walker *walk, const wk_pickled *arguments, bool is_named) {
    enum { LONGEST_TYPE = 32 };
    const wk_pickled *type = arguments->count ? arguments->items[0] : NULL;
    if (!type || type->count > LONGEST_TYPE || !is_text(type)) {
        refuse_object(walk);
        return;
    }

    char name[2 * LONGEST_TYPE];
    const int length = snprintf(name, sizeof name, "%.*s", (int)type->count, type->bytes);
    if (arguments->count > 1 && arguments->items[1]->kind == WK_PICKLED_INTEGER)
        snprintf(name + length, sizeof name - (size_t)length, ":%" PRId64, arguments->items[1]->integer);
    write_scalar(walk, json_object_new_string(name), is_named);
}

static void visit_call(walker *walk, const wk_pickled *call, bool is_named) {
    const wk_torch_role role = wk_torch_name_of(call->items[0])->role;
    const wk_pickled *arguments = call->items[1];
    const wk_pickled *first = arguments->count ? arguments->items[0] : NULL;

    if (role >= WK_TORCH_TENSOR && role <= WK_TORCH_WITH_ATTRIBUTES)
        add_tensor(walk, call);
    else if (role == WK_TORCH_DICT)
        visit_dict(walk, first, (sequence){call->items + 2, call->count - 2});
    else if ((role == WK_TORCH_SET || role == WK_TORCH_SIZE) && is_list(first))
        visit_items(walk, role == WK_TORCH_SET ? "set" : "tuple", first);
    else if (role == WK_TORCH_BYTES && (!first || first->kind == WK_PICKLED_TEXT))
        write_bytes(walk, "bytes", first ? first : &(wk_pickled){.kind = WK_PICKLED_BYTES});
    else if (role == WK_TORCH_BYTES)
        visit(walk, first, false);
    else if (role == WK_TORCH_DEVICE)
        visit_device(walk, arguments, is_named);
    else
        refuse_object(walk);
}

static void visit_by_kind(walker *walk, const wk_pickled *value, bool is_named) {
    // clang-format off
    switch (value->kind) {
    case WK_PICKLED_NONE: fputs("null", walk->outline); break;
    case WK_PICKLED_BOOL: write_scalar(walk, json_object_new_boolean(value->integer != 0), is_named); break;
    case WK_PICKLED_INTEGER: write_scalar(walk, json_object_new_int64(value->integer), is_named); break;
    case WK_PICKLED_FLOAT: write_scalar(walk, json_object_new_double(value->real), is_named); break;
    case WK_PICKLED_NAME: write_scalar(walk, json_object_new_string(wk_torch_name_of(value)->name), is_named); break;
    case WK_PICKLED_WIDE: write_bytes(walk, "integer", value); break;
    case WK_PICKLED_BYTES: write_bytes(walk, "bytes", value); break;
    case WK_PICKLED_TUPLE: visit_items(walk, "tuple", value); break;
    case WK_PICKLED_LIST: visit_items(walk, NULL, value); break;
    case WK_PICKLED_SET: visit_items(walk, "set", value); break;
    case WK_PICKLED_DICT: visit_dict(walk, value, (sequence){0}); break;
    case WK_PICKLED_CALL: visit_call(walk, value, is_named); break;
    case WK_PICKLED_REFERENCE: refuse(walk, WK_UNSUPPORTED, "holds a storage that is not in a tensor"); break;
    case WK_PICKLED_TEXT:
        if (is_text(value))
            write_scalar(walk, json_object_new_string_len(value->bytes, (int)value->count), is_named);
        else
            refuse(walk, WK_CORRUPT, "is damaged: it has text that is not UTF-8");
    }
    // clang-format on
}

// A value `is_named` if a dict holds it.
static void visit(walker *walk, const wk_pickled *value, bool is_named) {
    if (walk->depth > DEEPEST)
        refuse(walk, WK_UNSUPPORTED, "has a container that holds itself, or more than 64 inside one another");
    if (!pay(walk, VALUE_COST)) return;

    walk->depth++;
    visit_by_kind(walk, value, is_named);
    walk->depth--;
}

wk_status wk_torch_add_contents(wk_weights *weights, const wk_torch_file *file, const wk_pickled *root,
                                bool with_metadata) {
    wk_memory_stream stream = {0};
    walker walk = {.weights = weights,
                   .file = file,
                   .file_path = file->records.file->path,
                   .with_metadata = with_metadata,
                   .outline = wk_memory_stream_open(&stream)};
    if (!walk.outline) return wk_fail_host_memory();

    fputs("{\"version\":1,\"value\":", walk.outline);
    visit(&walk, root, false);
    putc_unlocked('}', walk.outline);

    char *outline = wk_memory_stream_close(&stream);
    if (!outline && walk.status == WK_OK) walk.status = wk_fail_host_memory();
    if (walk.status == WK_OK && with_metadata) walk.status = wk_weights_add_metadata(weights, OUTLINE_KEY, outline);
    free(outline);
    return walk.status;
}
