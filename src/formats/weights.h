// The table behind wk_weights, which each format's reader fills.
#ifndef WICK_FORMATS_WEIGHTS_H
#define WICK_FORMATS_WEIGHTS_H

#include <wick/weights.h>

// An open checkpoint file, owned by the table.
typedef struct wk_weights_file {
    struct wk_weights_file *next;
    char *path;
    int descriptor;
    int64_t bytes;
} wk_weights_file;

// Where a packed, row-major tensor lies. The reader has checked that it is inside the file.
typedef struct wk_stored_tensor {
    const wk_weights_file *file;
    int64_t offset;
    int64_t bytes;
    wk_shape shape;
    wk_dtype dtype;      // WK_NO_DTYPE if Wick lacks it
    char dtype_name[24]; // Wick's name, or else the file's
} wk_stored_tensor;

// An empty table. `name` is what its errors call it; `format` is a literal. NULL on failure.
wk_weights *wk_weights_new(const char *name, const char *format);

// Opens a regular file. NULL on failure.
const wk_weights_file *wk_weights_add_file(wk_weights *weights, const char *path);

// These copy their arguments. A second tensor with one name is an error; a second value for one key is dropped.
wk_status wk_weights_add_tensor(wk_weights *weights, const char *name, const wk_stored_tensor *tensor);
wk_status wk_weights_add_metadata(wk_weights *weights, const char *key, const char *value);

// Orders the table, after which it may be searched.
wk_status wk_weights_finish(wk_weights *weights);

// Maps a tensor, as wk_weights_get promises if `writable`.
wk_tensor *wk_map_tensor(const char *name, const wk_stored_tensor *tensor, bool writable);

// wk_weights_get for a tensor that nothing will write, since a write would fault.
wk_tensor *wk_weights_get_constant(const wk_weights *weights, const char *name);

#endif
