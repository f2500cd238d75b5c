// Launching LINEAR with quantized weights: the fused GEMV for a few rows, tensor cores for a small batch, and for more
// a GEMM on slabs of the weights, which are dequantized in turn.
#include "gpu/ops/gemm.h"
#include "gpu/ops/gemv.h"
#include "gpu/ops/quantized.h"

enum {
    GEMV_MAX_ROWS = 4,
    GEMV_ROWS_BESIDE_TENSOR_CORES = 2,
    GEMV_MAX_TURNS = 3, // that read the weights faster than dequantizing them would
    GEMV_SET = 4,       // weight rows that a thread multiplies at once
    GEMV_MAX_THREADS = 512,
    GEMV_MAX_STRIDE = 32 << 20, // values; it keeps a threadgroup's rows within 32-bit offsets
    THREADS_PER_CORE = 896,

    TILE_HEIGHT = 16, // weight rows
    TILE_BREADTH = 8, // rows of x
    MAX_BATCH = 64,
    BATCH_WARPS = 8,       // twice as many fit with one tile of x
    PREFETCH_BYTES = 2048, // of each row

    SLAB_BYTES = 128 << 20,
    SLAB_UNIT = 128, // rows
};

static const wk_gpu_kernel gemv = {
    "quantized_gemv.metal",     "quantized_gemv",     "wk_gemv_parameters", .types = 4, .values = 6,
    .buffers = WK_GEMV_BUFFERS, .groups_per_core = 1, .awaits_inputs = true};
static const wk_gpu_kernel small_batch = {"quantized_gemm.cu",  "quantized_gemm", "wk_quantized_gemm_parameters",
                                          .types = 2,           .values = 3,      .buffers = 4,
                                          .awaits_inputs = true};

static uint32_t bytes_to_prefetch(const wk_view *weight) {
    const int64_t row_bytes = (int64_t)wk_dtype_bytes(weight->dtype, weight->sizes[1]);
    return (uint32_t)wk_clamp(row_bytes, 0, PREFETCH_BYTES) / WK_CHUNK_BYTES * WK_CHUNK_BYTES;
}

// A threadgroup reads and normalizes x once for all its outputs, so it takes as many as leave every core busy. But
// 8-bit weights are bound by memory alone, which short threadgroups keep busiest. Each result needs a thread.
static int choose_outputs(const wk_gpu *gpu, const wk_call *call, int threads) {
    const wk_view *const *weights = &call->inputs[WK_LINEAR_WEIGHT];
    const int unit = call->attributes.linear.gated ? 2 * GEMV_SET : GEMV_SET;
    if (weights[0]->dtype == WK_Q8_0) return unit;

    int64_t lines = 0;
    for (int i = 0; i < WK_LINEAR_MAX_WEIGHTS && weights[i]; i++) lines += weights[i]->sizes[0];
    const int64_t slots = (int64_t)gpu->cores * (2 * threads > GEMV_MAX_THREADS ? 1 : THREADS_PER_CORE / threads);
    const int64_t most = WK_SIMD_WIDTH / GEMV_SET / call->inputs[WK_LINEAR_X]->sizes[0];
    return unit * (int)wk_clamp(wk_divide_up(lines, slots * unit), 1, most);
}

wk_gpu_launch wk_gpu_plan_quantized_gemv(const wk_gpu *gpu, const wk_call *call, int outputs, int threads,
                                         wk_gemv_parameters *parameters) {
    const wk_view *const *weights = &call->inputs[WK_LINEAR_WEIGHT];
    wk_gpu_launch launch = wk_gpu_plan_gemv(gpu, call, outputs, threads, parameters);
    for (int i = 0; i < WK_LINEAR_MAX_WEIGHTS; i++) {
        launch.variant.types[1 + i] = wk_gpu_block_type(weights[weights[i] ? i : 0]->dtype);
        if (!weights[i]) continue;

        const wk_gemv_matrix placed = wk_gpu_place_blocks(weights[i], &launch.buffers[wk_gemv_weight_buffer(i)]);
        parameters->matrices[i].stride = placed.stride;
        parameters->matrices[i].skew = placed.skew;
    }
    return launch;
}

