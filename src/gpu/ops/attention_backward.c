// Launching the two passes of attention's gradient, with the driver's kernels or the shared ones.
#include "gpu/ops/attention.h"

enum { FRAGMENT_SIDE = 8, MAX_SLICES = 4, SLICE = 64, MAX_LINES = 32, MAX_SCRATCH = 32 << 10 };

// The buffers after the call's inputs. The second pass needs no result, and has the values' gradient in its place.
enum { FAULT = WK_ATTENTION_GRAD + 1, SUMMARIES, GRADIENT };

static const wk_gpu_kernel passes[] = {
    {"attention_backward.metal", "query_gradient", "wk_attention_backward_parameters", .types = 2, .values = 6,
     .buffers = WK_ATTENTION_BACKWARD_BUFFERS, .awaits_inputs = true},
    {"attention_backward.metal", "key_gradients", "wk_attention_backward_parameters", .types = 2, .values = 6,
     .buffers = WK_ATTENTION_BACKWARD_BUFFERS, .awaits_inputs = true},
};

static void choose_shared_kernel(const wk_gpu *gpu, const wk_gpu_attention_plan *plan, wk_gpu_attention_pass *pass) {
    const int slices = wk_power_of_two(wk_divide_up(plan->head_dim, SLICE), 1, MAX_SLICES);
    const int threads = slices > 1 ? 2 * WK_MATRIX_THREADS : WK_MATRIX_THREADS;
    const int64_t channels = wk_round_up(plan->head_dim, (int64_t)slices * FRAGMENT_SIDE);

    // For each line that passes.
    const int64_t tile_bytes = channels * plan->element_bytes + WK_CHUNK_BYTES;
    const int64_t share_bytes = slices > 1 ? threads / WK_SIMD_WIDTH * FRAGMENT_SIDE * (int)sizeof(float) : 0;

    int lines = MAX_LINES;
    while (lines > FRAGMENT_SIDE && lines * (2 * tile_bytes + share_bytes) > MAX_SCRATCH) lines /= 2;
    const bool cramped = lines * (2 * tile_bytes + share_bytes) > MAX_SCRATCH;

    pass->variant = (wk_gpu_variant){&passes[pass->of_keys],
                                     {plan->type, plan->mask_type},
                                     {plan->head_dim, plan->width, slices, lines, cramped, gpu->has_matrix_unit},
                                     threads};
    pass->lines = threads / WK_SIMD_WIDTH / slices * FRAGMENT_SIDE;
    pass->slices = 1;
    pass->scratch_bytes = (size_t)(lines * ((cramped ? 1 : 2) * tile_bytes + share_bytes));
}

static wk_status run_pass(wk_gpu *gpu, wk_gpu_attention_plan *plan, bool of_keys) {
    wk_gpu_attention_pass pass = {.of_keys = of_keys};
    if (!gpu->driver->choose_attention_pass || !gpu->driver->choose_attention_pass(gpu, plan, &pass))
        choose_shared_kernel(gpu, plan, &pass);

    const wk_attention_parameters *shape = &plan->shape;
    const int64_t key_blocks = (int64_t)shape->batch * shape->kv_heads * wk_divide_up(shape->keys, pass.lines);
    plan->launch.variant = pass.variant;
    plan->launch.groups = pass.slices * (of_keys ? key_blocks : wk_gpu_attention_blocks(shape, pass.lines));
    plan->launch.scratch_bytes = pass.scratch_bytes;
    return wk_gpu_dispatch(gpu, &plan->launch);
}

wk_status wk_gpu_attention_backward(wk_gpu *gpu, const wk_call *call) {
    const wk_view *out = call->inputs[WK_ATTENTION_RESULT];
    const wk_view *grad = call->inputs[WK_ATTENTION_GRAD];
    wk_gpu_attention_plan plan;
    wk_status status = wk_gpu_plan_attention(gpu, call, out, &plan);
    if (status != WK_OK) return status;

    wk_attention_backward_parameters parameters = {.shape = plan.shape};
    wk_gpu_copy_strides(parameters.grad_strides, grad, 3);
    wk_gpu_copy_strides(parameters.query_grad_strides, call->outputs[WK_ATTENTION_Q], 3);
    wk_gpu_copy_strides(parameters.key_grad_strides, call->outputs[WK_ATTENTION_K], 3);
    if (wk_gpu_chunk_width((const wk_view *[]){out, grad}, 2) == 1) plan.width = 1;

    wk_gpu_launch *launch = &plan.launch;
    launch->parameters = &parameters;
    launch->parameter_bytes = sizeof parameters;
    launch->products *= 2;
    launch->buffers[WK_ATTENTION_RESULT] = wk_gpu_pointer_to(out);
    launch->buffers[WK_ATTENTION_GRAD] = wk_gpu_pointer_to(grad);
    launch->buffers[FAULT] = gpu->fault;
    launch->buffers[GRADIENT] = wk_gpu_pointer_to(call->outputs[WK_ATTENTION_Q]);

    bool done = false;
    if (gpu->driver->attention_backward) status = gpu->driver->attention_backward(gpu, &plan, &done);
    if (status != WK_OK || done) return status;

    const size_t rows = (size_t)(wk_view_numel(out) / plan.head_dim);
    status = wk_gpu_temporary(gpu, rows * WK_ATTENTION_SUMMARY_BYTES, &launch->buffers[SUMMARIES]);
    if (status == WK_OK) status = run_pass(gpu, &plan, false);

    launch->buffers[WK_ATTENTION_RESULT] = wk_gpu_pointer_to(call->outputs[WK_ATTENTION_V]);
    launch->buffers[GRADIENT] = wk_gpu_pointer_to(call->outputs[WK_ATTENTION_K]);
    return status == WK_OK ? run_pass(gpu, &plan, true) : status;
}
