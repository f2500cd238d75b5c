// Choosing and launching the tensor-core attention kernels. The sizes here mirror theirs.
#include "gpu/ops/attention.h"
#include "gpu/cuda/driver.h"
#include "gpu/ops/gemm.h"

static const wk_gpu_kernel in_warps = {"attention_warps.cu", "attend_in_warps", "wk_attention_parameters",
                                       .types = 2,           .values = 7,       .buffers = WK_ATTENTION_BUFFERS,
                                       .awaits_inputs = true};
static const wk_gpu_kernel in_warpgroups = {
    "attention_warpgroups.cu", "attend_in_warpgroups", "MappedAttention", .types = 2, .values = 6, .buffers = 4,
    .awaits_inputs = true,     .groups_per_core = 1};
static const wk_gpu_kernel relatively = {"attention_relative.cu",
                                         "attend_relatively",
                                         "wk_relative_attention_parameters",
                                         .types = 2,
                                         .values = 4,
                                         .buffers = WK_RELATIVE_ATTENTION_BUFFERS,
                                         .awaits_inputs = true};

// The sums of a larger head do not fit in a thread's registers: beside the most scores, and at all.
enum { SMALL_HEAD = 128, MAX_SLICE = 256 };

static bool adjusts_scores(const wk_gpu_attention_plan *plan) {
    return plan->call->inputs[WK_ATTENTION_MASK] || plan->shape.softcap > 0 || !(plan->shape.scale > 0);
}

enum {
    WARP_ROWS = 16,
    MAX_WARPS = 4,
    MIN_KEYS = 16,
    MAX_KEYS = 64,
    LINE_BYTES = 128,
    TILE_BYTES = 16 << 10, // of keys; a warp that works apart has half as many
    BLOCKS_PER_CORE = 2,
    RESERVED_BYTES = 1 << 10, // of shared memory, that CUDA keeps for each block
};

static int64_t tile_bytes(const wk_gpu_attention_plan *plan, int rows, int slices) {
    const int64_t columns = wk_round_up(plan->head_dim, (int64_t)16 * slices) / slices;
    return rows * wk_round_up(columns * plan->element_bytes, LINE_BYTES);
}

// For a block whose warps share the keys.
static int rows_together(wk_gpu *gpu, const wk_gpu_attention_plan *plan, int64_t key_bytes) {
    int rows = MAX_WARPS * WARP_ROWS;

    // Two tiles a warp halve the reads of shared memory, which pays once there are blocks enough for every core.
    const bool plenty = plan->shape.length * plan->shape.group >= 2 * rows &&
                        wk_gpu_attention_blocks(&plan->shape, 2 * rows) >= (int64_t)BLOCKS_PER_CORE * gpu->cores;
    if (plenty && plan->element_bytes == 2 && plan->head_dim <= SMALL_HEAD && !adjusts_scores(plan)) rows *= 2;

    while (rows > WARP_ROWS && key_bytes + tile_bytes(plan, rows, 1) > wk_cuda_of(gpu)->most_scratch) rows /= 2;
    return rows;
}

