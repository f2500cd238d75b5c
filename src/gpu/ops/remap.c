// Launching flips, rolls, padding and triangles.
#include "gpu/ops.h"

#include "gpu/kernels/shape_parameters.h"

enum { THREADS = 256 };

static const wk_gpu_kernel remap = {"remap.metal", "remap", "wk_remap_parameters", .types = 3, .buffers = 2};

wk_status wk_gpu_remap(wk_gpu *gpu, const wk_call *call) {
    const wk_view *x = call->inputs[0];
    const wk_view *out = call->outputs[0];
    const wk_remap_attributes *how = &call->attributes.shape.remap;
    const int width = WK_CHUNK_BYTES / (int)wk_dtype_bytes(x->dtype, 1);

    wk_remap_parameters parameters = {
        .count = wk_view_numel(out),
        .lowest = how->lowest,
        .highest = how->highest,
        .fill = how->fill,
        .rank = (uint32_t)x->rank,
        .banded = how->banded,
        .misalignment = (uint32_t)(x->offset % width),
    };
    int64_t reach = wk_gpu_span(x) > parameters.count ? wk_gpu_span(x) : parameters.count;
    for (int axis = 0; axis < x->rank; axis++) {
        const int back = x->rank - 1 - axis;
        parameters.sizes[back] = out->sizes[axis];
        parameters.input_sizes[back] = x->sizes[axis];
        parameters.strides[back] = x->sizes[axis] > 1 ? x->strides[axis] : 0;
        parameters.before[back] = how->before[axis];
        parameters.rules[back] = how->rules[axis];

        const int64_t extent = x->sizes[axis] + (how->before[axis] < 0 ? -how->before[axis] : how->before[axis]);
        if (extent > reach) reach = extent;
    }

    // The kernel adds two such numbers, with their signs.
    const bool is_small = reach < INT32_MAX / 2;
    const wk_gpu_launch launch = {
        .variant = {&remap,
                    {wk_gpu_bits_type(x->dtype), is_small ? "int" : "long", is_small ? "uint" : "ulong"},
                    .threads = THREADS},
        .buffers = {wk_gpu_pointer_to(x), wk_gpu_pointer_to(out)},
        .parameters = &parameters,
        .parameter_bytes = sizeof parameters,
        .groups = wk_divide_up(parameters.count, (int64_t)THREADS * width),
    };
    return wk_gpu_dispatch(gpu, &launch);
}
