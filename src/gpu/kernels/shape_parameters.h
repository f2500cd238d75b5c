// The parameters of the kernels that create and rearrange tensors, in the manner of parameters.h.
#ifndef WICK_GPU_KERNELS_SHAPE_PARAMETERS_H
#define WICK_GPU_KERNELS_SHAPE_PARAMETERS_H

// The rules of an axis, for an entry outside the input.
enum {
    WK_RULE_SAME, // there is none: the axis is copied as it is
    WK_RULE_FILL,
    WK_RULE_REFLECT,
    WK_RULE_REPLICATE,
    WK_RULE_WRAP,
    WK_RULE_REVERSE, // there is none, and the axis is read from its end
};

typedef struct wk_remap_parameters {
    int64_t count;
    int64_t sizes[8]; // the output's, with the last axis first, as in the next four
    int64_t input_sizes[8];
    int64_t strides[8];
    int64_t before[8];
    uint32_t rules[8];
    int64_t lowest;
    int64_t highest;
    uint64_t fill;
    uint32_t rank;
    uint32_t banded;
    uint32_t misalignment; // the input's first element's place in its chunk
} wk_remap_parameters;

// Each number is an integer, the bits of an f64, or the bits of two f32 that add up to it, the larger in the low half.
typedef struct wk_sequence_parameters {
    int64_t count;
    int64_t turn;
    uint64_t start;
    uint64_t stop;
    uint64_t step;
} wk_sequence_parameters;

typedef struct wk_one_hot_parameters {
    int64_t count;
    int64_t classes;
    uint32_t op;
} wk_one_hot_parameters;

typedef struct wk_draw_parameters {
    int64_t count;
    int64_t generator_stride;
    uint64_t advance; // what this launch, which then has one threadgroup, adds to the counter
    uint64_t scale;
    uint64_t shift;
    uint64_t lowest;
    uint64_t highest;
} wk_draw_parameters;

#endif
