// The parameters of linear attention's kernels, read as C and as Metal.
#ifndef WICK_GPU_KERNELS_LINEAR_ATTENTION_PARAMETERS_H
#define WICK_GPU_KERNELS_LINEAR_ATTENTION_PARAMETERS_H

// What a walk does at each token: add its key and value to the sums, read the sums for its query, or both.
enum { WK_WALK_ADDS = 1, WK_WALK_READS = 2 };

// In a chunked walk: the rows of the sums that a SIMD-group holds, and the most channels of each.
enum { WK_WALK_ROWS = 16, WK_WALK_SLICE = 256 };

// The floats after a staged row, which keep a tile's rows off each other's banks.
enum { WK_WALK_QUERY_PADDING = 8, WK_WALK_KEY_PADDING = 4, WK_WALK_VALUE_PADDING = 12 };

// One pass over the tokens, which are cut into parts. Strides are for the batch, head and position axes.
typedef struct wk_walk_parameters {
    int64_t q_strides[3];
    int64_t k_strides[3];
    int64_t v_strides[3];
    int64_t out_strides[3];
    int64_t state_floats; // of one key head
    int32_t kv_heads;
    int32_t group; // query heads for each key head
    int32_t length;
    int32_t keys;
    int32_t head_dim;
    int32_t value_dim;

    int32_t parts;
    int32_t part_length;
    int32_t spread; // threadgroups that share a part's value channels
    int32_t slots;  // sums that each key head has between the passes
    uint32_t steps; // WK_WALK_ADDS, WK_WALK_READS or both
    uint32_t has_starts;

    uint32_t causal;
    uint32_t normalized;
    uint32_t has_lengths;
    uint32_t has_state;
    uint32_t op;
    float bend; // a feature is shift * exp(x) below this, and x + shift from it on
    float shift;
    float epsilon;
} wk_walk_parameters;

#endif