static wk_status run_gemv(wk_gpu *gpu, const wk_call *call) {
    const wk_view *const *weights = &call->inputs[WK_LINEAR_WEIGHT];
    const wk_view *x = call->inputs[WK_LINEAR_X];
    const wk_view *norm = call->inputs[WK_LINEAR_NORM];
    const int rows = (int)x->sizes[0];

    const int64_t units = x->sizes[1] / (rows > 2 ? WK_GROUP_VALUES : WK_PIECE_VALUES);
    const int64_t steps = wk_divide_up(units, GEMV_MAX_THREADS / rows / gpu->gemv_steps);
    const int threads = (int)wk_round_up(wk_divide_up(units, steps), WK_SIMD_WIDTH);

    wk_gemv_parameters parameters;
    wk_gpu_launch launch =
        wk_gpu_plan_quantized_gemv(gpu, call, choose_outputs(gpu, call, threads), threads, &parameters);
    launch.variant.kernel = &gemv;
    parameters.rows_ahead = GEMV_SET;

    bool aligned = true;
    for (int i = 0; i < WK_LINEAR_MAX_WEIGHTS && weights[i]; i++) aligned &= wk_gpu_blocks_aligned(weights[i]);
    launch.variant.values[0] = wk_gpu_chunk_width((const wk_view *[]){x, norm}, 2);
    launch.variant.values[5] = aligned;
    return wk_gpu_dispatch(gpu, &launch);
}

static wk_view some_lines(const wk_view *view, int axis, int64_t first, int64_t count) {
    wk_view part = *view;
    part.offset += first * view->strides[axis];
    part.sizes[axis] = wk_clamp(view->sizes[axis] - first, 1, count);
    return part;
}

static wk_status run_gemv_in_turns(wk_gpu *gpu, const wk_call *call) {
    wk_status status = WK_OK;
    for (int64_t row = 0; status == WK_OK && row < call->outputs[0]->sizes[0]; row += GEMV_MAX_ROWS) {
        const wk_view x = some_lines(call->inputs[WK_LINEAR_X], 0, row, GEMV_MAX_ROWS);
        const wk_view out = some_lines(call->outputs[0], 0, row, GEMV_MAX_ROWS);
        wk_call turn = *call;
        turn.inputs[WK_LINEAR_X] = &x;
        turn.outputs[0] = &out;
        status = run_gemv(gpu, &turn);
    }
    return status;
}

static bool suits_tensor_cores(const wk_gpu *gpu, const wk_view *x) {
    return gpu->has_tensor_cores && x->dtype != WK_F32 && x->sizes[0] <= MAX_BATCH && wk_gpu_chunk_width(&x, 1) > 1;
}

static wk_status run_on_tensor_cores(wk_gpu *gpu, const wk_call *call) {
    const wk_view *x = call->inputs[WK_LINEAR_X];
    const wk_view *weight = call->inputs[WK_LINEAR_WEIGHT];
    const wk_view *bias = call->inputs[WK_LINEAR_BIAS];
    const int across = wk_power_of_two(wk_divide_up(x->sizes[0], TILE_BREADTH), 1, MAX_BATCH / TILE_BREADTH);

    // Two tiles of weights halve the reads of x, if they leave every core a block.
    const int down = across > 1 && weight->sizes[0] >= (int64_t)2 * TILE_HEIGHT * gpu->cores ? 2 : 1;
    const int warps = across == 1 ? 2 * BATCH_WARPS : BATCH_WARPS;

    wk_gpu_pointer blocks;
    wk_quantized_gemm_parameters parameters = {
        .weight = wk_gpu_place_blocks(weight, &blocks),
        .x_stride = x->strides[0],
        .rows = (uint32_t)x->sizes[0],
        .pieces = (uint32_t)(x->sizes[1] / WK_PIECE_VALUES),
        .prefetched = bytes_to_prefetch(weight),
    };
    parameters.weight.has_bias = bias != NULL;

    const wk_gpu_launch launch = {
        .variant = {&small_batch,
                    {wk_gpu_type(x->dtype), wk_gpu_block_type(weight->dtype)},
                    {wk_gpu_blocks_aligned(weight), down, across},
                    warps * WK_SIMD_WIDTH},
        .buffers = {wk_gpu_pointer_to(x), blocks, wk_gpu_pointer_to(bias), wk_gpu_pointer_to(call->outputs[0])},
        .parameters = &parameters,
        .parameter_bytes = sizeof parameters,
        .groups = wk_divide_up(weight->sizes[0], (int64_t)down * TILE_HEIGHT),
        .scratch_bytes = (size_t)warps * across * TILE_BREADTH * (sizeof(float) * down * TILE_HEIGHT + WK_CHUNK_BYTES),
    };
    return wk_gpu_dispatch(gpu, &launch);
}

