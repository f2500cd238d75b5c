// Building a GGUF header, of version 3.
#include "formats/gguf.h"

typedef struct opening {
    char magic[4];
    uint32_t version;
    uint64_t tensors;
    uint64_t keys;
} opening;

static void append_integer(wk_bytes *out, uint64_t value, size_t bytes) {
    wk_bytes_append(out, &value, bytes);
}

void wk_gguf_append_string(wk_bytes *out, wk_span text) {
    append_integer(out, text.length, 8);
    wk_bytes_append_span(out, text);
}

// The bytes so far, which start with room for the opening.
static wk_bytes *body(wk_gguf_builder *builder) {
    if (!builder->bytes.length) wk_bytes_append(&builder->bytes, &(opening){0}, sizeof(opening));
    return &builder->bytes;
}

static wk_bytes *put_key(wk_gguf_builder *builder, const char *key, wk_gguf_type type) {
    builder->keys++;
    wk_gguf_append_string(body(builder), wk_span_of(key));
    append_integer(&builder->bytes, type, 4);
    return &builder->bytes;
}

void wk_gguf_put_text(wk_gguf_builder *builder, const char *key, wk_span text) {
    wk_gguf_append_string(put_key(builder, key, WK_GGUF_STRING), text);
}

void wk_gguf_put_size(wk_gguf_builder *builder, const char *key, int64_t value) {
    append_integer(put_key(builder, key, WK_GGUF_U32), (uint64_t)value, 4);
}

void wk_gguf_put_float(wk_gguf_builder *builder, const char *key, double value) {
    wk_bytes_append(put_key(builder, key, WK_GGUF_F32), &(float){(float)value}, sizeof(float));
}

void wk_gguf_put_flag(wk_gguf_builder *builder, const char *key, bool value) {
    append_integer(put_key(builder, key, WK_GGUF_BOOL), value, 1);
}

void wk_gguf_put_entry(wk_gguf_builder *builder, const wk_gguf_entry *entry) {
    builder->keys++;
    wk_bytes_append_span(body(builder), entry->whole);
}

void wk_gguf_put_list(wk_gguf_builder *builder, const char *key, wk_gguf_type type, size_t count, wk_bytes *items) {
    wk_bytes *out = put_key(builder, key, WK_GGUF_LIST);
    append_integer(out, type, 4);
    append_integer(out, count, 8);
    wk_bytes_append_span(out, wk_span_of_bytes(items));

    out->failed |= items->failed;
    free(items->data);
    *items = (wk_bytes){0};
}

void wk_gguf_put_tensor(wk_gguf_builder *builder, const char *name, wk_dtype dtype, wk_shape shape) {
    wk_bytes *out = body(builder);
    wk_gguf_append_string(out, wk_span_of(name));

    int64_t values = 1;
    append_integer(out, (uint64_t)shape.rank, 4);
    for (int axis = shape.rank - 1; axis >= 0; axis--) {
        append_integer(out, (uint64_t)shape.sizes[axis], 8);
        values *= shape.sizes[axis];
    }
    append_integer(out, wk_gguf_tensor_type(dtype), 4);
    append_integer(out, builder->data_bytes, 8);

    builder->tensors++;
    builder->data_bytes += wk_dtype_bytes(dtype, values);
    builder->data_bytes += wk_gguf_padding(builder->data_bytes);
}

wk_status wk_gguf_finish(wk_gguf_builder *builder) {
    static const char zeros[WK_GGUF_ALIGNMENT];
    wk_bytes *out = body(builder);
    wk_bytes_append(out, zeros, wk_gguf_padding(out->length));
    if (wk_bytes_status(out) != WK_OK) return WK_NO_MEMORY;

    opening start = {.version = 3, .tensors = builder->tensors, .keys = builder->keys};
    memcpy(start.magic, WK_GGUF_MAGIC, sizeof start.magic);
    memcpy(out->data, &start, sizeof start);
    return WK_OK;
}
