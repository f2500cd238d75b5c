// Launching attention: the driver's path or the matrix unit for many queries, else the general kernel, with the keys
// split among threadgroups when there are too few queries to fill the GPU.
#include <math.h>

#include "gpu/ops.h"

enum {
    THREADS = 128,
    KEYS_IN_FLIGHT = 4,   // that each team of lanes loads at once
    MAX_QUERIES = 4,      // that share one pass over the keys
    MAX_LANE_FLOATS = 32, // of queries that a lane keeps in registers; it keeps as many sums
    MIN_PART_KEYS = 64,   // fewer would cost more in joining than they save
    GROUPS_PER_CORE = 2,  // that it takes to keep memory busy
    MAX_PARTS = 128,
    MIN_MATRIX_QUERIES = 8,
    MAX_MATRIX_HEAD = 128, // a larger one's queries and sums do not fit in registers
    MATRIX_KEY_BYTES = 64, // of each channel in a tile of keys
};

static const wk_gpu_kernel attend = {"attention.metal", "attend",    "wk_attention_parameters",
                                     .types = 1,        .values = 6, .buffers = 7};
static const wk_gpu_kernel join_parts = {"attention.metal", "join_parts", "wk_attention_parameters",
                                         .types = 1,        .values = 1,  .buffers = 2};

static const wk_gpu_kernel matrix_attention = {
    "matrix_attention.metal", "matrix_attention", "wk_attention_parameters", .types = 1, .values = 3, .buffers = 6};

enum { Q, K, V, LENGTHS, OUT, FAULT, PARTIALS };

static wk_attention_parameters describe(const wk_call *call) {
    const wk_view *q = call->inputs[Q];
    const wk_view *k = call->inputs[K];
    wk_attention_parameters parameters = {
        .batch = (int32_t)q->sizes[0],
        .kv_heads = (int32_t)k->sizes[1],
        .group = (int32_t)(q->sizes[1] / k->sizes[1]),
        .length = (int32_t)q->sizes[2],
        .keys = (int32_t)k->sizes[2],
        .window = (int32_t)call->attributes.attention.window,
        .parts = 1,
        .causal = call->attributes.attention.causal,
        .has_lengths = call->inputs[LENGTHS] != NULL,
        .op = WK_OP_ATTENTION,
        .scale = (float)(call->attributes.attention.scale * M_LOG2E),
    };
    for (int axis = 0; axis < 3; axis++) {
        parameters.q_strides[axis] = q->strides[axis];
        parameters.k_strides[axis] = k->strides[axis];
        parameters.v_strides[axis] = call->inputs[V]->strides[axis];
        parameters.out_strides[axis] = call->outputs[0]->strides[axis];
    }
    return parameters;
}

static int64_t query_blocks(const wk_attention_parameters *shape, int queries) {
    return (int64_t)shape->batch * shape->kv_heads * wk_divide_up((int64_t)shape->length * shape->group, queries);
}

static wk_status run_join(wk_gpu *gpu, const wk_gpu_launch *parts, int head_dim, int64_t rows) {
    const wk_gpu_launch launch = {
        .variant = {&join_parts,
                    {parts->variant.types[0]},
                    {head_dim},
                    wk_power_of_two(head_dim, WK_SIMD_WIDTH, THREADS)},
        .buffers = {parts->buffers[PARTIALS], parts->buffers[OUT]},
        .parameters = parts->parameters,
        .parameter_bytes = parts->parameter_bytes,
        .groups = rows,
    };
    return wk_gpu_dispatch(gpu, &launch);
}

