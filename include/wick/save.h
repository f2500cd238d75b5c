// Writing tensors to files, which wk_weights_open reads.
#ifndef WICK_SAVE_H
#define WICK_SAVE_H

#include <wick/tensor.h>

typedef struct wk_save_options {
    size_t size;
    int64_t metadata_count; // safetensors only
    const char *const *metadata_keys;
    const char *const *metadata_values;
} wk_save_options;

// Writes tensors from any device and in any layout, in the format that the path's ending names: ".npz", ".npy" (one
// tensor, and `names` may be NULL) or else safetensors. The file appears whole or not at all, so an old one survives a
// failure, and tensors that are mapped from it stay valid. Names are distinct and UTF-8. NumPy's formats refuse bf16,
// and the endings ".json" and ".gguf" are refused.
WK_API wk_status wk_save(const char *path, const char *const *names, wk_tensor *const *tensors, int64_t count,
                         const wk_save_options *options);

#endif
