// Launching COUNT_MASK, NONZERO and MASKED_SELECT, with a threadgroup for each block of the mask.
#include "gpu/ops/indices.h"

enum { COUNTS_BYTES = WK_SIMD_WIDTH * sizeof(uint32_t) };

_Static_assert(WK_COMPACT_THREADS *WK_COMPACT_MARKS == WK_MASK_BLOCK, "a threadgroup takes one block");

static const wk_gpu_kernel count_mask = {"compact.metal", "count_mask", "wk_compact_parameters", .buffers = 2};
static const wk_gpu_kernel compact = {"compact.metal", "compact",   "wk_compact_parameters",
                                      .types = 1,      .values = 1, .buffers = 4};

static wk_compact_parameters parameters_for(const wk_view *mask) {
    return (wk_compact_parameters){.length = mask->sizes[0], .is_aligned = mask->offset % WK_COMPACT_MARKS == 0};
}

wk_status wk_gpu_count_mask(wk_gpu *gpu, const wk_call *call) {
    const wk_compact_parameters parameters = parameters_for(call->inputs[0]);
    const wk_gpu_launch launch = {
        .variant = {.kernel = &count_mask, .threads = WK_COMPACT_THREADS},
        .buffers = {wk_gpu_pointer_to(call->inputs[0]), wk_gpu_pointer_to(call->outputs[0])},
        .parameters = &parameters,
        .parameter_bytes = sizeof parameters,
        .groups = call->outputs[0]->sizes[0],
        .scratch_bytes = COUNTS_BYTES,
    };
    return wk_gpu_dispatch(gpu, &launch);
}

wk_status wk_gpu_compact(wk_gpu *gpu, const wk_call *call) {
    const wk_view *x = call->inputs[2];
    const bool locates = call->op == WK_OP_NONZERO;

    wk_walk walk = {.rank = x->rank};
    memcpy(walk.sizes, x->sizes, sizeof walk.sizes);
    if (!locates) walk = wk_coalesce(&x, 1);
    wk_compact_parameters parameters = parameters_for(call->inputs[0]);
    parameters.walk = wk_gpu_index_walk(&walk);

    const wk_gpu_launch launch = {
        .variant = {&compact, {wk_gpu_bits_type(call->outputs[0]->dtype)}, {locates}, WK_COMPACT_THREADS},
        .buffers = {wk_gpu_pointer_to(call->inputs[0]), wk_gpu_pointer_to(call->inputs[1]),
                    wk_gpu_pointer_to(locates ? NULL : x), wk_gpu_pointer_to(call->outputs[0])},
        .parameters = &parameters,
        .parameter_bytes = sizeof parameters,
        .groups = call->inputs[1]->sizes[0],
        .scratch_bytes = COUNTS_BYTES + WK_MASK_BLOCK * sizeof(uint16_t),
    };
    return wk_gpu_dispatch(gpu, &launch);
}