static wk_status run_on_slabs(wk_gpu *gpu, const wk_call *call) {
    const wk_view *x = call->inputs[WK_LINEAR_X];
    const wk_view *weight = call->inputs[WK_LINEAR_WEIGHT];
    const wk_view *bias = call->inputs[WK_LINEAR_BIAS];
    const int64_t slabs = wk_divide_up((int64_t)wk_dtype_bytes(x->dtype, wk_view_numel(weight)), SLAB_BYTES);
    const int64_t height = wk_round_up(wk_divide_up(weight->sizes[0], slabs), SLAB_UNIT);
    const size_t in_use = gpu->scratch.in_use;

    wk_status status = WK_OK;
    for (int64_t first = 0; status == WK_OK && first < weight->sizes[0]; first += height) {
        const wk_view blocks = some_lines(weight, 0, first, height);
        const wk_view out = some_lines(call->outputs[0], 1, first, height);
        const wk_view slab_bias = bias ? some_lines(bias, 0, first, height) : (wk_view){0};

        wk_storage storage;
        wk_view slab = blocks;
        slab.dtype = x->dtype;
        gpu->scratch.in_use = in_use;
        status = wk_gpu_temporary_view(gpu, &storage, &slab);
        if (status == WK_OK)
            status = wk_gpu_dequantize(gpu, &(wk_call){WK_OP_DEQUANTIZE, {&blocks}, .outputs = {&slab}});
        if (status == WK_OK) status = wk_gpu_linear_by_gemm(gpu, x, &slab, bias ? &slab_bias : NULL, &out);
    }
    return status;
}

// The offsets of heads that turn count from a head's first row.
static bool has_near_rows(const wk_call *call) {
    const int64_t farthest = GEMV_MAX_STRIDE / (wk_turns_heads(call) ? call->outputs[0]->sizes[3] : 1);
    for (int i = 0; i < WK_LINEAR_MAX_WEIGHTS; i++) {
        const wk_view *weight = call->inputs[WK_LINEAR_WEIGHT + i];
        if (weight && (weight->sizes[0] > 1 ? weight->strides[0] : weight->sizes[1]) > farthest) return false;
    }
    return true;
}

static bool is_gemv(const wk_gpu *gpu, const wk_view *x) {
    return x->sizes[0] <= (suits_tensor_cores(gpu, x) ? GEMV_ROWS_BESIDE_TENSOR_CORES : GEMV_MAX_ROWS);
}

// The two matrices of a gated pair meet the same pieces of x, so they must be of one type.
bool wk_gpu_accepts_quantized_linear(const wk_gpu *gpu, const wk_call *call) {
    const wk_view *const *weights = &call->inputs[WK_LINEAR_WEIGHT];
    return is_gemv(gpu, call->inputs[WK_LINEAR_X]) && has_near_rows(call) &&
           (!call->attributes.linear.gated || weights[0]->dtype == weights[1]->dtype);
}

wk_status wk_gpu_quantized_linear(wk_gpu *gpu, const wk_call *call) {
    const wk_view *x = call->inputs[WK_LINEAR_X];
    if (x->sizes[1] > INT32_MAX)
        return wk_fail(WK_UNSUPPORTED, "wk_linear: %s takes quantized rows of at most %d values", gpu->device->name,
                       INT32_MAX);

    if (!has_near_rows(call)) return run_on_slabs(gpu, call);
    if (is_gemv(gpu, x)) return run_gemv(gpu, call);
    if (suits_tensor_cores(gpu, x)) return run_on_tensor_cores(gpu, call);
    return x->sizes[0] <= (int64_t)GEMV_MAX_ROWS * GEMV_MAX_TURNS ? run_gemv_in_turns(gpu, call)
                                                                  : run_on_slabs(gpu, call);
}
