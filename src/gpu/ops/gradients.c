// Launching the fused gradients.
#include "gpu/ops/teams.h"

#include "gpu/kernels/gradient_parameters.h"

// A thread of row_norm_gradient has 128 registers, for its elements of x and g and two sums for each. These many
// threads then fill a core.
enum { HOLDING_THREADS = 512, HELD_HALF_CHUNKS = 3, HELD_CHUNKS = 4, HELD_ELEMENTS = 8 };

// That long_row_gradient aims for on each core.
enum { STREAMING_GROUPS = 8 };

enum { NORM_FLOATS = 5 };

#define PARAMETERS "wk_gradient_parameters"
#define NORM_KERNEL(name, ...) WK_TEAM_KERNEL("norm_gradients.metal", name, PARAMETERS, __VA_ARGS__)
static const wk_gpu_kernel gated[] = WK_TEAM_KERNEL("gradients.metal", "gated_gradient", PARAMETERS, 3, 1, 5);
static const wk_gpu_kernel softmax[] = WK_TEAM_KERNEL("gradients.metal", "softmax_gradient", PARAMETERS, 1, 2, 3);
static const wk_gpu_kernel measure_long_rows[] = NORM_KERNEL("measure_long_rows", 2, 2, 4);
static const wk_gpu_kernel long_row_gradient[] = NORM_KERNEL("long_row_gradient", 2, 2, 7);
static const wk_gpu_kernel join_bands[] = NORM_KERNEL("join_bands", 1, 0, 3);
static const wk_gpu_kernel sum_channels[] = NORM_KERNEL("sum_channels", 1, 1, 5);
static const wk_gpu_kernel join_channels[] = NORM_KERNEL("join_channels", 1, 0, 6);
static const wk_gpu_kernel channel_gradient[] = NORM_KERNEL("channel_gradient", 2, 1, 8);
static const wk_gpu_kernel row_norm_gradient[] = {
    {"norm_gradients.metal", "row_norm_gradient", PARAMETERS, 2, 4, 6, .groups_per_core = 2},
    {"norm_gradients.metal", "row_norm_gradient", PARAMETERS, 2, 4, 6, .groups_per_core = 1},
};

typedef struct gradient_job {
    wk_gpu *gpu;
    const wk_call *call;
    wk_gradient_parameters parameters;
    int width; // of a chunk
    const char *type;
    const char *weight_type;
    wk_gpu_pointer in[WK_BACK_DRIFTS + 1];
    wk_gpu_pointer out[WK_FOR_BIAS + 1];
} gradient_job;

// The first `count` inputs are read in chunks.
static gradient_job job_of(wk_gpu *gpu, const wk_call *call, int count) {
    const wk_view *const *in = call->inputs;
    const wk_view *const *out = call->outputs;
    const wk_view *x = in[WK_BACK_X];
    const wk_gradient_attributes *how = &call->attributes.gradient;
    const wk_view *vector =
        in[WK_BACK_WEIGHT] ? in[WK_BACK_WEIGHT] : out[out[WK_FOR_WEIGHT] ? WK_FOR_WEIGHT : WK_FOR_BIAS];
    gradient_job job = {
        .gpu = gpu,
        .call = call,
        .parameters = {.width = (uint32_t)x->sizes[x->rank - 1], .epsilon = (float)how->epsilon},
        .width = wk_gpu_chunk_width(in, count),
        .type = wk_gpu_type(x->dtype),
        .weight_type = wk_gpu_type(vector ? vector->dtype : x->dtype),
    };
    for (int i = 0; i <= WK_BACK_DRIFTS; i++) job.in[i] = wk_gpu_pointer_to(in[i]);
    for (int i = 0; i <= WK_FOR_BIAS; i++) job.out[i] = wk_gpu_pointer_to(out[i]);

    wk_gradient_parameters *p = &job.parameters;
    for (int i = 0; i < count; i++) p->strides[i] = in[i] ? in[i]->strides[0] : 0;
    p->rows = wk_view_numel(x) / p->width;
    p->flags = (how->forward == WK_OP_LAYER_NORM ? WK_BACK_CENTRED : 0) | (in[WK_BACK_WEIGHT] ? WK_BACK_WEIGHTED : 0) |
               (out[WK_FOR_WEIGHT] ? WK_BACK_WEIGHT_SUMS : 0) | (out[WK_FOR_BIAS] ? WK_BACK_BIAS_SUMS : 0) |
               (in[WK_BACK_DRIFTS] ? WK_BACK_DRIFTED : 0) | (how->fixed ? WK_BACK_FIXED : 0);
    return job;
}

// The variant's kernel is a pair.
static wk_status run(const gradient_job *job, wk_gpu_launch *launch) {
    launch->variant.kernel = wk_gpu_team_kernel(launch->variant.kernel, launch->variant.threads, WK_F32);
    launch->parameters = &job->parameters;
    launch->parameter_bytes = sizeof job->parameters;
    return wk_gpu_dispatch(job->gpu, launch);
}

