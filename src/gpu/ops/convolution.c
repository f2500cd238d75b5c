// Launching convolutions: the driver's own, else the direct kernels for groups with few outputs, else a matrix product
// of the weights and the input's patches, which are unfolded a bounded piece at a time.
#include <stdint.h>
#include <stdlib.h>

#include "gpu/kernels/spatial_parameters.h"
#include "gpu/ops/gemm.h"
#include "gpu/ops/windows.h"

enum {
    THREADS = 256,
    PIECE_BYTES = 32 << 20,
    PIXEL_MULTIPLE = 8, // keeps the rows of patches aligned
    FEWEST_PIXELS = 64,
};

static const wk_gpu_kernel unfold_patches = {"convolution.metal", "unfold_patches", "wk_convolution_parameters",
                                             .types = 2, .buffers = 2};

static wk_convolution_parameters parameters_of(const wk_call *call) {
    const wk_view *x = call->inputs[0];
    const bool mirrored = call->attributes.spatial.convolution.mirrored;
    wk_convolution_parameters parameters = {.x_strides = {x->strides[0], x->strides[1], x->strides[2], x->strides[3]}};

    for (int axis = 0; axis < 2; axis++) {
        const wk_sliding along = call->attributes.spatial.convolution.axes[axis];
        parameters.axes[axis] = (wk_spatial_axis){
            .size = x->sizes[2 + axis],
            .outputs = call->outputs[0]->sizes[2 + axis],
            .kernel_size = along.kernel,
            .stride = along.stride,
            .start = (mirrored ? (along.kernel - 1) * along.dilation : 0) - along.padding,
            .dilation = mirrored ? -along.dilation : along.dilation,
        };
    }
    return parameters;
}

// For a kernel that also counts up to `count`.
static const char *index_type(const wk_call *call, const wk_convolution_parameters *parameters, int64_t count) {
    int64_t bits =
        count | wk_gpu_span(call->inputs[0]) | wk_view_numel(call->inputs[1]) | wk_view_numel(call->outputs[0]);
    for (int axis = 0; axis < 2; axis++) {
        const wk_spatial_axis along = parameters->axes[axis];
        bits |= along.size | (along.outputs + PIXEL_MULTIPLE) * along.stride | llabs(along.start) |
                llabs(along.dilation) * along.kernel_size;
    }
    return wk_gpu_type(bits <= INT32_MAX / 4 ? WK_I32 : WK_I64);
}

// Multiplies the weights by `patches` [images, groups, depth, pixels], into the output from this image and pixel on.
static wk_status multiply(wk_gpu *gpu, const wk_call *call, wk_view patches, int64_t image, int64_t pixel) {
    const wk_view *weight = call->inputs[1];
    const wk_view *bias = call->inputs[2];
    const wk_view *out = call->outputs[0];
    const int64_t images = patches.sizes[0];
    const int64_t groups = patches.sizes[1];
    const int64_t depth = patches.sizes[2];
    const int64_t rows = out->sizes[1] / groups;
    const int64_t plane = out->sizes[2] * out->sizes[3];

    wk_gpu_gemm gemm = {
        .a = {weight->storage,
              out->dtype,
              4,
              weight->offset,
              {images, groups, rows, depth},
              {0, rows * depth, depth, 1}},
        .b = patches,
        .out = {out->storage,
                out->dtype,
                4,
                out->offset + image * out->sizes[1] * plane + pixel,
                {images, groups, rows, patches.sizes[3]},
                {out->sizes[1] * plane, rows * plane, plane, 1}},
    };
    if (bias)
        gemm.bias = (wk_view){bias->storage,  out->dtype, 4, bias->offset, {images, groups, rows, patches.sizes[3]},
                              {0, rows, 1, 0}};
    return wk_gpu_multiply(gpu, &gemm);
}