static wk_status run_shared(wk_gpu *gpu, wk_gpu_launch *launch, wk_attention_parameters *shape, const wk_view *q,
                            int width) {
    const int head_dim = (int)q->sizes[3];
    const int lanes = wk_power_of_two(head_dim / width, 1, WK_SIMD_WIDTH);
    const int lane_floats = (int)wk_divide_up(head_dim / width, lanes) * width;

    const int64_t visible = shape->causal && shape->window > 0 ? shape->window : shape->keys;
    const int64_t most_parts = wk_clamp(visible / MIN_PART_KEYS, 1, MAX_PARTS);
    const int64_t wanted_groups = (int64_t)GROUPS_PER_CORE * gpu->cores;

    // Queries that share a pass save loads, but only once there is work for every core is that worth a longer pass.
    int queries = wk_power_of_two((int64_t)shape->length * shape->group, 1, MAX_QUERIES);
    while (queries > 1 &&
           (queries * lane_floats > MAX_LANE_FLOATS || query_blocks(shape, queries) * most_parts < gpu->cores))
        queries /= 2;
    shape->parts = (int32_t)wk_clamp(wanted_groups / query_blocks(shape, queries), 1, most_parts);

    const int64_t rows = wk_view_numel(q) / head_dim;
    const size_t partial_bytes = (size_t)(head_dim + 2) * sizeof(float);
    wk_status status = WK_OK;
    if (shape->parts > 1)
        status = wk_gpu_temporary(gpu, (size_t)rows * shape->parts * partial_bytes, &launch->buffers[PARTIALS]);
    if (status != WK_OK) return status;

    const int in_flight = lane_floats > 8 ? KEYS_IN_FLIGHT / 2 : KEYS_IN_FLIGHT;
    launch->variant = (wk_gpu_variant){
        &attend, {wk_gpu_type(q->dtype)}, {head_dim, width, lanes, queries, in_flight, shape->parts > 1}, THREADS};
    launch->groups = query_blocks(shape, queries) * shape->parts;
    launch->scratch_bytes = (size_t)(THREADS / WK_SIMD_WIDTH) * queries * partial_bytes;

    status = wk_gpu_dispatch(gpu, launch);
    return status == WK_OK && shape->parts > 1 ? run_join(gpu, launch, head_dim, rows) : status;
}

static wk_status run_on_matrix_unit(wk_gpu *gpu, wk_gpu_launch *launch, const wk_view *q, int width) {
    const int head_dim = (int)q->sizes[3];
    const int keys = MATRIX_KEY_BYTES / (int)wk_dtype_bytes(q->dtype, 1);
    launch->variant =
        (wk_gpu_variant){&matrix_attention, {wk_gpu_type(q->dtype)}, {head_dim, keys, width}, WK_MATRIX_THREADS};
    launch->groups = q->sizes[0] * q->sizes[1] * wk_divide_up(q->sizes[2], WK_MATRIX_QUERIES);
    launch->scratch_bytes = (size_t)2 * keys * (wk_dtype_bytes(q->dtype, head_dim) + WK_CHUNK_BYTES);
    return wk_gpu_dispatch(gpu, launch);
}

wk_status wk_gpu_attention(wk_gpu *gpu, const wk_call *call) {
    const wk_view *q = call->inputs[Q];
    const wk_view *k = call->inputs[K];
    const wk_view *v = call->inputs[V];
    const wk_view *out = call->outputs[0];
    if (wk_view_numel(q) / q->sizes[3] > WK_ATTENTION_LIMIT || k->sizes[2] > WK_ATTENTION_LIMIT)
        return wk_fail(WK_UNSUPPORTED, "wk_attention: %s takes at most %d keys, and as many queries in all",
                       gpu->device->name, WK_ATTENTION_LIMIT);

    wk_attention_parameters parameters = describe(call);
    wk_gpu_launch launch = {
        .buffers = {wk_gpu_pointer_to(q), wk_gpu_pointer_to(k), wk_gpu_pointer_to(v),
                    wk_gpu_pointer_to(call->inputs[LENGTHS]), wk_gpu_pointer_to(out), gpu->fault},
        .parameters = &parameters,
        .parameter_bytes = sizeof parameters,
        .products = 2 * (double)wk_view_numel(q) * parameters.keys,
    };

    const int width = wk_gpu_chunk_width((const wk_view *[]){q, k, v, out}, 4);
    bool done = false;
    wk_status status = WK_OK;
    if (gpu->driver->attention && width > 1 && parameters.length >= MIN_MATRIX_QUERIES)
        status = gpu->driver->attention(gpu, call, &launch, &done);
    if (status != WK_OK || done) return status;

    const bool suits_unit =
        parameters.length >= MIN_MATRIX_QUERIES && q->sizes[3] % 8 == 0 && q->sizes[3] <= MAX_MATRIX_HEAD;
    return gpu->has_matrix_unit && suits_unit ? run_on_matrix_unit(gpu, &launch, q, width)
                                              : run_shared(gpu, &launch, &parameters, q, width);
}
