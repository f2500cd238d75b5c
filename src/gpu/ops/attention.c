// Launching attention: the driver's path, the matrix unit for many queries, or the general kernel. Each splits the keys
// among threadgroups when there are too few queries to fill the GPU.
#include "gpu/ops/attention.h"

enum {
    THREADS = 128,
    KEYS_IN_FLIGHT = 4,   // that each team of lanes loads at once
    MAX_QUERIES = 4,      // that share one pass over the keys
    MAX_LANE_FLOATS = 32, // of queries that a lane keeps in registers; it keeps as many sums
    MIN_PART_KEYS = 64,   // fewer would cost more in joining than they save
    GROUPS_PER_CORE = 2,  // that it takes to keep memory busy
    START_KEYS = 256,     // that take as long as starting and ending a threadgroup
    MAX_PARTS = 128,
    MAX_JOIN_SIMDGROUPS = 8,

    MIN_MATRIX_QUERIES = 8,
    FRAGMENT_SIDE = 8,
    MAX_SLICE = 128,       // more channels of queries and sums do not fit in registers
    MATRIX_KEY_BYTES = 64, // of each channel in a tile of keys, for up to two slices
};

static const wk_gpu_kernel attend = {"attention.metal",    "attend",    "wk_attention_parameters",
                                     .types = 2,           .values = 5, .buffers = WK_ATTENTION_BUFFERS,
                                     .awaits_inputs = true};
static const wk_gpu_kernel join_parts = {"attention.metal", "join_parts", "wk_attention_parameters",
                                         .types = 1,        .values = 1,  .buffers = 2};

static const wk_gpu_kernel matrix_attention = {
    "matrix_attention.metal",        "matrix_attention",   "wk_attention_parameters", .types = 2, .values = 4,
    .buffers = WK_ATTENTION_BUFFERS, .awaits_inputs = true};

void wk_gpu_copy_strides(int64_t *strides, const wk_view *view, int axes) {
    for (int axis = 0; view && axis < axes; axis++) strides[axis] = view->sizes[axis] > 1 ? view->strides[axis] : 0;
}

static wk_attention_parameters describe(const wk_call *call, const wk_view *out) {
    const wk_view *q = call->inputs[WK_ATTENTION_Q];
    const wk_view *k = call->inputs[WK_ATTENTION_K];
    const wk_view *mask = call->inputs[WK_ATTENTION_MASK];
    const __typeof__(call->attributes.attention) *options = &call->attributes.attention;
    const int32_t reach = options->window > 0 ? (int32_t)options->window : 2 * WK_ATTENTION_LIMIT;

    wk_attention_parameters shape = {
        .batch = (int32_t)q->sizes[0],
        .kv_heads = (int32_t)k->sizes[1],
        .group = (int32_t)(q->sizes[1] / k->sizes[1]),
        .length = (int32_t)q->sizes[2],
        .keys = (int32_t)k->sizes[2],
        .behind = reach - 1,
        .ahead = options->causal ? 1 : reach,
        .parts = 1,
        .from_first_key = options->from_first_key,
        .has_lengths = call->inputs[WK_ATTENTION_LENGTHS] != NULL,
        .mask_in_pairs = mask && mask->strides[3] == 1 && wk_gpu_rows_aligned(mask, 2),
        .op = WK_OP_ATTENTION,
        .scale = options->softcap > 0 ? options->scale / options->softcap : options->scale,
        .softcap = options->softcap,
    };
    wk_gpu_copy_strides(shape.q_strides, q, 3);
    wk_gpu_copy_strides(shape.k_strides, k, 3);
    wk_gpu_copy_strides(shape.v_strides, call->inputs[WK_ATTENTION_V], 3);
    wk_gpu_copy_strides(shape.out_strides, out, 3);
    wk_gpu_copy_strides(shape.mask_strides, mask, 4);
    return shape;
}

static int64_t most_parts(const wk_attention_parameters *shape) {
    return wk_clamp(wk_divide_up(wk_gpu_attention_most_keys(shape), MIN_PART_KEYS), 1, MAX_PARTS);
}

