// The parameters of the fused gradients' kernels, in the manner of parameters.h.
#ifndef WICK_GPU_KERNELS_GRADIENT_PARAMETERS_H
#define WICK_GPU_KERNELS_GRADIENT_PARAMETERS_H

enum {
    WK_BACK_CENTRED = 1,
    WK_BACK_WEIGHTED = 2,
    WK_BACK_WEIGHT_SUMS = 4, // the weight's gradient is wanted
    WK_BACK_BIAS_SUMS = 8,
    WK_BACK_DRIFTED = 16,
    WK_BACK_FIXED = 32,
    WK_BACK_BYPASSED = 64,
};

// The chunks that a thread of gated_gradient takes, and the columns that a threadgroup of join_bands does.
enum { WK_GATED_STEPS = 2, WK_JOINED_COLUMNS = 8 };

// The joins of a team that may be under way at once in row_norm_gradient.
enum { WK_NORM_TURNS = 4 };

typedef struct wk_gradient_parameters {
    int64_t rows;
    int64_t strides[3]; // of the inputs' rows
    int64_t channels;   // these three are as in wk_line_parameters
    int64_t group;
    int64_t statistics;
    uint32_t width;
    uint32_t team_bits;
    uint32_t bands; // sets of rows, each with its own sums for the weight and the bias
    uint32_t flags;
    float epsilon;
} wk_gradient_parameters;

#endif
