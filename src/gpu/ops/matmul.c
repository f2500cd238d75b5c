// Launching LINEAR and MATMUL: the fused GEMV for a few rows, else a GEMM.
#include "gpu/ops/gemm.h"
#include "gpu/ops/gemv.h"

enum {
    // Rows of x. From the third on, the multiplications take longer than reading the weights, and a matrix unit wins.
    GEMV_ROWS_BESIDE_FAST_GEMM = 2,
    GEMV_MAX_ROWS = 4,

    GEMV_OUTPUTS = 4, // weight rows that one threadgroup reads
    GEMV_MAX_THREADS = 256,
};

// Left to itself, the compiler saves registers by waiting for one weight before it asks for the next.
static const wk_gpu_kernel gemv = {"gemv.metal",         "gemv",
                                   "wk_gemv_parameters", .types = 1,
                                   .values = 5,          .buffers = WK_GEMV_BUFFERS,
                                   .groups_per_core = 1, .awaits_inputs = true};

static wk_status multiply(wk_gpu *gpu, wk_view a, wk_view b, const wk_view *bias, wk_view out) {
    wk_gpu_gemm gemm = {.a = a, .b = b, .out = out};
    if (bias) {
        gemm.bias = out;
        gemm.bias.storage = bias->storage;
        gemm.bias.offset = bias->offset;
        for (int axis = 0; axis < out.rank; axis++) gemm.bias.strides[axis] = axis == out.rank - 1;
    }
    return wk_gpu_multiply(gpu, &gemm);
}

wk_status wk_gpu_matmul(wk_gpu *gpu, const wk_call *call) {
    return multiply(gpu, *call->inputs[0], *call->inputs[1], call->inputs[2], *call->outputs[0]);
}

static int64_t groups_for(const wk_call *call, int matrix, int outputs) {
    const wk_view *weight = call->inputs[WK_LINEAR_WEIGHT + matrix];
    const int each = call->attributes.linear.gated ? outputs / 2 : outputs;
    return weight && call->outputs[matrix] ? wk_divide_up(weight->sizes[0], each) : 0;
}

int64_t wk_gpu_gemv_groups(const wk_call *call, int outputs) {
    int64_t groups = 0;
    for (int i = 0; i < WK_LINEAR_MAX_WEIGHTS; i++) groups += groups_for(call, i, outputs);
    return groups;
}

static void add_heads(const wk_gpu *gpu, const wk_call *call, wk_gpu_launch *launch, wk_gemv_heads *heads) {
    const wk_view *cache = call->outputs[1];
    const uint32_t size = (uint32_t)cache->sizes[3];
    *heads = (wk_gemv_heads){
        .table_stride = call->inputs[WK_LINEAR_COSINES]->strides[0],
        .last_start = cache->sizes[2] - 1,
        .size = size,
        .halves = call->attributes.linear.pairing == WK_ROPE_HALVES ? size - 1 : 0,
        .op = WK_OP_CACHE_WRITE,
    };
    for (int i = 0; i < WK_LINEAR_MAX_WEIGHTS; i++)
        for (int axis = 0; axis < 3; axis++) heads->strides[i][axis] = call->outputs[i]->strides[axis];

    wk_gpu_pointer *buffers = &launch->buffers[wk_gemv_weight_buffer(WK_LINEAR_MAX_WEIGHTS)];
    for (int i = WK_LINEAR_COSINES; i <= WK_LINEAR_STARTS; i++) *buffers++ = wk_gpu_pointer_to(call->inputs[i]);
    *buffers = gpu->fault;
}