static wk_status run_teams(gradient_job *job, wk_gpu_teams teams, wk_gpu_launch *launch) {
    job->parameters.team_bits = teams.bits;
    launch->variant.threads = teams.threads;
    launch->groups = teams.groups;
    launch->scratch_bytes = WK_ROW_JOIN_BYTES;
    return run(job, launch);
}

static wk_gpu_teams row_teams(const gradient_job *job) {
    const wk_gradient_parameters *p = &job->parameters;
    return wk_gpu_teams_for(job->gpu, p->rows, wk_divide_up(p->width, wk_gpu_batch_of(job->width)));
}

static wk_status floats_for(const gradient_job *job, int64_t count, wk_gpu_pointer *pointer) {
    return wk_gpu_temporary(job->gpu, (size_t)count * sizeof(float), pointer);
}

static bool has_sums(const gradient_job *job) {
    return job->parameters.flags & (WK_BACK_WEIGHT_SUMS | WK_BACK_BIAS_SUMS);
}

wk_status wk_gpu_gated_gradient(wk_gpu *gpu, const wk_call *call) {
    const gradient_job job = job_of(gpu, call, 3);
    const int op = call->attributes.gradient.forward;
    const char *forward = op == WK_OP_SWIGLU ? "op_swiglu" : op == WK_OP_GEGLU ? "op_geglu" : "op_geglu_tanh";
    const char *slope = op == WK_OP_SWIGLU  ? "op_silu_gradient"
                        : op == WK_OP_GEGLU ? "op_gelu_gradient"
                                            : "op_gelu_tanh_gradient";
    wk_gpu_launch launch = {
        .variant = {gated, {job.type, forward, slope}, {job.width}, WK_LINE_THREADS},
        .buffers = {job.in[WK_BACK_G], job.in[WK_BACK_X], job.in[WK_BACK_UP], job.out[0], job.out[1]},
        .groups = wk_divide_up(wk_view_numel(call->outputs[0]) / job.width, (int64_t)WK_LINE_THREADS * WK_GATED_STEPS),
    };
    return run(&job, &launch);
}

wk_status wk_gpu_softmax_gradient(wk_gpu *gpu, const wk_call *call) {
    gradient_job job = job_of(gpu, call, 2);
    wk_gpu_launch launch = {
        .variant = {softmax, {job.type}, {call->attributes.gradient.forward == WK_OP_LOG_SOFTMAX, job.width}, 0},
        .buffers = {job.in[WK_BACK_G], job.in[WK_BACK_X], job.out[0]},
    };

    // As with a core to spare, a team grows until it holds its row, which is then read once.
    const int64_t batches = wk_divide_up(job.parameters.width, wk_gpu_batch_of(job.width));
    wk_gpu_teams teams = row_teams(&job);
    if (batches > WK_LINE_THREADS) {
        teams = wk_gpu_teams_for(gpu, 1, batches);
        teams.groups = wk_divide_up(job.parameters.rows, teams.threads >> teams.bits);
    }
    return run_teams(&job, teams, &launch);
}

static wk_status make_bands(gradient_job *job, int64_t most, int64_t wanted, wk_gpu_pointer *partials) {
    wk_gradient_parameters *p = &job->parameters;
    p->bands = (uint32_t)wk_clamp(wanted, 1, most);
    return has_sums(job) ? floats_for(job, 2 * (int64_t)p->bands * p->width, partials) : WK_OK;
}

static wk_status hold_rows(gradient_job *job, int team, wk_gpu_pointer *partials) {
    const wk_gradient_parameters *p = &job->parameters;
    const int threads = team > WK_LINE_THREADS ? team : WK_LINE_THREADS;
    const int teams = threads / team;
    const wk_status status =
        make_bands(job, wk_divide_up(p->rows, teams), (int64_t)job->gpu->cores * HOLDING_THREADS / threads, partials);
    if (status != WK_OK) return status;

    const int count = (int)wk_divide_up(p->width / job->width, team);
    const size_t sum_bytes = teams > 1 ? (size_t)wk_round_up((int64_t)teams * p->width, 4) * sizeof(float) : 0;
    const size_t join_bytes = (size_t)WK_NORM_TURNS * WK_ROW_JOIN_BYTES;
    wk_gpu_launch launch = {
        .variant = {row_norm_gradient,
                    {job->type, job->weight_type},
                    {(int)p->flags, job->width, count, team},
                    threads},
        .buffers = {job->in[WK_BACK_G], job->in[WK_BACK_X], job->in[WK_BACK_WEIGHT], job->out[WK_FOR_X], *partials,
                    job->in[WK_BACK_BYPASS]},
        .groups = p->bands,
        .scratch_bytes = sum_bytes > join_bytes ? sum_bytes : join_bytes,
    };
    return run(job, &launch);
}

