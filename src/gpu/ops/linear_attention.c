// Launching linear attention. Sequences are cut into as many parts as fill the GPU. One pass sums each part's keys, a
// scan turns those sums into what each part starts from, and a last pass answers the queries. A few causal tokens need
// only that last pass.
#include <math.h>

#include "gpu/ops.h"

#include "gpu/kernels/linear_attention_parameters.h"

enum {
    WIDTH = 4,             // elements that move at once, so that as floats they fill a chunk
    MIN_PART_TOKENS = 128, // fewer would cost more in sums between the passes than they save
    MIN_CHUNKED_TOKENS = 8,
    SCAN_THREADS = 128,
    SCAN_IN_FLIGHT = 16,

    TOKEN_THREADS = 256,
    TOKEN_GROUPS_PER_CORE = 2,
    LANE_CHANNELS = 8,    // of a row, unless the head is too large for that
    MAX_LANE_FLOATS = 64, // of sums that a lane keeps in registers
    MAX_TEAM_ROWS = 8,

    MIN_DEPTH = 32,
    MAX_MATRIX_HEAD = 128, // a larger one's sums do not fit in registers
    MATRIX_TOKENS = 16,    // that fit in 32 KiB
    TENSOR_CORE_TOKENS = 32,
    FEW_SIMDGROUPS = 4,
    MANY_SIMDGROUPS = 8,
};

enum { Q, K, V, LENGTHS, STARTS, ENDS, OUT, FAULT, BUFFERS };

#define WALK(file, name, count) file, name, "wk_walk_parameters", .types = 1, .values = count, .buffers = BUFFERS
#define ON_TENSOR_CORES(groups) WALK("linear_attention.cu", "walk_on_tensor_cores", 5), .groups_per_core = groups

static const wk_gpu_kernel by_tokens = {WALK("linear_attention_tokens.metal", "walk_tokens", 4)};
static const wk_gpu_kernel on_matrix_unit = {WALK("linear_attention_matrix.metal", "walk_on_matrix_unit", 5)};
static const wk_gpu_kernel on_tensor_cores[] = {{ON_TENSOR_CORES(1)}, {ON_TENSOR_CORES(2)}, {ON_TENSOR_CORES(4)}};
static const wk_gpu_kernel scan_parts = {"linear_attention_parts.metal", "scan_parts", "wk_walk_parameters",
                                         .values = 1, .buffers = 2};

// A kernel that walks over the tokens, and what a grid for it depends on.
typedef struct walker {
    wk_gpu_variant variant;
    size_t scratch_bytes;
    int block_rows; // value channels that a threadgroup takes at a time
    int tokens;     // that it takes at a time
    int groups_per_core;
} walker;

typedef struct job {
    wk_gpu *gpu;
    const wk_call *call;
    walker kernel;
    wk_walk_parameters shape;
    int64_t lines; // key heads in the whole batch
    wk_gpu_pointer state;
} job;

static wk_walk_parameters describe(const wk_call *call) {
    const wk_view *q = call->inputs[Q];
    const wk_view *v = call->inputs[V];
    const wk_feature_map map = call->attributes.linear_attention.feature_map;
    wk_walk_parameters shape = {
        .state_floats = (v->sizes[3] + 1) * q->sizes[3],
        .kv_heads = (int32_t)v->sizes[1],
        .group = (int32_t)(q->sizes[1] / v->sizes[1]),
        .length = (int32_t)q->sizes[2],
        .keys = (int32_t)v->sizes[2],
        .head_dim = (int32_t)q->sizes[3],
        .value_dim = (int32_t)v->sizes[3],
        .slots = 1,
        .causal = call->attributes.linear_attention.causal,
        .normalized = call->attributes.linear_attention.normalized,
        .has_lengths = call->inputs[LENGTHS] != NULL,
        .has_state = call->outputs[1] != NULL,
        .op = WK_OP_LINEAR_ATTENTION,
        .bend = map == WK_FEATURES_IDENTITY ? -INFINITY : 0,
        .shift = map == WK_FEATURES_ELU ? 1 : 0,
        .epsilon = call->attributes.linear_attention.epsilon,
    };
    for (int axis = 0; axis < 3; axis++) {
        shape.q_strides[axis] = q->strides[axis];
        shape.k_strides[axis] = call->inputs[K]->strides[axis];
        shape.v_strides[axis] = v->strides[axis];
        shape.out_strides[axis] = call->outputs[0]->strides[axis];
    }
    return shape;
}

