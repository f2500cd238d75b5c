// Choosing and launching the tensor-core attention kernels. The sizes here mirror theirs.
#include "gpu/cuda/driver.h"
#include "gpu/ops.h"

enum { WARPGROUP = 128, ROW_PADDING = 8 };
enum { Q, K, V, LENGTHS, OUT, FAULT };

static const wk_gpu_kernel in_warps = {"attention_warps.cu", "attend_in_warps", "wk_attention_parameters",
                                       .types = 1,           .values = 2,       .buffers = 6};
static const wk_gpu_kernel in_warpgroups = {
    "attention_warpgroups.cu", "attend_in_warpgroups", "MappedAttention", .types = 1, .values = 2, .buffers = 3,
    .awaits_inputs = true,     .groups_per_core = 1};

static int64_t all_heads(const wk_view *q) {
    return q->sizes[0] * q->sizes[1];
}

// The sums of a larger head do not fit in registers: with two tiles a warp, and with one.
enum { MAX_HEAD_FOR_TWO_TILES = 128, MAX_HEAD = 256, WARP_TILE_QUERIES = 64, WARP_KEYS = 64 };

static wk_status run_in_warps(wk_gpu *gpu, const wk_view *q, wk_gpu_launch launch) {
    const int head_dim = (int)q->sizes[3];

    // Two tiles a warp halve the reads of shared memory, which pays once there are blocks enough for every core.
    const bool plenty = all_heads(q) * (q->sizes[2] / WARP_TILE_QUERIES / 2) >= (int64_t)2 * gpu->cores;
    const int tiles = plenty && head_dim <= MAX_HEAD_FOR_TWO_TILES ? 2 : 1;
    const int queries = tiles * WARP_TILE_QUERIES;

    launch.variant = (wk_gpu_variant){&in_warps, {wk_gpu_type(q->dtype)}, {head_dim, tiles}, WARPGROUP};
    launch.groups = all_heads(q) * wk_divide_up(q->sizes[2], queries);
    launch.scratch_bytes =
        wk_dtype_bytes(q->dtype, (queries + 2 * WARP_KEYS) * (wk_divide_up(head_dim, 16) * 16 + ROW_PADDING));
    return wk_gpu_dispatch(gpu, &launch);
}

enum { TILE_ROWS = 128, PANEL_COLUMNS = 64, TILES = 6, BARRIERS_AND_ALIGNMENT = 2048 };

typedef struct mapped_attention {
    _Alignas(CUtensorMap) _Alignas(64) CUtensorMap maps[3];
    wk_attention_parameters shape;
} mapped_attention;

// False for a layout that the copy engine cannot follow.
static bool map_tensor(CUtensorMap *map, const wk_view *view) {
    cuuint64_t sizes[4];
    cuuint64_t strides[4];
    for (int axis = 0; axis < 4; axis++) {
        if (view->sizes[axis] > 1 && view->strides[axis] == 0) return false;
        sizes[3 - axis] = (cuuint64_t)view->sizes[axis];
        strides[3 - axis] = wk_dtype_bytes(view->dtype, view->sizes[axis] > 1 ? view->strides[axis] : view->sizes[3]);
    }

    const cuuint32_t box[] = {PANEL_COLUMNS, TILE_ROWS, 1, 1};
    const cuuint32_t steps[] = {1, 1, 1, 1};
    return wk_cu.cuTensorMapEncodeTiled(
               map, CU_TENSOR_MAP_DATA_TYPE_UINT16, 4, wk_cuda_address(wk_gpu_pointer_to(view)), sizes, &strides[1],
               box, steps, CU_TENSOR_MAP_INTERLEAVE_NONE, CU_TENSOR_MAP_SWIZZLE_128B,
               CU_TENSOR_MAP_L2_PROMOTION_L2_128B, CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE) == CUDA_SUCCESS;
}

static wk_status run_in_warpgroups(wk_gpu *gpu, const wk_view *q, const mapped_attention *parameters,
                                   const wk_gpu_pointer *buffers) {
    const int head_dim = (int)q->sizes[3];
    const int bytes =
        (int)wk_dtype_bytes(q->dtype, (int64_t)TILE_ROWS * (TILES * head_dim + ROW_PADDING)) + BARRIERS_AND_ALIGNMENT;
    const wk_gpu_launch launch = {
        .variant = {&in_warpgroups, {wk_gpu_type(q->dtype)}, {head_dim, bytes}, 3 * WARPGROUP},
        .buffers = {buffers[LENGTHS], buffers[OUT], buffers[FAULT]},
        .parameters = parameters,
        .parameter_bytes = sizeof *parameters,
        .groups = wk_clamp(all_heads(q) * wk_divide_up(q->sizes[2], TILE_ROWS), 1, gpu->cores),
        .scratch_bytes = (size_t)bytes,
    };
    return wk_gpu_dispatch(gpu, &launch);
}

wk_status wk_cuda_attention(wk_gpu *gpu, const wk_call *call, const wk_gpu_launch *shared_launch, bool *done) {
    const wk_cuda *cuda = wk_cuda_of(gpu);
    const wk_view *q = call->inputs[Q];
    mapped_attention mapped = {.shape = *(const wk_attention_parameters *)shared_launch->parameters};
    *done = !cuda->portable && cuda->architecture >= WK_AMPERE && q->dtype != WK_F32 && q->sizes[3] <= MAX_HEAD &&
            mapped.shape.scale > 0;
    if (!*done) return WK_OK;

    bool suits_warpgroups = cuda->architecture == WK_HOPPER && q->sizes[2] > WARP_TILE_QUERIES &&
                            (q->sizes[3] == PANEL_COLUMNS || q->sizes[3] / 2 == PANEL_COLUMNS);
    for (int i = Q; suits_warpgroups && i <= V; i++) suits_warpgroups = map_tensor(&mapped.maps[i], call->inputs[i]);
    return suits_warpgroups ? run_in_warpgroups(gpu, q, &mapped, shared_launch->buffers)
                            : run_in_warps(gpu, q, *shared_launch);
}
