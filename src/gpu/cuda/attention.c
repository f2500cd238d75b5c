// Choosing and launching the tensor-core attention kernels. The sizes here mirror theirs.
#include "gpu/cuda/attention.h"
#include "gpu/ops/gemm.h"

static const wk_gpu_kernel in_warps = {"attention_warps.cu", "attend_in_warps", "wk_attention_parameters",
                                       .types = 2,           .values = 7,       .buffers = WK_ATTENTION_BUFFERS,
                                       .awaits_inputs = true};
static const wk_gpu_kernel in_warpgroups = {
    "attention_warpgroups.cu", "attend_in_warpgroups", "MappedAttention", .types = 2, .values = 7, .buffers = 5,
    .awaits_inputs = true,     .groups_per_core = 1};
static const wk_gpu_kernel relatively = {"attention_relative.cu",
                                         "attend_relatively",
                                         "wk_relative_attention_parameters",
                                         .types = 2,
                                         .values = 4,
                                         .buffers = WK_RELATIVE_ATTENTION_BUFFERS,
                                         .awaits_inputs = true};
static const wk_gpu_kernel relatively_in_warpgroups = {"relative_warpgroups.cu",
                                                       "attend_relatively_in_warpgroups",
                                                       "MappedRelativeAttention",
                                                       .types = 1,
                                                       .values = 2,
                                                       .buffers = 3,
                                                       .awaits_inputs = true,
                                                       .groups_per_core = 1};

enum {
    BLOCKS_PER_CORE = 2,
    RESERVED_BYTES = 1 << 10, // of shared memory, that CUDA keeps for each block
};

static int64_t tile_bytes(const wk_gpu_attention_plan *plan, int rows, int slices) {
    const int64_t columns = wk_round_up(plan->head_dim, (int64_t)16 * slices) / slices;
    return rows * wk_round_up(columns * plan->element_bytes, LINE_BYTES);
}

// The tiles of a block whose warps share the keys, and the parts of scores that its slices exchange.
static int64_t bytes_together(const wk_gpu_attention_plan *plan, int rows, int keys, int slices) {
    const int64_t parts = slices > 1 ? (int64_t)slices * rows * keys * (int64_t)sizeof(float) : 0;
    return slices * tile_bytes(plan, rows + 2 * keys, slices) + parts;
}

static int rows_together(wk_gpu *gpu, const wk_gpu_attention_plan *plan, int keys, int slices) {
    int rows = MAX_WARPS * WARP_ROWS;

    // Two tiles a warp halve the reads of shared memory, which pays once there are blocks enough for every core.
    const bool plenty = plan->shape.length * plan->shape.group >= 2 * rows &&
                        wk_gpu_attention_blocks(&plan->shape, 2 * rows) >= (int64_t)BLOCKS_PER_CORE * gpu->cores;
    if (plenty && plan->element_bytes == 2 && plan->head_dim <= SMALL_HEAD && !adjusts_scores(plan)) rows *= 2;

    while (rows > WARP_ROWS && bytes_together(plan, rows, keys, slices) > wk_cuda_of(gpu)->most_scratch) rows /= 2;
    return rows;
}

