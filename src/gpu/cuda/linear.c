// Choosing and launching the products that have kernels of CUDA's own: the GEMVs on tensor cores, dense and quantized,
// and through product_then.c the GEMM with an op after it. The sizes here mirror the kernels'.
#include "gpu/cuda/driver.h"
#include "gpu/ops/gemv.h"
#include "gpu/ops/quantized.h"

static const wk_gpu_kernel in_warps = {"gemv.cu",   "gemv_in_warps", "wk_gemv_parameters", .types = 1,
                                       .values = 5, .buffers = 12,   .groups_per_core = 1, .awaits_inputs = true};
static const wk_gpu_kernel streamed = {"quantized_gemv.cu",  "streamed_gemv",      "wk_gemv_parameters",
                                       .types = 4,           .values = 7,          .buffers = 12,
                                       .groups_per_core = 1, .awaits_inputs = true};

enum {
    HALF_CHUNK = WK_CHUNK_BYTES / 2,
    LONGEST_ROW = 1 << 22, // values; it keeps a block's rows within 32-bit offsets

    // Rows of x. The shared kernel is faster for fewer, and cuBLASLt for more.
    FEWEST_DENSE_ROWS = 3,
    MOST_DENSE_ROWS = 8,
    DENSE_TILE = 8,
    DENSE_THREADS = 512,
    DENSE_LOADS = 4, // chunks of weights that a lane has on their way
};

static bool suits_warps(const wk_call *call) {
    const int64_t rows = call->inputs[WK_LINEAR_X]->sizes[0];
    return rows >= FEWEST_DENSE_ROWS && rows <= MOST_DENSE_ROWS && !call->inputs[WK_LINEAR_NORM] &&
           wk_gpu_gemv_width(call) == HALF_CHUNK;
}

static wk_status run_in_warps(wk_gpu *gpu, const wk_call *call) {
    const int tiles = call->attributes.linear.gated ? 2 : 1;
    const int loads = DENSE_LOADS / tiles;
    const int64_t chunks = call->inputs[WK_LINEAR_X]->sizes[1] / HALF_CHUNK;
    const int threads = wk_power_of_two(chunks * DENSE_TILE / loads, MOST_DENSE_ROWS * DENSE_TILE, DENSE_THREADS);

    wk_gemv_parameters parameters;
    wk_gpu_launch launch = wk_gpu_plan_gemv(call, tiles * DENSE_TILE, threads, &parameters);
    launch.variant.kernel = &in_warps;
    launch.variant.values[0] = loads;
    return wk_gpu_dispatch(gpu, &launch);
}

enum {
    TILE = 16,        // weight rows
    SLICE = 256,      // values
    FEWEST_WARPS = 8, // whose slices of a row make whole chunks, in any dtype
    MOST_WARPS = 16,
    MOST_BYTE_ROWS = 4,
    MOST_STREAMED_ROWS = 8,
    FACTORS_BYTES = 672,
    PREFETCH_BYTES = 80 << 10, // for each block
};

typedef struct stream_plan {
    int warps;
    int stages;
    int outputs; // weight rows of a block
    bool aligned;
    bool in_bytes;
    size_t stage_bytes; // of all the warps
    size_t bytes;       // beside those of every GEMV
} stream_plan;

static int64_t count_blocks(const wk_call *call, int each) {
    int64_t blocks = 0;
    for (int i = 0; i < WK_LINEAR_MAX_WEIGHTS && call->outputs[i]; i++)
        blocks += wk_divide_up(call->outputs[i]->sizes[1], each);
    return blocks;
}

static bool starts_rows_at_chunks(const wk_view *const *weights) {
    size_t bits = 0;
    for (int i = 0; i < WK_LINEAR_MAX_WEIGHTS && weights[i]; i++)
        bits |= wk_view_byte_offset(weights[i]) | wk_dtype_bytes(weights[i]->dtype, weights[i]->strides[0]);
    return bits % WK_CHUNK_BYTES == 0;
}

// Of a slice of a row in shared memory.
static size_t widest_pitch(const wk_view *const *weights, bool aligned) {
    size_t widest = WK_CHUNK_BYTES;
    for (int i = 0; i < WK_LINEAR_MAX_WEIGHTS && weights[i]; i++) {
        const int64_t bytes = (int64_t)wk_dtype_bytes(weights[i]->dtype, SLICE);
        const int64_t skew = aligned && bytes % WK_CHUNK_BYTES == 0 ? 0 : WK_CHUNK_BYTES - 2;
        const size_t pitch = (size_t)(wk_divide_up(bytes + skew, WK_CHUNK_BYTES) | 1) * WK_CHUNK_BYTES;
        if (pitch > widest) widest = pitch;
    }
    return widest;
}

