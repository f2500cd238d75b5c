// Launching matrix products: the fused GEMV for a few rows, else the driver's GEMM, the matrix unit or the
// tiled kernel.
#include "gpu/ops.h"

enum {
    // Rows of x. From the third on, the multiplications take longer than reading the weights, and a matrix unit wins.
    GEMV_ROWS_BESIDE_FAST_GEMM = 2,
    GEMV_MAX_ROWS = 4,

    GEMV_OUTPUTS = 4, // weight rows that one threadgroup reads
    GEMV_MAX_THREADS = 256,

    GROUPS_PER_CORE = 4,
};

// Left to itself, the compiler saves registers by waiting for one weight before it asks for the next.
static const wk_gpu_kernel gemv = {"gemv.metal", "gemv",        "wk_gemv_parameters", .types = 1,
                                   .values = 5,  .buffers = 12, .groups_per_core = 1, .awaits_inputs = true};
static const wk_gpu_kernel tiled_gemm = {"gemm.metal", "tiled_gemm", "wk_gemm_parameters",
                                         .types = 1,   .values = 3,  .buffers = 4};

static const wk_gpu_kernel matrix_gemm = {"matrix_gemm.metal", "matrix_gemm", "wk_gemm_parameters",
                                          .types = 1,          .values = 6,   .buffers = 4};

static int64_t count_tiles(const wk_gemm_parameters *shape, int height, int breadth) {
    return shape->batch * wk_divide_up(shape->m, height) * wk_divide_up(shape->n, breadth);
}

// What a chunk's width must divide in a matrix whose packed axis is `packed`, 1 or 2.
static int64_t alignment_bits(wk_gpu_pointer start, wk_dtype dtype, const int64_t strides[3], int packed,
                              int64_t length) {
    return (int64_t)(start.offset / wk_dtype_bytes(dtype, 1)) | strides[0] | strides[3 - packed] | length;
}

static void use_matrix_unit(const wk_gpu *gpu, const wk_gpu_gemm *gemm, wk_gpu_launch *launch) {
    // The largest tile reads least, but needs enough of the result to keep every core busy.
    const wk_gemm_parameters *shape = &gemm->shape;
    const bool plenty =
        shape->m > 32 && shape->n > 32 && count_tiles(shape, 64, 64) >= (int64_t)GROUPS_PER_CORE * gpu->cores;
    const int height = plenty ? 64 : shape->m > 16 ? 32 : 16;
    const int breadth = plenty ? 64 : 32;

    int *values = launch->variant.values;
    const bool a_along_k = values[0];
    const bool b_along_k = values[1];
    const int64_t a_bits =
        alignment_bits(gemm->a, gemm->dtype, shape->a_strides, a_along_k ? 2 : 1, a_along_k ? shape->k : shape->m);
    const int64_t b_bits =
        alignment_bits(gemm->b, gemm->dtype, shape->b_strides, b_along_k ? 1 : 2, b_along_k ? shape->k : shape->n);
    values[3] = wk_gpu_width_dividing(gemm->dtype, a_bits | b_bits);
    values[4] = height;
    values[5] = breadth;

    const int padded_lines = (a_along_k ? height : WK_MATRIX_DEPTH) + (b_along_k ? breadth : WK_MATRIX_DEPTH);
    launch->variant.kernel = &matrix_gemm;
    launch->variant.threads = WK_MATRIX_THREADS;
    launch->groups = count_tiles(shape, height, breadth);
    launch->scratch_bytes = wk_dtype_bytes(gemm->dtype, (int64_t)(height + breadth) * WK_MATRIX_DEPTH) +
                            (size_t)padded_lines * WK_CHUNK_BYTES;
}

static wk_status run_gemm(wk_gpu *gpu, const wk_gpu_gemm *gemm) {
    bool done = false;
    const wk_status status = gpu->driver->gemm ? gpu->driver->gemm(gpu, gemm, &done) : WK_OK;
    if (status != WK_OK || done) return status;

    const wk_gemm_parameters *shape = &gemm->shape;
    wk_gpu_launch launch = {
        .variant = {&tiled_gemm,
                    {wk_gpu_type(gemm->dtype)},
                    {shape->a_strides[2] == 1, shape->b_strides[1] == 1, gemm->bias != NULL},
                    WK_GEMM_THREADS},
        .buffers = {gemm->a, gemm->b, wk_gpu_pointer_to(gemm->bias), wk_gpu_pointer_to(gemm->out)},
        .parameters = shape,
        .parameter_bytes = sizeof *shape,
        .groups = count_tiles(shape, WK_GEMM_TILE, WK_GEMM_TILE),
        .scratch_bytes = sizeof(float[2][WK_GEMM_DEPTH][WK_GEMM_PITCH]),
        .products = (double)wk_view_numel(gemm->out) * (double)shape->k,
    };
    if (gpu->has_matrix_unit) use_matrix_unit(gpu, gemm, &launch);
    return wk_gpu_dispatch(gpu, &launch);
}

// An axis of size 1 can have any stride. This gives it the one that makes the matrix plainly row- or column-major.
static void settle_strides(int64_t strides[3], int64_t rows, int64_t columns) {
    if (columns == 1) strides[2] = rows > 1 && strides[1] == 1 ? rows : 1;
    if (rows == 1) strides[1] = strides[2] == 1 ? columns : 1;
}

static wk_status run_settled_gemm(wk_gpu *gpu, wk_gpu_gemm gemm) {
    settle_strides(gemm.shape.a_strides, gemm.shape.m, gemm.shape.k);
    settle_strides(gemm.shape.b_strides, gemm.shape.k, gemm.shape.n);
    if (gemm.shape.batch == 1) {
        gemm.shape.a_strides[0] = 0;
        gemm.shape.b_strides[0] = 0;
    }
    return run_gemm(gpu, &gemm);
}

