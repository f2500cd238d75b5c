// The parameters of the elementwise and transposing kernels, read as C and as Metal. Sizes and strides count elements.
#ifndef WICK_GPU_KERNELS_ELEMENTWISE_PARAMETERS_H
#define WICK_GPU_KERNELS_ELEMENTWISE_PARAMETERS_H

// How an input reaches the kernel. A template argument has a decimal digit for each: 12 is in chunks, then by value.
enum { WK_MAP_ABSENT, WK_MAP_CHUNKED, WK_MAP_BY_VALUE, WK_MAP_STRIDED };

// How many chunks, or single elements, a thread takes.
enum { WK_MAP_CHUNK_STEPS = 2, WK_MAP_SINGLE_STEPS = 4 };

// Each row is so many whole chunks, and then single elements.
typedef struct wk_map_part {
    int64_t count; // of chunks or elements, in all rows
    int64_t per_row;
    int64_t start; // of the first in its row
} wk_map_part;

// Operand 0 is the output.
typedef struct wk_map_parameters {
    wk_map_part chunks;
    wk_map_part singles;
    uint64_t values[3];
    uint32_t chunk_groups; // the threadgroups after these take the single elements
    uint32_t rank;
    uint32_t op;           // for a fault
    int64_t sizes[8];      // innermost first
    int64_t strides[4][8]; // likewise
} wk_map_parameters;

// Tiles go in bands of this many rows, a column at a time.
enum { WK_TRANSPOSE_BAND = 32 };

// A batch of matrices, whose rows are packed in the output and whose columns are packed in the input.
typedef struct wk_transpose_parameters {
    int64_t rows;
    int64_t columns;
    int64_t out_row_stride;
    int64_t in_column_stride;
    int64_t batch_sizes[6];
    int64_t out_batch_strides[6];
    int64_t in_batch_strides[6];
    uint32_t batch_rank;
    uint32_t row_tiles;
    uint32_t column_tiles;
} wk_transpose_parameters;

#endif
