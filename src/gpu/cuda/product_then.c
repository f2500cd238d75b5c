// Choosing and launching the product that applies an elementwise op to its result. The sizes here mirror the kernel's.
#include "gpu/cuda/driver.h"
#include "gpu/ops/gemm.h"

enum {
    ROWS = 128,
    DEPTH = 64,
    PAIR = 2,
    THREADS = 512,
    WIDE = 192, // columns of a tile; more would leave shared memory for too few stages
    NARROW = 128,
    PASS_DEPTH = 400, // a pass over the result takes as long as a product of this depth
    ELEMENT_BYTES = 2,
    BARRIERS_AND_ALIGNMENT = 2048,
    LARGEST_SIZE = 1 << 22, // keeps the count of tiles within 32 bits
};

static const wk_gpu_kernel product_then = {"product_then.cu",    "product_then",        "MappedProduct",
                                           .types = 2,           .values = 5,           .buffers = 4,
                                           .groups_per_core = 1, .awaits_inputs = true, .cluster = PAIR};

typedef struct mapped_product {
    _Alignas(CUtensorMap) _Alignas(64) CUtensorMap maps[2];
    wk_product_then_parameters shape;
} mapped_product;

typedef struct plan {
    wk_view a; // [1, 1, m, k]
    wk_view b; // [1, 1, n, k] if `along_k`, and else [1, 1, k, n]
    const wk_view *bias;
    bool along_k;
    wk_product_then_parameters shape;
    int columns;
} plan;

static int64_t count_pairs(const plan *work, int columns) {
    return wk_divide_up(work->shape.m, (int64_t)PAIR * ROWS) * wk_divide_up(work->shape.n, columns);
}

// How many columns each core goes through, one tile after another.
static int64_t columns_per_core(const wk_gpu *gpu, const plan *work, int columns) {
    return wk_divide_up(count_pairs(work, columns), gpu->cores / PAIR) * columns;
}

static bool make_plan(const wk_gpu *gpu, const wk_call *call, plan *work) {
    const wk_view *a = call->inputs[0];
    const wk_view *b = call->inputs[1];
    const bool is_linear = call->op == WK_OP_LINEAR;
    if (wk_dtype_bytes(a->dtype, 1) != ELEMENT_BYTES || !(WK_FLOATS >> a->dtype & 1) || b->dtype != a->dtype)
        return false;

    work->along_k = is_linear || b->strides[b->rank - 1] != 1;
    work->a = wk_gpu_lone_matrix(a, 4, false);
    work->b = wk_gpu_lone_matrix(b, 4, !is_linear && work->along_k);
    work->bias = call->inputs[is_linear ? WK_LINEAR_BIAS : 2];

    const int64_t m = work->a.sizes[2];
    const int64_t k = work->a.sizes[3];
    const int64_t n = work->b.sizes[work->along_k ? 2 : 3];
    if (m * n != wk_view_numel(call->outputs[0]) || m > LARGEST_SIZE || n > LARGEST_SIZE || k > LARGEST_SIZE)
        return false;
    work->shape =
        (wk_product_then_parameters){(int32_t)m, (int32_t)n, (int32_t)k, work->bias != NULL, call->outputs[1] != NULL};

    // Narrow tiles read more for each product, so they must save a tenth of the columns.
    work->columns = 10 * columns_per_core(gpu, work, NARROW) < 9 * columns_per_core(gpu, work, WIDE) ? NARROW : WIDE;
    return true;
}

static bool is_in_chunks(const plan *work, const wk_call *call) {
    const wk_view *const packed[] = {work->bias, call->inputs[WK_PRODUCT_OTHER], call->outputs[0], call->outputs[1]};
    int64_t bits = work->shape.n | work->a.offset | work->a.strides[2] | work->b.offset | work->b.strides[2];
    for (int i = 0; i < 4; i++) bits |= packed[i] ? packed[i]->offset : 0;
    return bits % (WK_CHUNK_BYTES / ELEMENT_BYTES) == 0 && work->a.strides[3] == 1 && work->b.strides[3] == 1 &&
           work->a.strides[2] > 0 && work->b.strides[2] > 0;
}

// cuBLASLt has more shapes of tile, so it wastes less at the edges and in the last round, and is a little faster
// besides. The pass that is saved must be worth more than that.
static bool pays(const wk_gpu *gpu, const plan *work) {
    const double room = (double)columns_per_core(gpu, work, work->columns) * ROWS * gpu->cores;
    const double slowness = room / work->shape.m / work->shape.n * (work->columns == WIDE ? 1.04 : 1.14);
    return slowness <= 2 && (slowness - 1) * work->shape.k <= PASS_DEPTH;
}

bool wk_cuda_takes_product_then(wk_gpu *gpu, const wk_call *call) {
    if (call->inputs[0]->dtype == WK_F32) return wk_cuda_takes_small_gemm_then(gpu, call);

    plan work;
    return wk_cuda_of(gpu)->architecture == WK_HOPPER && make_plan(gpu, call, &work) && is_in_chunks(&work, call) &&
           pays(gpu, &work);
}

wk_status wk_cuda_product_then(wk_gpu *gpu, const wk_call *call) {
    if (call->inputs[0]->dtype == WK_F32) return wk_cuda_small_gemm_then(gpu, call);

    plan work;
    mapped_product mapped;
    if (!make_plan(gpu, call, &work) || !wk_cuda_map_tensor(&mapped.maps[0], &work.a, ROWS) ||
        !wk_cuda_map_tensor(&mapped.maps[1], &work.b, (work.along_k ? work.columns : DEPTH) / PAIR))
        return wk_fail(WK_DEVICE, "%s cannot describe the operands of a product", gpu->device->name);
    mapped.shape = work.shape;

    const int stage_bytes = (ROWS + work.columns) * DEPTH * ELEMENT_BYTES;
    const int other_bytes = ROWS * work.columns * ELEMENT_BYTES + BARRIERS_AND_ALIGNMENT;
    const int stages = (wk_cuda_of(gpu)->most_scratch - other_bytes) / stage_bytes;
    const int bytes = stages * stage_bytes + other_bytes;
    const wk_view *other = call->inputs[WK_PRODUCT_OTHER];
    const wk_then *then = &call->attributes.linear.then;

    const wk_gpu_launch launch = {
        .variant = {&product_then,
                    {wk_gpu_type(work.a.dtype), wk_gpu_functor(then->op)},
                    {other ? then->side : -1, work.columns, stages, work.along_k, bytes},
                    THREADS},
        .buffers = {wk_gpu_pointer_to(work.bias), wk_gpu_pointer_to(other), wk_gpu_pointer_to(call->outputs[0]),
                    wk_gpu_pointer_to(call->outputs[1])},
        .parameters = &mapped,
        .parameter_bytes = sizeof mapped,
        .groups = PAIR * wk_clamp(count_pairs(&work, work.columns), 1, gpu->cores / PAIR),
        .scratch_bytes = (size_t)bytes,
    };
    return wk_gpu_dispatch(gpu, &launch);
}
