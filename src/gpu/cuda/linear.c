// Choosing and launching the products that have kernels of CUDA's own: the dense GEMV on tensor cores here, and others
// through quantized_linear.c and product_then.c. The sizes here mirror the kernels'.
#include "gpu/cuda/driver.h"
#include "gpu/ops/gemv.h"

static const wk_gpu_kernel in_warps = {"gemv.cu",
                                       "gemv_in_warps",
                                       "wk_gemv_parameters",
                                       .types = 1,
                                       .values = 5,
                                       .buffers = WK_GEMV_BUFFERS,
                                       .groups_per_core = 1,
                                       .awaits_inputs = true};

enum {
    HALF_CHUNK = WK_CHUNK_BYTES / 2,
    LONGEST_ROW = 1 << 22, // values

    // Rows of x. The shared kernel is faster for fewer, and cuBLASLt for more.
    FEWEST_DENSE_ROWS = 3,
    MOST_DENSE_ROWS = 16,
    DENSE_TILE = 8,
    DENSE_THREADS = 512,
    DENSE_LOADS = 4, // chunks of weights that a lane has on their way

    // With more rows than a tile, cuBLASLt reads a large matrix faster by more than fusing saves.
    SMALL_MATRIX = 1 << 25,
};

static bool suits_warps(const wk_call *call) {
    const int64_t rows = call->inputs[WK_LINEAR_X]->sizes[0];
    const int most = wk_view_numel(call->inputs[WK_LINEAR_WEIGHT]) <= SMALL_MATRIX ? MOST_DENSE_ROWS : DENSE_TILE;
    return rows >= FEWEST_DENSE_ROWS && rows <= most && !call->inputs[WK_LINEAR_NORM] &&
           wk_gpu_gemv_width(call) == HALF_CHUNK;
}

// A block reads all of x, so it takes at least as many rows of each matrix. With twice as many it has half the threads,
// each with twice the loads.
static wk_status run_in_warps(wk_gpu *gpu, const wk_call *call) {
    const int scale = call->inputs[WK_LINEAR_X]->sizes[0] > DENSE_TILE ? 2 : 1;
    const int matrices = call->attributes.linear.gated ? 2 : 1;
    const int tiles = matrices * scale;
    const int loads = DENSE_LOADS / matrices;
    const int64_t chunks = call->inputs[WK_LINEAR_X]->sizes[1] / HALF_CHUNK;
    const int results = scale * DENSE_TILE * scale * DENSE_TILE;
    const int threads = wk_power_of_two(chunks * DENSE_TILE / loads, results, DENSE_THREADS / scale);

    wk_gemv_parameters parameters;
    wk_gpu_launch launch = wk_gpu_plan_gemv(gpu, call, tiles * DENSE_TILE, threads, &parameters);
    launch.variant.kernel = &in_warps;
    launch.variant.values[0] = loads;
    return wk_gpu_dispatch(gpu, &launch);
}

bool wk_cuda_takes_product(wk_gpu *gpu, const wk_call *call) {
    if (!gpu->has_tensor_cores) return false;
    if (wk_has_then(call)) return wk_cuda_takes_product_then(gpu, call);
    if (call->op != WK_OP_LINEAR || call->inputs[WK_LINEAR_X]->sizes[1] > LONGEST_ROW) return false;
    return wk_is_quantized(call->inputs[WK_LINEAR_WEIGHT]->dtype) ? wk_cuda_takes_quantized(gpu, call)
                                                                  : suits_warps(call);
}

wk_status wk_cuda_product(wk_gpu *gpu, const wk_call *call) {
    if (wk_has_then(call)) return wk_cuda_product_then(gpu, call);
    return wk_is_quantized(call->inputs[WK_LINEAR_WEIGHT]->dtype) ? wk_cuda_quantized_linear(gpu, call)
                                                                  : run_in_warps(gpu, call);
}
