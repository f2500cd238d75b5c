// Launching the direct kernels, for convolutions whose groups have too few outputs to repay a matrix product.
#include "gpu/ops/gemm.h"
#include "gpu/ops/windows.h"

enum {
    THREADS = 128,
    MOST_OUTPUTS = 4, // channels that one thread makes
    MOST_TAPS = 8,    // along the strip, that it takes at once
    MOST_STEP = 2,
    MOST_COLUMNS = 4, // of a weight's gradient, that it makes
    MOST_SUMS = 36,
    GROUPS_PER_CORE = 32,
    FEWEST_STRIPS = 4, // that repay a thread's share of the reduction
    MOST_SPLITS = 256,
};

static const wk_gpu_kernel direct_convolution = {
    "direct_convolution.metal", "direct_convolution", "wk_window_parameters", .types = 3, .values = 4, .buffers = 4};
static const wk_gpu_kernel direct_weight_gradient = {"direct_convolution.metal",
                                                     "direct_weight_gradient",
                                                     "wk_window_parameters",
                                                     .types = 1,
                                                     .values = 4,
                                                     .buffers = 3};

// Neighbouring threads read neighbouring columns.
static wk_status pack_rows(wk_gpu *gpu, wk_storage *storage, wk_view *view) {
    if (view->strides[WK_BY_COLUMN] <= 1) return WK_OK;

    const wk_view original = *view;
    const wk_status status = wk_gpu_temporary_view(gpu, storage, view);
    return status == WK_OK ? wk_gpu_copy_view(gpu, view, &original) : status;
}

static void swap(int64_t *pair) {
    const int64_t first = pair[0];
    pair[0] = pair[1];
    pair[1] = first;
}

// Strips run down the columns, but in a single row they must run along it.
static wk_window_parameters parameters_of(const wk_gpu_windows *work) {
    wk_window_parameters parameters = wk_gpu_window_parameters(work);
    if (parameters.axes[0].outputs > 1 || wk_gpu_most_taps(&parameters.axes[0]) > 1) return parameters;

    parameters.axes[0] = work->shape.axes[1];
    parameters.axes[1] = work->shape.axes[0];
    swap(&parameters.x_strides[WK_BY_ROW]);
    swap(&parameters.factor_strides[WK_BY_ROW]);
    swap(parameters.out_strides);
    return parameters;
}

// Sets the kernels' TAPS and STEP. Outputs share inputs only if the stride is a multiple of the dilation.
static void choose_line(const wk_window_axis *axis, int values[2]) {
    const bool shares = axis->stride % axis->dilation == 0 && axis->stride / axis->dilation <= MOST_STEP;
    values[0] = shares ? wk_even_block(wk_gpu_most_taps(axis), MOST_TAPS) : 1;
    values[1] = values[0] > 1 ? (int)(axis->stride / axis->dilation) : 1;
}

static int64_t count_strips(const wk_window_parameters *shape) {
    const wk_window_axis *down = &shape->axes[0];
    return shape->batch * down->phase_count * wk_divide_up(down->points, WK_STRIP) * shape->axes[1].outputs;
}

static wk_status convolve(wk_gpu *gpu, const wk_gpu_windows *work) {
    const wk_window_parameters shape = parameters_of(work);
    const wk_dtype dtype = work->out->dtype;
    const int outputs = wk_even_block(shape.outputs, MOST_OUTPUTS);
    const int64_t threads = count_strips(&shape) * shape.groups * wk_divide_up(shape.outputs, outputs);
    const bool is_small = wk_gpu_windows_are_small(work) && threads <= INT32_MAX / 2;

    wk_gpu_launch launch = {
        .variant = {&direct_convolution,
                    {wk_gpu_type(dtype), wk_gpu_product_type(dtype), wk_gpu_type(is_small ? WK_I32 : WK_I64)},
                    {[2] = outputs, shape.axes[0].phase_count * shape.axes[1].phase_count > 1},
                    THREADS},
        .buffers = {wk_gpu_pointer_to(&work->x), wk_gpu_pointer_to(&work->factor), wk_gpu_pointer_to(work->bias),
                    wk_gpu_pointer_to(work->out)},
        .parameters = &shape,
        .parameter_bytes = sizeof shape,
        .groups = wk_divide_up(threads, THREADS),
        .products = wk_gpu_window_products(work),
    };
    choose_line(&shape.axes[0], launch.variant.values);
    return wk_gpu_dispatch(gpu, &launch);
}

static wk_status find_weight_gradient(wk_gpu *gpu, const wk_gpu_windows *work) {
    wk_window_parameters shape = parameters_of(work);
    wk_gpu_launch launch = {
        .variant = {&direct_weight_gradient,
                    {wk_gpu_type(work->out->dtype)},
                    {[3] = wk_even_block(shape.axes[1].phases[0].taps, MOST_COLUMNS)},
                    THREADS},
        .buffers = {wk_gpu_pointer_to(&work->x), wk_gpu_pointer_to(&work->factor)},
        .parameters = &shape,
        .parameter_bytes = sizeof shape,
        .products = wk_gpu_window_products(work),
    };
    int *values = launch.variant.values;
    choose_line(&shape.axes[0], values);
    values[2] = wk_even_block(shape.outputs, (int)wk_clamp(MOST_SUMS / (values[0] * values[3]), 1, MOST_OUTPUTS));

    const int64_t blocks = shape.groups * wk_divide_up(shape.outputs, values[2]) * shape.channels *
                           wk_divide_up(shape.axes[0].phases[0].taps, values[0]) *
                           wk_divide_up(shape.axes[1].phases[0].taps, values[3]);
    const int64_t most_splits = wk_clamp(count_strips(&shape) / THREADS / FEWEST_STRIPS, 1, MOST_SPLITS);
    shape.splits = wk_clamp((int64_t)GROUPS_PER_CORE * gpu->cores / blocks, 1, most_splits);
    launch.groups = blocks * shape.splits;
    launch.scratch_bytes = wk_dtype_bytes(WK_F32, (int64_t)THREADS / WK_SIMD_WIDTH * MOST_SUMS);

    wk_gpu_pointer *parts = &launch.buffers[2];
    wk_status status = wk_gpu_temporary(gpu, wk_dtype_bytes(WK_F32, shape.splits * wk_view_numel(work->out)), parts);
    if (status == WK_OK) status = wk_gpu_dispatch(gpu, &launch);
    return status == WK_OK ? wk_gpu_join_parts(gpu, work, *parts, shape.splits, shape.channels) : status;
}

wk_status wk_gpu_convolve_directly(wk_gpu *gpu, wk_gpu_windows work) {
    wk_storage copies[2];
    wk_status status = pack_rows(gpu, &copies[0], &work.x);
    if (status == WK_OK && work.for_weight) status = pack_rows(gpu, &copies[1], &work.factor);
    if (status != WK_OK) return status;
    return work.for_weight ? find_weight_gradient(gpu, &work) : convolve(gpu, &work);
}
