// Launching the embedding lookup.
#include "gpu/ops.h"

enum { MAX_THREADS = 256 };

static const wk_gpu_kernel embedding = {"embedding.metal", "embedding", "wk_embedding_parameters",
                                        .types = 1,        .values = 1, .buffers = 4};

wk_status wk_gpu_embedding(wk_gpu *gpu, const wk_call *call) {
    const wk_view *ids = call->inputs[0];
    const wk_view *table = call->inputs[1];
    const wk_view *out = call->outputs[0];
    const int width = wk_gpu_chunk_width((const wk_view *[]){table, out}, 2);

    const wk_embedding_parameters parameters = {
        .entries = table->sizes[0],
        .width = table->sizes[1],
        .stride = table->strides[0],
        .op = WK_OP_EMBEDDING,
    };
    const int threads = wk_power_of_two(parameters.width / width, WK_SIMD_WIDTH, MAX_THREADS);

    const wk_gpu_launch launch = {
        .variant = {&embedding, {wk_gpu_bits_type(table->dtype)}, {width}, threads},
        .buffers = {wk_gpu_pointer_to(ids), wk_gpu_pointer_to(table), wk_gpu_pointer_to(out), gpu->fault},
        .parameters = &parameters,
        .parameter_bytes = sizeof parameters,
        .groups = ids->sizes[0],
    };
    return wk_gpu_dispatch(gpu, &launch);
}