static bool moves_in_chunks(const wk_view *view) {
    return !view || (view->sizes[3] % WIDTH == 0 && wk_gpu_rows_aligned(view, WIDTH));
}

static int width_of(const wk_call *call) {
    for (int i = Q; i <= V; i++)
        if (!moves_in_chunks(call->inputs[i])) return 1;
    return moves_in_chunks(call->outputs[0]) && moves_in_chunks(call->outputs[1]) ? WIDTH : 1;
}

static walker token_walker(const wk_walk_parameters *shape, const char *type, int width) {
    const int lanes = wk_power_of_two(wk_divide_up(shape->head_dim, LANE_CHANNELS), 1, WK_SIMD_WIDTH);
    const int lane_floats = wk_power_of_two(wk_divide_up(shape->head_dim, lanes), LANE_CHANNELS, MAX_LANE_FLOATS);
    const int teams = TOKEN_THREADS / lanes;
    const int rows = wk_power_of_two(wk_divide_up(shape->value_dim, teams), 1,
                                     (int)wk_clamp(MAX_LANE_FLOATS / lane_floats, 1, MAX_TEAM_ROWS));
    return (walker){
        .variant = {&by_tokens, {type}, {width, lanes, lane_floats / width, rows}, TOKEN_THREADS},
        .block_rows = teams * rows,
        .tokens = 1,
        .groups_per_core = TOKEN_GROUPS_PER_CORE,
    };
}

static walker chunk_walker(const wk_gpu *gpu, const wk_walk_parameters *shape, const char *type, int width) {
    const int depth = wk_power_of_two(shape->head_dim, MIN_DEPTH, WK_MAX_HEAD_DIM);
    const int slices = (int)wk_divide_up(depth, WK_WALK_SLICE);
    const bool is_wide = slices > 1 || (depth > MIN_DEPTH && shape->value_dim > FEW_SIMDGROUPS * WK_WALK_ROWS);
    const int simdgroups = gpu->has_tensor_cores && is_wide ? MANY_SIMDGROUPS : FEW_SIMDGROUPS;
    const int tokens = gpu->has_tensor_cores ? TENSOR_CORE_TOKENS / slices : MATRIX_TOKENS;

    // Sixteen SIMD-groups on a core leave a thread 128 registers, which the sums of the largest heads would fill.
    const int crowding = (simdgroups == FEW_SIMDGROUPS && depth < MAX_MATRIX_HEAD) + (depth <= MAX_MATRIX_HEAD);
    const int row_floats = 2 * (depth + WK_WALK_QUERY_PADDING) + WK_WALK_KEY_PADDING + tokens +
                           simdgroups * WK_WALK_ROWS + WK_WALK_VALUE_PADDING;
    return (walker){
        .variant = {gpu->has_tensor_cores ? &on_tensor_cores[crowding] : &on_matrix_unit,
                    {type},
                    {depth, tokens, simdgroups, width},
                    simdgroups * WK_SIMD_WIDTH},
        .scratch_bytes = sizeof(float) * tokens * row_floats,
        .block_rows = simdgroups * WK_WALK_ROWS / slices,
        .tokens = tokens,
        .groups_per_core = 1 << crowding,
    };
}

static bool is_chunked(const job *work) {
    return work->kernel.variant.kernel != &by_tokens;
}

// The token kernel serves all the query heads of a key head at once.
static int64_t groups_per_part(const job *work, const wk_walk_parameters *pass) {
    return work->lines * pass->spread * (is_chunked(work) && pass->steps & WK_WALK_READS ? pass->group : 1);
}

// Cuts the tokens into as many parts as can run side by side.
static wk_walk_parameters plan_pass(const job *work, unsigned steps) {
    wk_walk_parameters pass = work->shape;
    pass.steps = steps;
    pass.spread = (int32_t)wk_divide_up(pass.value_dim, work->kernel.block_rows);

    const int64_t tokens = steps & WK_WALK_READS ? pass.length : pass.keys;
    const int64_t room = (int64_t)work->gpu->cores * work->kernel.groups_per_core / groups_per_part(work, &pass);
    const int64_t shortest = wk_clamp(wk_divide_up(tokens, room > 1 ? room : 1), MIN_PART_TOKENS, INT32_MAX);
    pass.part_length = (int32_t)(wk_divide_up(shortest, work->kernel.tokens) * work->kernel.tokens);
    pass.parts = (int32_t)wk_divide_up(tokens, pass.part_length);
    return pass;
}

