// Launching the elementwise kernels, copies and fills.
#include "gpu/ops.h"

enum { THREADS = 256 };

static const wk_gpu_kernel unary = {"elementwise.metal", "unary",     "wk_map_parameters",
                                    .types = 4,          .values = 2, .buffers = 2};
static const wk_gpu_kernel binary = {"elementwise.metal", "binary",    "wk_map_parameters",
                                     .types = 4,          .values = 2, .buffers = 3};
static const wk_gpu_kernel fill = {"elementwise.metal", "fill",      "wk_fill_parameters",
                                   .types = 1,          .values = 1, .buffers = 1};

#define FUNCTOR_ROW(id, name, dtypes, result, ...) [WK_OP_##id] = "op_" #name,
static const char *const functors[WK_OP_COUNT] = {WK_OPS(FUNCTOR_ROW)};

static bool moves_in_chunks(const wk_walk *walk, int operand, const wk_view *view, int width) {
    for (int axis = 0; axis < walk->rank - 1; axis++)
        if (walk->strides[operand][axis] % width != 0) return false;
    return walk->strides[operand][walk->rank - 1] == 1 && view->offset % width == 0;
}

// `views` are the output and then the inputs.
static wk_status map(wk_gpu *gpu, const wk_gpu_kernel *kernel, const wk_call *call, const wk_view *const *views) {
    const wk_walk walk = wk_coalesce(views, kernel->buffers);
    const int64_t row = walk.sizes[walk.rank - 1];
    const wk_dtype in = views[1]->dtype;
    const wk_dtype out = views[0]->dtype;

    const bool moves_bits = call->op == WK_OP_COPY && in == out;
    const size_t widest = wk_dtype_bytes(wk_dtype_bytes(in, 1) > wk_dtype_bytes(out, 1) ? in : out, 1);
    int width = WK_CHUNK_BYTES / (int)widest;
    if (row < width || !moves_in_chunks(&walk, 0, views[0], width)) width = 1;

    wk_map_parameters parameters = {.row = row, .count = wk_view_numel(views[0]) / row * wk_divide_up(row, width)};
    if (call->op == WK_OP_AFFINE) {
        parameters.scale = call->attributes.elementwise.affine.scale;
        parameters.shift = call->attributes.elementwise.affine.shift;
    }
    for (int axis = 0; axis < walk.rank; axis++) parameters.sizes[axis] = walk.sizes[axis];
    parameters.sizes[walk.rank - 1] = wk_divide_up(row, width);

    wk_gpu_launch launch = {
        .parameters = &parameters,
        .parameter_bytes = sizeof parameters,
        .groups = wk_divide_up(parameters.count, THREADS),
    };
    int64_t reach = parameters.count;
    for (int i = 0; i < kernel->buffers; i++) {
        for (int axis = 0; axis < walk.rank; axis++) parameters.strides[i][axis] = walk.strides[i][axis];
        parameters.chunked |= (uint32_t)moves_in_chunks(&walk, i, views[i], width) << i;
        launch.buffers[i] = wk_gpu_pointer_to(views[i]);
        if (wk_gpu_span(views[i]) > reach) reach = wk_gpu_span(views[i]);
    }

    const char *(*type)(wk_dtype) = moves_bits ? wk_gpu_bits_type : wk_gpu_type;
    launch.variant = (wk_gpu_variant){
        .kernel = kernel,
        .types = {functors[call->op], type(out), type(in), wk_gpu_index_type(reach)},
        .values = {walk.rank, width},
        .threads = THREADS,
    };
    return wk_gpu_dispatch(gpu, &launch);
}

wk_status wk_gpu_copy(wk_gpu *gpu, const wk_call *call) {
    return map(gpu, &unary, call, (const wk_view *[]){call->outputs[0], call->inputs[0]});
}

wk_status wk_gpu_elementwise(wk_gpu *gpu, const wk_call *call) {
    if (!call->inputs[1]) return wk_gpu_copy(gpu, call);
    return map(gpu, &binary, call, (const wk_view *[]){call->outputs[0], call->inputs[0], call->inputs[1]});
}

wk_status wk_gpu_fill(wk_gpu *gpu, const wk_call *call) {
    const wk_view *out = call->outputs[0];
    const int chunk = WK_CHUNK_BYTES / (int)wk_dtype_bytes(out->dtype, 1);
    const int width = out->offset % chunk == 0 ? chunk : 1;
    const wk_fill_parameters parameters = {.count = wk_view_numel(out), .bits = call->attributes.bits};

    const wk_gpu_launch launch = {
        .variant = {&fill, {wk_gpu_bits_type(out->dtype)}, {width}, THREADS},
        .buffers = {wk_gpu_pointer_to(out)},
        .parameters = &parameters,
        .parameter_bytes = sizeof parameters,
        .groups = wk_divide_up(parameters.count, (int64_t)THREADS * width),
    };
    return wk_gpu_dispatch(gpu, &launch);
}
