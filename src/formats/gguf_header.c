// Reading a GGUF header's metadata. The header is mapped and nothing is allocated on its word: a count is believed
// only as far as the items are there.
#include <errno.h>
#include <inttypes.h>
#include <stdarg.h>
#include <stdio.h>
#include <sys/mman.h>

#include "core/array.h"
#include "formats/gguf.h"
#include "formats/json.h"
#include "formats/utf8.h"
#include "hub/paths.h"

// Each key's value, and each item of a short list, becomes a JSON value, and a float takes microseconds to spell.
enum { MAX_KEYS = 1 << 14, MAX_SHORT_ITEMS = 1 << 14, MAX_NESTING = 8 };

// The fewest bytes that an item takes: all of a number, and the start of a string or a list.
static const struct {
    size_t bytes;
    const char *plural;
} item_types[] = {
    [WK_GGUF_U8] = {1, "integers"},  [WK_GGUF_I8] = {1, "integers"},  [WK_GGUF_U16] = {2, "integers"},
    [WK_GGUF_I16] = {2, "integers"}, [WK_GGUF_U32] = {4, "integers"}, [WK_GGUF_I32] = {4, "integers"},
    [WK_GGUF_F32] = {4, "numbers"},  [WK_GGUF_BOOL] = {1, "bools"},   [WK_GGUF_STRING] = {8, "strings"},
    [WK_GGUF_LIST] = {12, "lists"},  [WK_GGUF_U64] = {8, "integers"}, [WK_GGUF_I64] = {8, "integers"},
    [WK_GGUF_F64] = {8, "numbers"},
};

void wk_gguf_fail(wk_gguf_cursor *cursor, wk_status status, const char *format, ...) {
    if (cursor->status != WK_OK) return;

    char cause[512];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(cause, sizeof cause, format, arguments);
    va_end(arguments);
    cursor->status = wk_fail(status, "%s: %s", cursor->header->path, cause);
}

static bool has_room(wk_gguf_cursor *cursor, uint64_t count, size_t item_bytes) {
    const wk_gguf *header = cursor->header;
    if (count > ((uint64_t)header->file_bytes - cursor->at) / item_bytes)
        wk_gguf_fail(cursor, WK_CORRUPT,
                     "the file is cut off or damaged: what starts at byte %zu of its header runs past its %" PRId64
                     " bytes",
                     cursor->at, header->file_bytes);
    else if (count > (header->bytes.length - cursor->at) / item_bytes)
        wk_gguf_fail(cursor, WK_CORRUPT, "the header is damaged at byte %zu, or passes the limit of %d bytes",
                     cursor->at, WK_GGUF_MAX_HEADER_BYTES);
    return cursor->status == WK_OK;
}

static wk_span take(wk_gguf_cursor *cursor, uint64_t count, size_t item_bytes) {
    if (!has_room(cursor, count, item_bytes)) return wk_span_of("");

    const wk_span taken = {cursor->header->bytes.data + cursor->at, count * item_bytes};
    cursor->at += taken.length;
    return taken;
}

uint64_t wk_gguf_take_integer(wk_gguf_cursor *cursor, size_t bytes) {
    uint64_t value = 0;
    const wk_span taken = take(cursor, 1, bytes);
    memcpy(&value, taken.data, taken.length);
    return value;
}

static wk_span take_string(wk_gguf_cursor *cursor) {
    return take(cursor, wk_gguf_take_integer(cursor, 8), 1);
}

wk_span wk_gguf_take_name(wk_gguf_cursor *cursor, const char *what, char name[WK_GGUF_NAME_BYTES]) {
    const size_t start = cursor->at;
    wk_span text = take_string(cursor);
    if (!text.length || text.length >= WK_GGUF_NAME_BYTES || memchr(text.data, '\0', text.length) ||
        wk_utf8_valid_length(text.data, text.length) < text.length) {
        wk_gguf_fail(cursor, WK_CORRUPT, "the header is damaged: the %s at byte %zu is not 1 to %d bytes of text", what,
                     start, WK_GGUF_NAME_BYTES - 1);
        text.length = 0;
    }

    memcpy(name, text.data, text.length);
    name[text.length] = '\0';
    return text;
}

