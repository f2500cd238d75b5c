// Choosing and launching the product of small f32 matrices, for which cuBLASLt's tiles leave most cores idle.
#include "gpu/cuda/driver.h"
#include "gpu/ops.h"

enum {
    THREADS = 256,
    CHUNK = WK_CHUNK_BYTES / sizeof(float),
    SCRATCH_BYTES = 116 << 10, // over half of a core's, so that blocks which start early do not share one

    // Past these cuBLASLt does better: its inner loop is faster, and it can share out k among the cores.
    MOST_PRODUCTS = 1 << 20, // in a tile
    DEEPEST_FOR_FEW_TILES = 1024,
};

static const wk_gpu_kernel small_gemm = {"small_gemm.cu", "small_gemm",         "wk_gemm_parameters", .values = 5,
                                         .buffers = 4,    .groups_per_core = 1, .awaits_inputs = true};

static const struct tile {
    int height;
    int breadth;
} tiles[] = {{16, 16}, {32, 16}, {32, 32}, {64, 32}, {64, 64}};

static int64_t count_tiles(const wk_view *out, struct tile size) {
    return out->sizes[0] * wk_divide_up(out->sizes[1], size.height) * wk_divide_up(out->sizes[2], size.breadth);
}

static bool is_in_chunks(const wk_view *view, int packed) {
    const int64_t bits = view->offset | view->strides[0] | view->strides[3 - packed] | view->sizes[packed];
    return view->strides[packed] == 1 && bits % CHUNK == 0;
}

wk_status wk_cuda_small_gemm(wk_gpu *gpu, const wk_gpu_gemm *gemm, bool *done) {
    const wk_view *a = &gemm->a;
    const wk_view *b = &gemm->b;
    const wk_view *bias = &gemm->bias;
    const wk_view *out = &gemm->out;
    const bool a_along_k = is_in_chunks(a, 2);
    const bool b_along_k = is_in_chunks(b, 1);
    if (a->dtype != WK_F32 || wk_cuda_of(gpu)->architecture != WK_HOPPER) return WK_OK;
    if (!(a_along_k || is_in_chunks(a, 1)) || !(b_along_k || is_in_chunks(b, 2))) return WK_OK;

    const struct tile *size = tiles;
    while (size + 1 < tiles + sizeof tiles / sizeof *tiles && count_tiles(out, *size) > gpu->cores) size++;
    const int64_t groups = count_tiles(out, *size);
    const int64_t k = a->sizes[2];
    if (groups > gpu->cores || k == 0 || k * size->height * size->breadth > MOST_PRODUCTS) return WK_OK;
    if (2 * groups < gpu->cores && k > DEEPEST_FOR_FEW_TILES) return WK_OK;

    const wk_gemm_parameters shape = {
        .m = out->sizes[1],
        .n = out->sizes[2],
        .k = k,
        .a_strides = {a->strides[1], a->strides[2]},
        .b_strides = {b->strides[1], b->strides[2]},
        .bias_strides = {bias->strides[1], bias->strides[2]},
        .out_stride = out->strides[1],
        .batch_strides = {{a->strides[0], b->strides[0], bias->strides[0], out->strides[0]}},
    };
    const wk_gpu_launch launch = {
        .variant = {&small_gemm, .values = {size->height, size->breadth, a_along_k, b_along_k, SCRATCH_BYTES}, THREADS},
        .buffers = {wk_gpu_pointer_to(a), wk_gpu_pointer_to(b), wk_gpu_pointer_to(bias->storage ? bias : NULL),
                    wk_gpu_pointer_to(out)},
        .parameters = &shape,
        .parameter_bytes = sizeof shape,
        .groups = groups,
        .scratch_bytes = SCRATCH_BYTES,
    };
    *done = true;
    return wk_gpu_dispatch(gpu, &launch);
}
