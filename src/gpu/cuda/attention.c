// Choosing and launching the tensor-core attention kernel.
#include "gpu/cuda/driver.h"
#include "gpu/ops.h"

// These mirror attention.cu.
enum { OLDEST_ARCHITECTURE = 80, THREADS = 128, TILE_QUERIES = 64, KEYS = 64, ROW_PADDING = 8 };

// The sums of a larger head do not fit in registers: with two tiles a warp, and with one.
enum { MAX_HEAD_FOR_TWO_TILES = 128, MAX_HEAD = 256 };

static const wk_gpu_kernel attend = {"attention.cu", "attend_on_tensor_cores", "wk_attention_parameters", .types = 1, .values = 2, .buffers = 6};

wk_status wk_cuda_attention(wk_gpu *gpu, const wk_gpu_launch *shared_launch, int head_dim, wk_dtype dtype, bool *done) {
    const wk_cuda *cuda = wk_cuda_of(gpu);
    const wk_attention_parameters *shape = shared_launch->parameters;
    *done = !cuda->portable && cuda->architecture >= OLDEST_ARCHITECTURE && dtype != WK_F32 && head_dim <= MAX_HEAD && shape->scale > 0;
    if (!*done) return WK_OK;

    // Two tiles a warp halve the reads of shared memory, which pays once there are blocks enough for every core.
    const int64_t heads = (int64_t)shape->batch * shape->kv_heads * shape->group;
    const bool plenty = heads * (shape->length / (2 * TILE_QUERIES)) >= (int64_t)2 * gpu->cores;
    const int tiles = plenty && head_dim <= MAX_HEAD_FOR_TWO_TILES ? 2 : 1;
    const int queries = tiles * TILE_QUERIES;

    wk_gpu_launch launch = *shared_launch;
    launch.variant = (wk_gpu_variant){&attend, {wk_gpu_type(dtype)}, {head_dim, tiles}, THREADS};
    launch.groups = heads * wk_divide_up(shape->length, queries);
    launch.scratch_bytes = wk_dtype_bytes(dtype, (queries + 2 * KEYS) * (wk_divide_up(head_dim, 16) * 16 + ROW_PADDING));
    return wk_gpu_dispatch(gpu, &launch);
}
