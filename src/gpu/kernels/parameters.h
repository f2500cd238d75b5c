// The kernels' parameter structs, read as C by the launching code and as Metal by the kernels. Sizes and strides
// count elements.
#ifndef WICK_GPU_KERNELS_PARAMETERS_H
#define WICK_GPU_KERNELS_PARAMETERS_H

// Where a kernel leaves an index that it found out of range.
typedef struct wk_fault {
    int64_t index;
    int64_t limit;
    uint32_t op; // 0, which is no op that takes indices, until there is a fault
} wk_fault;

typedef struct wk_probe_parameters {
    int64_t count;
} wk_probe_parameters;

typedef struct wk_embedding_parameters {
    int64_t entries;
    int64_t width;
    int64_t stride;
    uint32_t op;
} wk_embedding_parameters;

enum { WK_ROPE_MAX_MOVES = 3 };

// One [batch, heads, length, width] tensor to move. Strides are for its first three axes.
typedef struct wk_rope_move {
    int64_t first_group;
    int64_t count;  // of pieces in all
    int64_t pieces; // in a row: a piece is two chunks to turn, or one to pass through
    int64_t heads;
    int64_t length;
    int64_t angles;     // 0 if nothing turns
    int64_t last_start; // the largest start that fits, or -1 if the rows go to their own positions
    int64_t source_strides[3];
    int64_t destination_strides[3];
} wk_rope_move;

typedef struct wk_rope_parameters {
    wk_rope_move moves[WK_ROPE_MAX_MOVES];
    int64_t table_strides[3];
    uint32_t op;
} wk_rope_parameters;

// A quantized matrix starts `skew` bytes after its pointer, which is aligned to 16, and its stride counts bytes.
typedef struct wk_gemv_matrix {
    int64_t rows;
    int64_t stride;
    int64_t skew;
    uint32_t first_group;
    uint32_t has_bias;
} wk_gemv_matrix;

// What becomes of a GEMV's products, beside the bias and the residual.
enum { WK_GEMV_PLAIN, WK_GEMV_GATED, WK_GEMV_TURNED };

// Where TURNED products go, as heads.
typedef struct wk_gemv_heads {
    int64_t strides[3][3]; // of each output, for its sequences, heads and positions
    int64_t table_stride;
    int64_t last_start;
    uint32_t size;
    uint32_t halves; // the size less 1 if a head turns by halves, and else 0
    uint32_t op;
} wk_gemv_heads;

typedef struct wk_gemv_parameters {
    wk_gemv_matrix matrices[3];
    wk_gemv_heads heads;
    int64_t k;
    int64_t x_stride;
    float epsilon;
    uint32_t rows; // of x
    uint32_t has_residual;
    uint32_t rows_ahead; // of quantized weights, that are asked for before they are needed
} wk_gemv_parameters;

typedef struct wk_quantized_gemm_parameters {
    wk_gemv_matrix weight;
    int64_t x_stride;
    uint32_t rows;       // of x
    uint32_t pieces;     // in a row, of 32 values each
    uint32_t prefetched; // bytes of each weight row
} wk_quantized_gemm_parameters;

typedef struct wk_quantize_parameters {
    int64_t rows;
    int64_t blocks; // in a row
    int64_t stride;
} wk_quantize_parameters;

typedef struct wk_dequantize_parameters {
    int64_t entries;
    int64_t rows;   // of the result
    int64_t groups; // in a row, of 16 values each
    int64_t row_bytes;
    int64_t skew;
    uint32_t has_ids;
    uint32_t op;
} wk_dequantize_parameters;

enum { WK_GEMM_TILE = 64, WK_GEMM_DEPTH = 16, WK_GEMM_PITCH = WK_GEMM_TILE + 4, WK_GEMM_THREADS = 256 };

enum { WK_MATRIX_THREADS = 128, WK_MATRIX_DEPTH = 32 };

// Batch axis 0 is the innermost. The strides of the bias are for rows and columns, like those of a and b.
typedef struct wk_gemm_parameters {
    int64_t m;
    int64_t n;
    int64_t k;
    int64_t a_strides[2];
    int64_t b_strides[2];
    int64_t bias_strides[2];
    int64_t out_stride;
    int64_t batch_strides[6][4]; // of a, b, the bias and out
    uint32_t batch_sizes[6];
    uint32_t batch_rank;
} wk_gemm_parameters;

typedef struct wk_product_then_parameters {
    int32_t m;
    int32_t n;
    int32_t k;
    uint32_t has_bias;
    uint32_t keeps_product;
} wk_product_then_parameters;

// Keeps sums and differences of positions within an int.
enum { WK_ATTENTION_LIMIT = 1 << 29 };

// The parts of a row that one SIMD-group loads at once to join them.
enum { WK_ATTENTION_JOIN_BATCH = 8 };

// Strides are for the batch, head and position axes, and in the mask for the keys too.
typedef struct wk_attention_parameters {
    int64_t q_strides[3];
    int64_t k_strides[3];
    int64_t v_strides[3];
    int64_t out_strides[3];
    int64_t mask_strides[4];
    int32_t batch;
    int32_t kv_heads;
    int32_t group; // query heads for each key head
    int32_t length;
    int32_t keys;
    int32_t behind; // a query sees the keys from this many before its position
    int32_t ahead;  // up to, but without, the one this many after it
    int32_t parts;  // that each query's keys are split into
    uint32_t from_first_key;
    uint32_t has_lengths;
    uint32_t mask_in_pairs; // its rows are packed, and aligned to two elements
    uint32_t op;
    float scale;
    float softcap;
} wk_attention_parameters;

typedef struct wk_attention_backward_parameters {
    wk_attention_parameters shape;
    int64_t grad_strides[3]; // of the result's gradient
    int64_t query_grad_strides[3];
    int64_t key_grad_strides[3]; // of the keys' gradient, and the values'
} wk_attention_backward_parameters;

#endif