static wk_status walk(const job *work, const wk_walk_parameters *pass, wk_gpu_pointer starts, wk_gpu_pointer ends) {
    const wk_view *const *inputs = work->call->inputs;
    wk_gpu_launch launch = {
        .variant = work->kernel.variant,
        .buffers = {wk_gpu_pointer_to(inputs[Q]), wk_gpu_pointer_to(inputs[K]), wk_gpu_pointer_to(inputs[V]),
                    wk_gpu_pointer_to(inputs[LENGTHS]), starts, ends, wk_gpu_pointer_to(work->call->outputs[0]),
                    work->gpu->fault},
        .parameters = pass,
        .parameter_bytes = sizeof *pass,
        .groups = groups_per_part(work, pass) * pass->parts,
        .scratch_bytes = work->kernel.scratch_bytes,
        .products = 2 * (double)(work->lines * pass->state_floats) * pass->group *
                    (pass->steps & WK_WALK_READS ? pass->length : pass->keys),
    };
    if (is_chunked(work)) launch.variant.values[launch.variant.kernel->values - 1] = (int)pass->steps;
    return wk_gpu_dispatch(work->gpu, &launch);
}

static wk_status scan(const job *work, const wk_walk_parameters *sums, wk_gpu_pointer slots) {
    const wk_gpu_launch launch = {
        .variant = {&scan_parts, .values = {SCAN_IN_FLIGHT}, .threads = SCAN_THREADS},
        .buffers = {work->state, slots},
        .parameters = sums,
        .parameter_bytes = sizeof *sums,
        .groups = work->lines * wk_divide_up(sums->state_floats, SCAN_THREADS),
    };
    return wk_gpu_dispatch(work->gpu, &launch);
}

// Only the last launch writes the state, so a call that fails before it can run again.
static wk_status run_passes(const job *work) {
    const bool causal = work->shape.causal;
    wk_walk_parameters answers = plan_pass(work, causal ? WK_WALK_ADDS | WK_WALK_READS : WK_WALK_READS);
    if (causal && answers.parts == 1 && !(answers.has_state && is_chunked(work))) {
        answers.has_starts = answers.has_state;
        if (answers.has_state) answers.spread = 1;
        return walk(work, &answers, work->state, work->state);
    }

    // No causal part starts from the last one's sums.
    wk_walk_parameters sums = causal ? answers : plan_pass(work, WK_WALK_ADDS);
    sums.steps = WK_WALK_ADDS;
    sums.parts -= causal;
    sums.slots = answers.slots = sums.parts + (causal || sums.parts == 0);
    answers.has_starts = true;

    wk_gpu_pointer slots;
    wk_status status =
        wk_gpu_temporary(work->gpu, wk_dtype_bytes(WK_F32, work->lines * sums.slots * sums.state_floats), &slots);
    if (status == WK_OK && sums.parts > 0) status = walk(work, &sums, (wk_gpu_pointer){0}, slots);
    if (status == WK_OK && (sums.slots > 1 || sums.has_state)) status = scan(work, &sums, slots);
    return status == WK_OK ? walk(work, &answers, slots, work->state) : status;
}

wk_status wk_gpu_linear_attention(wk_gpu *gpu, const wk_call *call) {
    const wk_view *q = call->inputs[Q];
    const wk_view *v = call->inputs[V];
    if (q->sizes[2] > WK_ATTENTION_LIMIT || v->sizes[2] > WK_ATTENTION_LIMIT ||
        q->sizes[0] * q->sizes[1] * v->sizes[3] > WK_ATTENTION_LIMIT)
        return wk_fail(WK_UNSUPPORTED,
                       "wk_linear_attention: %s takes at most %d queries, keys, or value channels over all heads",
                       gpu->device->name, WK_ATTENTION_LIMIT);

    job work = {gpu, call, .shape = describe(call), .lines = v->sizes[0] * v->sizes[1],
                .state = wk_gpu_pointer_to(call->outputs[1])};
    const int largest_head = gpu->has_tensor_cores ? WK_MAX_HEAD_DIM : gpu->has_matrix_unit ? MAX_MATRIX_HEAD : 0;
    const bool is_long = q->sizes[2] >= MIN_CHUNKED_TOKENS || v->sizes[2] >= MIN_CHUNKED_TOKENS;
    work.kernel = is_long && q->sizes[3] <= largest_head
                      ? chunk_walker(gpu, &work.shape, wk_gpu_type(q->dtype), width_of(call))
                      : token_walker(&work.shape, wk_gpu_type(q->dtype), width_of(call));
    return run_passes(&work);
}
