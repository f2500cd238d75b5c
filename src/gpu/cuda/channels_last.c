// Bringing a convolution's operands to the layout of convolution.cu.
#include "gpu/cuda/convolution.h"

enum { THREADS = 256, WIDTH = 4, MOST_SIDE_BY_SIDE = 4 };

static const wk_gpu_kernel channels_last = {"channels_last.cu", "channels_last", "wk_reorder_parameters",
                                            .types = 1,         .values = 1,     .buffers = 4};

// Whether this axis is packed, and every line along it is made of whole, aligned pieces.
static bool comes_in_pieces(const wk_view *view, int packed, int width) {
    int64_t bits = view->offset | view->sizes[packed];
    for (int axis = 0; axis < view->rank; axis++)
        if (axis != packed) bits |= view->strides[axis];
    return view->strides[packed] == 1 && bits % width == 0;
}

bool wk_cuda_has_packed_planes(const wk_view *view, int width) {
    const int64_t columns = view->sizes[WK_BY_COLUMN];
    if (view->sizes[WK_BY_ROW] > 1 && view->strides[WK_BY_ROW] != columns) return false;

    wk_view planes = *view;
    planes.sizes[WK_BY_COLUMN] *= view->sizes[WK_BY_ROW];
    planes.strides[WK_BY_ROW] = 0;
    return comes_in_pieces(&planes, WK_BY_COLUMN, width);
}

static wk_reordering reordering_of(const wk_view *view) {
    const int64_t *sizes = view->sizes;
    const int64_t chunks = wk_divide_up(sizes[WK_BY_CHANNEL], WK_CHUNK_CHANNELS);
    const int side_by_side = wk_power_of_two(chunks, 1, MOST_SIDE_BY_SIDE);
    const int width = wk_cuda_has_packed_planes(view, WIDTH) ? WIDTH : 1;
    const int64_t pixels = sizes[WK_BY_ITEM] * sizes[WK_BY_ROW] * sizes[WK_BY_COLUMN];

    wk_reordering plan = {
        .chunks = (uint32_t)chunks,
        .side_by_side = (uint32_t)side_by_side,
        .width = (uint32_t)width,
        .threadgroups = (uint32_t)(sizes[WK_BY_GROUP] * wk_divide_up(chunks, side_by_side) *
                                   wk_divide_up(pixels / width, THREADS / side_by_side)),
    };
    for (int axis = 0; axis < WK_GROUPED_AXES; axis++) {
        plan.sizes[axis] = (uint32_t)sizes[axis];
        plan.strides[axis] = (uint32_t)view->strides[axis];
    }
    return plan;
}

int64_t wk_cuda_reordered_size(const wk_view *view) {
    const int64_t channels = view->sizes[WK_BY_CHANNEL];
    return wk_view_numel(view) / channels * wk_round_up(channels, WK_CHUNK_CHANNELS);
}

static wk_status make_room(wk_gpu *gpu, wk_storage *storage, wk_view *view) {
    static const int packed_first[] = {WK_BY_CHANNEL, WK_BY_COLUMN, WK_BY_ROW, WK_BY_ITEM, WK_BY_GROUP};
    int64_t count = 1;
    for (int i = 0; i < WK_GROUPED_AXES; i++) {
        view->strides[packed_first[i]] = count;
        count *= wk_round_up(view->sizes[packed_first[i]], i == 0 ? WK_CHUNK_CHANNELS : 1);
    }

    wk_gpu_pointer memory = {0};
    const wk_status status =
        wk_gpu_temporary(gpu, wk_dtype_bytes(WK_BF16, count * wk_cuda_parts(view->dtype)), &memory);
    *storage = (wk_storage){.buffer = {.handle = memory.handle}};
    view->storage = storage;
    view->offset = 0;
    return status;
}

wk_status wk_cuda_put_channels_last(wk_gpu *gpu, wk_gpu_windows *work, wk_storage copies[2]) {
    const bool is_float = work->x.dtype == WK_F32;
    wk_reorder_parameters parameters = {0};
    wk_gpu_launch launch = {
        .variant = {&channels_last, {is_float ? wk_gpu_type(WK_F32) : wk_gpu_bits_type(WK_BF16)}, {WIDTH}, THREADS},
        .parameters = &parameters,
        .parameter_bytes = sizeof parameters,
    };

    // The factor goes first, since a weight's threads take longest.
    wk_view *const operands[] = {&work->factor, &work->x};
    for (int i = 0; i < 2; i++) {
        if (!is_float && comes_in_pieces(operands[i], WK_BY_CHANNEL, WK_CHUNK_CHANNELS)) continue;

        parameters.operands[i] = reordering_of(operands[i]);
        launch.groups += parameters.operands[i].threadgroups;
        launch.buffers[i] = wk_gpu_pointer_to(operands[i]);
        const wk_status status = make_room(gpu, &copies[i], operands[i]);
        if (status != WK_OK) return status;
        launch.buffers[2 + i] = wk_gpu_pointer_to(operands[i]);
    }
    return launch.groups > 0 ? wk_gpu_dispatch(gpu, &launch) : WK_OK;
}
