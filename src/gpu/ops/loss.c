// Launching the losses and their gradients. A loss that is summed takes a second kernel unless it fits one threadgroup.
#include "gpu/ops/teams.h"

#include "gpu/kernels/loss_parameters.h"

// One threadgroup reads this many bytes of x and of its targets sooner than a second kernel could start.
enum { FEW_BYTES = 128 << 10 };
enum { JOINS = 3 };

#define LOSS_KERNEL(name, ...) WK_TEAM_KERNEL("loss.metal", name, "wk_loss_parameters", __VA_ARGS__)
static const wk_gpu_kernel pair_losses[] = LOSS_KERNEL("pair_losses", 2, 3, 4);
static const wk_gpu_kernel pair_gradients[] = LOSS_KERNEL("pair_gradients", 2, 3, 4);
static const wk_gpu_kernel class_losses[] = LOSS_KERNEL("class_losses", 3, 1, 7);
static const wk_gpu_kernel class_gradients[] = LOSS_KERNEL("class_gradients", 3, 1, 6);
static const wk_gpu_kernel join_losses[] = LOSS_KERNEL("join_losses", 2, 0, 3);

static wk_dtype real_of(const wk_call *call) {
    return call->inputs[WK_LOSS_X]->dtype == WK_F64 ? WK_F64 : WK_F32;
}

static wk_gpu_launch launch_of(const wk_call *call, const wk_gpu_kernel *pair, int threads, wk_loss_parameters *p) {
    const wk_view *x = call->inputs[WK_LOSS_X];
    return (wk_gpu_launch){
        .variant = {wk_gpu_team_kernel(pair, threads, x->dtype),
                    {wk_gpu_type(x->dtype), wk_gpu_type(real_of(call))},
                    .threads = threads},
        .buffers = {wk_gpu_pointer_to(x), wk_gpu_pointer_to(call->inputs[WK_LOSS_TARGETS])},
        .parameters = p,
        .parameter_bytes = sizeof *p,
    };
}

// Runs a loss's kernel, whose buffer number `place` is for its threadgroups' sums, and then joins those.
static wk_status run_and_join(wk_gpu *gpu, const wk_call *call, wk_gpu_launch *launch, int place,
                              wk_loss_parameters *p) {
    p->groups = (uint32_t)launch->groups;
    launch->scratch_bytes = (size_t)JOINS * WK_ROW_JOIN_BYTES;
    if (!p->reduces || launch->groups == 1) return wk_gpu_dispatch(gpu, launch);

    wk_status status =
        wk_gpu_temporary(gpu, wk_dtype_bytes(real_of(call), 2 * launch->groups), &launch->buffers[place]);
    if (status == WK_OK) status = wk_gpu_dispatch(gpu, launch);
    if (status != WK_OK) return status;

    const int threads =
        launch->groups > (int64_t)WK_LINE_THREADS * WK_ELEMENT_BATCH ? gpu->max_threads : WK_LINE_THREADS;
    wk_gpu_launch join = launch_of(call, join_losses, threads, p);
    join.variant.types[0] = wk_gpu_type(call->outputs[0]->dtype);
    join.buffers[0] = wk_gpu_pointer_to(call->outputs[0]);
    join.buffers[1] = wk_gpu_pointer_to(call->outputs[1]);
    join.buffers[1].offset += p->averages ? wk_dtype_bytes(real_of(call), 2 * p->count) : 0;
    join.buffers[2] = launch->buffers[place];
    join.groups = 1;
    join.scratch_bytes = launch->scratch_bytes;
    return wk_gpu_dispatch(gpu, &join);
}

// `is_whole` gives all the pairs to one threadgroup.
static wk_gpu_launch pair_launch(const wk_gpu *gpu, const wk_call *call, const wk_gpu_kernel *pair, bool is_whole,
                                 wk_loss_parameters *p) {
    const wk_view *const *in = call->inputs;
    const wk_loss_attributes *how = &call->attributes.loss;
    const wk_view *views[] = {in[WK_LOSS_X], in[WK_LOSS_TARGETS], how->pairs.reduces ? NULL : in[WK_LOSS_GRADIENT]};
    const int width = wk_gpu_chunk_width(views, 3);
    const int64_t count = in[WK_LOSS_X]->sizes[0];
    const int64_t span = (int64_t)WK_LINE_THREADS * wk_gpu_batch_of(width);
    *p = (wk_loss_parameters){
        .count = count,
        .scale = wk_gpu_real(how->pairs.scale),
        .setting = wk_gpu_real(how->pairs.delta),
        .span = (uint32_t)(is_whole ? count : span),
        .reduces = how->pairs.reduces,
    };

    wk_gpu_launch launch = launch_of(call, pair, is_whole && count > span ? gpu->max_threads : WK_LINE_THREADS, p);
    launch.variant.values[0] = how->pairs.kind;
    launch.variant.values[1] = width;
    launch.variant.values[2] = how->pairs.reduces;
    launch.buffers[2] = wk_gpu_pointer_to(call->outputs[0]);
    launch.buffers[3] = wk_gpu_pointer_to(in[WK_LOSS_GRADIENT]);
    launch.groups = wk_divide_up(count, p->span);
    return launch;
}

