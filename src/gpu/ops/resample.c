// Launching pooling and resizing.
#include <math.h>
#include <stdint.h>
#include <string.h>

#include "gpu/kernels/spatial_parameters.h"
#include "gpu/ops.h"

enum { THREADS = 256, TEAM_TAPS = 128 };

static const wk_gpu_kernel resample = {"resample.metal", "resample",  "wk_resample_parameters",
                                       .types = 3,       .values = 2, .buffers = 2};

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

wk_status wk_gpu_resample(wk_gpu *gpu, const wk_call *call) {
    const wk_view *x = call->inputs[0];
    const wk_view *out = call->outputs[0];
    const wk_filter filter = call->attributes.spatial.resample.filter;
    const bool nearest = filter == WK_FILTER_NEAREST;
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

    const int team = taps[0] * taps[1] >= TEAM_TAPS ? WK_SIMD_WIDTH : 1;
    const int64_t windows = wk_divide_up(x->sizes[0], WK_SPATIAL_SHARE) * out->sizes[1] * out->sizes[2];
    const bool narrow = fmax(reaches[0], reaches[1]) < 0x1p29 && (wk_gpu_span(x) | wk_view_numel(out)) < 1 << 28;
    const wk_gpu_launch launch = {
        .variant = {&resample,
                    {nearest ? wk_gpu_bits_type(x->dtype) : wk_gpu_type(x->dtype), wk_gpu_type(wide ? WK_F64 : WK_F32),
                     wk_gpu_type(narrow ? WK_I32 : WK_I64)},
                    {(int)filter, team},
                    THREADS},
        .buffers = {wk_gpu_pointer_to(x), wk_gpu_pointer_to(out)},
        .parameters = &parameters,
        .parameter_bytes = sizeof parameters,
        .groups = wk_divide_up(windows, THREADS / team),
        .products = (double)wk_view_numel(out) * taps[0] * taps[1],
    };
    return wk_gpu_dispatch(gpu, &launch);
}