static wk_gguf_type take_type(wk_gguf_cursor *cursor, const char *key) {
    const uint64_t type = wk_gguf_take_integer(cursor, 4);
    if (type <= WK_GGUF_F64) return (wk_gguf_type)type;

    wk_gguf_fail(cursor, WK_CORRUPT, "\"%.80s\" has the type %" PRIu64 ", which GGUF lacks", key, type);
    return WK_GGUF_U8;
}

static void skip_items(wk_gguf_cursor *cursor, const char *key, wk_gguf_type type, uint64_t count, int depth) {
    if (depth > MAX_NESTING)
        wk_gguf_fail(cursor, WK_UNSUPPORTED, "\"%.80s\" is nested more than %d deep", key, MAX_NESTING);
    if (!has_room(cursor, count, item_types[type].bytes)) return;

    if (type != WK_GGUF_STRING && type != WK_GGUF_LIST) {
        take(cursor, count, item_types[type].bytes);
        return;
    }

    for (uint64_t i = 0; i < count && cursor->status == WK_OK; i++) {
        if (type == WK_GGUF_STRING) {
            take_string(cursor);
            continue;
        }
        const wk_gguf_type inner = take_type(cursor, key);
        skip_items(cursor, key, inner, wk_gguf_take_integer(cursor, 8), depth + 1);
    }
}

wk_span wk_gguf_next_string(const char **item) {
    uint64_t length;
    memcpy(&length, *item, sizeof length);
    const wk_span text = {*item + sizeof length, length};
    *item = text.data + length;
    return text;
}

static uint64_t bits_of(const wk_gguf_entry *entry, size_t index) {
    uint64_t bits = 0;
    memcpy(&bits, entry->items + index * item_types[entry->type].bytes, item_types[entry->type].bytes);
    return bits;
}

double wk_gguf_number(const wk_gguf_entry *entry, size_t index) {
    const union {
        uint64_t u64;
        int64_t i64;
        int32_t i32;
        int16_t i16;
        int8_t i8;
        float f32;
        double f64;
    } item = {bits_of(entry, index)};

    switch (entry->type) {
    case WK_GGUF_I8:
        return item.i8;
    case WK_GGUF_I16:
        return item.i16;
    case WK_GGUF_I32:
        return item.i32;
    case WK_GGUF_I64:
        return (double)item.i64;
    case WK_GGUF_F32:
        return item.f32;
    case WK_GGUF_F64:
        return item.f64;
    default:
        return (double)item.u64;
    }
}

// It is spelled with the fewest digits that give it back, and with at least six, so that 10000 is not 1e+04.
static json_object *float_as_json(double value, bool is_single) {
    char text[32];
    for (int digits = 6; digits <= 17; digits++) {
        snprintf(text, sizeof text, "%.*g", digits, value);
        if ((is_single ? strtof(text, NULL) : strtod(text, NULL)) == value) break;
    }
    return json_object_new_double_s(value, text);
}

// A byte that is not text, in a model's name say, should not keep the model from running. It becomes '?'.
static json_object *string_as_json(wk_span text) {
    char *copy = malloc(text.length + 1);
    if (!copy) return NULL;
    memcpy(copy, text.data, text.length);

    for (size_t at = 0; at < text.length; at++) {
        at += wk_utf8_valid_length(copy + at, text.length - at);
        copy[at] = '?';
    }
    for (size_t at = 0; at < text.length; at++)
        if (!copy[at]) copy[at] = '?';

    json_object *value = json_object_new_string_len(copy, (int)text.length);
    free(copy);
    return value;
}