static wk_status run_in_warps(wk_gpu *gpu, wk_gpu_attention_plan *plan) {
    const int slices = (int)wk_divide_up(plan->head_dim, MAX_SLICE);
    const bool apart = plan->shape.length * plan->shape.group <= WARP_ROWS;
    int keys = MAX_KEYS;
    while (keys > MIN_KEYS && tile_bytes(plan, keys, 1) > (apart ? TILE_BYTES / 2 : TILE_BYTES)) keys /= 2;

    const int rows = apart ? WARP_ROWS : rows_together(gpu, plan, keys, slices);
    const int64_t bytes = apart ? tile_bytes(plan, rows + keys, 1) + tile_bytes(plan, keys, slices)
                                : bytes_together(plan, rows, keys, slices);
    const int64_t share = wk_cuda_of(gpu)->most_scratch / BLOCKS_PER_CORE - RESERVED_BYTES;
    const int warps = (int)wk_clamp(apart ? share / bytes : rows / WARP_ROWS, 1, MAX_WARPS) * (apart ? 1 : slices);

    wk_gpu_launch *launch = &plan->launch;
    launch->variant = (wk_gpu_variant){&in_warps,
                                       {plan->type, plan->mask_type},
                                       {plan->head_dim, plan->width, rows, keys, slices, apart, adjusts_scores(plan)},
                                       warps * WK_SIMD_WIDTH};
    launch->groups = wk_gpu_attention_blocks(&plan->shape, rows) * (apart ? slices : 1);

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
    MOST_READERS = 4,
    PART_KEYS = 512, // fewer would cost more in joining than they save
    LONG = 2048,     // queries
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

// A small head leaves registers for a third reader, and with half as many keys to a tile for a fourth. They hide more
// of the softmax, but make the blocks coarser, which a short sequence may or may not suit.
static int choose_readers(const wk_gpu *gpu, const wk_gpu_attention_plan *plan) {
    static const int times[MOST_READERS + 1] = {[2] = 30, [3] = 36, [4] = 52}; // of a block, for the same keys
    if (plan->head_dim > PANEL_COLUMNS || adjusts_scores(plan) || plan->shape.length <= READER_ROWS) return 2;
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

// How many of a block's rows are of one head. Few queries leave room for other heads of their group.
static int span_of_head(const wk_attention_parameters *shape, int queries) {
    int span = queries;
    while (span >= 2 * shape->length && span > WARP_ROWS && queries / span < shape->group && queries % 3) span /= 2;
    return span;
}

static wk_status offer_to_warpgroups(wk_gpu *gpu, wk_gpu_attention_plan *plan, bool *done) {
    const wk_attention_parameters *shape = &plan->shape;
    const int slices = (int)wk_divide_up(plan->head_dim, MAX_SLICE);

    const int readers = choose_readers(gpu, plan);
    const int queries = readers * READER_ROWS / slices;
    const int keys = plan->head_dim <= SMALL_HEAD && readers < MOST_READERS ? 128 : 64 / slices;
    const int span = span_of_head(shape, queries);
    const int64_t heads = wk_clamp(queries / span, 1, shape->group); // in a block

    // A few queries are not worth half-empty blocks, a copy of unaligned keys, or the maps for a single tile.
    if (shape->length <= READER_ROWS &&
        (shape->length * heads <= READER_ROWS || plan->width == 1 || shape->keys <= keys))
        return WK_OK;

    const int64_t blocks =
        (int64_t)shape->batch * shape->kv_heads * wk_divide_up(shape->group, heads) * wk_divide_up(shape->length, span);
    const int64_t most_parts = wk_divide_up(wk_gpu_attention_most_keys(shape), PART_KEYS);
    const int64_t parts = wk_clamp(gpu->cores / blocks, 1, most_parts);

    mapped_attention mapped = {.shape = *shape};
    for (int i = WK_ATTENTION_Q; i <= WK_ATTENTION_V; i++) {
        wk_storage copy;
        wk_view view = *plan->call->inputs[i];
        const wk_status status = align_rows(gpu, &view, &copy);
        if (status != WK_OK || !wk_cuda_map_tensor(&mapped.maps[i], &view, i == WK_ATTENTION_Q ? span : keys))
            return status;
    }

    const int columns = (int)wk_round_up(plan->head_dim, (int64_t)slices * PANEL_COLUMNS);
    const int query_stages = plan->head_dim <= SMALL_HEAD ? STAGES : 1;
    const int bytes =
        (query_stages * queries + 2 * STAGES * keys) * columns * plan->element_bytes + BARRIERS_AND_ALIGNMENT;
    const int spread = span < queries || parts > 1 ? span : 0;
    const int adjustments = adjusts_scores(plan) + (shape->softcap > 0);
    const wk_gpu_pointer *buffers = plan->launch.buffers;
    wk_gpu_launch launch = {
        .variant = {&in_warpgroups,
                    {plan->type, plan->mask_type},
                    {plan->head_dim, queries, keys, slices, spread, adjustments, bytes},
                    (1 + readers) * WARPGROUP},
        .buffers = {buffers[WK_ATTENTION_LENGTHS], buffers[WK_ATTENTION_MASK], buffers[WK_ATTENTION_OUT],
                    buffers[WK_ATTENTION_FAULT]},
        .parameters = &mapped,
        .parameter_bytes = sizeof mapped,
        .groups = blocks_for_jobs(gpu, blocks * parts),
        .scratch_bytes = (size_t)bytes,
    };
    *done = true;
    mapped.shape.parts = (int32_t)parts;
    return wk_gpu_attend_and_join(gpu, plan, parts, &launch);
}

// Two readers, the stages of keys and values, those of both tables, and two squares of terms for each reader.
enum {
    RELATIVE_QUERIES = 2 * READER_ROWS,
    RELATIVE_BYTES = (2 * 2 + 3 + 2 + 2 * 5) * READER_ROWS * LINE_BYTES +
                     2 * RELATIVE_QUERIES * (READER_ROWS + 4) * (int)sizeof(float) + BARRIERS_AND_ALIGNMENT,
};

typedef struct mapped_relative_attention {
    _Alignas(CUtensorMap) _Alignas(64) CUtensorMap maps[5];
    wk_attention_parameters shape;
} mapped_relative_attention;

static bool map_table(CUtensorMap *map, const wk_view *table) {
    if (!table) return false;

    wk_view view = {table->storage, table->dtype, 4, table->offset, {1}, {0}};
    memcpy(&view.sizes[1], table->sizes, 3 * sizeof *view.sizes);
    memcpy(&view.strides[1], table->strides, 3 * sizeof *view.strides);
    return wk_cuda_map_tensor(map, &view, READER_ROWS);
}

static wk_status offer_relative_terms_to_warpgroups(wk_gpu *gpu, const wk_gpu_attention_plan *plan, bool *done) {
    if (!is_plain_for_warpgroups(gpu, plan) || plan->head_dim > PANEL_COLUMNS) return WK_OK;

    const wk_view *const *in = plan->call->inputs;
    mapped_relative_attention mapped = {.shape = plan->shape};
    *done = map_table(&mapped.maps[3], in[WK_ATTENTION_RELATIVE_KEYS]) &&
            map_table(&mapped.maps[4], in[WK_ATTENTION_RELATIVE_QUERIES]);
    for (int i = WK_ATTENTION_Q; *done && i <= WK_ATTENTION_V; i++)
        *done = wk_cuda_map_tensor(&mapped.maps[i], in[i], i == WK_ATTENTION_Q ? RELATIVE_QUERIES : READER_ROWS);
    if (!*done) return WK_OK;

    const wk_gpu_pointer *buffers = plan->launch.buffers;
    const wk_gpu_launch launch = {
        .variant = {&relatively_in_warpgroups, {plan->type}, {plan->head_dim, RELATIVE_BYTES}, 3 * WARPGROUP},
        .buffers = {buffers[WK_ATTENTION_LENGTHS], buffers[WK_ATTENTION_OUT], buffers[WK_ATTENTION_FAULT]},
        .parameters = &mapped,
        .parameter_bytes = sizeof mapped,
        .groups = blocks_for_jobs(gpu, count_blocks(&plan->shape, RELATIVE_QUERIES)),
        .scratch_bytes = RELATIVE_BYTES,
    };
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
    if (wk_gpu_has_relative_terms(plan)) {
        const wk_status status = offer_relative_terms_to_warpgroups(gpu, plan, done);
        return status != WK_OK || *done ? status : offer_relative_terms(gpu, plan, done);
    }
    if (is_brief(gpu, plan)) return WK_OK;

    const wk_status status =
        has_warpgroups(gpu, plan) && plan->shape.length > 1 ? offer_to_warpgroups(gpu, plan, done) : WK_OK;
    if (status != WK_OK || *done) return status;

    *done = true;
    return run_in_warps(gpu, plan);
}
