// The table behind wk_weights, which each format's reader fills.
#ifndef WICK_FORMATS_WEIGHTS_H
#define WICK_FORMATS_WEIGHTS_H

#include <wick/weights.h>

// In one GGUF file or zip archive. A safetensors file is held to about as many by its JSON, with an object for each.
enum { WK_MAX_FILE_TENSORS = 1 << 18 };

typedef struct wk_archive wk_archive;

// An open checkpoint file, owned by the table.
typedef struct wk_weights_file {
    struct wk_weights_file *next;
    char *path;
    int descriptor;
    int64_t bytes;
    char start[512];     // which tells the format; zeros past the end of the file
    wk_archive *archive; // if the file is one, and libzip reads it
} wk_weights_file;

// Where a tensor lies. The reader has checked that it is inside the file.
typedef struct wk_stored_tensor {
    const wk_weights_file *file;
    int64_t entry;       // of an archive
    int64_t entry_bytes; // that entry's size; 0 if the values can be read where they lie
    int64_t offset;      // in the file, or in that entry
    int64_t bytes;
    wk_shape shape;
    wk_dtype dtype;      // WK_NO_DTYPE if Wick lacks it
    char dtype_name[24]; // Wick's name, or else the file's
    wk_shape strides;    // in elements; of rank 0 if the values are packed
    bool column_major;
    bool big_endian;
    int64_t group; // unless 0, the values are stored as i8, and then comes an f32 scale for each run of so many
} wk_stored_tensor;

// The bytes that a tensor's shape needs, at one an element if Wick lacks the dtype. -1 if they cannot be counted.
int64_t wk_stored_bytes(const wk_stored_tensor *tensor);

// The elements from a strided tensor's first to its last, both counted. -1 if they cannot be counted.
int64_t wk_stored_span(const wk_stored_tensor *tensor);

// An empty table. `name` is what its errors call it. NULL on failure.
wk_weights *wk_weights_new(const char *name);

// Opens a regular file. NULL on failure.
wk_weights_file *wk_weights_add_file(wk_weights *weights, const char *path);

wk_status wk_weights_file_read(const wk_weights_file *file, void *out, size_t bytes, int64_t offset);

bool wk_weights_file_starts_with(const wk_weights_file *file, const char *start);

// Whether the file is a GGUF file, is named as one, or is of a format that GGUF replaced.
bool wk_weights_file_is_for_ggml(const wk_weights_file *file);

// Fails for a file that is not the `wanted` kind, with what it is instead, if that is known.
wk_status wk_weights_file_refuse(const wk_weights_file *file, const char *wanted);

// These copy their arguments. A second tensor with one name is an error; a second value for one key is dropped.
wk_status wk_weights_add_tensor(wk_weights *weights, const char *name, const wk_stored_tensor *tensor);
wk_status wk_weights_add_metadata(wk_weights *weights, const char *key, const char *value);

// Orders the table, after which it may be searched. `format` is a literal.
wk_status wk_weights_finish(wk_weights *weights, const char *format);

// NULL, with the error set, if there is no such tensor.
const wk_stored_tensor *wk_weights_find(const wk_weights *weights, const char *name);

// Whether both names are there and stand for one tensor, as tied weights do in PyTorch's files.
bool wk_weights_are_one(const wk_weights *weights, const char *first, const char *second);

// Maps or unpacks a tensor, as wk_weights_get promises if `writable`.
wk_tensor *wk_load_tensor(const char *name, const wk_stored_tensor *tensor, bool writable);

// wk_weights_get for a tensor that nothing will write, since a write would fault.
wk_tensor *wk_weights_get_constant(const wk_weights *weights, const char *name);

#endif
