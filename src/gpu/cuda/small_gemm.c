// Choosing and launching the product of small f32 matrices, for which cuBLASLt's tiles leave most cores idle.
#include "gpu/cuda/driver.h"
#include "gpu/ops/gemm.h"

enum {
    THREADS = 256,
    CHUNK = WK_CHUNK_BYTES / sizeof(float),
    SCRATCH_BYTES = 116 << 10, // over half of a core's, so that blocks which start early do not share one
    FEWEST_FUSED_ROWS = 3,     // fewer are the GEMV's

    // Past these cuBLASLt does better: its inner loop is faster, and it can share out k among the cores.
    MOST_PRODUCTS = 1 << 20, // in a tile
    DEEPEST_FOR_FEW_TILES = 1024,
};

static const wk_gpu_kernel small_gemm = {"small_gemm.cu", "small_gemm", "wk_gemm_parameters", .types = 1,
                                         .values = 6,     .buffers = 6, .groups_per_core = 1, .awaits_inputs = true};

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

// NULL for a product that is not for this kernel.
static const struct tile *choose_tile(wk_gpu *gpu, const wk_gpu_gemm *gemm) {
    const wk_view *a = &gemm->a;
    const wk_view *b = &gemm->b;
    if (a->dtype != WK_F32 || wk_cuda_of(gpu)->architecture != WK_HOPPER) return NULL;
    if (!(is_in_chunks(a, 1) || is_in_chunks(a, 2)) || !(is_in_chunks(b, 1) || is_in_chunks(b, 2))) return NULL;

    const struct tile *size = tiles;
    while (size + 1 < tiles + sizeof tiles / sizeof *tiles && count_tiles(&gemm->out, *size) > gpu->cores) size++;
    const int64_t groups = count_tiles(&gemm->out, *size);
    const int64_t k = a->sizes[2];
    if (groups > gpu->cores || k == 0 || k > MOST_PRODUCTS / size->height / size->breadth) return NULL;
    return 2 * groups >= gpu->cores || k <= DEEPEST_FOR_FEW_TILES ? size : NULL;
}

// `fused` is a call with `then`, or NULL.
static wk_status launch_product(wk_gpu *gpu, const wk_gpu_gemm *gemm, const wk_call *fused) {
    const wk_view *a = &gemm->a;
    const wk_view *b = &gemm->b;
    const wk_view *bias = &gemm->bias;
    const wk_view *out = &gemm->out;
    const wk_gemm_parameters shape = {
        .m = out->sizes[1],
        .n = out->sizes[2],
        .k = a->sizes[2],
        .a_strides = {a->strides[1], a->strides[2]},
        .b_strides = {b->strides[1], b->strides[2]},
        .bias_strides = {bias->strides[1], bias->strides[2]},
        .out_stride = out->strides[1],
        .batch_strides = {{a->strides[0], b->strides[0], bias->strides[0], out->strides[0]}},
    };

    const struct tile *size = choose_tile(gpu, gemm);
    const wk_view *other = fused ? fused->inputs[WK_PRODUCT_OTHER] : NULL;
    const wk_gpu_launch launch = {
        .variant = {&small_gemm,
                    {wk_gpu_functor(fused ? fused->attributes.linear.then.op : WK_OP_COPY)},
                    {other ? fused->attributes.linear.then.side : -1, size->height, size->breadth, is_in_chunks(a, 2),
                     is_in_chunks(b, 1), SCRATCH_BYTES},
                    THREADS},
        .buffers = {wk_gpu_pointer_to(a), wk_gpu_pointer_to(b), wk_gpu_pointer_to(bias->storage ? bias : NULL),
                    wk_gpu_pointer_to(other), wk_gpu_pointer_to(out),
                    wk_gpu_pointer_to(fused ? fused->outputs[1] : NULL)},
        .parameters = &shape,
        .parameter_bytes = sizeof shape,
        .groups = count_tiles(out, *size),
        .scratch_bytes = SCRATCH_BYTES,
    };
    return wk_gpu_dispatch(gpu, &launch);
}

wk_status wk_cuda_small_gemm(wk_gpu *gpu, const wk_gpu_gemm *gemm, bool *done) {
    *done = choose_tile(gpu, gemm) != NULL;
    return *done ? launch_product(gpu, gemm, NULL) : WK_OK;
}

// Of the call's first pair of matrices.
static wk_gpu_gemm product_of(const wk_call *call) {
    const bool is_linear = call->op == WK_OP_LINEAR;
    const wk_view *bias = call->inputs[is_linear ? WK_LINEAR_BIAS : 2];
    wk_gpu_gemm gemm = {.a = wk_gpu_lone_matrix(call->inputs[0], 3, false),
                        .b = wk_gpu_lone_matrix(call->inputs[1], 3, is_linear)};

    const int64_t sizes[] = {1, gemm.a.sizes[1], gemm.b.sizes[2]};
    gemm.out = wk_packed_view(call->outputs[0]->storage, WK_F32, 3, sizes);
    gemm.out.offset = call->outputs[0]->offset;
    if (bias) gemm.bias = (wk_view){bias->storage, WK_F32, 3, bias->offset, .strides = {0, 0, 1}};
    return gemm;
}

bool wk_cuda_takes_small_gemm_then(wk_gpu *gpu, const wk_call *call) {
    const wk_gpu_gemm gemm = product_of(call);
    return gemm.b.dtype == WK_F32 && gemm.out.sizes[1] >= FEWEST_FUSED_ROWS &&
           wk_view_numel(&gemm.out) == wk_view_numel(call->outputs[0]) && choose_tile(gpu, &gemm);
}

wk_status wk_cuda_small_gemm_then(wk_gpu *gpu, const wk_call *call) {
    const wk_gpu_gemm gemm = product_of(call);
    return launch_product(gpu, &gemm, call);
}
