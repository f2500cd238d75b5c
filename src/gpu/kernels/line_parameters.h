// The parameters of the kernels that work along lines: reductions, running sums, softmax and the norms.
#ifndef WICK_GPU_KERNELS_LINE_PARAMETERS_H
#define WICK_GPU_KERNELS_LINE_PARAMETERS_H

// What a line is summed up as. See reducers.metal.
enum {
    WK_FOLD_SUM,
    WK_FOLD_PRODUCT,
    WK_FOLD_LARGEST,
    WK_FOLD_SMALLEST,
    WK_FOLD_ANY,
    WK_FOLD_ALL,
    WK_FOLD_LARGEST_MAGNITUDE,
    WK_FOLD_SMALLEST_MAGNITUDE,
    WK_FOLD_SQUARES,
    WK_FOLD_POWERS,
    WK_FOLD_ARGMAX,
    WK_FOLD_ARGMIN,
    WK_FOLD_SPREAD,
    WK_FOLD_EXPONENTIALS,
};

enum { WK_SOFTMAX, WK_LOG_SOFTMAX, WK_RMS_NORM, WK_LAYER_NORM };

// The loads that a thread has in flight, of whole chunks or of single elements.
enum { WK_CHUNK_BATCH = 4, WK_ELEMENT_BATCH = 8 };

// The scratch that one join of rows takes, which also holds a running sum for each thread.
enum { WK_ROW_JOIN_BYTES = 2048 };

enum {
    WK_LINE_ROOT = 1,       // of the variance
    WK_LINE_MEANS = 2,      // written after the variances, and then their drifts
    WK_LINE_PACKED_OUT = 4, // columns are neighbours in the output too
    WK_LINE_WEIGHT = 8,
    WK_LINE_BIAS = 16,
    WK_LINE_DRIFTS = 32,
    WK_LINE_RESIDUAL = 64,
};

// A number in both precisions, since Metal has no name for the wider.
typedef struct wk_real {
    uint64_t wide_bits;
    float narrow;
} wk_real;

// Innermost first.
typedef struct wk_line_axis {
    int64_t size;
    int64_t stride;
    int64_t out_stride;
} wk_line_axis;

typedef struct wk_line_parameters {
    int64_t lines;
    int64_t length;
    int64_t step; // within a line, along its innermost axis
    int64_t out_step;
    uint32_t tiles;
    uint32_t parts;
    uint32_t part_length;
    uint32_t team_bits; // log2 of the threads that share a line
    uint32_t slot_bits; // and of the teams in a threadgroup
    uint32_t flags;
    int32_t kept_rank;
    int32_t along_rank;
    wk_real number; // a divisor, an order or an epsilon
    wk_line_axis kept[8];
    wk_line_axis along[8];
    int64_t channels; // these three are for normalize_channels
    int64_t group;
    int64_t statistics;
} wk_line_parameters;

#endif
