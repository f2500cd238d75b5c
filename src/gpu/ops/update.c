// Launching the optimizers' kernels.
#include "gpu/ops.h"

enum { THREADS = 256, UPDATE_WIDTH = WK_CHUNK_BYTES / sizeof(float) };

static const wk_gpu_kernel squares = {"update.metal", "sum_squares", "wk_bundle_parameters",
                                      .types = 1,     .values = 1,   .buffers = WK_BUNDLE + 1};
static const wk_gpu_kernel plan = {"update.metal", "plan_update", "wk_plan_parameters", .buffers = 8};
static const wk_gpu_kernel update = {"update.metal", "update_parameters", "wk_bundle_parameters",
                                     .types = 1,     .values = 2,         .buffers = 2 * (WK_BUNDLE + 1)};
static const wk_gpu_kernel rescale = {"update.metal", "rescale", "wk_rescale_parameters", .buffers = 2};

// Binds `count` views from buffer `first` on, and returns the OR of the offsets of those in a bundle.
static int64_t bind_views(wk_gpu_launch *launch, int first, const wk_view *const *views, int count) {
    int64_t offsets = 0;
    for (int i = 0; i < count; i++) {
        launch->buffers[first + i] = wk_gpu_pointer_to(views[i]);
        if (views[i] && i < WK_BUNDLE) offsets |= views[i]->offset;
    }
    return offsets;
}

// Gives a threadgroup to each `span` elements of the call's first inputs.
static wk_status launch_bundle(wk_gpu *gpu, const wk_call *call, wk_gpu_launch launch, int64_t span) {
    wk_bundle_parameters parameters;
    for (int i = 0; i < WK_BUNDLE; i++) {
        parameters.counts[i] = call->inputs[i] ? wk_view_numel(call->inputs[i]) : 0;
        parameters.starts[i] = call->attributes.update.bundle.starts[i];
        parameters.rows[i] = (uint32_t)call->attributes.update.bundle.rows[i];
        parameters.firsts[i] = (uint32_t)launch.groups;
        launch.groups += wk_divide_up(parameters.counts[i], span);
    }

    launch.parameters = &parameters;
    launch.parameter_bytes = sizeof parameters;
    return wk_gpu_dispatch(gpu, &launch);
}

wk_status wk_gpu_squares(wk_gpu *gpu, const wk_call *call) {
    const wk_dtype dtype = call->inputs[0]->dtype;
    wk_gpu_launch launch = {.scratch_bytes = WK_SIMD_WIDTH * sizeof(float)};
    const int width = wk_gpu_width_dividing(dtype, bind_views(&launch, 0, call->inputs, WK_BUNDLE));
    bind_views(&launch, WK_BUNDLE, call->outputs, 1);

    launch.variant = (wk_gpu_variant){&squares, {wk_gpu_type(dtype)}, {width}, THREADS};
    return launch_bundle(gpu, call, launch, WK_SQUARES_SPAN);
}

wk_status wk_gpu_plan_update(wk_gpu *gpu, const wk_call *call) {
    wk_gpu_launch launch = {
        .variant = {&plan, .threads = THREADS},
        .parameters = &call->attributes.update.plan,
        .parameter_bytes = sizeof call->attributes.update.plan,
        .groups = 1,
        .scratch_bytes = WK_SIMD_WIDTH * sizeof(float),
    };
    bind_views(&launch, 0, call->inputs, 4);
    bind_views(&launch, 4, call->outputs, 4);
    return wk_gpu_dispatch(gpu, &launch);
}

wk_status wk_gpu_update(wk_gpu *gpu, const wk_call *call) {
    wk_gpu_launch launch = {0};
    int64_t offsets = bind_views(&launch, 0, call->inputs, WK_BUNDLE + 1);
    offsets |= bind_views(&launch, WK_BUNDLE + 1, call->outputs, WK_BUNDLE + 1);

    const int width = offsets % UPDATE_WIDTH == 0 ? UPDATE_WIDTH : 1;
    launch.variant = (wk_gpu_variant){
        &update, {wk_gpu_type(call->inputs[0]->dtype)}, {call->attributes.update.bundle.moments, width}, THREADS};
    return launch_bundle(gpu, call, launch, (int64_t)THREADS * width);
}

wk_status wk_gpu_rescale(wk_gpu *gpu, const wk_call *call) {
    const wk_gpu_launch launch = {
        .variant = {&rescale, .threads = WK_SIMD_WIDTH},
        .buffers = {wk_gpu_pointer_to(call->inputs[0]), wk_gpu_pointer_to(call->outputs[0])},
        .parameters = &call->attributes.update.rescale,
        .parameter_bytes = sizeof call->attributes.update.rescale,
        .groups = 1,
    };
    return wk_gpu_dispatch(gpu, &launch);
}
