// Launching a general matrix product: the driver's own, else on the matrix unit or in the tiled kernel.
#include "gpu/ops/gemm.h"

enum {
    GROUPS_PER_CORE = 4,
    LAUNCH_BYTES = 4 << 20, // what a copy moves in the time that a launch takes
    OPERANDS = 4,
};

static const wk_gpu_kernel tiled_gemm = {"gemm.metal", "tiled_gemm", "wk_gemm_parameters",
                                         .types = 2,   .values = 3,  .buffers = 4};
static const wk_gpu_kernel matrix_gemm = {"matrix_gemm.metal", "matrix_gemm", "wk_gemm_parameters",
                                          .types = 1,          .values = 6,   .buffers = 4};

// In the order of the kernels' arguments.
static wk_view *operand(wk_gpu_gemm *gemm, int which) {
    return (wk_view *[]){&gemm->a, &gemm->b, &gemm->bias, &gemm->out}[which];
}

static int64_t count_matrices(const wk_view *view) {
    int64_t count = 1;
    for (int axis = 0; axis < view->rank - 2; axis++) count *= view->sizes[axis];
    return count;
}

static int64_t count_tiles(const wk_view *out, int height, int breadth) {
    return count_matrices(out) * wk_divide_up(out->sizes[out->rank - 2], height) *
           wk_divide_up(out->sizes[out->rank - 1], breadth);
}

static int longest_batch_axis(const wk_view *view) {
    int longest = 0;
    for (int axis = 1; axis < view->rank - 2; axis++)
        if (view->sizes[axis] > view->sizes[longest]) longest = axis;
    return longest;
}

void wk_gpu_narrow_batch(wk_gpu_gemm *gemm, int axis, int64_t first, int64_t count) {
    for (int i = 0; i < OPERANDS; i++) {
        wk_view *view = operand(gemm, i);
        view->offset += first * view->strides[axis];
        view->sizes[axis] = count;
    }
}

// What a chunk's width must divide in matrices whose packed axis is `packed`.
static int64_t alignment_bits(const wk_view *view, int packed) {
    int64_t bits = view->offset | view->sizes[packed];
    for (int axis = 0; axis < view->rank; axis++)
        if (axis != packed) bits |= view->strides[axis];
    return bits;
}

static void use_matrix_unit(const wk_gpu *gpu, const wk_gpu_gemm *gemm, wk_gpu_launch *launch) {
    // The largest tile reads least, but needs enough of the result to keep every core busy.
    const wk_gemm_parameters *shape = launch->parameters;
    const wk_view *out = &gemm->out;
    const bool plenty =
        shape->m > 32 && shape->n > 32 && count_tiles(out, 64, 64) >= (int64_t)GROUPS_PER_CORE * gpu->cores;
    const int height = plenty ? 64 : shape->m > 16 ? 32 : 16;
    const int breadth = plenty ? 64 : 32;

    int *values = launch->variant.values;
    const bool a_along_k = values[0];
    const bool b_along_k = values[1];
    const int64_t bits =
        alignment_bits(&gemm->a, out->rank - 2 + a_along_k) | alignment_bits(&gemm->b, out->rank - 1 - b_along_k);
    values[3] = wk_gpu_width_dividing(out->dtype, bits);
    values[4] = height;
    values[5] = breadth;

    const int padded_lines = (a_along_k ? height : WK_MATRIX_DEPTH) + (b_along_k ? breadth : WK_MATRIX_DEPTH);
    launch->variant.kernel = &matrix_gemm;
    launch->variant.types[1] = NULL;
    launch->variant.threads = WK_MATRIX_THREADS;
    launch->groups = count_tiles(out, height, breadth);
    launch->scratch_bytes = wk_dtype_bytes(out->dtype, (int64_t)(height + breadth) * WK_MATRIX_DEPTH) +
                            (size_t)padded_lines * WK_CHUNK_BYTES;
}

