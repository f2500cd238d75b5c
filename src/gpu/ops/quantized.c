// Launching the conversions between floats and quantized blocks.
#include "gpu/ops/quantized.h"
#include "gpu/kernels/blocks.h"

enum { THREADS = 256, QUANTIZER_THREADS = 64, QUANTIZER_PRODUCTS = 1000 }; // for each value

static const wk_gpu_kernel quantize = {"quantize.metal", "quantize",  "wk_quantize_parameters",
                                       .types = 2,       .values = 2, .buffers = 2};
static const wk_gpu_kernel dequantize = {"dequantize.metal", "dequantize", "wk_dequantize_parameters",
                                         .types = 2,         .values = 1,  .buffers = 4};

typedef struct block_type {
    const char *name;
    int values;
} block_type;

#define BLOCK_TYPE(id, name, values) {"wk_" #name, values},
static const block_type block_types[] = {WK_BLOCK_TYPES(BLOCK_TYPE)};
#undef BLOCK_TYPE

const char *wk_gpu_block_type(wk_dtype dtype) {
    return block_types[dtype - WK_Q4_0].name;
}

wk_gemv_matrix wk_gpu_place_blocks(const wk_view *matrix, wk_gpu_pointer *pointer) {
    *pointer = wk_gpu_pointer_to(matrix);
    const size_t skew = pointer->offset % WK_CHUNK_BYTES;
    pointer->offset -= skew;
    return (wk_gemv_matrix){
        .rows = matrix->sizes[0],
        .stride = matrix->sizes[0] > 1 ? (int64_t)wk_dtype_bytes(matrix->dtype, matrix->strides[0]) : 0,
        .skew = (int64_t)skew,
    };
}

bool wk_gpu_blocks_aligned(const wk_view *matrix) {
    const size_t bits = wk_dtype_bytes(matrix->dtype, block_types[matrix->dtype - WK_Q4_0].values) | WK_CHUNK_BYTES;
    return wk_view_byte_offset(matrix) % (bits & -bits) == 0;
}

wk_status wk_gpu_quantize(wk_gpu *gpu, const wk_call *call) {
    const wk_view *x = call->inputs[0];
    const wk_view *out = call->outputs[0];
    const int type = (int)out->dtype - WK_Q4_0;
    const int values = block_types[type].values;

    const wk_quantize_parameters parameters = {x->sizes[0], x->sizes[1] / values, x->strides[0]};
    const wk_gpu_launch launch = {
        .variant = {&quantize, {wk_gpu_type(x->dtype), block_types[type].name}, {type, values}, QUANTIZER_THREADS},
        .buffers = {wk_gpu_pointer_to(x), wk_gpu_pointer_to(out)},
        .parameters = &parameters,
        .parameter_bytes = sizeof parameters,
        .groups = wk_divide_up(parameters.rows * parameters.blocks, QUANTIZER_THREADS),
        .products = (double)wk_view_numel(x) * QUANTIZER_PRODUCTS,
    };
    return wk_gpu_dispatch(gpu, &launch);
}

wk_status wk_gpu_dequantize(wk_gpu *gpu, const wk_call *call) {
    const wk_view *table = call->inputs[0];
    const wk_view *out = call->outputs[0];
    wk_gpu_pointer blocks;
    const wk_gemv_matrix matrix = wk_gpu_place_blocks(table, &blocks);

    const wk_dequantize_parameters parameters = {
        .entries = matrix.rows,
        .rows = out->sizes[0],
        .groups = out->sizes[1] / WK_GROUP_VALUES,
        .row_bytes = matrix.stride,
        .skew = matrix.skew,
        .has_ids = call->inputs[1] != NULL,
        .op = WK_OP_EMBEDDING,
    };
    const wk_gpu_launch launch = {
        .variant = {&dequantize,
                    {wk_gpu_type(out->dtype), wk_gpu_block_type(table->dtype)},
                    {wk_gpu_blocks_aligned(table)},
                    THREADS},
        .buffers = {blocks, wk_gpu_pointer_to(call->inputs[1]), wk_gpu_pointer_to(out), gpu->fault},
        .parameters = &parameters,
        .parameter_bytes = sizeof parameters,
        .groups = wk_divide_up(parameters.rows * parameters.groups, THREADS),
    };
    return wk_gpu_dispatch(gpu, &launch);
}

// The op layer asks this of the CPU alone.
wk_status wk_gpu_repack(wk_gpu *gpu, const wk_call *call) {
    return wk_fail(WK_UNSUPPORTED, "wk_%s: %s keeps blocks as they are stored", wk_op_table[call->op].name,
                   gpu->device->name);
}
