// Launching the reads by index, and LOCATE.
#include "gpu/ops/indices.h"

enum { INDICES = 1 };

static const wk_gpu_kernel take = {"take.metal", "take", "wk_take_parameters", .types = 1, .values = 1, .buffers = 4};
static const wk_gpu_kernel locate = {"take.metal", "locate", "wk_take_parameters", .buffers = 4};

wk_index_walk wk_gpu_index_walk(const wk_walk *walk) {
    wk_index_walk result = {.rank = walk->rank};
    memcpy(result.sizes, walk->sizes, sizeof result.sizes);
    memcpy(result.strides, walk->strides, sizeof result.strides);
    return result;
}

wk_index_range wk_gpu_index_range(const wk_view *indices, const wk_index_attributes *attributes) {
    return (wk_index_range){
        .size = attributes->size,
        .stride = attributes->stride,
        .wrap = attributes->fault & WK_FAULT_FROM_END ? attributes->size : 0,
        .is_wide = indices->dtype == WK_I64,
        .op = attributes->fault,
    };
}

int wk_gpu_walk_in_chunks(wk_index_walk *walk, const wk_view *const *views, int count, int64_t strides) {
    const int width = WK_CHUNK_BYTES / (int)wk_dtype_bytes(views[0]->dtype, 1);
    const int64_t last = walk->rank - 1;

    for (int view = 0; view < count; view++) {
        if (walk->strides[view][last] != (view == INDICES ? 0 : 1)) return 1;
        if (view == INDICES) continue;

        strides |= views[view]->offset;
        for (int axis = 0; axis < last; axis++) strides |= walk->strides[view][axis];
    }
    if ((strides | walk->sizes[last]) % width != 0) return 1;

    walk->sizes[last] /= width;
    for (int view = 0; view < count; view++) walk->strides[view][last] *= width;
    return width;
}

wk_status wk_gpu_take(wk_gpu *gpu, const wk_call *call) {
    const wk_view *out = call->outputs[0];
    const wk_walk walk = wk_coalesce(call->inputs, 2);
    wk_take_parameters parameters = {
        .walk = wk_gpu_index_walk(&walk),
        .range = wk_gpu_index_range(call->inputs[INDICES], &call->attributes.index),
    };
    const int width = wk_gpu_walk_in_chunks(&parameters.walk, call->inputs, 2, parameters.range.stride);
    const int64_t rows = wk_view_numel(out) / walk.sizes[walk.rank - 1];
    parameters.count = rows * wk_divide_up(parameters.walk.sizes[walk.rank - 1], WK_TAKE_CHUNKS);

    const wk_gpu_launch launch = {
        .variant = {&take, {wk_gpu_bits_type(out->dtype)}, {width}, WK_INDEX_THREADS},
        .buffers = {wk_gpu_pointer_to(call->inputs[0]), wk_gpu_pointer_to(call->inputs[INDICES]),
                    wk_gpu_pointer_to(out), gpu->fault},
        .parameters = &parameters,
        .parameter_bytes = sizeof parameters,
        .groups = wk_divide_up(parameters.count, WK_INDEX_THREADS),
    };
    return wk_gpu_dispatch(gpu, &launch);
}

wk_status wk_gpu_locate_into(wk_gpu *gpu, wk_gpu_pointer out, const wk_view *indices, const wk_view *earlier,
                             const wk_index_attributes *attributes) {
    const wk_walk walk = wk_coalesce(&indices, 1);
    const wk_take_parameters parameters = {
        .walk = wk_gpu_index_walk(&walk),
        .range = wk_gpu_index_range(indices, attributes),
        .count = wk_view_numel(indices),
        .has_earlier = earlier != NULL,
    };

    const wk_gpu_launch launch = {
        .variant = {.kernel = &locate, .threads = WK_INDEX_THREADS},
        .buffers = {wk_gpu_pointer_to(indices), wk_gpu_pointer_to(earlier), out, gpu->fault},
        .parameters = &parameters,
        .parameter_bytes = sizeof parameters,
        .groups = wk_divide_up(parameters.count, WK_INDEX_THREADS),
    };
    return wk_gpu_dispatch(gpu, &launch);
}

wk_status wk_gpu_locate(wk_gpu *gpu, const wk_call *call) {
    return wk_gpu_locate_into(gpu, wk_gpu_pointer_to(call->outputs[0]), call->inputs[0], call->inputs[1],
                              &call->attributes.index);
}