// Blocks take as many rows as leave every core one, as far as each result has a thread. More stages than these make a
// block's start slower.
static stream_plan plan_stream(const wk_gpu *gpu, const wk_call *call, int warps) {
    const wk_view *const *weights = &call->inputs[WK_LINEAR_WEIGHT];
    const int rows = (int)call->inputs[WK_LINEAR_X]->sizes[0];
    int each = TILE;
    while ((each + TILE) * rows <= warps * WK_SIMD_WIDTH && each < SLICE && count_blocks(call, each) > gpu->cores)
        each += TILE;

    stream_plan plan = {.warps = warps,
                        .stages = warps == MOST_WARPS ? 2 : 3,
                        .outputs = call->attributes.linear.gated ? 2 * each : each,
                        .aligned = starts_rows_at_chunks(weights),
                        .in_bytes = rows <= MOST_BYTE_ROWS};
    plan.stage_bytes = (size_t)warps * TILE * widest_pitch(weights, plan.aligned);
    plan.bytes = plan.stages * plan.stage_bytes + (plan.in_bytes ? (size_t)warps * rows * FACTORS_BYTES : 0);
    return plan;
}

static bool fits(wk_gpu *gpu, const wk_call *call, stream_plan plan) {
    const size_t usual =
        wk_gpu_gemv_scratch((int)call->inputs[WK_LINEAR_X]->sizes[0], plan.outputs, plan.warps * WK_SIMD_WIDTH);
    return usual + plan.bytes <= (size_t)wk_cuda_of(gpu)->most_scratch;
}

static stream_plan best_stream(wk_gpu *gpu, const wk_call *call) {
    const stream_plan wide = plan_stream(gpu, call, MOST_WARPS);
    const bool is_long = call->inputs[WK_LINEAR_X]->sizes[1] > (int64_t)FEWEST_WARPS * SLICE;
    return is_long && fits(gpu, call, wide) ? wide : plan_stream(gpu, call, FEWEST_WARPS);
}

// As the two matrices of a gated pair must, since they go through the same copies.
static bool lie_alike(const wk_view *a, const wk_view *b) {
    return a->dtype == b->dtype && a->strides[0] == b->strides[0] &&
           wk_view_byte_offset(a) % WK_CHUNK_BYTES == wk_view_byte_offset(b) % WK_CHUNK_BYTES;
}

static bool suits_stream(wk_gpu *gpu, const wk_call *call) {
    const wk_view *const *weights = &call->inputs[WK_LINEAR_WEIGHT];
    const wk_view *x = call->inputs[WK_LINEAR_X];
    const wk_view *norm = call->inputs[WK_LINEAR_NORM];
    if (x->sizes[0] > (norm ? MOST_BYTE_ROWS : MOST_STREAMED_ROWS)) return false;
    if (wk_gpu_chunk_width((const wk_view *[]){x, norm}, 2) != HALF_CHUNK) return false;

    for (int i = 0; i < WK_LINEAR_MAX_WEIGHTS && weights[i]; i++)
        if (weights[i]->strides[0] < x->sizes[1] || weights[i]->strides[0] > LONGEST_ROW) return false;
    if (call->attributes.linear.gated && weights[1] && !lie_alike(weights[0], weights[1])) return false;
    return fits(gpu, call, best_stream(gpu, call));
}

static wk_status run_stream(wk_gpu *gpu, const wk_call *call) {
    const stream_plan plan = best_stream(gpu, call);
    wk_gemv_parameters parameters;
    wk_gpu_launch launch = wk_gpu_plan_quantized_gemv(call, plan.outputs, plan.warps * WK_SIMD_WIDTH, &parameters);
    parameters.rows_ahead = TILE * (uint32_t)(PREFETCH_BYTES / plan.stage_bytes);
    launch.variant.kernel = &streamed;
    launch.variant.values[0] = plan.stages;
    launch.variant.values[5] = plan.aligned;
    launch.variant.values[6] = plan.in_bytes;

    // If there were room for two blocks on a core, they would crowd there and leave others idle.
    const size_t over_half = (size_t)wk_cuda_of(gpu)->most_scratch / 2 + 1024;
    launch.scratch_bytes += plan.bytes;
    if (launch.scratch_bytes < over_half) launch.scratch_bytes = over_half;
    return wk_gpu_dispatch(gpu, &launch);
}

bool wk_cuda_takes_product(wk_gpu *gpu, const wk_call *call) {
    if (!gpu->has_tensor_cores) return false;
    if (wk_has_then(call)) return wk_cuda_takes_product_then(gpu, call);
    if (call->op != WK_OP_LINEAR || call->inputs[WK_LINEAR_X]->sizes[1] > LONGEST_ROW) return false;
    return wk_is_quantized(call->inputs[WK_LINEAR_WEIGHT]->dtype) ? suits_stream(gpu, call) : suits_warps(call);
}

wk_status wk_cuda_product(wk_gpu *gpu, const wk_call *call) {
    if (wk_has_then(call)) return wk_cuda_product_then(gpu, call);
    return wk_is_quantized(call->inputs[WK_LINEAR_WEIGHT]->dtype) ? run_stream(gpu, call) : run_in_warps(gpu, call);
}