wk_status wk_gpu_matmul(wk_gpu *gpu, const wk_call *call) {
    const wk_view *a = call->inputs[0];
    const wk_view *b = call->inputs[1];
    const wk_gpu_gemm gemm = {
        .dtype = a->dtype,
        .shape = {.batch = a->sizes[0],
                  .m = a->sizes[1],
                  .n = b->sizes[2],
                  .k = a->sizes[2],
                  .a_strides = {a->strides[0], a->strides[1], a->strides[2]},
                  .b_strides = {b->strides[0], b->strides[1], b->strides[2]}},
        .a = wk_gpu_pointer_to(a),
        .b = wk_gpu_pointer_to(b),
        .bias = call->inputs[2],
        .out = call->outputs[0],
    };
    return run_settled_gemm(gpu, gemm);
}

static wk_status run_gemv(wk_gpu *gpu, const wk_call *call) {
    const wk_view *const *in = call->inputs;
    const wk_view *const *weights = &in[WK_LINEAR_WEIGHT];
    const wk_view *x = in[WK_LINEAR_X];
    const bool gated = call->attributes.linear.gated;

    wk_gemv_parameters parameters = {
        .k = x->sizes[1],
        .x_stride = x->strides[0],
        .epsilon = call->attributes.linear.epsilon,
        .has_residual = in[WK_LINEAR_RESIDUAL] != NULL,
    };
    wk_gpu_launch launch = {
        .buffers = {wk_gpu_pointer_to(x), wk_gpu_pointer_to(in[WK_LINEAR_NORM]),
                    wk_gpu_pointer_to(in[WK_LINEAR_RESIDUAL])},
        .parameters = &parameters,
        .parameter_bytes = sizeof parameters,
    };
    for (int i = 0; i < WK_LINEAR_MAX_WEIGHTS; i++) {
        parameters.matrices[i] = (wk_gemv_matrix){
            .rows = weights[i] ? weights[i]->sizes[0] : 0,
            .stride = weights[i] ? weights[i]->strides[0] : 0,
            .first_group = (uint32_t)launch.groups,
            .has_bias = in[WK_LINEAR_BIAS + i] != NULL,
        };
        if (call->outputs[i])
            launch.groups += wk_divide_up(parameters.matrices[i].rows, gated ? GEMV_OUTPUTS / 2 : GEMV_OUTPUTS);
        launch.buffers[3 + 3 * i] = wk_gpu_pointer_to(weights[i]);
        launch.buffers[4 + 3 * i] = wk_gpu_pointer_to(in[WK_LINEAR_BIAS + i]);
        launch.buffers[5 + 3 * i] = wk_gpu_pointer_to(call->outputs[i]);
    }

    const int rows = (int)x->sizes[0];
    const wk_view *const chunked[] = {x, in[WK_LINEAR_NORM], weights[0], weights[1], weights[2]};
    int64_t bits = parameters.k;
    for (size_t i = 0; i < sizeof chunked / sizeof(wk_view *); i++)
        if (chunked[i])
            bits |=
                chunked[i]->offset | (chunked[i]->rank > 1 && chunked[i]->sizes[0] > 1 ? chunked[i]->strides[0] : 0);

    const int width = wk_gpu_width_dividing(x->dtype, bits);
    const int threads = wk_power_of_two(parameters.k / width / gpu->gemv_steps, WK_SIMD_WIDTH, GEMV_MAX_THREADS);
    launch.variant = (wk_gpu_variant){
        .kernel = &gemv,
        .types = {wk_gpu_type(x->dtype)},
        .values = {width, rows, GEMV_OUTPUTS, in[WK_LINEAR_NORM] != NULL, gated},
        .threads = threads,
    };
    launch.scratch_bytes = (size_t)rows * (WK_SIMD_WIDTH + threads / WK_SIMD_WIDTH * GEMV_OUTPUTS) * sizeof(float);
    return wk_gpu_dispatch(gpu, &launch);
}

static bool is_gemv(const wk_gpu *gpu, const wk_call *call) {
    const wk_view *x = call->inputs[WK_LINEAR_X];
    return x->sizes[0] <= (gpu->has_fast_gemm ? GEMV_ROWS_BESIDE_FAST_GEMM : GEMV_MAX_ROWS) && x->sizes[1] <= INT32_MAX;
}

// Not even a residual joins a GEMM: cuBLASLt would add it before rounding the product, which the separate ops do not.
bool wk_gpu_accepts_linear(const wk_gpu *gpu, const wk_call *call) {
    return is_gemv(gpu, call);
}

wk_status wk_gpu_linear(wk_gpu *gpu, const wk_call *call) {
    if (is_gemv(gpu, call)) return run_gemv(gpu, call);

    const wk_view *x = call->inputs[WK_LINEAR_X];
    const wk_view *weight = call->inputs[WK_LINEAR_WEIGHT];
    const wk_gpu_gemm gemm = {
        .dtype = x->dtype,
        .shape = {.batch = 1,
                  .m = x->sizes[0],
                  .n = weight->sizes[0],
                  .k = x->sizes[1],
                  .a_strides = {0, x->strides[0], 1},
                  .b_strides = {0, 1, weight->strides[0]}},
        .a = wk_gpu_pointer_to(x),
        .b = wk_gpu_pointer_to(weight),
        .bias = call->inputs[WK_LINEAR_BIAS],
        .out = call->outputs[0],
    };
    return run_settled_gemm(gpu, gemm);
}
