// The parameters of the kernels of attention with relative terms, read as C and as Metal.
#ifndef WICK_GPU_KERNELS_RELATIVE_ATTENTION_PARAMETERS_H
#define WICK_GPU_KERNELS_RELATIVE_ATTENTION_PARAMETERS_H

// Each key head has one query head, and the keys are not split. The tables' strides are for the head and the distance.
typedef struct wk_relative_attention_parameters {
    wk_attention_parameters shape;
    int64_t key_table_strides[2];
    int64_t query_table_strides[2];
    uint32_t has_key_table;
    uint32_t has_query_table;
} wk_relative_attention_parameters;

#endif