static wk_status run_in_warps(wk_gpu *gpu, wk_gpu_attention_plan *plan) {
    const int slices = (int)wk_divide_up(plan->head_dim, MAX_SLICE);
    const bool apart = plan->shape.length * plan->shape.group <= WARP_ROWS;
    int keys = MAX_KEYS;
    while (keys > MIN_KEYS && tile_bytes(plan, keys, 1) > (apart ? TILE_BYTES / 2 : TILE_BYTES)) keys /= 2;

    const int64_t key_bytes = tile_bytes(plan, keys, 1) + tile_bytes(plan, keys, slices);
    const int rows = apart ? WARP_ROWS : rows_together(gpu, plan, key_bytes);
    const int64_t bytes = key_bytes + tile_bytes(plan, rows, 1);
    const int64_t share = wk_cuda_of(gpu)->most_scratch / BLOCKS_PER_CORE - RESERVED_BYTES;
    const int warps = (int)wk_clamp(apart ? share / bytes : rows / WARP_ROWS, 1, MAX_WARPS);

    wk_gpu_launch *launch = &plan->launch;
    launch->variant = (wk_gpu_variant){&in_warps,
                                       {plan->type, plan->mask_type},
                                       {plan->head_dim, plan->width, rows, keys, slices, apart, adjusts_scores(plan)},
                                       warps * WK_SIMD_WIDTH};
    launch->groups = wk_gpu_attention_blocks(&plan->shape, rows) * slices;

    // A core can draw only so much from memory. If there were room for more blocks on one, they would crowd there and
    // leave others idle.
    launch->scratch_bytes = (size_t)(apart && share > bytes ? share : bytes);
    return wk_gpu_attend_in_parts(gpu, plan, (int64_t)BLOCKS_PER_CORE * gpu->cores);
}

// The queries, keys and values, two tiles of each table, and the keys' terms.
static int64_t relative_bytes(const wk_gpu_attention_plan *plan, int tile) {
    return 7 * tile_bytes(plan, tile, 1) + (int64_t)tile * (tile + 8) * (int64_t)sizeof(float);
}

static wk_status offer_relative_terms(wk_gpu *gpu, wk_gpu_attention_plan *plan, bool *done) {
    const int most_scratch = wk_cuda_of(gpu)->most_scratch;
    int tile = wk_power_of_two(plan->shape.length, WARP_ROWS, MAX_WARPS * WARP_ROWS);
    while (tile > WARP_ROWS && relative_bytes(plan, tile) > most_scratch / BLOCKS_PER_CORE - RESERVED_BYTES) tile /= 2;
    *done = plan->head_dim <= MAX_SLICE && relative_bytes(plan, tile) <= most_scratch;
    if (!*done) return WK_OK;

    wk_gpu_launch *launch = &plan->launch;
    launch->variant = (wk_gpu_variant){&relatively,
                                       {plan->type, plan->mask_type},
                                       {plan->head_dim, plan->width, tile, adjusts_scores(plan)},
                                       tile / WARP_ROWS * WK_SIMD_WIDTH};
    launch->groups = wk_gpu_attention_blocks(&plan->shape, tile);
    launch->scratch_bytes = (size_t)relative_bytes(plan, tile);
    return wk_gpu_dispatch(gpu, launch);
}

enum {
    WARPGROUP = 128,
    READER_ROWS = 64,
    MOST_READERS = 4,
    PANEL_COLUMNS = 64,
    STAGES = 2,
    BARRIERS_AND_ALIGNMENT = 2048,
    FEW_KEYS = 1024,
    LONG = 2048, // queries
};

typedef struct mapped_attention {
    _Alignas(CUtensorMap) _Alignas(64) CUtensorMap maps[3];
    wk_attention_parameters shape;
} mapped_attention;

// The copy engine needs rows that start at whole chunks. With many queries, moving others there costs little.
static wk_status align_rows(wk_gpu *gpu, wk_view *view, wk_storage *copy) {
    const wk_view original = *view;
    const int width = WK_CHUNK_BYTES / (int)wk_dtype_bytes(view->dtype, 1);
    if (wk_gpu_rows_aligned(view, width)) return WK_OK;

    view->sizes[3] = wk_round_up(view->sizes[3], width);
    const wk_status status = wk_gpu_temporary_view(gpu, copy, view);
    view->sizes[3] = original.sizes[3];
    return status == WK_OK ? wk_gpu_copy_view(gpu, view, &original) : status;
}

static int64_t count_blocks(const wk_attention_parameters *shape, int queries) {
    return (int64_t)shape->batch * shape->kv_heads * shape->group * wk_divide_up(shape->length, queries);
}