wk_status wk_gpu_pair_loss(wk_gpu *gpu, const wk_call *call) {
    const wk_view *x = call->inputs[WK_LOSS_X];
    const bool is_whole = call->attributes.loss.pairs.reduces && wk_dtype_bytes(x->dtype, x->sizes[0]) <= FEW_BYTES;
    wk_loss_parameters parameters;
    wk_gpu_launch launch = pair_launch(gpu, call, pair_losses, is_whole, &parameters);
    return run_and_join(gpu, call, &launch, 3, &parameters);
}

wk_status wk_gpu_pair_loss_gradient(wk_gpu *gpu, const wk_call *call) {
    wk_loss_parameters parameters;
    const wk_gpu_launch launch = pair_launch(gpu, call, pair_gradients, false, &parameters);
    return wk_gpu_dispatch(gpu, &launch);
}

// `loss` is the result or its gradient. Threads go through whole rows if the kernel `sweeps`.
static wk_gpu_launch class_launch(const wk_gpu *gpu, const wk_call *call, const wk_gpu_kernel *pair,
                                  const wk_view *loss, bool sweeps, wk_loss_parameters *p) {
    const wk_view *x = call->inputs[WK_LOSS_X];
    const wk_loss_attributes *how = &call->attributes.loss;
    const int bytes = (int)wk_dtype_bytes(x->dtype, 1);
    const int64_t batches = sweeps ? wk_divide_up(x->sizes[1], wk_gpu_batch_of(WK_CHUNK_BYTES / bytes)) : 1;
    const wk_gpu_teams teams = wk_gpu_teams_for(gpu, x->sizes[0], batches);
    *p = (wk_loss_parameters){
        .count = x->sizes[0],
        .stride = x->strides[0],
        .out_stride = call->outputs[0]->strides[0],
        .ignored = how->classes.ignored,
        .scale = wk_gpu_real(1),
        .setting = wk_gpu_real(how->classes.smoothing),
        .classes = (uint32_t)x->sizes[1],
        .misalignment = (uint32_t)(x->offset % (WK_SECTOR_BYTES / bytes)),
        .team_bits = teams.bits,
        .reduces = how->classes.reduces,
        .averages = how->classes.averages,
        .op = how->classes.logits ? WK_OP_CROSS_ENTROPY : WK_OP_NLL_LOSS,
    };

    wk_gpu_launch launch = launch_of(call, pair, teams.threads, p);
    launch.variant.types[2] = wk_gpu_type(loss->dtype);
    launch.variant.values[0] = (how->classes.logits ? WK_CLASS_LOGITS : 0) |
                               (call->inputs[WK_LOSS_WEIGHTS] ? WK_CLASS_WEIGHTS : 0) |
                               (how->classes.smoothing > 0 ? WK_CLASS_SMOOTHS : 0);
    launch.buffers[2] = wk_gpu_pointer_to(call->inputs[WK_LOSS_WEIGHTS]);
    launch.buffers[3] = wk_gpu_pointer_to(call->outputs[0]);
    launch.groups = teams.groups;
    return launch;
}

wk_status wk_gpu_class_loss(wk_gpu *gpu, const wk_call *call) {
    wk_loss_parameters parameters;
    wk_gpu_launch launch =
        class_launch(gpu, call, class_losses, call->outputs[0], call->attributes.loss.classes.logits, &parameters);
    launch.buffers[4] = wk_gpu_pointer_to(call->outputs[1]);
    launch.buffers[6] = gpu->fault;
    return run_and_join(gpu, call, &launch, 5, &parameters);
}

wk_status wk_gpu_class_loss_gradient(wk_gpu *gpu, const wk_call *call) {
    wk_loss_parameters parameters;
    wk_gpu_launch launch = class_launch(gpu, call, class_gradients, call->inputs[WK_LOSS_GRADIENT], true, &parameters);
    launch.buffers[4] = wk_gpu_pointer_to(call->inputs[WK_LOSS_RECORDS]);
    launch.buffers[5] = wk_gpu_pointer_to(call->inputs[WK_LOSS_GRADIENT]);
    return wk_gpu_dispatch(gpu, &launch);
}