wk_gpu_launch wk_gpu_plan_gemv(const wk_gpu *gpu, const wk_call *call, int outputs, int threads,
                               wk_gemv_parameters *parameters) {
    const wk_view *const *in = call->inputs;
    const wk_view *const *weights = &in[WK_LINEAR_WEIGHT];
    const wk_view *x = in[WK_LINEAR_X];
    const wk_view *residual = wk_turns_heads(call) ? NULL : in[WK_LINEAR_RESIDUAL];
    const int rows = (int)x->sizes[0];

    *parameters = (wk_gemv_parameters){
        .k = x->sizes[1],
        .x_stride = x->strides[0],
        .epsilon = call->attributes.linear.epsilon,
        .rows = (uint32_t)rows,
        .has_residual = residual != NULL,
    };
    wk_gpu_launch launch = {
        .variant = {NULL,
                    {wk_gpu_type(x->dtype)},
                    {0, rows, outputs, in[WK_LINEAR_NORM] != NULL, wk_gemv_ending(call)},
                    threads},
        .buffers = {wk_gpu_pointer_to(x), wk_gpu_pointer_to(in[WK_LINEAR_NORM]), wk_gpu_pointer_to(residual)},
        .parameters = parameters,
        .parameter_bytes = sizeof *parameters,
        .scratch_bytes = wk_gpu_gemv_scratch(rows, outputs, threads),
    };
    for (int i = 0; i < WK_LINEAR_MAX_WEIGHTS; i++) {
        parameters->matrices[i] = (wk_gemv_matrix){
            .rows = weights[i] ? weights[i]->sizes[0] : 0,
            .stride = weights[i] ? weights[i]->strides[0] : 0,
            .first_group = (uint32_t)launch.groups,
            .has_bias = in[WK_LINEAR_BIAS + i] != NULL,
        };
        launch.groups += groups_for(call, i, outputs);

        wk_gpu_pointer *buffers = &launch.buffers[wk_gemv_weight_buffer(i)];
        buffers[0] = wk_gpu_pointer_to(weights[i]);
        buffers[1] = wk_gpu_pointer_to(in[WK_LINEAR_BIAS + i]);
        buffers[2] = wk_gpu_pointer_to(call->outputs[i]);
    }
    if (wk_turns_heads(call)) add_heads(gpu, call, &launch, &parameters->heads);
    return launch;
}

int wk_gpu_gemv_width(const wk_call *call) {
    const wk_view *const *weights = &call->inputs[WK_LINEAR_WEIGHT];
    const wk_view *x = call->inputs[WK_LINEAR_X];

    const wk_view *const chunked[] = {x, call->inputs[WK_LINEAR_NORM], weights[0], weights[1], weights[2]};
    int64_t bits = x->sizes[1];
    for (size_t i = 0; i < sizeof chunked / sizeof(wk_view *); i++)
        if (chunked[i])
            bits |=
                chunked[i]->offset | (chunked[i]->rank > 1 && chunked[i]->sizes[0] > 1 ? chunked[i]->strides[0] : 0);
    return wk_gpu_width_dividing(x->dtype, bits);
}

static wk_status run_gemv(wk_gpu *gpu, const wk_call *call) {
    const wk_view *x = call->inputs[WK_LINEAR_X];
    const int width = wk_gpu_gemv_width(call);
    const int threads = wk_power_of_two(x->sizes[1] / width / gpu->gemv_steps, WK_SIMD_WIDTH, GEMV_MAX_THREADS);
    wk_gemv_parameters parameters;
    wk_gpu_launch launch = wk_gpu_plan_gemv(gpu, call, GEMV_OUTPUTS, threads, &parameters);
    launch.variant.kernel = &gemv;
    launch.variant.values[0] = width;
    return wk_gpu_dispatch(gpu, &launch);
}

static bool is_gemv(const wk_gpu *gpu, const wk_call *call) {
    const wk_view *x = call->inputs[WK_LINEAR_X];
    return x->sizes[0] <= (gpu->has_fast_gemm ? GEMV_ROWS_BESIDE_FAST_GEMM : GEMV_MAX_ROWS) && x->sizes[1] <= INT32_MAX;
}

// Not even a residual joins a GEMM: cuBLASLt would add it before rounding the product, which the separate ops do not.
// Beside a fast one, a norm of several rows costs less as a step of its own than in every threadgroup.
bool wk_gpu_accepts_linear(const wk_gpu *gpu, const wk_call *call) {
    if (wk_is_quantized(call->inputs[WK_LINEAR_WEIGHT]->dtype)) return wk_gpu_accepts_quantized_linear(gpu, call);
    const bool norms_several = call->inputs[WK_LINEAR_NORM] && call->inputs[WK_LINEAR_X]->sizes[0] > 1;
    return is_gemv(gpu, call) && !(gpu->has_fast_gemm && norms_several);
}

wk_status wk_gpu_linear_by_gemm(wk_gpu *gpu, const wk_view *x, const wk_view *weight, const wk_view *bias,
                                const wk_view *out) {
    return multiply(gpu, wk_gpu_lone_matrix(x, 3, false), wk_gpu_lone_matrix(weight, 3, true), bias,
                    wk_gpu_lone_matrix(out, 3, false));
}

wk_status wk_gpu_linear(wk_gpu *gpu, const wk_call *call) {
    if (wk_is_quantized(call->inputs[WK_LINEAR_WEIGHT]->dtype)) return wk_gpu_quantized_linear(gpu, call);
    if (is_gemv(gpu, call)) return run_gemv(gpu, call);

    return wk_gpu_linear_by_gemm(gpu, call->inputs[WK_LINEAR_X], call->inputs[WK_LINEAR_WEIGHT],
                                 call->inputs[WK_LINEAR_BIAS], call->outputs[0]);
}
