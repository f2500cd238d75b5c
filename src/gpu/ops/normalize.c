// Launching softmax and the norms, one threadgroup a row.
#include "gpu/ops.h"

enum { CHUNKS_PER_THREAD = 2, THREADS_WHEN_BUSY = 512 };

static const wk_gpu_kernel softmax = {"normalize.metal", "softmax",   "wk_row_parameters",
                                      .types = 1,        .values = 1, .buffers = 2};
static const wk_gpu_kernel norm = {"normalize.metal", "norm",      "wk_row_parameters",
                                   .types = 1,        .values = 4, .buffers = 4};

wk_status wk_gpu_norm(wk_gpu *gpu, const wk_call *call) {
    const wk_view *x = call->inputs[0];
    const wk_view *weight = call->inputs[1];
    const wk_view *bias = call->inputs[2];
    const wk_view *out = call->outputs[0];

    const int64_t rows = x->sizes[0];
    const int width = wk_gpu_chunk_width((const wk_view *[]){x, weight, bias, out}, 4);
    const int most = rows > gpu->cores && gpu->max_threads > THREADS_WHEN_BUSY ? THREADS_WHEN_BUSY : gpu->max_threads;
    const int threads = wk_power_of_two(x->sizes[1] / width / CHUNKS_PER_THREAD, WK_SIMD_WIDTH, most);

    const wk_row_parameters parameters = {
        .width = x->sizes[1], .stride = x->strides[0], .epsilon = call->attributes.reduce.epsilon};
    wk_gpu_launch launch = {
        .variant = {&softmax, {wk_gpu_type(x->dtype)}, {width}, threads},
        .buffers = {wk_gpu_pointer_to(x), wk_gpu_pointer_to(out), wk_gpu_pointer_to(weight), wk_gpu_pointer_to(bias)},
        .parameters = &parameters,
        .parameter_bytes = sizeof parameters,
        .groups = rows,
        .scratch_bytes = 2 * sizeof(float[WK_SIMD_WIDTH]),
    };
    if (call->op != WK_OP_SOFTMAX) {
        const bool centred = call->op == WK_OP_LAYER_NORM;
        launch.variant = (wk_gpu_variant){&norm, {wk_gpu_type(x->dtype)}, {width, centred, !!weight, !!bias}, threads};
    }
    return wk_gpu_dispatch(gpu, &launch);
}

wk_status wk_gpu_softmax(wk_gpu *gpu, const wk_call *call) {
    return wk_gpu_norm(gpu, call);
}
