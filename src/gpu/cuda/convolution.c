// Choosing and launching Hopper's convolution. The sizes here mirror the kernel's.
#include "gpu/cuda/convolution.h"

#include <math.h>

enum {
    DEPTH = 64,
    FEWEST_ROWS = 64,
    THREADS = 384,
    ELEMENT_BYTES = 2,
    OTHER_BYTES = 22 << 10, // the warps' patches, the barriers, and room to align the tiles
    STORE_WIDTH = 4,
    MOST_ROUNDS = 6,
    FEWEST_STEPS = 2, // of a part of a sum

    // In clock cycles, or for each of them.
    CORE_PRODUCTS = 1900,
    CORE_BYTES = 34,
    CORE_RESULTS = 12,
    TILE_CYCLES = 500,
    JOIN_CYCLES = 4000,
    JOINED_FLOATS = 250,

    // The fewest products for each copied element that repay splitting an f32.
    FEWEST_SPLIT_PRODUCTS = 96,

    // For a group with few outputs, a tile of halves still beats the direct kernel with so many of one kind.
    FEWEST_OUTPUTS = 9,
    FEWEST_MERGED_OUTPUTS = 8,
    FEWEST_CHANNELS = 32,
};

static const wk_gpu_kernel convolve_tiles = {"convolution.cu",     "convolve_tiles",     "wk_window_parameters",
                                             .types = 2,           .values = 7,          .buffers = 4,
                                             .groups_per_core = 1, .awaits_inputs = true};

// The product of one group and phase.
typedef struct product {
    int64_t rows;
    int64_t columns;
    int64_t steps;
    int64_t count; // of such products
} product;

typedef struct tiling {
    int rows;
    int columns;
    int64_t splits;
} tiling;

static int count_phases(const wk_gpu_windows *work) {
    return work->shape.axes[0].phase_count * work->shape.axes[1].phase_count;
}

static product product_of(const wk_gpu_windows *work) {
    const wk_window_parameters *shape = &work->shape;
    const wk_window_axis *axes = shape->axes;
    const int64_t pixels = shape->batch * axes[0].points * axes[1].points;
    const int64_t patch =
        wk_gpu_most_taps(&axes[0]) * wk_gpu_most_taps(&axes[1]) * wk_round_up(shape->channels, WK_CHUNK_CHANNELS);
    return (product){shape->outputs, work->for_weight ? patch : pixels,
                     wk_divide_up(work->for_weight ? pixels : patch, DEPTH), shape->groups * count_phases(work)};
}

static int64_t count_tiles(product size, tiling tile) {
    return size.count * wk_divide_up(size.rows, tile.rows) * wk_divide_up(size.columns, tile.columns) * tile.splits;
}

static double cycles_of(const wk_gpu *gpu, const wk_gpu_windows *work, product size, tiling tile) {
    const double parts = wk_cuda_parts(work->x.dtype);
    const double area = tile.rows * tile.columns;
    const double multiplying = parts * (parts + 1) / 2 * area * DEPTH / CORE_PRODUCTS;
    const double loading = parts * (tile.rows + tile.columns) * DEPTH * ELEMENT_BYTES / CORE_BYTES;
    const double steps = (double)wk_divide_up(size.steps, tile.splits);
    const double rounds = (double)wk_divide_up(count_tiles(size, tile), gpu->cores);
    const double cycles = rounds * (steps * fmax(multiplying, loading) + area / CORE_RESULTS + TILE_CYCLES);
    if (tile.splits == 1 && !work->for_weight) return cycles;
    return cycles + JOIN_CYCLES + (double)(tile.splits * wk_view_numel(work->out)) / JOINED_FLOATS;
}

// By the shape alone, so that results repeat. Sums are cut into parts that fill the cores for a few rounds.
static tiling choose_tiling(const wk_gpu *gpu, const wk_gpu_windows *work, product size) {
    static const tiling tiles[] = {{64, 128, 1}, {64, 256, 1}, {128, 128, 1}, {128, 192, 1}, {128, 256, 1}};

    // An f32 needs the registers for a second set of sums. Phases are slow to write, which few stages cannot hide.
    const int usable = work->x.dtype == WK_F32 || count_phases(work) > 1 ? 3 : 5;

    tiling best = tiles[0];
    double fewest = INFINITY;
    for (int i = 0; i < usable; i++) {
        for (int64_t rounds = 0; rounds <= MOST_ROUNDS; rounds++) {
            tiling tile = tiles[i];
            const int64_t filling = rounds * gpu->cores / count_tiles(size, tile);
            tile.splits = wk_clamp(filling, 1, wk_divide_up(size.steps, FEWEST_STEPS));

            const double cycles = cycles_of(gpu, work, size, tile);
            if (cycles < fewest) {
                fewest = cycles;
                best = tile;
            }
        }
    }
    return best;
}

// Whether each output is of the one input pixel at its own place.
static bool is_pointwise(const wk_gpu_windows *work) {
    for (const wk_window_axis *axis = work->shape.axes; axis < work->shape.axes + 2; axis++)
        if (axis->phase_count > 1 || axis->stride > 1 || axis->size != axis->outputs || axis->phases[0].taps != 1 ||
            axis->phases[0].start != 0)
            return false;
    return true;
}

