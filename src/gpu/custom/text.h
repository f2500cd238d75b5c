// The source that joins a driver's entry point to a user's kernel.
#ifndef WICK_GPU_CUSTOM_TEXT_H
#define WICK_GPU_CUSTOM_TEXT_H

#include <stdio.h>

#include "core/custom.h"

// All that a kernel's source depends on beside its program. It is zeroed whole, and compared as bytes.
typedef struct wk_custom_signature {
    int64_t values[WK_CUSTOM_MAX_TEMPLATES];
    uint8_t types[WK_CUSTOM_MAX_TEMPLATES];
    uint8_t dtypes[WK_CUSTOM_MAX_TENSORS];
    uint8_t ranks[WK_CUSTOM_MAX_TENSORS]; // 0 unless the op is strided
    int template_count;
    int input_count;
    int tensor_count;
    int parameter_bytes;
    int threads[3];
    int axes; // the sum of the ranks
} wk_custom_signature;

// The kernel's parameter struct starts with this. Then come the user's, padded to WK_CUSTOM_ALIGNMENT; how many bytes
// each tensor reaches over, in 64 bits; and each one's sizes and strides.
typedef struct wk_custom_header {
    uint32_t groups[3];
    uint32_t threadgroup_bytes;
} wk_custom_header;

static inline size_t wk_custom_padded(size_t bytes) {
    return (bytes + WK_CUSTOM_ALIGNMENT - 1) / WK_CUSTOM_ALIGNMENT * WK_CUSTOM_ALIGNMENT;
}

// What the entry point calls is named as the op is, after this; and so is its parameter struct.
#define WK_CUSTOM_PREFIX "custom_"
#define WK_CUSTOM_BLOCK "__wick_block"

// A wk_gpu_kernel's `text` and its `foreign_text`.
void wk_write_custom_text(FILE *out, const wk_custom_program *program, const wk_custom_signature *signature);
void wk_write_custom_foreign_text(FILE *out, const wk_custom_program *program, const wk_custom_signature *signature);

#endif
