// Describing a convolution by its windows, and joining the parts of its sums.
#include "gpu/ops/windows.h"

#include <stdlib.h>

enum { THREADS = 256, MOST_JOINED_TAPS = 9, MOST_SMALL_INDEX = INT32_MAX / 4 };

static const wk_gpu_kernel join_parts = {"join_parts.metal", "join_parts", "wk_join_parameters",
                                         .types = 1,         .values = 2,  .buffers = 2};

static void slide(wk_window_axis *axis, wk_sliding along, bool mirrored) {
    axis->points = axis->outputs;
    axis->stride = along.stride;
    axis->dilation = along.dilation;
    axis->tap_step = mirrored ? -1 : 1;
    axis->phase_count = 1;
    axis->phases[0] = (wk_phase){-along.padding, mirrored ? (int32_t)along.kernel - 1 : 0, (int32_t)along.kernel};
}

// Tap k of input i lands on i * stride + k * dilation - padding, so taps that are `period` apart land on one phase.
// They are taken last to first, which meets the inputs first to last.
static void slide_back(wk_window_axis *axis, wk_sliding along) {
    int64_t period = 1;
    while (period * along.dilation % along.stride != 0) period++;

    axis->points = wk_divide_up(axis->outputs, along.stride);
    axis->stride = 1;
    axis->dilation = period * along.dilation / along.stride;
    axis->tap_step = (int32_t)-period;
    axis->phase_count = (int32_t)along.stride;
    for (int64_t tap = along.kernel - 1; tap >= 0 && tap >= along.kernel - period; tap--) {
        const int64_t place = tap * along.dilation - along.padding;
        const int64_t phase = (place % along.stride + along.stride) % along.stride;
        axis->phases[phase] = (wk_phase){(phase - place) / along.stride, (int32_t)tap, (int32_t)(tap / period + 1)};
    }
}

// Axis `split` of the view, which is 0 or 1, holds the groups. Axis `channels` becomes WK_BY_CHANNEL.
static wk_view grouped(const wk_view *view, int64_t groups, int split, int channels) {
    wk_view result = {view->storage, view->dtype, WK_GROUPED_AXES, view->offset, {0}, {0}};
    const int sources[] = {1 - channels, split, channels, 2, 3};
    const int64_t share = view->sizes[split] / groups;

    for (int axis = 0; axis < WK_GROUPED_AXES; axis++) {
        const int source = sources[axis];
        result.sizes[axis] = axis == WK_BY_GROUP ? groups : source == split ? share : view->sizes[source];
        if (result.sizes[axis] > 1) result.strides[axis] = view->strides[source] * (axis == WK_BY_GROUP ? share : 1);
    }
    return result;
}

bool wk_gpu_find_windows(const wk_call *call, wk_gpu_windows *work) {
    const bool transposed = wk_is_transposed_convolution(call->op);
    const wk_view *x = call->inputs[WK_CONV_X];
    const wk_view *responses = call->inputs[WK_CONV_RESPONSES];
    const wk_view *weight = responses ? call->outputs[0] : call->inputs[WK_CONV_WEIGHT];
    const wk_view *result = responses ? responses : call->outputs[0];
    const int64_t groups = (transposed ? result : x)->sizes[1] / weight->sizes[1];

    *work = (wk_gpu_windows){
        .shape = {.batch = x->sizes[0],
                  .groups = groups,
                  .channels = x->sizes[1] / groups,
                  .outputs = result->sizes[1] / groups,
                  .out_strides = {result->sizes[3], 1},
                  .has_bias = call->inputs[WK_CONV_BIAS] != NULL,
                  .is_aligned = call->outputs[0]->offset % WK_STRIP == 0},
        .x = grouped(x, groups, 1, 1),
        .factor = responses ? grouped(responses, groups, 1, 1) : grouped(weight, groups, 0, !transposed),
        .bias = call->inputs[WK_CONV_BIAS],
        .out = call->outputs[0],
        .for_weight = responses != NULL,
    };

    for (int i = 0; i < 2; i++) {
        const wk_sliding along = call->attributes.spatial.convolution.axes[i];
        wk_window_axis *axis = &work->shape.axes[i];
        axis->size = x->sizes[2 + i];
        axis->outputs = result->sizes[2 + i];
        if (!transposed)
            slide(axis, along, call->attributes.spatial.convolution.mirrored);
        else if (along.stride <= WK_MOST_PHASES)
            slide_back(axis, along);
        else
            return false;
    }
    return true;
}