static json_object *item_as_json(const wk_gguf_entry *entry, size_t index, const char **string) {
    switch (entry->type) {
    case WK_GGUF_STRING:
        return string_as_json(wk_gguf_next_string(string));
    case WK_GGUF_BOOL:
        return json_object_new_boolean(bits_of(entry, index) != 0);
    case WK_GGUF_F32:
    case WK_GGUF_F64:
        return float_as_json(wk_gguf_number(entry, index), entry->type == WK_GGUF_F32);
    case WK_GGUF_U64:
        return json_object_new_uint64(bits_of(entry, index));
    case WK_GGUF_I64:
        return json_object_new_int64((int64_t)bits_of(entry, index));
    default:
        return json_object_new_int64((int64_t)wk_gguf_number(entry, index));
    }
}

static bool is_short_list(const wk_gguf_entry *entry) {
    return entry->is_list && entry->count <= WK_GGUF_SHORT_LIST && entry->type != WK_GGUF_LIST;
}

static json_object *entry_as_json(const wk_gguf_entry *entry) {
    const char *string = entry->items;
    if (!entry->is_list) return item_as_json(entry, 0, &string);

    if (!is_short_list(entry)) {
        char summary[48];
        snprintf(summary, sizeof summary, "[%zu %s]", entry->count, item_types[entry->type].plural);
        return json_object_new_string(summary);
    }

    json_object *list = json_object_new_array_ext((int)entry->count + 1);
    for (size_t i = 0; list && i < entry->count; i++) {
        if (wk_json_append(list, item_as_json(entry, i, &string))) continue;

        json_object_put(list);
        list = NULL;
    }
    return list;
}

static void read_entry(wk_gguf_cursor *cursor, wk_gguf *header, size_t *capacity, size_t *short_items) {
    char key[WK_GGUF_NAME_BYTES];
    const size_t start = cursor->at;
    wk_gguf_entry entry = {.key = wk_gguf_take_name(cursor, "key", key), .count = 1};

    entry.type = take_type(cursor, key);
    entry.is_list = entry.type == WK_GGUF_LIST;
    if (entry.is_list) {
        entry.type = take_type(cursor, key);
        entry.count = wk_gguf_take_integer(cursor, 8);
    }

    entry.items = header->bytes.data + cursor->at;
    skip_items(cursor, key, entry.type, entry.count, 1);
    entry.whole = wk_span_part(header->bytes, start, cursor->at);
    if (json_object_object_get_ex(header->settings, key, NULL))
        wk_gguf_fail(cursor, WK_CORRUPT, "the key \"%.80s\" is there twice", key);
    if (is_short_list(&entry)) *short_items += entry.count;
    if (*short_items > MAX_SHORT_ITEMS)
        wk_gguf_fail(cursor, WK_UNSUPPORTED, "its short lists pass the limit of %d items in all", MAX_SHORT_ITEMS);
    if (cursor->status != WK_OK) return;

    if (wk_make_room(&header->entries, capacity, header->entry_count, sizeof entry) &&
        wk_json_set(header->settings, key, entry_as_json(&entry)))
        header->entries[header->entry_count++] = entry;
    else
        wk_gguf_fail(cursor, WK_NO_MEMORY, "out of memory");
}

static void check_version(wk_gguf_cursor *cursor) {
    enum { PLAUSIBLE = 256 };
    const uint32_t version = (uint32_t)wk_gguf_take_integer(cursor, 4);
    if (version == 2 || version == 3) return;

    if (version && __builtin_bswap32(version) < PLAUSIBLE)
        wk_gguf_fail(cursor, WK_UNSUPPORTED, "it is a big-endian GGUF file; Wick reads only little-endian ones");
    else
        wk_gguf_fail(cursor, version && version < PLAUSIBLE ? WK_UNSUPPORTED : WK_CORRUPT,
                     "it is GGUF version %" PRIu32 "; Wick reads versions 2 and 3", version);
}