static wk_gemm_parameters parameters_of(wk_gpu_gemm *gemm) {
    const int rows = gemm->out.rank - 2;
    wk_gemm_parameters shape = {
        .m = gemm->out.sizes[rows],
        .n = gemm->out.sizes[rows + 1],
        .k = gemm->a.sizes[rows + 1],
        .a_strides = {gemm->a.strides[rows], gemm->a.strides[rows + 1]},
        .b_strides = {gemm->b.strides[rows], gemm->b.strides[rows + 1]},
        .bias_strides = {gemm->bias.strides[rows], gemm->bias.strides[rows + 1]},
        .out_stride = gemm->out.strides[rows],
    };
    for (int axis = rows - 1; axis >= 0; axis--) {
        for (int i = 0; i < OPERANDS; i++) shape.batch_strides[shape.batch_rank][i] = operand(gemm, i)->strides[axis];
        shape.batch_sizes[shape.batch_rank++] = (uint32_t)gemm->out.sizes[axis];
    }
    return shape;
}

static wk_status run_shared(wk_gpu *gpu, wk_gpu_gemm *gemm) {
    const wk_dtype dtype = gemm->out.dtype;
    const bool in_f32 = WK_FLOATS >> dtype & 1;
    const wk_gemm_parameters shape = parameters_of(gemm);
    wk_gpu_launch launch = {
        .variant = {&tiled_gemm,
                    {WK_REALS >> dtype & 1 ? wk_gpu_type(dtype) : wk_gpu_bits_type(dtype), wk_gpu_product_type(dtype)},
                    {shape.a_strides[1] == 1, shape.b_strides[0] == 1, gemm->bias.storage != NULL},
                    WK_GEMM_THREADS},
        .parameters = &shape,
        .parameter_bytes = sizeof shape,
        .groups = count_tiles(&gemm->out, WK_GEMM_TILE, WK_GEMM_TILE),
        .scratch_bytes = (size_t)2 * WK_GEMM_DEPTH * WK_GEMM_PITCH * (wk_dtype_bytes(dtype, 1) == 8 ? 8 : 4),
        .products = (double)wk_view_numel(&gemm->out) * (double)shape.k,
    };
    for (int i = 0; i < OPERANDS; i++)
        if (operand(gemm, i)->storage) launch.buffers[i] = wk_gpu_pointer_to(operand(gemm, i));
    if (gpu->has_matrix_unit && in_f32) use_matrix_unit(gpu, gemm, &launch);

    const int axis = longest_batch_axis(&gemm->out);
    const int64_t size = gemm->out.sizes[axis];
    if (launch.groups <= INT32_MAX || size == 1) return wk_gpu_dispatch(gpu, &launch);

    wk_gpu_gemm halves[] = {*gemm, *gemm};
    wk_gpu_narrow_batch(&halves[0], axis, 0, size / 2);
    wk_gpu_narrow_batch(&halves[1], axis, size / 2, size - size / 2);
    const wk_status status = run_shared(gpu, &halves[0]);
    return status == WK_OK ? run_shared(gpu, &halves[1]) : status;
}

// The stride of a view's batch axes as one, or -1 if they do not merge.
static int64_t merged_stride(const wk_view *view) {
    wk_view corners = *view;
    corners.rank -= 2;
    const wk_walk walk = wk_coalesce((const wk_view *[]){&corners}, 1);
    return walk.rank > 1 ? -1 : walk.sizes[0] > 1 ? walk.strides[0][0] : 0;
}

// For a product in which each operand's batch axes merge.
static wk_status offer_merged(wk_gpu *gpu, wk_gpu_gemm gemm, bool *done) {
    for (int i = 0; i < OPERANDS; i++) {
        wk_view *view = operand(&gemm, i);
        if (!view->storage) continue;

        const int rows = view->rank - 2;
        *view = (wk_view){view->storage,
                          view->dtype,
                          3,
                          view->offset,
                          {count_matrices(view), view->sizes[rows], view->sizes[rows + 1]},
                          {merged_stride(view), view->strides[rows], view->strides[rows + 1]}};
    }
    return gpu->driver->gemm(gpu, &gemm, done);
}

