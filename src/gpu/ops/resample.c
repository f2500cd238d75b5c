// Launching pooling and resizing, and the gradients of pooling.
#include <math.h>
#include <stdint.h>
#include <string.h>

#include "gpu/kernels/spatial_parameters.h"
#include "gpu/ops.h"

enum { THREADS = 256, TEAM_TAPS = 128 };

static const wk_gpu_kernel resample = {"resample.metal", "resample",  "wk_resample_parameters",
                                       .types = 3,       .values = 2, .buffers = 2};
static const wk_gpu_kernel find_winners = {"pool_gradient.metal", "find_winners", "wk_resample_parameters", .types = 3,
                                           .buffers = 2};
static const wk_gpu_kernel pool_gradient = {
    "pool_gradient.metal", "pool_gradient", "wk_resample_parameters", .types = 3, .values = 1, .buffers = 3};

// Also gives roughly how many taps a window has along the axis, and a bound on their positions.
static wk_spatial_axis describe_axis(const wk_call *call, int axis, bool wide, double *taps, double *reach) {
    const wk_filter filter = call->attributes.spatial.resample.filter;
    wk_spatial_axis result = {.size = call->inputs[0]->sizes[1 + axis], .outputs = call->outputs[0]->sizes[1 + axis]};
    *reach = (double)result.size;

    if (filter == WK_FILTER_MAX || filter == WK_FILTER_AVERAGE) {
        const wk_sliding along = call->attributes.spatial.resample.axes[axis];
        result.kernel_size = along.kernel;
        result.stride = along.stride;
        result.start = -along.padding;
        result.dilation = along.dilation;
        *taps = (double)along.kernel;
        *reach += (double)(along.stride + along.kernel * along.dilation);
    } else if (filter == WK_FILTER_ADAPTIVE) {
        result.stride = result.size / result.outputs;
        result.start = result.size % result.outputs;
        *taps = (double)result.stride + 1;
    } else {
        const double step = call->attributes.spatial.resample.steps[axis];
        const float narrow = (float)step;
        memcpy(&result.step, wide ? (const void *)&step : &narrow, wide ? sizeof step : sizeof narrow);
        *taps = filter >= WK_FILTER_WIDE_LINEAR && step > 1 ? 2 * step : 1;
        *reach += (double)(result.outputs + 2) * fabs(step);
    }
    return result;
}

typedef struct resampling {
    wk_resample_parameters parameters;
    double taps;    // roughly, in a window
    wk_dtype real;  // to compute in
    wk_dtype index; // and to count in
} resampling;

static resampling describe(const wk_call *call) {
    const wk_view *x = call->inputs[0];
    const bool wide = x->dtype == WK_F64;

    double taps[2];
    double reaches[2];
    const wk_resample_parameters parameters = {
        .axes = {describe_axis(call, 0, wide, &taps[0], &reaches[0]),
                 describe_axis(call, 1, wide, &taps[1], &reaches[1])},
        .planes = x->sizes[0],
        .plane_stride = x->strides[0],
        .row_stride = x->strides[1],
        .counts_padding = call->attributes.spatial.resample.counts_padding,
        .centered = call->attributes.spatial.resample.centered,
    };

    const bool narrow =
        fmax(reaches[0], reaches[1]) < 0x1p29 && (wk_gpu_span(x) | wk_view_numel(call->outputs[0])) < 1 << 28;
    return (resampling){parameters, taps[0] * taps[1], wide ? WK_F64 : WK_F32, narrow ? WK_I32 : WK_I64};
}

// A `team` for each pixel of each few planes of `covered`.
static wk_gpu_launch launch_over(const resampling *work, const wk_gpu_kernel *kernel, const wk_view *covered,
                                 int team) {
    const int64_t pixels = wk_divide_up(covered->sizes[0], WK_SPATIAL_SHARE) * covered->sizes[1] * covered->sizes[2];
    return (wk_gpu_launch){
        .variant = {kernel,
                    {wk_gpu_type(covered->dtype), wk_gpu_type(work->real), wk_gpu_type(work->index)},
                    .threads = THREADS},
        .parameters = &work->parameters,
        .parameter_bytes = sizeof work->parameters,
        .groups = wk_divide_up(pixels, THREADS / team),
        .products =
            (double)(work->parameters.planes * work->parameters.axes[0].outputs * work->parameters.axes[1].outputs) *
            work->taps,
    };
}

wk_status wk_gpu_resample(wk_gpu *gpu, const wk_call *call) {
    const wk_view *out = call->outputs[0];
    const wk_filter filter = call->attributes.spatial.resample.filter;
    const resampling work = describe(call);
    const int team = work.taps >= TEAM_TAPS ? WK_SIMD_WIDTH : 1;

    wk_gpu_launch launch = launch_over(&work, &resample, out, team);
    if (filter == WK_FILTER_NEAREST) launch.variant.types[0] = wk_gpu_bits_type(out->dtype);
    launch.variant.values[0] = (int)filter;
    launch.variant.values[1] = team;
    launch.buffers[0] = wk_gpu_pointer_to(call->inputs[0]);
    launch.buffers[1] = wk_gpu_pointer_to(out);
    return wk_gpu_dispatch(gpu, &launch);
}

wk_status wk_gpu_pool_gradient(wk_gpu *gpu, const wk_call *call) {
    const wk_view *g = call->inputs[WK_BACK_G];
    const wk_view *x = call->inputs[WK_BACK_X];
    const wk_view *out = call->outputs[0];
    const resampling work = describe(&(wk_call){.inputs = {out}, .outputs = {g}, .attributes = call->attributes});

    wk_gpu_launch search = launch_over(&work, &find_winners, g, 1);
    search.buffers[0] = wk_gpu_pointer_to(x);
    wk_status status =
        x ? wk_gpu_temporary(gpu, wk_dtype_bytes(work.index, wk_view_numel(g)), &search.buffers[1]) : WK_OK;
    if (status == WK_OK && x) status = wk_gpu_dispatch(gpu, &search);

    wk_gpu_launch launch = launch_over(&work, &pool_gradient, out, 1);
    launch.variant.values[0] = (int)call->attributes.spatial.resample.filter;
    launch.buffers[0] = wk_gpu_pointer_to(g);
    launch.buffers[1] = search.buffers[1];
    launch.buffers[2] = wk_gpu_pointer_to(out);
    return status == WK_OK ? wk_gpu_dispatch(gpu, &launch) : status;
}