wk_window_parameters wk_gpu_window_parameters(const wk_gpu_windows *work) {
    wk_window_parameters parameters = work->shape;
    memcpy(parameters.x_strides, work->x.strides, sizeof parameters.x_strides);
    memcpy(parameters.factor_strides, work->factor.strides, sizeof parameters.factor_strides);
    return parameters;
}

int64_t wk_gpu_most_taps(const wk_window_axis *axis) {
    int64_t most = 0;
    for (int i = 0; i < axis->phase_count; i++)
        if (axis->phases[i].taps > most) most = axis->phases[i].taps;
    return most;
}

bool wk_gpu_windows_are_small(const wk_gpu_windows *work) {
    int64_t bits = wk_gpu_span(&work->x) | wk_view_numel(&work->x) | wk_gpu_span(&work->factor) |
                   wk_view_numel(&work->factor) | wk_view_numel(work->out);
    for (const wk_window_axis *axis = work->shape.axes; axis < work->shape.axes + 2; axis++) {
        bits |= (axis->points + WK_STRIP) * axis->stride | (wk_gpu_most_taps(axis) + WK_STRIP) * axis->dilation;
        for (int i = 0; i < axis->phase_count; i++) bits |= llabs(axis->phases[i].start);
    }
    return bits <= MOST_SMALL_INDEX;
}

double wk_gpu_window_products(const wk_gpu_windows *work) {
    const wk_window_parameters *shape = &work->shape;
    double products = (double)(shape->batch * shape->groups * shape->outputs) * (double)shape->channels;
    for (int i = 0; i < 2; i++) products *= (double)shape->axes[i].outputs * (double)wk_gpu_most_taps(&shape->axes[i]);
    return products;
}

wk_status wk_gpu_join_parts(wk_gpu *gpu, const wk_gpu_windows *work, wk_gpu_pointer parts, int64_t splits,
                            int64_t pitch) {
    const wk_view *out = work->out;
    const uint32_t count = (uint32_t)wk_view_numel(out);
    wk_join_parameters parameters = {count, count, 1, count, (uint32_t)splits, count, .merged = 1};
    if (work->for_weight) {
        parameters.filters = (uint32_t)(out->sizes[0] * out->sizes[1]);
        parameters.channels = (uint32_t)out->sizes[1];
        parameters.taps = (uint32_t)(out->sizes[2] * out->sizes[3]);
        parameters.pitch = (uint32_t)pitch;
        parameters.part_size = count / parameters.channels * parameters.pitch;
        parameters.merged = (uint32_t)(work->shape.channels / out->sizes[1]);
        parameters.outputs = (uint32_t)work->shape.outputs / parameters.merged;
    }

    const int taps = wk_even_block(parameters.taps, MOST_JOINED_TAPS);
    const int share = WK_JOINED_TERMS / wk_power_of_two(splits, 2, WK_JOINED_TERMS);
    const wk_gpu_launch launch = {
        .variant = {&join_parts, {wk_gpu_type(out->dtype)}, {taps, share}, THREADS},
        .buffers = {parts, wk_gpu_pointer_to(out)},
        .parameters = &parameters,
        .parameter_bytes = sizeof parameters,
        .groups = wk_divide_up(parameters.filters, share * THREADS / taps) * wk_divide_up(parameters.taps, taps),
        .scratch_bytes = wk_dtype_bytes(WK_F32, (int64_t)share * THREADS),
    };
    return wk_gpu_dispatch(gpu, &launch);
}