// A small head leaves registers for a third reader, and with half as many keys to a tile for a fourth. They hide more
// of the softmax, but make the blocks coarser, which a short sequence may or may not suit.
static int choose_readers(const wk_gpu *gpu, const wk_gpu_attention_plan *plan) {
    static const int times[MOST_READERS + 1] = {[2] = 30, [3] = 36, [4] = 52}; // of a block, for the same keys
    if (plan->head_dim > PANEL_COLUMNS || adjusts_scores(plan)) return 2;
    if (plan->shape.length >= LONG) return 3;
    if (plan->call->attributes.attention.causal || plan->call->attributes.attention.window) return 2;

    int best = 2;
    int64_t shortest = INT64_MAX;
    for (int readers = 2; readers <= MOST_READERS; readers++) {
        const int64_t time =
            wk_divide_up(count_blocks(&plan->shape, readers * READER_ROWS), gpu->cores) * times[readers];
        if (time < shortest) best = readers;
        if (time < shortest) shortest = time;
    }
    return best;
}

static wk_status offer_to_warpgroups(wk_gpu *gpu, const wk_gpu_attention_plan *plan, bool *done) {
    const wk_attention_parameters *shape = &plan->shape;
    const int slices = (int)wk_divide_up(plan->head_dim, MAX_SLICE);

    const int readers = choose_readers(gpu, plan);
    const int queries = readers * READER_ROWS / slices;
    const int keys = plan->head_dim <= SMALL_HEAD && readers < MOST_READERS ? 128 : 64 / slices;
    const int64_t blocks = count_blocks(shape, queries);

    // It cannot split the keys, so it would leave most cores idle for long.
    if (4 * blocks <= gpu->cores && wk_gpu_attention_most_keys(shape) > FEW_KEYS) return WK_OK;

    mapped_attention mapped = {.shape = *shape};
    for (int i = WK_ATTENTION_Q; i <= WK_ATTENTION_V; i++) {
        wk_storage copy;
        wk_view view = *plan->call->inputs[i];
        const wk_status status = align_rows(gpu, &view, &copy);
        if (status != WK_OK || !wk_cuda_map_tensor(&mapped.maps[i], &view, i == WK_ATTENTION_Q ? queries : keys))
            return status;
    }

    const int columns = (int)wk_round_up(plan->head_dim, (int64_t)slices * PANEL_COLUMNS);
    const int query_stages = plan->head_dim <= SMALL_HEAD ? STAGES : 1;
    const int bytes =
        (query_stages * queries + 2 * STAGES * keys) * columns * plan->element_bytes + BARRIERS_AND_ALIGNMENT;
    const wk_gpu_pointer *buffers = plan->launch.buffers;
    const wk_gpu_launch launch = {
        .variant = {&in_warpgroups,
                    {plan->type, plan->mask_type},
                    {plan->head_dim, queries, keys, slices, adjusts_scores(plan), bytes},
                    (1 + readers) * WARPGROUP},
        .buffers = {buffers[WK_ATTENTION_LENGTHS], buffers[WK_ATTENTION_MASK], buffers[WK_ATTENTION_OUT],
                    buffers[WK_ATTENTION_FAULT]},
        .parameters = &mapped,
        .parameter_bytes = sizeof mapped,
        .groups = wk_clamp(blocks, 1, gpu->cores),
        .scratch_bytes = (size_t)bytes,
    };
    *done = true;
    return wk_gpu_dispatch(gpu, &launch);
}

enum { BRIEF_PRODUCTS = 96 << 10 }; // for each core

// A step over a small cache is bound by latency, and the general kernel spreads it over more threads.
static bool is_brief(const wk_gpu *gpu, const wk_gpu_attention_plan *plan) {
    const int64_t keys = wk_gpu_attention_most_keys(&plan->shape);
    const int64_t rows = wk_view_numel(plan->call->outputs[0]) / plan->head_dim;
    return plan->shape.length == 1 && rows * keys * plan->head_dim <= (int64_t)BRIEF_PRODUCTS * gpu->cores;
}