// Once for each place in the batch axes but the longest.
static wk_status offer_in_turn(wk_gpu *gpu, const wk_gpu_gemm *gemm, int64_t turns, bool *done) {
    const int longest = longest_batch_axis(&gemm->out);
    const size_t in_use = gpu->scratch.in_use;

    wk_status status = WK_OK;
    for (int64_t turn = 0; status == WK_OK && turn < turns && (turn == 0 || *done); turn++) {
        wk_gpu_gemm part = *gemm;
        int64_t rest = turn;
        for (int axis = gemm->out.rank - 3; axis >= 0; axis--) {
            if (axis == longest) continue;
            wk_gpu_narrow_batch(&part, axis, rest % gemm->out.sizes[axis], 1);
            rest /= gemm->out.sizes[axis];
        }

        status = offer_merged(gpu, part, done);
        gpu->scratch.in_use = in_use;
    }
    return status;
}

// A driver takes one batch axis. For more, it is called several times or gets copies, whichever costs less.
static wk_status offer_to_driver(wk_gpu *gpu, wk_gpu_gemm gemm, bool *done) {
    size_t copied_bytes = 0;
    for (int i = 0; i < OPERANDS; i++) {
        const wk_view *view = operand(&gemm, i);
        if (view->storage && merged_stride(view) < 0)
            copied_bytes += LAUNCH_BYTES + wk_dtype_bytes(view->dtype, wk_view_numel(view));
    }

    const int64_t turns = count_matrices(&gemm.out) / gemm.out.sizes[longest_batch_axis(&gemm.out)];
    if (copied_bytes > 0 && ((size_t)turns - 1 <= copied_bytes / LAUNCH_BYTES || merged_stride(&gemm.out) < 0))
        return offer_in_turn(gpu, &gemm, turns, done);

    wk_storage copies[OPERANDS];
    for (int i = 0; i < OPERANDS; i++) {
        wk_view *view = operand(&gemm, i);
        if (!view->storage || merged_stride(view) >= 0) continue;

        const wk_view original = *view;
        wk_status status = wk_gpu_temporary_view(gpu, &copies[i], view);
        if (status == WK_OK) status = wk_gpu_copy_view(gpu, view, &original);
        if (status != WK_OK) return status;
    }
    return offer_merged(gpu, gemm, done);
}

// An axis of size 1 can have any stride. This gives it the one that makes the matrix plainly row- or column-major.
static void settle_strides(wk_view *view) {
    const int64_t rows = view->sizes[view->rank - 2];
    const int64_t columns = view->sizes[view->rank - 1];
    int64_t *strides = &view->strides[view->rank - 2];
    if (columns == 1) strides[1] = rows > 1 && strides[0] == 1 ? rows : 1;
    if (rows == 1) strides[0] = strides[1] == 1 ? columns : 1;

    for (int axis = 0; axis < view->rank - 2; axis++)
        if (view->sizes[axis] == 1) view->strides[axis] = 0;
}

wk_status wk_gpu_multiply(wk_gpu *gpu, const wk_gpu_gemm *gemm) {
    wk_gpu_gemm settled = *gemm;
    settle_strides(&settled.a);
    settle_strides(&settled.b);

    bool done = false;
    const bool offered = gpu->has_fast_gemm && WK_REALS >> gemm->out.dtype & 1;
    const wk_status status = offered ? offer_to_driver(gpu, settled, &done) : WK_OK;
    return status != WK_OK || done ? status : run_shared(gpu, &settled);
}

wk_status wk_gpu_temporary_view(wk_gpu *gpu, wk_storage *storage, wk_view *view) {
    wk_gpu_pointer memory = {0};
    const wk_status status = wk_gpu_temporary(gpu, wk_dtype_bytes(view->dtype, wk_view_numel(view)), &memory);

    *storage = (wk_storage){.buffer = {.handle = memory.handle}};
    *view = wk_packed_view(storage, view->dtype, view->rank, view->sizes);
    return status;
}