// The number that ends soonest, if `slots` threadgroups run at a time. Two rounds at most keep the partial sums few.
static int64_t choose_parts(const wk_attention_parameters *shape, int64_t groups, int64_t slots) {
    const int64_t keys = wk_gpu_attention_most_keys(shape);
    const int64_t most = most_parts(shape);
    const int64_t one_round = wk_clamp(slots / groups, 1, most);
    const int64_t two_rounds = wk_clamp(2 * slots / groups, 1, most);
    return 2 * (keys / two_rounds + START_KEYS) < keys / one_round + START_KEYS ? two_rounds : one_round;
}

static size_t running_bytes(int channels) {
    return (size_t)(channels + 2) * sizeof(float);
}

wk_status wk_gpu_attend_and_join(wk_gpu *gpu, wk_gpu_attention_plan *plan, int64_t parts, wk_gpu_launch *launch) {
    if (parts == 1) return wk_gpu_dispatch(gpu, launch);

    const int64_t rows = wk_view_numel(plan->call->outputs[0]) / plan->head_dim;
    wk_gpu_pointer *partials = &launch->buffers[launch->variant.kernel->buffers - 1];
    plan->shape.parts = (int32_t)parts;

    wk_status status = wk_gpu_temporary(gpu, (size_t)(rows * parts) * running_bytes(plan->head_dim), partials);
    if (status == WK_OK) status = wk_gpu_dispatch(gpu, launch);
    if (status != WK_OK) return status;

    // Threadgroups of one SIMD-group take longer to start than to run, where there are many.
    const int64_t pieces = rows * wk_divide_up(plan->head_dim, WK_SIMD_WIDTH);
    const bool apart = parts <= WK_ATTENTION_JOIN_BATCH;
    const int simdgroups = !apart || pieces > (int64_t)MAX_JOIN_SIMDGROUPS * gpu->cores ? MAX_JOIN_SIMDGROUPS : 1;
    const wk_gpu_launch join = {
        .variant = {&join_parts, {launch->variant.types[0]}, {plan->head_dim}, simdgroups * WK_SIMD_WIDTH},
        .buffers = {*partials, plan->launch.buffers[WK_ATTENTION_OUT]},
        .parameters = &plan->shape,
        .parameter_bytes = sizeof plan->shape,
        .groups = apart ? wk_divide_up(pieces, simdgroups) : pieces,
        .scratch_bytes = simdgroups * running_bytes(WK_SIMD_WIDTH),
    };
    return wk_gpu_dispatch(gpu, &join);
}

wk_status wk_gpu_attend_in_parts(wk_gpu *gpu, wk_gpu_attention_plan *plan, int64_t slots) {
    const int64_t parts = choose_parts(&plan->shape, plan->launch.groups, slots);
    plan->launch.groups *= parts;
    return wk_gpu_attend_and_join(gpu, plan, parts, &plan->launch);
}

static wk_status run_general(wk_gpu *gpu, wk_gpu_attention_plan *plan) {
    const wk_attention_parameters *shape = &plan->shape;
    const int chunks = plan->head_dim / plan->width;
    const int lanes = wk_power_of_two(chunks, 1, WK_SIMD_WIDTH);
    const int lane_floats = (int)wk_divide_up(chunks, lanes) * plan->width;
    const int in_flight = lane_floats > 8 ? KEYS_IN_FLIGHT / 2 : KEYS_IN_FLIGHT;

    // Queries that share a pass save loads, but only once there is work for every core is that worth a longer pass.
    int queries = wk_power_of_two((int64_t)shape->length * shape->group, 1, MAX_QUERIES);
    while (queries > 1 && (queries * lane_floats > MAX_LANE_FLOATS ||
                           wk_gpu_attention_blocks(shape, queries) * most_parts(shape) < gpu->cores))
        queries /= 2;

    // Each pass waits for memory, so the shortest part should take one, unless there are many sums to merge.
    const int threads = queries == 1 && THREADS / lanes * in_flight < MIN_PART_KEYS ? 2 * THREADS : THREADS;

    wk_gpu_launch *launch = &plan->launch;
    launch->variant = (wk_gpu_variant){
        &attend, {plan->type, plan->mask_type}, {plan->head_dim, plan->width, lanes, queries, in_flight}, threads};
    launch->groups = wk_gpu_attention_blocks(shape, queries);
    launch->scratch_bytes = (size_t)(threads / WK_SIMD_WIDTH) * queries * running_bytes(plan->head_dim);
    return wk_gpu_attend_in_parts(gpu, plan, (int64_t)GROUPS_PER_CORE * gpu->cores);
}

