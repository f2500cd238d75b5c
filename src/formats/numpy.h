// NumPy's formats: .npy holds one array, and .npz is a zip archive of those.
#ifndef WICK_FORMATS_NUMPY_H
#define WICK_FORMATS_NUMPY_H

#include "formats/weights.h"

#define WK_NPY_MAGIC "\x93NUMPY"

// Reads the next `bytes` of an array's file. `offset` is how many came before them.
typedef wk_status wk_npy_read(const void *source, void *out, size_t bytes, int64_t offset);

// Reads the header of an .npy of `total` bytes, checks it against that size, and fills in all that it tells of
// `tensor`. Errors call the array `label`.
wk_status wk_npy_describe(const char *label, wk_npy_read *read, const void *source, int64_t total,
                          wk_stored_tensor *tensor);

typedef struct wk_npy_header {
    char text[256];
    size_t bytes;
} wk_npy_header;

// What comes before a tensor's packed values. NumPy has every dtype but bf16.
wk_npy_header wk_npy_header_for(const wk_tensor *tensor);

// These check a file and add its arrays to `weights`.
wk_status wk_npy_add(wk_weights *weights, const wk_weights_file *file);
wk_status wk_npz_add(wk_weights *weights, wk_weights_file *file);

#endif
