// GGUF, versions 2 and 3: reading a header, and building one.
//
// A llama2.c checkpoint is described by a header that is built for it in memory, so its model and its tokenizer are
// read by the same code as a GGUF file's.
#ifndef WICK_FORMATS_GGUF_H
#define WICK_FORMATS_GGUF_H

#include "formats/json.h"
#include "formats/weights.h"
#include "text/bytes.h"

#if __BYTE_ORDER__ != __ORDER_LITTLE_ENDIAN__
#error "GGUF's numbers are read and written in the host's byte order"
#endif

#define WK_GGUF_MAGIC "GGUF"

enum { WK_GGUF_ALIGNMENT = 32, WK_GGUF_MAX_HEADER_BYTES = 100 * 1000 * 1000, WK_GGUF_SHORT_LIST = 256 };

// The types of metadata, by the format's own numbers.
typedef enum wk_gguf_type {
    WK_GGUF_U8,
    WK_GGUF_I8,
    WK_GGUF_U16,
    WK_GGUF_I16,
    WK_GGUF_U32,
    WK_GGUF_I32,
    WK_GGUF_F32,
    WK_GGUF_BOOL,
    WK_GGUF_STRING,
    WK_GGUF_LIST,
    WK_GGUF_U64,
    WK_GGUF_I64,
    WK_GGUF_F64,
} wk_gguf_type;

// What tokenizer.ggml.token_type says of a token.
typedef enum wk_gguf_token_type {
    WK_TOKEN_NORMAL = 1,
    WK_TOKEN_UNKNOWN = 2,
    WK_TOKEN_CONTROL = 3,
    WK_TOKEN_USER_DEFINED = 4,
    WK_TOKEN_UNUSED = 5,
    WK_TOKEN_BYTE = 6,
} wk_gguf_token_type;

// One key with its value, all of which lies inside the header. A lone value counts as one item.
typedef struct wk_gguf_entry {
    wk_span key;
    wk_span whole; // the key and the value, as the file has them
    bool is_list;
    wk_gguf_type type; // of the items
    size_t count;
    const char *items;
} wk_gguf_entry;

typedef struct wk_gguf {
    char *path;
    wk_span bytes; // the start of the file
    bool is_mapped;
    int64_t file_bytes;

    wk_gguf_entry *entries;
    size_t entry_count;
    json_object *settings; // every entry, with a list of over WK_GGUF_SHORT_LIST items as text: "[49152 strings]"

    uint64_t tensor_count;
    size_t tensors_at; // where their descriptions start
} wk_gguf;

// Reading. What returns a pointer gives NULL on failure.

wk_gguf *wk_gguf_read(const wk_weights_file *file);
void wk_gguf_close(wk_gguf *header);

// The header of the model that the source's chosen file is, or is a part of. `*header` is NULL if there is no such
// file, or it is of a format that holds only tensors.
wk_status wk_gguf_of_source(wk_source *source, wk_gguf **header);

// As wk_gguf_of_source, but for the header that has the model's tokenizer, if there is one.
wk_status wk_gguf_tokenizer_of_source(wk_source *source, wk_gguf **header);

// NULL, with no error, if there is no such key.
const wk_gguf_entry *wk_gguf_find(const wk_gguf *header, const char *key);

// An item of an entry that holds numbers or bools.
double wk_gguf_number(const wk_gguf_entry *entry, size_t index);

// The string at `*item`, which starts as an entry's `items` and moves on to the next.
wk_span wk_gguf_next_string(const char **item);

// A place in a header. The first failure sticks, and later reads give zeros.
typedef struct wk_gguf_cursor {
    const wk_gguf *header;
    size_t at;
    wk_status status;
} wk_gguf_cursor;

void wk_gguf_fail(wk_gguf_cursor *cursor, wk_status status, const char *format, ...) WK_PRINTF(3);
uint64_t wk_gguf_take_integer(wk_gguf_cursor *cursor, size_t bytes);

// A key or a tensor's name, which `what` says: UTF-8 with no NUL.
enum { WK_GGUF_NAME_BYTES = 1024 };
wk_span wk_gguf_take_name(wk_gguf_cursor *cursor, const char *what, char name[WK_GGUF_NAME_BYTES]);

// Adds a file's metadata and tensors, and those of the other parts of a split model, which are among its neighbours
// in `source`. With a NULL source they are looked for in the file's folder.
wk_status wk_gguf_add(wk_weights *weights, const wk_weights_file *file, wk_source *source);

// Adds a header's settings as text.
wk_status wk_gguf_add_metadata(wk_weights *weights, const wk_gguf *header);

// Swaps the header of any part of a split model for the first part's. On failure it leaves NULL.
wk_status wk_gguf_turn_to_first_part(wk_source *source, wk_gguf **header);

// Building. A builder starts zeroed, takes keys and then tensors, and is ended with free(bytes.data).

typedef struct wk_gguf_builder {
    wk_bytes bytes;
    uint64_t keys;
    uint64_t tensors;
    uint64_t data_bytes;
} wk_gguf_builder;

void wk_gguf_put_text(wk_gguf_builder *builder, const char *key, wk_span text);
void wk_gguf_put_size(wk_gguf_builder *builder, const char *key, int64_t value);
void wk_gguf_put_float(wk_gguf_builder *builder, const char *key, double value);
void wk_gguf_put_flag(wk_gguf_builder *builder, const char *key, bool value);
void wk_gguf_put_entry(wk_gguf_builder *builder, const wk_gguf_entry *entry);

// `items` holds `count` packed values, or strings from wk_gguf_append_string. This frees it.
void wk_gguf_put_list(wk_gguf_builder *builder, const char *key, wk_gguf_type type, size_t count, wk_bytes *items);
void wk_gguf_append_string(wk_bytes *out, wk_span text);

// The tensors' data must follow in this order, each padded to WK_GGUF_ALIGNMENT.
void wk_gguf_put_tensor(wk_gguf_builder *builder, const char *name, wk_dtype dtype, wk_shape shape);

static inline size_t wk_gguf_padding(uint64_t bytes) {
    return (size_t)(-bytes % WK_GGUF_ALIGNMENT);
}

// Completes the header, with its padding.
wk_status wk_gguf_finish(wk_gguf_builder *builder);

// Finishes and ends a builder that has no tensors, and reads what it built as if from `path`.
wk_gguf *wk_gguf_of_builder(wk_gguf_builder *builder, const char *path);

// The format's number for a dtype that it has.
uint32_t wk_gguf_tensor_type(wk_dtype dtype);

#endif