// A weight's gradient by images needs a part for each, which must be smaller than the image's own planes.
static bool has_small_parts(const wk_gpu_windows *work) {
    const wk_window_parameters *shape = &work->shape;
    const int64_t planes = (wk_view_numel(&work->x) + wk_view_numel(&work->factor)) / shape->batch;
    return wk_cuda_has_packed_planes(&work->factor, WK_CHUNK_CHANNELS) &&
           wk_dtype_bytes(WK_F32, 2 * shape->channels * shape->outputs) <= wk_dtype_bytes(work->x.dtype, planes);
}

// cuBLASLt takes aligned planes as they lie, and that saves more than the kernel here could. It has no bias for rows.
static bool is_plain_product(const wk_gpu_windows *work) {
    const wk_window_parameters *shape = &work->shape;
    if (!is_pointwise(work) || shape->groups > 1 || work->bias) return false;
    if (!wk_cuda_has_packed_planes(&work->x, WK_CHUNK_CHANNELS)) return false;

    const int64_t copied = shape->channels + (work->for_weight ? shape->outputs : 0);
    if (work->x.dtype == WK_F32 && shape->channels * shape->outputs >= FEWEST_SPLIT_PRODUCTS * copied) return false;
    if (work->for_weight) return has_small_parts(work);
    return work->factor.strides[WK_BY_ITEM] == 1 || work->factor.strides[WK_BY_CHANNEL] == 1;
}

// As [batch, channels, pixels], or with the last two swapped.
static wk_view as_matrices(const wk_view *view, bool transposed) {
    wk_view matrices = {view->storage, view->dtype, 3, view->offset, {view->sizes[0]}, {view->strides[0]}};
    const int64_t pixels = view->sizes[WK_BY_ROW] * view->sizes[WK_BY_COLUMN];
    matrices.sizes[1 + transposed] = view->sizes[WK_BY_CHANNEL];
    matrices.strides[1 + transposed] = view->sizes[WK_BY_CHANNEL] > 1 ? view->strides[WK_BY_CHANNEL] : pixels;
    matrices.sizes[2 - transposed] = pixels;
    matrices.strides[2 - transposed] = 1;
    return matrices;
}

static wk_status multiply_planes(wk_gpu *gpu, const wk_gpu_windows *work, bool *done) {
    const wk_view *weight = &work->factor;
    const int64_t batch = work->shape.batch;
    wk_gpu_gemm gemm = {
        .a = {weight->storage,
              weight->dtype,
              3,
              weight->offset,
              {batch, work->shape.outputs, work->shape.channels},
              {0, weight->strides[WK_BY_ITEM], weight->strides[WK_BY_CHANNEL]}},
        .b = as_matrices(&work->x, false),
    };
    gemm.out =
        wk_packed_view(work->out->storage, weight->dtype, 3, (int64_t[]){batch, gemm.a.sizes[1], gemm.b.sizes[2]});
    gemm.out.offset = work->out->offset;
    return wk_cuda_gemm(gpu, &gemm, done);
}

static wk_status multiply_each_image(wk_gpu *gpu, const wk_gpu_windows *work, bool *done) {
    const wk_window_parameters *shape = &work->shape;
    wk_gpu_gemm gemm = {
        .a = as_matrices(&work->factor, false),
        .b = as_matrices(&work->x, true),
        .out = {.dtype = WK_F32, .rank = 3, .sizes = {shape->batch, shape->outputs, shape->channels}},
    };
    wk_storage storage;
    wk_status status = wk_gpu_temporary_view(gpu, &storage, &gemm.out);
    if (status == WK_OK) status = wk_cuda_gemm(gpu, &gemm, done);
    if (status != WK_OK || !*done) return status;
    return wk_gpu_join_parts(gpu, work, wk_gpu_pointer_to(&gemm.out), shape->batch, shape->channels);
}

// A stride over windows of one tap skips inputs, which then need no copy.
static void drop_skipped_pixels(wk_gpu_windows *work) {
    for (int i = 0; i < 2; i++) {
        wk_window_axis *axis = &work->shape.axes[i];
        if (axis->stride == 1 || axis->phases[0].taps > 1 || axis->phases[0].start != 0) continue;

        axis->size = wk_divide_up(axis->size, axis->stride);
        work->x.sizes[WK_BY_ROW + i] = axis->size;
        work->x.strides[WK_BY_ROW + i] *= axis->size > 1 ? axis->stride : 0;
        axis->stride = 1;
    }
}

// For a weight's gradient, narrow groups fill a tile together. Their products with one another are then dropped.
static void merge_groups(wk_gpu_windows *work) {
    wk_window_parameters *shape = &work->shape;
    int64_t count = FEWEST_ROWS / (shape->channels > shape->outputs ? shape->channels : shape->outputs);
    while (count > 1 && shape->groups % count != 0) count--;
    if (count <= 1) return;

    shape->groups /= count;
    shape->channels *= count;
    shape->outputs *= count;
    wk_view *const views[] = {&work->x, &work->factor};
    for (int i = 0; i < 2; i++) {
        wk_view *view = views[i];
        view->strides[WK_BY_CHANNEL] = view->strides[WK_BY_GROUP] / view->sizes[WK_BY_CHANNEL];
        view->strides[WK_BY_GROUP] *= count;
        view->sizes[WK_BY_CHANNEL] *= count;
        view->sizes[WK_BY_GROUP] /= count;
    }
}

