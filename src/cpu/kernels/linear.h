// The product that LINEAR and MATMUL come down to, and the routines that compute it.
#ifndef WICK_CPU_KERNELS_LINEAR_H
#define WICK_CPU_KERNELS_LINEAR_H

#include "cpu/kernels/tiles.h"

// Each output is [x's lines, its weight's lines], packed. We call the former tokens and the latter features. Weights
// that are packed across their lines come alone and ungated.
typedef struct product {
    matrix x;
    matrix weights[WK_LINEAR_MAX_WEIGHTS];
    const char *biases[WK_LINEAR_MAX_WEIGHTS];
    char *outputs[WK_LINEAR_MAX_WEIGHTS];
    int output_count;
    bool gated; // weights 0 and 1 make output 0
    const char *residual;
    bool unshared; // one thread does all of it
} product;

// Part of an output: `count` features from `first` on, for `tokens` tokens from `token` on. `first` is a multiple of
// LANES, and so is `count` unless the features end there.
typedef struct stretch {
    int output;
    int64_t token;
    int64_t tokens;
    int64_t first;
    int64_t count;
} stretch;

// Applies the bias, gate and residual to f32 sums, and stores them. Each token's sums start `stride` after the last's,
// and are readable up to the next whole vector. `up_sums` are the second weight's, and are read only if it is gated.
void ISA(finish)(const product *work, const stretch *place, const float *sums, const float *up_sums, int64_t stride);

// For any product (gemm.c).
wk_status ISA(gemm)(const product *work);

// For few tokens, with x and the weights packed along the depth; and with the weight packed across its lines (gemv.c).
wk_status ISA(gemv)(const product *work);
wk_status ISA(gemv_across)(const product *work);

// For quantized weights (block_product.c). Those of `work` give only their numbers of lines, and x's dtype.
wk_status ISA(block_product)(const product *work, const wk_view *const *weights);

// How many groups of `size` features the outputs have between them.
static inline int64_t feature_groups(const product *work, int64_t size) {
    int64_t count = 0;
    for (int i = 0; i < work->output_count; i++) count += divide_up(work->weights[i].lines, size);
    return count;
}

// The features of up to `count` groups from number `group` on, as far as they belong to one output.
static inline stretch features_of(const product *work, int64_t size, int64_t group, int64_t count) {
    int output = 0;
    while (group * size >= work->weights[output].lines) group -= divide_up(work->weights[output++].lines, size);

    const int64_t first = group * size;
    return (stretch){
        .output = output, .first = first, .count = least(count * size, work->weights[output].lines - first)};
}

#endif