static wk_status stream_rows(gradient_job *job, wk_gpu_pointer *partials) {
    const wk_gradient_parameters *p = &job->parameters;
    const int64_t tiles = wk_divide_up(p->width / job->width, WK_LINE_THREADS);
    wk_gpu_pointer norms = {0};
    wk_status status = make_bands(job, p->rows, (int64_t)job->gpu->cores * STREAMING_GROUPS / tiles, partials);
    if (status == WK_OK) status = floats_for(job, NORM_FLOATS * p->rows, &norms);
    if (status != WK_OK) return status;

    wk_gpu_launch launch = {
        .variant = {measure_long_rows,
                    {job->type, job->weight_type},
                    {(int)p->flags, job->width},
                    row_teams(job).threads},
        .buffers = {job->in[WK_BACK_G], job->in[WK_BACK_X], job->in[WK_BACK_WEIGHT], norms},
        .groups = p->rows,
        .scratch_bytes = (size_t)2 * WK_ROW_JOIN_BYTES,
    };
    status = run(job, &launch);

    launch.variant.kernel = long_row_gradient;
    launch.variant.threads = WK_LINE_THREADS;
    launch.buffers[3] = job->out[WK_FOR_X];
    launch.buffers[4] = *partials;
    launch.buffers[5] = job->in[WK_BACK_BYPASS];
    launch.buffers[6] = norms;
    launch.groups = tiles * p->bands;
    launch.scratch_bytes = 0;
    return status == WK_OK ? run(job, &launch) : status;
}

wk_status wk_gpu_row_norm_gradient(wk_gpu *gpu, const wk_call *call) {
    gradient_job job = job_of(gpu, call, 3);
    const wk_view *const summed[] = {call->inputs[WK_BACK_BYPASS], call->outputs[WK_FOR_X]};
    if (summed[0]) job.parameters.flags |= WK_BACK_BYPASSED;
    if (summed[0] && wk_gpu_chunk_width(summed, 2) == 1) job.width = 1;

    const int held = job.width == 1                             ? HELD_ELEMENTS
                     : call->inputs[WK_BACK_X]->dtype == WK_F32 ? HELD_CHUNKS
                                                                : HELD_HALF_CHUNKS;
    const int most = gpu->max_threads < HOLDING_THREADS ? gpu->max_threads : HOLDING_THREADS;
    const int64_t needed = wk_divide_up(job.parameters.width / job.width, held);

    wk_gpu_pointer partials = {0};
    const wk_status status =
        needed <= most ? hold_rows(&job, wk_power_of_two(needed, 1, most), &partials) : stream_rows(&job, &partials);
    if (status != WK_OK || !has_sums(&job)) return status;

    wk_gpu_launch launch = {
        .variant = {join_bands, {job.weight_type}, .threads = WK_LINE_THREADS},
        .buffers = {partials, job.out[WK_FOR_WEIGHT], job.out[WK_FOR_BIAS]},
        .groups = 2 * wk_divide_up(job.parameters.width, WK_JOINED_COLUMNS),
        .scratch_bytes = WK_LINE_THREADS * sizeof(float),
    };
    return run(&job, &launch);
}

static wk_status sum_up_channels(gradient_job *job, wk_gpu_pointer *leans) {
    const wk_gradient_parameters *p = &job->parameters;
    const wk_gpu_pointer *in = job->in;
    wk_gpu_pointer row_sums = {0};
    wk_status status = floats_for(job, 2 * p->rows, &row_sums);
    if (status == WK_OK) status = floats_for(job, 2 * p->statistics, leans);
    if (status != WK_OK) return status;

    wk_gpu_launch rows = {
        .variant = {sum_channels, {job->type}, {job->width}, 0},
        .buffers = {in[WK_BACK_G], in[WK_BACK_X], in[WK_BACK_MEANS], in[WK_BACK_DRIFTS], row_sums},
    };
    status = run_teams(job, row_teams(job), &rows);

    const int64_t longest = p->rows / (p->statistics < p->channels ? p->statistics : p->channels);
    wk_gpu_launch join = {
        .variant = {join_channels, {job->weight_type}, {0}, 0},
        .buffers = {row_sums, in[WK_BACK_WEIGHT], in[WK_BACK_VARIANCES], *leans, job->out[WK_FOR_WEIGHT],
                    job->out[WK_FOR_BIAS]},
    };
    return status == WK_OK ? run_teams(job, wk_gpu_teams_for(job->gpu, p->statistics + p->channels, longest), &join)
                           : status;
}

wk_status wk_gpu_channel_norm_gradient(wk_gpu *gpu, const wk_call *call) {
    gradient_job job = job_of(gpu, call, 2);
    job.parameters.channels = call->inputs[WK_BACK_X]->sizes[1];
    job.parameters.group = call->attributes.gradient.group;
    job.parameters.statistics = call->inputs[WK_BACK_MEANS]->sizes[0];

    wk_gpu_pointer leans = {0};
    const wk_status status = call->attributes.gradient.fixed && !has_sums(&job) ? WK_OK : sum_up_channels(&job, &leans);
    if (status != WK_OK) return status;

    const wk_gpu_pointer *in = job.in;
    wk_gpu_launch launch = {
        .variant = {channel_gradient, {job.type, job.weight_type}, {job.width}, 0},
        .buffers = {in[WK_BACK_G], in[WK_BACK_X], in[WK_BACK_MEANS], in[WK_BACK_DRIFTS], leans, in[WK_BACK_WEIGHT],
                    in[WK_BACK_VARIANCES], job.out[WK_FOR_X]},
    };
    return run_teams(&job, row_teams(&job), &launch);
}