static wk_gpu_windows for_tiles(const wk_gpu_windows *given) {
    wk_gpu_windows work = *given;
    drop_skipped_pixels(&work);
    if (work.for_weight) merge_groups(&work);
    return work;
}

static bool stores_in_pieces(const wk_gpu_windows *work) {
    const wk_window_axis *axes = work->shape.axes;
    return work->for_weight ||
           (work->shape.is_aligned && count_phases(work) == 1 && axes[0].outputs * axes[1].outputs % STORE_WIDTH == 0);
}

static wk_status multiply_tiles(wk_gpu *gpu, const wk_gpu_windows *work) {
    const product size = product_of(work);
    const tiling tile = choose_tiling(gpu, work, size);
    const wk_dtype dtype = work->out->dtype;
    const bool in_parts = work->for_weight || tile.splits > 1;
    const int stage_bytes = (tile.rows + tile.columns) * DEPTH * ELEMENT_BYTES;
    const int stages = (wk_cuda_of(gpu)->most_scratch - OTHER_BYTES) / stage_bytes;

    wk_window_parameters shape = wk_gpu_window_parameters(work);
    shape.splits = tile.splits;
    const bool caches = shape.channels < DEPTH;
    wk_gpu_launch launch = {
        .variant = {&convolve_tiles,
                    {wk_gpu_type(dtype), wk_gpu_type(in_parts ? WK_F32 : dtype)},
                    {work->for_weight, tile.rows, tile.columns, stages, stores_in_pieces(work) ? STORE_WIDTH : 1,
                     caches, stages * stage_bytes + OTHER_BYTES},
                    THREADS},
        .buffers = {wk_gpu_pointer_to(&work->x), wk_gpu_pointer_to(&work->factor), wk_gpu_pointer_to(work->bias),
                    wk_gpu_pointer_to(work->out)},
        .parameters = &shape,
        .parameter_bytes = sizeof shape,
        .groups = wk_clamp(count_tiles(size, tile), 1, gpu->cores),
        .scratch_bytes = (size_t)stages * (size_t)stage_bytes + OTHER_BYTES,
    };
    if (!in_parts) return wk_gpu_dispatch(gpu, &launch);

    const int64_t part_size = work->for_weight ? size.count * size.rows * size.columns : wk_view_numel(work->out);
    wk_gpu_pointer *parts = &launch.buffers[3];
    wk_status status = wk_gpu_temporary(gpu, wk_dtype_bytes(WK_F32, tile.splits * part_size), parts);
    if (status == WK_OK) status = wk_gpu_dispatch(gpu, &launch);
    if (status != WK_OK) return status;
    return wk_gpu_join_parts(gpu, work, *parts, tile.splits, wk_round_up(shape.channels, WK_CHUNK_CHANNELS));
}

// Phases with no taps are left to a fill, which writes whole lines of the cache.
static bool fills_tiles(const wk_gpu_windows *work) {
    const wk_window_parameters *shape = &work->shape;
    const int fewest = work->for_weight ? FEWEST_MERGED_OUTPUTS : FEWEST_OUTPUTS;
    if (wk_gpu_has_few_outputs(work))
        return work->x.dtype != WK_F32 && (shape->outputs >= fewest || shape->channels >= FEWEST_CHANNELS);

    const wk_window_axis *across = &shape->axes[1];
    for (int i = 0; i < across->phase_count; i++)
        if (across->phases[i].taps == 0) return false;
    return true;
}

bool wk_cuda_takes_convolution(wk_gpu *gpu, const wk_gpu_windows *work) {
    if (!gpu->has_tensor_cores || wk_cuda_of(gpu)->architecture != WK_HOPPER || work->x.dtype == WK_F64) return false;
    if (!wk_gpu_windows_are_small(work) || !fills_tiles(work)) return false;

    const wk_gpu_windows tiled = for_tiles(work);
    const product size = product_of(&tiled);
    const int64_t padded_results = size.count * size.rows * size.columns;
    return (wk_cuda_reordered_size(&tiled.x) | wk_cuda_reordered_size(&tiled.factor) | padded_results) <= INT32_MAX;
}

wk_status wk_cuda_convolution(wk_gpu *gpu, const wk_gpu_windows *given) {
    if (is_plain_product(given)) {
        bool done = false;
        const wk_status status = (given->for_weight ? multiply_each_image : multiply_planes)(gpu, given, &done);
        if (status != WK_OK || done) return status;
    }

    wk_gpu_windows work = for_tiles(given);
    wk_storage copies[2];
    const wk_status status = wk_cuda_put_channels_last(gpu, &work, copies);
    return status == WK_OK ? multiply_tiles(gpu, &work) : status;
}