static void release_bytes(const wk_gguf *header) {
    if (header->is_mapped)
        munmap((void *)header->bytes.data, header->bytes.length);
    else
        free((void *)header->bytes.data);
}

// Takes over `contents`.
static wk_gguf *parse(wk_gguf contents, const char *path) {
    wk_gguf *header = wk_new(sizeof *header);
    if (!header) {
        release_bytes(&contents);
        return NULL;
    }

    *header = contents;
    header->path = wk_format_text("%s", path);
    header->settings = json_object_new_object();
    wk_gguf_cursor cursor = {header, strlen(WK_GGUF_MAGIC),
                             header->path && header->settings ? WK_OK : wk_out_of_memory()};

    check_version(&cursor);
    header->tensor_count = wk_gguf_take_integer(&cursor, 8);
    const uint64_t keys = wk_gguf_take_integer(&cursor, 8);
    if (keys > MAX_KEYS)
        wk_gguf_fail(&cursor, WK_CORRUPT, "the header counts %" PRIu64 " keys; the limit is %d", keys, MAX_KEYS);
    if (header->tensor_count > WK_MAX_FILE_TENSORS)
        wk_gguf_fail(&cursor, WK_CORRUPT, "the header counts %" PRIu64 " tensors; the limit is %d",
                     header->tensor_count, WK_MAX_FILE_TENSORS);

    size_t capacity = 0;
    size_t short_items = 0;
    for (uint64_t i = 0; i < keys && cursor.status == WK_OK; i++) read_entry(&cursor, header, &capacity, &short_items);
    header->tensors_at = cursor.at;
    if (cursor.status == WK_OK) return header;

    wk_gguf_close(header);
    return NULL;
}

wk_gguf *wk_gguf_read(const wk_weights_file *file) {
    if (!wk_weights_file_starts_with(file, WK_GGUF_MAGIC)) {
        wk_weights_file_refuse(file, "a GGUF file");
        return NULL;
    }

    const size_t length = file->bytes < WK_GGUF_MAX_HEADER_BYTES ? (size_t)file->bytes : WK_GGUF_MAX_HEADER_BYTES;
    const char *start = mmap(NULL, length, PROT_READ, MAP_PRIVATE, file->descriptor, 0);
    if (start != MAP_FAILED)
        return parse((wk_gguf){.bytes = {start, length}, .is_mapped = true, .file_bytes = file->bytes}, file->path);

    wk_fail(errno == ENOMEM ? WK_NO_MEMORY : WK_IO, "cannot map %s: %s", file->path, strerror(errno));
    return NULL;
}

wk_gguf *wk_gguf_of_builder(wk_gguf_builder *builder, const char *path) {
    if (wk_gguf_finish(builder) == WK_OK)
        return parse((wk_gguf){.bytes = {builder->bytes.data, builder->bytes.length},
                               .file_bytes = (int64_t)builder->bytes.length},
                     path);

    free(builder->bytes.data);
    return NULL;
}

void wk_gguf_close(wk_gguf *header) {
    if (!header) return;

    release_bytes(header);
    json_object_put(header->settings);
    free(header->entries);
    free(header->path);
    free(header);
}

const wk_gguf_entry *wk_gguf_find(const wk_gguf *header, const char *key) {
    for (size_t i = 0; i < header->entry_count; i++)
        if (wk_span_is(header->entries[i].key, key)) return &header->entries[i];
    return NULL;
}

wk_status wk_gguf_add_metadata(wk_weights *weights, const wk_gguf *header) {
    json_object_object_foreach(header->settings, key, value) {
        const char *text = json_object_is_type(value, json_type_string) ? json_object_get_string(value)
                                                                        : wk_json_text(value, JSON_C_TO_STRING_PLAIN);
        const wk_status status = text ? wk_weights_add_metadata(weights, key, text) : wk_out_of_memory();
        if (status != WK_OK) return status;
    }
    return WK_OK;
}
