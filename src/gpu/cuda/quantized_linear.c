// Choosing and launching the fused products of quantized weights on tensor cores: a GEMV for a few rows of x, and on
// Hopper a GEMM for more. The sizes here mirror the kernels'.
#include <string.h>

#include "gpu/cuda/driver.h"
#include "gpu/ops/gemv.h"
#include "gpu/ops/quantized.h"

static const wk_gpu_kernel streamed = {"quantized_gemv.cu",  "streamed_gemv",      "wk_gemv_parameters",
                                       .types = 4,           .values = 7,          .buffers = WK_GEMV_BUFFERS,
                                       .groups_per_core = 1, .awaits_inputs = true};

enum {
    HALF_CHUNK = WK_CHUNK_BYTES / 2,
    LONGEST_ROW = 1 << 21, // values; it keeps the rows of a block, and of a head before them, within 32-bit offsets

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

// Blocks take as many rows as leave every core one, up to `turns` results for each thread. More stages than these make
// a block's start slower.
static stream_plan plan_stream(const wk_gpu *gpu, const wk_call *call, int warps, int turns) {
    const wk_view *const *weights = &call->inputs[WK_LINEAR_WEIGHT];
    const int rows = (int)call->inputs[WK_LINEAR_X]->sizes[0];
    const int matrices = call->attributes.linear.gated ? 2 : 1;
    int each = TILE;
    while ((each + TILE) * rows <= turns * warps * WK_SIMD_WIDTH && each < SLICE &&
           wk_gpu_gemv_groups(call, matrices * each) > gpu->cores)
        each += TILE;

    stream_plan plan = {.warps = warps,
                        .stages = warps == MOST_WARPS ? 2 : 3,
                        .outputs = matrices * each,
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

// It has no warps if the call does not suit.
static stream_plan best_stream(wk_gpu *gpu, const wk_call *call) {
    const int most = call->inputs[WK_LINEAR_NORM] ? MOST_BYTE_ROWS : MOST_STREAMED_ROWS;
    if (call->inputs[WK_LINEAR_X]->sizes[0] > most) return (stream_plan){0};

    const bool is_long = call->inputs[WK_LINEAR_X]->sizes[1] > (int64_t)FEWEST_WARPS * SLICE;
    for (int warps = is_long ? MOST_WARPS : FEWEST_WARPS; warps >= FEWEST_WARPS; warps /= 2) {
        for (int turns = 2; turns > 0; turns--) {
            const stream_plan plan = plan_stream(gpu, call, warps, turns);
            if (fits(gpu, call, plan)) return plan;
        }
    }
    return (stream_plan){0};
}

// As the two matrices of a gated pair must, since they go through the same copies.
static bool lie_alike(const wk_view *a, const wk_view *b) {
    return a->dtype == b->dtype && a->strides[0] == b->strides[0] &&
           wk_view_byte_offset(a) % WK_CHUNK_BYTES == wk_view_byte_offset(b) % WK_CHUNK_BYTES;
}

static bool can_stream(const wk_call *call) {
    const wk_view *const *weights = &call->inputs[WK_LINEAR_WEIGHT];
    const wk_view *x = call->inputs[WK_LINEAR_X];
    if (wk_gpu_chunk_width((const wk_view *[]){x, call->inputs[WK_LINEAR_NORM]}, 2) != HALF_CHUNK) return false;
    if (call->attributes.linear.gated && !lie_alike(weights[0], weights[1])) return false;

    for (int i = 0; i < WK_LINEAR_MAX_WEIGHTS && weights[i]; i++)
        if (weights[i]->strides[0] < x->sizes[1] || weights[i]->strides[0] > LONGEST_ROW) return false;
    return true;
}

static wk_status run_stream(wk_gpu *gpu, const wk_call *call, stream_plan plan) {
    wk_gemv_parameters parameters;
    wk_gpu_launch launch = wk_gpu_plan_quantized_gemv(gpu, call, plan.outputs, plan.warps * WK_SIMD_WIDTH, &parameters);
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

#define IN_WARPGROUPS(blocks)                                                                                          \
    {                                                                                                                  \
        "quantized_warpgroups.cu", "multiply_in_warpgroups", "wk_gemv_parameters",                                     \
            .types = 4, .values = 7, .buffers = WK_GEMV_BUFFERS, .groups_per_core = 1, .awaits_inputs = true,          \
            .cluster = (blocks)                                                                                        \
    }
static const wk_gpu_kernel in_warpgroups[] = {IN_WARPGROUPS(0), IN_WARPGROUPS(2)};
static const wk_gpu_kernel arrange_rows = {
    "quantized_warpgroups.cu", "arrange_rows", "wk_gemv_parameters", .types = 1, .values = 2, .buffers = 3};

enum {
    WARPGROUPS = 4,
    WARPGROUP_ROWS = 64, // of weights
    NARROWEST = 16,      // rows of x in a tile
    WIDEST = 128,
    LINE_BYTES = 128, // of a row in a tile of x
    FEWEST_X_STAGES = 4,
    MOST_X_STAGES = 8,
    BARRIERS_AND_ALIGNMENT = 2048,
    ARRANGED_VALUES = 32, // that a thread takes at once

    // Rows of x. For more, dequantizing the weights once costs less than doing so for every tile.
    MOST_TILED_ROWS = 256,
};

typedef struct tile_plan {
    int breadth; // rows of x
    int down;    // warpgroups that take other weight rows; the rest split the k axis
    int split;   // blocks that split it too
    int stages;
    int x_stages;
    int64_t time; // in cycles, roughly
} tile_plan;

// It has no stages of x if they do not fit.
static tile_plan plan_tiles(wk_gpu *gpu, const wk_call *call, int breadth, int down, int split) {
    const wk_view *const *weights = &call->inputs[WK_LINEAR_WEIGHT];
    const wk_view *x = call->inputs[WK_LINEAR_X];
    const int along = WARPGROUPS / down;
    const int64_t stage =
        (int64_t)(widest_pitch(weights, starts_rows_at_chunks(weights)) * WARPGROUPS * WARPGROUP_ROWS);
    const int64_t x_stage = (int64_t)along * breadth * LINE_BYTES;
    const int64_t room = wk_cuda_of(gpu)->most_scratch - BARRIERS_AND_ALIGNMENT;

    tile_plan plan = {.breadth = breadth, .down = down, .split = split};
    plan.stages = (int)wk_clamp((room - MOST_X_STAGES * x_stage) / stage, 2, 3);
    plan.x_stages =
        (int)wk_clamp((room - plan.stages * stage) / x_stage, 0, MOST_X_STAGES) / FEWEST_X_STAGES * FEWEST_X_STAGES;

    // The products slow the making of their operands, so the two times partly add up. Bringing x may take longer still.
    const int64_t round = wk_clamp(3800 + 15 * (int64_t)breadth, x_stage / 6, INT32_MAX);
    const int64_t rounds = wk_divide_up(x->sizes[1], (int64_t)SLICE * along * split);
    const int64_t blocks = wk_gpu_gemv_groups(call, down * WARPGROUP_ROWS) * wk_divide_up(x->sizes[0], breadth) * split;
    const int64_t ends = 6000 + 1500 * split + 40 * breadth;
    plan.time = wk_divide_up(blocks, gpu->cores) * (rounds * round + ends);
    return plan;
}

static tile_plan best_tiles(wk_gpu *gpu, const wk_call *call) {
    const int widest = wk_power_of_two(call->inputs[WK_LINEAR_X]->sizes[0], NARROWEST, WIDEST);
    tile_plan best = plan_tiles(gpu, call, NARROWEST, WARPGROUPS, 1); // which always fits
    for (int breadth = widest; breadth >= NARROWEST && 4 * breadth >= widest; breadth /= 2) {
        for (int down = WARPGROUPS; down > 0; down /= 2) {
            for (int split = 1; split <= 2; split++) {
                const tile_plan plan = plan_tiles(gpu, call, breadth, down, split);
                if (plan.x_stages >= FEWEST_X_STAGES && plan.time < best.time) best = plan;
            }
        }
    }
    return best;
}

static bool suits_tiles(wk_gpu *gpu, const wk_call *call) {
    const int64_t rows = call->inputs[WK_LINEAR_X]->sizes[0];
    return wk_cuda_of(gpu)->architecture == WK_HOPPER && rows > MOST_STREAMED_ROWS && rows <= MOST_TILED_ROWS;
}

static wk_status run_tiles(wk_gpu *gpu, const wk_call *call) {
    const wk_view *x = call->inputs[WK_LINEAR_X];
    const tile_plan plan = best_tiles(gpu, call);
    const int64_t tiles = wk_divide_up(x->sizes[0], plan.breadth);
    const int64_t k = wk_round_up(x->sizes[1], SLICE);

    wk_gemv_parameters parameters;
    wk_gpu_launch launch =
        wk_gpu_plan_quantized_gemv(gpu, call, plan.down * WARPGROUP_ROWS, MOST_WARPS * WK_SIMD_WIDTH, &parameters);
    parameters.rows_ahead = TILE;
    wk_gpu_launch arranging = {
        .variant = {&arrange_rows,
                    {launch.variant.types[0]},
                    {plan.breadth, call->inputs[WK_LINEAR_NORM] != NULL},
                    wk_power_of_two(k / ARRANGED_VALUES, 4 * WK_SIMD_WIDTH, MOST_WARPS * WK_SIMD_WIDTH)},
        .buffers = {launch.buffers[0], launch.buffers[1]},
        .parameters = &parameters,
        .parameter_bytes = sizeof parameters,
        .groups = tiles * plan.breadth,
        .scratch_bytes = WK_SIMD_WIDTH * sizeof(float),
    };
    wk_status status = wk_gpu_temporary(gpu, wk_dtype_bytes(x->dtype, arranging.groups * k), &arranging.buffers[2]);
    if (status == WK_OK) status = wk_gpu_dispatch(gpu, &arranging);
    if (status != WK_OK) return status;

    const int values[] = {plan.breadth,
                          plan.down,
                          plan.split,
                          plan.stages,
                          plan.x_stages,
                          wk_gemv_ending(call),
                          starts_rows_at_chunks(&call->inputs[WK_LINEAR_WEIGHT])};
    memcpy(launch.variant.values, values, sizeof values);
    launch.variant.kernel = &in_warpgroups[plan.split > 1];
    launch.buffers[0] = arranging.buffers[2];
    launch.groups *= tiles * plan.split;
    launch.scratch_bytes = (size_t)wk_cuda_of(gpu)->most_scratch;
    return wk_gpu_dispatch(gpu, &launch);
}

bool wk_cuda_takes_quantized(wk_gpu *gpu, const wk_call *call) {
    return can_stream(call) && (suits_tiles(gpu, call) || best_stream(gpu, call).warps);
}

wk_status wk_cuda_quantized_linear(wk_gpu *gpu, const wk_call *call) {
    const stream_plan plan = best_stream(gpu, call);
    return plan.warps ? run_stream(gpu, call, plan) : run_tiles(gpu, call);
}
