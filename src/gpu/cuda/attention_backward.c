// Choosing and launching the tensor-core kernels of attention's gradient.
#include "gpu/cuda/attention.h"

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

static const wk_gpu_kernel passes_in_warpgroups[] = {
    {"backward_warpgroups.cu", "query_gradient_in_warpgroups", "MappedGradient", .types = 1, .values = 6, .buffers = 6,
     .awaits_inputs = true, .groups_per_core = 1},
    {"backward_warpgroups.cu", "key_gradients_in_warpgroups", "MappedGradient", .types = 1, .values = 6, .buffers = 5,
     .awaits_inputs = true, .groups_per_core = 1},
};

enum { SUMMARY_BYTES = 12, MOST_STAGES = 4, MOST_LINES = 128, JOBS_AND_BARRIERS = 896 };

typedef struct mapped_gradient {
    _Alignas(CUtensorMap) _Alignas(64) CUtensorMap own[2];
    CUtensorMap passing[2];
    CUtensorMap out;
    wk_attention_backward_parameters all;
    int32_t padded_length;
} mapped_gradient;

typedef struct tiling {
    int rows;
    int lines;
    int slices;
    int stages;
} tiling;

static int64_t tiling_bytes(const wk_gpu_attention_plan *plan, tiling tiles) {
    const int64_t pair_bytes =
        2 * wk_round_up(plan->head_dim, (int64_t)tiles.slices * PANEL_COLUMNS) * plan->element_bytes;
    const int64_t own = (int64_t)(plan->head_dim <= PANEL_COLUMNS ? STAGES : 1) * tiles.rows;
    const int64_t passing = (int64_t)tiles.stages * tiles.lines;
    return (own + passing) * pair_bytes + wk_round_up(passing * SUMMARY_BYTES + JOBS_AND_BARRIERS, TILE_ALIGNMENT) +
           TILE_ALIGNMENT;
}

// For two readers, with as many lines as fit in their registers beside the sums.
static tiling choose_tiling(wk_gpu *gpu, const wk_gpu_attention_plan *plan, bool of_keys) {
    const bool is_large = plan->head_dim > SMALL_HEAD;
    const int slices = is_large && of_keys ? 2 : 1;
    const int lines = plan->head_dim <= PANEL_COLUMNS ? MOST_LINES : MOST_LINES / (is_large && !of_keys ? 4 : 2);

    tiling tiles = {2 * READER_ROWS / slices, lines, slices, MOST_STAGES};
    while (tiles.stages > STAGES && tiling_bytes(plan, tiles) > wk_cuda_of(gpu)->most_scratch) tiles.stages--;
    return tiles;
}

// All but the launch's buffers. False for layouts that the copy engine cannot follow.
static bool describe_pass(wk_gpu *gpu, const wk_gpu_attention_plan *plan, bool of_keys, mapped_gradient *mapped,
                          wk_gpu_launch *launch) {
    const tiling tiles = choose_tiling(gpu, plan, of_keys);
    const int bytes = (int)tiling_bytes(plan, tiles);
    const wk_attention_parameters *shape = &plan->shape;
    const int64_t blocks = of_keys ? (int64_t)shape->batch * shape->kv_heads * wk_divide_up(shape->keys, tiles.rows)
                                   : count_blocks(shape, tiles.rows);
    launch->variant = (wk_gpu_variant){&passes_in_warpgroups[of_keys],
                                       {plan->type},
                                       {plan->head_dim, tiles.rows, tiles.lines, tiles.slices, tiles.stages, bytes},
                                       3 * WARPGROUP};
    launch->parameters = mapped;
    launch->parameter_bytes = sizeof *mapped;
    launch->groups = blocks_for_jobs(gpu, blocks);
    launch->scratch_bytes = (size_t)bytes;

    mapped->all = *(const wk_attention_backward_parameters *)plan->launch.parameters;
    mapped->padded_length = (int32_t)wk_round_up(shape->length, MOST_LINES);

    const wk_view *const *in = plan->call->inputs;
    const wk_view *const pairs[2][2] = {{in[WK_ATTENTION_Q], in[WK_ATTENTION_GRAD]},
                                        {in[WK_ATTENTION_K], in[WK_ATTENTION_V]}};
    for (int i = 0; i < 2; i++)
        if (!wk_cuda_map_tensor(&mapped->own[i], pairs[of_keys][i], tiles.rows) ||
            !wk_cuda_map_tensor(&mapped->passing[i], pairs[!of_keys][i], tiles.lines))
            return false;
    return of_keys || wk_cuda_map_tensor(&mapped->out, in[WK_ATTENTION_RESULT], tiles.rows);
}

wk_status wk_cuda_attention_backward(wk_gpu *gpu, const wk_gpu_attention_plan *plan, bool *done) {
    if (wk_cuda_of(gpu)->portable || !is_plain_for_warpgroups(gpu, plan) || plan->head_dim > MAX_SLICE) return WK_OK;

    const wk_gpu_pointer *in = plan->launch.buffers;
    const wk_view *const *results = plan->call->outputs;
    enum { SUMMARIES = 4 };
    mapped_gradient mapped[2] = {0};
    wk_gpu_launch launches[] = {
        {.buffers = {in[WK_ATTENTION_LENGTHS], in[WK_ATTENTION_RESULT], in[WK_ATTENTION_GRAD], gpu->fault,
                     [SUMMARIES + 1] = wk_gpu_pointer_to(results[WK_ATTENTION_Q])}},
        {.buffers = {in[WK_ATTENTION_LENGTHS], wk_gpu_pointer_to(results[WK_ATTENTION_K]),
                     wk_gpu_pointer_to(results[WK_ATTENTION_V]), gpu->fault}},
    };
    *done = describe_pass(gpu, plan, false, &mapped[0], &launches[0]) &&
            describe_pass(gpu, plan, true, &mapped[1], &launches[1]);
    if (!*done) return WK_OK;

    const int64_t rows = count_blocks(&plan->shape, MOST_LINES) * MOST_LINES;
    wk_gpu_pointer summaries = {0};
    wk_status status = wk_gpu_temporary(gpu, (size_t)rows * SUMMARY_BYTES, &summaries);
    for (int i = 0; status == WK_OK && i < 2; i++) {
        launches[i].buffers[SUMMARIES] = summaries;
        status = wk_gpu_dispatch(gpu, &launches[i]);
    }
    return status;
}