static wk_status unfold(wk_gpu *gpu, const wk_call *call, const wk_view *patches, int64_t image, int64_t pixel) {
    wk_view x = *call->inputs[0];
    x.offset += image * x.strides[0];

    wk_convolution_parameters parameters = parameters_of(call);
    parameters.channels = x.sizes[1];
    parameters.first_pixel = pixel;
    parameters.pitch = patches->strides[2];
    parameters.threads =
        patches->sizes[0] * x.sizes[1] * parameters.axes[0].kernel_size * parameters.pitch / WK_SPATIAL_SHARE;

    const char *index = index_type(call, &parameters, patches->sizes[0] * patches->strides[0]);
    const wk_gpu_launch launch = {
        .variant = {&unfold_patches, {wk_gpu_bits_type(x.dtype), index}, .threads = THREADS},
        .buffers = {wk_gpu_pointer_to(&x), wk_gpu_pointer_to(patches)},
        .parameters = &parameters,
        .parameter_bytes = sizeof parameters,
        .groups = wk_divide_up(parameters.threads, THREADS),
    };
    return wk_gpu_dispatch(gpu, &launch);
}

// A piece is several images, or some pixels of one.
static wk_status run_unfolded(wk_gpu *gpu, const wk_call *call, int64_t groups) {
    const wk_view *out = call->outputs[0];
    const int64_t depth = wk_view_numel(call->inputs[1]) / out->sizes[1];
    const int64_t plane = out->sizes[2] * out->sizes[3];
    const int64_t fitting =
        wk_clamp(PIECE_BYTES / (int64_t)wk_dtype_bytes(out->dtype, groups * depth), FEWEST_PIXELS, PIECE_BYTES);
    const int64_t pitch =
        wk_divide_up(wk_divide_up(plane, wk_divide_up(plane, fitting)), PIXEL_MULTIPLE) * PIXEL_MULTIPLE;
    const int64_t images = pitch < plane ? 1 : wk_clamp(fitting / pitch, 1, out->sizes[0]);

    wk_storage storage;
    wk_view patches = {.dtype = out->dtype, .rank = 4, .sizes = {images, groups, depth, pitch}};
    wk_status status = wk_gpu_temporary_view(gpu, &storage, &patches);
    const size_t in_use = gpu->scratch.in_use;

    for (int64_t image = 0; status == WK_OK && image < out->sizes[0]; image += images) {
        for (int64_t pixel = 0; status == WK_OK && pixel < plane; pixel += pitch) {
            patches.sizes[0] = wk_clamp(out->sizes[0] - image, 1, images);
            patches.sizes[3] = wk_clamp(plane - pixel, 1, pitch);
            status = unfold(gpu, call, &patches, image, pixel);
            if (status == WK_OK) status = multiply(gpu, call, patches, image, pixel);
            gpu->scratch.in_use = in_use;
        }
    }
    return status;
}

static bool is_direct(const wk_gpu_windows *work) {
    return wk_gpu_has_few_outputs(work) &&
           (!work->for_weight || (work->x.dtype != WK_F64 && wk_gpu_windows_are_small(work)));
}

static bool is_drivers(wk_gpu *gpu, const wk_gpu_windows *work) {
    return gpu->driver->takes_convolution && gpu->driver->takes_convolution(gpu, work);
}

bool wk_gpu_accepts_convolution(wk_gpu *gpu, const wk_call *call) {
    wk_gpu_windows work;
    return wk_gpu_find_windows(call, &work) && (is_direct(&work) || is_drivers(gpu, &work));
}

wk_status wk_gpu_convolution(wk_gpu *gpu, const wk_call *call) {
    wk_gpu_windows work;
    wk_gpu_find_windows(call, &work);
    if (is_drivers(gpu, &work)) return gpu->driver->convolution(gpu, &work);
    if (is_direct(&work)) return wk_gpu_convolve_directly(gpu, work);

    const wk_view *x = call->inputs[0];
    const wk_view *out = call->outputs[0];
    const int64_t channels = work.shape.channels;
    const int64_t groups = work.shape.groups;
    if (!wk_is_pointwise(call->attributes.spatial.convolution.axes, x, out)) return run_unfolded(gpu, call, groups);

    const wk_view pixels = {x->storage,
                            x->dtype,
                            4,
                            x->offset,
                            {x->sizes[0], groups, channels, x->sizes[3]},
                            {x->strides[0], channels * x->strides[1], x->strides[1], x->strides[3]}};
    return multiply(gpu, call, pixels, 0, 0);
}

wk_status wk_gpu_regroup(wk_gpu *gpu, const wk_call *call) {
    return wk_gpu_copy_view(gpu, call->outputs[0], call->inputs[0]);
}
