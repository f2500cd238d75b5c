// Launching attention with relative terms: the driver's path, the matrix unit, or a query to each threadgroup.
#include "gpu/ops/attention.h"

#include "gpu/kernels/relative_attention_parameters.h"

enum {
    THREADS = 128,
    FRAGMENT_SIDE = 8,
    MAX_MATRIX_HEAD = 128, // more channels of queries and sums do not fit in registers
    TILE = 32,
    MAX_LINE_BYTES = 256, // for which three whole tiles fit in threadgroup memory
};

static const wk_gpu_kernel general = {"relative_attention.metal",
                                      "relative_attention",
                                      "wk_relative_attention_parameters",
                                      .types = 2,
                                      .values = 1,
                                      .buffers = WK_RELATIVE_ATTENTION_BUFFERS,
                                      .awaits_inputs = true};
static const wk_gpu_kernel on_matrix_unit = {"relative_attention.metal",
                                             "relative_matrix_attention",
                                             "wk_relative_attention_parameters",
                                             .types = 2,
                                             .values = 3,
                                             .buffers = WK_RELATIVE_ATTENTION_BUFFERS,
                                             .awaits_inputs = true};

static void choose_general(const wk_gpu_attention_plan *plan, wk_gpu_launch *launch) {
    launch->variant = (wk_gpu_variant){&general, {plan->type, plan->mask_type}, {plan->head_dim}, THREADS};
    launch->groups = wk_gpu_attention_blocks(&plan->shape, 1);
    launch->scratch_bytes = (size_t)(THREADS / WK_SIMD_WIDTH) * (size_t)(plan->head_dim + 2) * sizeof(float);
}

static void choose_matrix_unit(const wk_gpu_attention_plan *plan, wk_gpu_launch *launch) {
    const int64_t line_bytes = wk_round_up(plan->head_dim, FRAGMENT_SIDE) * plan->element_bytes;
    const int tile = line_bytes <= MAX_LINE_BYTES ? TILE : TILE / 2;

    launch->variant = (wk_gpu_variant){&on_matrix_unit,
                                       {plan->type, plan->mask_type},
                                       {plan->head_dim, tile, plan->width},
                                       tile / FRAGMENT_SIDE * WK_SIMD_WIDTH};
    launch->groups = wk_gpu_attention_blocks(&plan->shape, tile);
    launch->scratch_bytes =
        (size_t)tile * (3 * (size_t)(line_bytes + WK_CHUNK_BYTES) + (size_t)(tile + 1) * sizeof(float));
}

wk_status wk_gpu_relative_attention(wk_gpu *gpu, wk_gpu_attention_plan plan) {
    const wk_view *key_table = plan.call->inputs[WK_ATTENTION_RELATIVE_KEYS];
    const wk_view *query_table = plan.call->inputs[WK_ATTENTION_RELATIVE_QUERIES];
    wk_relative_attention_parameters parameters = {
        .shape = plan.shape, .has_key_table = key_table != NULL, .has_query_table = query_table != NULL};
    wk_gpu_copy_strides(parameters.key_table_strides, key_table, 2);
    wk_gpu_copy_strides(parameters.query_table_strides, query_table, 2);
    if (!wk_gpu_rows_aligned(key_table, plan.width) || !wk_gpu_rows_aligned(query_table, plan.width)) plan.width = 1;

    wk_gpu_launch *launch = &plan.launch;
    launch->parameters = &parameters;
    launch->parameter_bytes = sizeof parameters;
    launch->buffers[WK_ATTENTION_KEY_TABLE] = wk_gpu_pointer_to(key_table);
    launch->buffers[WK_ATTENTION_QUERY_TABLE] = wk_gpu_pointer_to(query_table);
    launch->products *= 2;

    bool done = false;
    const wk_status status = gpu->driver->attention ? gpu->driver->attention(gpu, &plan, &done) : WK_OK;
    if (status != WK_OK || done) return status;

    const bool suits_unit =
        gpu->has_matrix_unit && plan.shape.length >= FRAGMENT_SIDE && plan.head_dim <= MAX_MATRIX_HEAD;
    (suits_unit ? choose_matrix_unit : choose_general)(&plan, launch);
    return wk_gpu_dispatch(gpu, launch);
}
