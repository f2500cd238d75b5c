// Launching the kernels that make values: sequences, one-hot rows, random numbers and dropout.
#include "core/number.h"
#include "gpu/ops/lines.h"

#include "gpu/kernels/loss_parameters.h"
#include "gpu/kernels/random_stream.h"
#include "gpu/kernels/shape_parameters.h"

enum { THREADS = 256, DRAW_STEPS = 4, DROPOUT_STEPS = 2 };

static const wk_gpu_kernel sequence = {"creation.metal", "sequence", "wk_sequence_parameters", .types = 2,
                                       .buffers = 1};
static const wk_gpu_kernel one_hot = {"creation.metal", "one_hot", "wk_one_hot_parameters", .types = 1, .buffers = 3};
static const wk_gpu_kernel draw = {"random.metal", "draw", "wk_draw_parameters", .types = 2, .values = 2, .buffers = 2};
static const wk_gpu_kernel advance = {"random.metal", "advance_generator", "wk_draw_parameters", .buffers = 1};
static const wk_gpu_kernel dropout = {"random.metal", "dropout",   "wk_dropout_parameters",
                                      .types = 2,     .values = 2, .buffers = 4};

static int64_t groups_for(const wk_view *out, int chunks_per_thread) {
    const int64_t bytes = (int64_t)wk_dtype_bytes(out->dtype, wk_view_numel(out));
    return wk_divide_up(bytes, (int64_t)THREADS * chunks_per_thread * WK_CHUNK_BYTES);
}

static const char *stored_type(wk_dtype dtype) {
    return WK_REALS >> dtype & 1 ? wk_gpu_type(dtype) : wk_gpu_bits_type(dtype);
}

static uint64_t sequence_number(wk_dtype dtype, double value) {
    if (WK_INTEGERS >> dtype & 1) return (uint64_t)(int64_t)value;
    if (dtype != WK_F64)
        return wk_join_words(wk_float_bits((float)value), wk_float_bits((float)(value - (float)value)));

    uint64_t bits;
    memcpy(&bits, &value, sizeof bits);
    return bits;
}

wk_status wk_gpu_sequence(wk_gpu *gpu, const wk_call *call) {
    const wk_view *out = call->outputs[0];
    const wk_shape_attributes *how = &call->attributes.shape;
    const wk_sequence_parameters parameters = {
        .count = out->sizes[0],
        .turn = how->sequence.turn,
        .start = sequence_number(out->dtype, how->sequence.start),
        .stop = sequence_number(out->dtype, how->sequence.stop),
        .step = sequence_number(out->dtype, how->sequence.step),
    };
    const char *steps = out->dtype == WK_F64          ? "f64_steps"
                        : WK_FLOATS >> out->dtype & 1 ? "paired_steps"
                                                      : "whole_steps";

    const wk_gpu_launch launch = {
        .variant = {&sequence, {stored_type(out->dtype), steps}, .threads = THREADS},
        .buffers = {wk_gpu_pointer_to(out)},
        .parameters = &parameters,
        .parameter_bytes = sizeof parameters,
        .groups = groups_for(out, 1),
    };
    return wk_gpu_dispatch(gpu, &launch);
}

wk_status wk_gpu_one_hot(wk_gpu *gpu, const wk_call *call) {
    const wk_view *out = call->outputs[0];
    const wk_one_hot_parameters parameters = {.count = wk_view_numel(out), .classes = out->sizes[1], .op = call->op};

    const wk_gpu_launch launch = {
        .variant = {&one_hot, {wk_gpu_index_type(parameters.count)}, .threads = THREADS},
        .buffers = {wk_gpu_pointer_to(call->inputs[0]), wk_gpu_pointer_to(out), gpu->fault},
        .parameters = &parameters,
        .parameter_bytes = sizeof parameters,
        .groups = groups_for(out, 1),
    };
    return wk_gpu_dispatch(gpu, &launch);
}

wk_status wk_gpu_draw(wk_gpu *gpu, const wk_call *call) {
    const wk_view *out = call->outputs[0];
    const wk_view *generator = call->outputs[1];
    const wk_shape_attributes *how = &call->attributes.shape;
    const bool is_whole = call->op == WK_OP_RANDINT;
    const char *draws = is_whole ? "integer_draws" : call->op == WK_OP_NORMAL ? "normal_draws" : "uniform_draws";
    const int per_block = is_whole ? 1 + wk_range_is_narrow(how->draw.scale) : out->dtype == WK_F64 ? 2 : 4;
    const uint64_t blocks = (uint64_t)wk_divide_up(wk_view_numel(out), per_block);
    const int64_t groups = groups_for(out, DRAW_STEPS);

    wk_draw_parameters parameters = {
        .count = wk_view_numel(out),
        .generator_stride = generator->strides[0],
        .advance = groups == 1 ? blocks : 0,
        .scale = how->draw.scale,
        .shift = how->draw.shift,
        .lowest = how->draw.lowest,
        .highest = how->draw.highest,
    };
    wk_gpu_launch launch = {
        .variant = {&draw, {stored_type(out->dtype), draws}, {per_block, DRAW_STEPS}, THREADS},
        .buffers = {wk_gpu_pointer_to(out), wk_gpu_pointer_to(generator)},
        .parameters = &parameters,
        .parameter_bytes = sizeof parameters,
        .groups = groups,
    };
    const wk_status status = wk_gpu_dispatch(gpu, &launch);
    if (status != WK_OK || groups == 1) return status;

    parameters.advance = blocks;
    launch.variant = (wk_gpu_variant){&advance, .threads = WK_SIMD_WIDTH};
    launch.buffers[0] = wk_gpu_pointer_to(generator);
    launch.groups = 1;
    return wk_gpu_dispatch(gpu, &launch);
}

wk_status wk_gpu_dropout(wk_gpu *gpu, const wk_call *call) {
    const wk_view *x = call->inputs[0];
    const wk_view *generator = call->outputs[1];
    const int width = wk_dtype_bytes(x->dtype, 1) == 2 ? 8 : 4;
    const wk_dropout_parameters parameters = {
        .count = x->sizes[0],
        .generator_stride = generator ? generator->strides[0] : 0,
        .advance = generator ? (uint64_t)wk_divide_up(x->sizes[0], 4) : 0,
        .scale = wk_gpu_real(call->attributes.loss.dropout.scale),
        .threshold = call->attributes.loss.dropout.threshold,
    };
    const wk_gpu_launch launch = {
        .variant = {&dropout,
                    {wk_gpu_type(x->dtype), wk_gpu_fold_type(WK_FOLD_SUM, x->dtype)},
                    {wk_gpu_rows_aligned(x, width), DROPOUT_STEPS},
                    THREADS},
        .buffers = {wk_gpu_pointer_to(x), wk_gpu_pointer_to(call->inputs[1]), wk_gpu_pointer_to(call->outputs[0]),
                    wk_gpu_pointer_to(generator)},
        .parameters = &parameters,
        .parameter_bytes = sizeof parameters,
        .groups = wk_divide_up(x->sizes[0], (int64_t)THREADS * DROPOUT_STEPS * width),
    };
    return wk_gpu_dispatch(gpu, &launch);
}