wk_status wk_cuda_attention(wk_gpu *gpu, wk_gpu_attention_plan *plan, bool *done) {
    const wk_cuda *cuda = wk_cuda_of(gpu);
    if (cuda->portable || cuda->architecture < WK_AMPERE) return WK_OK;
    if (wk_gpu_has_relative_terms(plan)) return offer_relative_terms(gpu, plan, done);
    if (is_brief(gpu, plan)) return WK_OK;

    const bool suits_warpgroups =
        cuda->architecture == WK_HOPPER && plan->element_bytes == 2 && plan->shape.length > READER_ROWS;
    const wk_status status = suits_warpgroups ? offer_to_warpgroups(gpu, plan, done) : WK_OK;
    if (status != WK_OK || *done) return status;

    *done = true;
    return run_in_warps(gpu, plan);
}

static const wk_gpu_kernel gradient_passes[] = {
    {"attention_backward.cu", "query_gradient", "wk_attention_backward_parameters", .types = 2, .values = 7,
     .buffers = WK_ATTENTION_BACKWARD_BUFFERS, .awaits_inputs = true},
    {"attention_backward.cu", "key_gradients", "wk_attention_backward_parameters", .types = 2, .values = 7,
     .buffers = WK_ATTENTION_BACKWARD_BUFFERS, .awaits_inputs = true},
};

enum { TILE_ALIGNMENT = 1024 };

static int64_t pass_bytes(int64_t line_bytes, int rows, int lines) {
    const int64_t summaries = wk_round_up((int64_t)STAGES * lines * WK_ATTENTION_SUMMARY_BYTES, TILE_ALIGNMENT);
    return 2 * line_bytes * (rows + STAGES * lines) + summaries + TILE_ALIGNMENT;
}

bool wk_cuda_choose_attention_pass(wk_gpu *gpu, const wk_gpu_attention_plan *plan, wk_gpu_attention_pass *pass) {
    const wk_cuda *cuda = wk_cuda_of(gpu);
    if (cuda->portable || cuda->architecture < WK_AMPERE) return false;

    const bool in_fours = cuda->architecture == WK_HOPPER && plan->element_bytes == 2;
    const int slices = (int)wk_divide_up(plan->head_dim, SMALL_HEAD);
    const int64_t unit = !in_fours ? 16 : slices > 1 ? PANEL_COLUMNS : 32;
    const int64_t columns = wk_round_up(plan->head_dim, unit * slices);
    const int64_t line_bytes = wk_round_up(columns * plan->element_bytes, LINE_BYTES);

    // Larger blocks would read less, but are slower: fewer of them share a core, to hide each other's waits.
    int rows = MAX_WARPS * WARP_ROWS;
    int lines = MAX_KEYS;
    const int fewest_lines = in_fours ? 32 : MIN_KEYS;
    while (lines > fewest_lines && lines * line_bytes > TILE_BYTES) lines /= 2;
    while (lines > MIN_KEYS && pass_bytes(line_bytes, rows, lines) > cuda->most_scratch) lines /= 2;
    while (rows > WARP_ROWS && pass_bytes(line_bytes, rows, lines) > cuda->most_scratch) rows /= 2;

    pass->variant = (wk_gpu_variant){
        &gradient_passes[pass->of_keys],
        {plan->type, plan->mask_type},
        {plan->head_dim, plan->width, rows, lines, slices, in_fours && lines >= fewest_lines, adjusts_scores(plan)},
        rows / WARP_ROWS * WK_SIMD_WIDTH};
    pass->lines = rows;
    pass->slices = slices;
    pass->scratch_bytes = (size_t)pass_bytes(line_bytes, rows, lines);
    return pass->scratch_bytes <= (size_t)cuda->most_scratch;
}