static wk_status run_on_matrix_unit(wk_gpu *gpu, wk_gpu_attention_plan *plan) {
    const int slices = wk_power_of_two(wk_divide_up(plan->head_dim, MAX_SLICE), 1, WK_MAX_HEAD_DIM / MAX_SLICE);
    const int threads = slices > 1 ? 2 * WK_MATRIX_THREADS : WK_MATRIX_THREADS;
    const int keys = MATRIX_KEY_BYTES / plan->element_bytes / (slices > 2 ? 2 : 1);

    const int64_t channels = wk_round_up(plan->head_dim, (int64_t)slices * FRAGMENT_SIDE);
    const size_t tile_bytes = (size_t)(keys * (channels * plan->element_bytes + WK_CHUNK_BYTES));
    const size_t shares_bytes = (size_t)threads / WK_SIMD_WIDTH * FRAGMENT_SIDE * keys * sizeof(float);

    wk_gpu_launch *launch = &plan->launch;
    launch->variant = (wk_gpu_variant){
        &matrix_attention, {plan->type, plan->mask_type}, {plan->head_dim, slices, keys, plan->width}, threads};
    launch->groups = wk_gpu_attention_blocks(&plan->shape, threads / WK_SIMD_WIDTH / slices * FRAGMENT_SIDE);
    launch->scratch_bytes = tile_bytes + (slices > 1 ? shares_bytes : tile_bytes);
    return wk_gpu_attend_in_parts(gpu, plan, (int64_t)GROUPS_PER_CORE * gpu->cores);
}

wk_status wk_gpu_plan_attention(wk_gpu *gpu, const wk_call *call, const wk_view *out, wk_gpu_attention_plan *plan) {
    const wk_view *const *in = call->inputs;
    const wk_view *q = in[WK_ATTENTION_Q];
    const wk_view *mask = in[WK_ATTENTION_MASK];
    if (wk_view_numel(q) / q->sizes[3] > WK_ATTENTION_LIMIT || in[WK_ATTENTION_K]->sizes[2] > WK_ATTENTION_LIMIT) {
        wk_fail(WK_UNSUPPORTED, "wk_attention: %s takes at most %d keys, and as many queries in all", gpu->device->name,
                WK_ATTENTION_LIMIT);
        return WK_UNSUPPORTED;
    }

    *plan = (wk_gpu_attention_plan){
        .call = call,
        .shape = describe(call, out),
        .launch = {.parameters = &plan->shape, .parameter_bytes = sizeof plan->shape},
        .type = wk_gpu_type(q->dtype),
        .mask_type = mask ? wk_gpu_type(mask->dtype) : "Unmasked",
        .element_bytes = (int)wk_dtype_bytes(q->dtype, 1),
        .head_dim = (int)q->sizes[3],
        .width = wk_gpu_chunk_width(in, WK_ATTENTION_V + 1),
    };
    plan->launch.products = 2 * (double)wk_view_numel(q) * (double)wk_gpu_attention_most_keys(&plan->shape);
    for (int i = 0; i <= WK_ATTENTION_MASK; i++) plan->launch.buffers[i] = wk_gpu_pointer_to(in[i]);
    return WK_OK;
}

wk_status wk_gpu_attention(wk_gpu *gpu, const wk_call *call) {
    wk_gpu_attention_plan plan;
    wk_status status = wk_gpu_plan_attention(gpu, call, call->outputs[0], &plan);
    if (status != WK_OK) return status;

    plan.launch.buffers[WK_ATTENTION_OUT] = wk_gpu_pointer_to(call->outputs[0]);
    plan.launch.buffers[WK_ATTENTION_FAULT] = gpu->fault;
    if (wk_gpu_has_relative_terms(&plan)) return wk_gpu_relative_attention(gpu, plan);

    bool done = false;
    if (gpu->driver->attention) status = gpu->driver->attention(gpu, &plan, &done);
    if (status != WK_OK || done) return status;

    const bool suits_unit = gpu->has_matrix_unit && plan.shape.length >= MIN_MATRIX_QUERIES;
    return suits_unit ? run_on_matrix_unit(gpu, &plan) : run_general(gpu, &plan);
}
