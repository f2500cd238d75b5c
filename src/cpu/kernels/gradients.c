// GATED_GRADIENT and SOFTMAX_GRADIENT.
#include "cpu/kernels/formulas.h"

enum { PIECE = 1024, SUM_BLOCK = 64 * LANES, ROW_CYCLES = 40 };

static const char *row_of(const wk_call *call, int input, int64_t row) {
    return element_at(call->inputs[input], row * call->inputs[input]->strides[0]);
}

// An item is a piece of a row.
INLINE void gated_piece(wk_op forward, wk_op slope, const wk_call *call, int64_t item) {
    const wk_dtype dtype = call->outputs[0]->dtype;
    const int64_t width = call->outputs[0]->sizes[1];
    const int64_t row = item / divide_up(width, PIECE);
    const int64_t start = item % divide_up(width, PIECE) * PIECE;
    const int64_t end = least(start + PIECE, width);
    const char *gs = row_of(call, WK_BACK_G, row);
    const char *gates = row_of(call, WK_BACK_X, row);
    const char *ups = row_of(call, WK_BACK_UP, row);
    char *for_gate = element_at(call->outputs[0], row * width);
    char *for_up = element_at(call->outputs[1], row * width);

    for (int64_t i = start; i < end; i += LANES) {
        const floats g = load_until(dtype, gs, i, end);
        const floats gate = load_until(dtype, gates, i, end);
        const floats results[] = {float_gradient(slope, g * load_until(dtype, ups, i, end), gate, gate),
                                  float_formula(forward, gate, g, g)};
        store_until(dtype, for_gate, i, end, results[0]);
        store_until(dtype, for_up, i, end, results[1]);
    }
}

static bool gated_task(const void *context, int64_t begin, int64_t end) {
    const wk_call *call = context;
    for (int64_t item = begin; item < end; item++) {
        if (call->attributes.gradient.forward == WK_OP_SWIGLU)
            gated_piece(WK_OP_SWIGLU, WK_OP_SILU_GRADIENT, call, item);
        else if (call->attributes.gradient.forward == WK_OP_GEGLU)
            gated_piece(WK_OP_GEGLU, WK_OP_GELU_GRADIENT, call, item);
        else
            gated_piece(WK_OP_GEGLU_TANH, WK_OP_GELU_TANH_GRADIENT, call, item);
    }
    return true;
}

wk_status ISA(gated_gradient)(const wk_call *call) {
    const int64_t *sizes = call->outputs[0]->sizes;
    return wk_parallel(gated_task, call, sizes[0] * divide_up(sizes[1], PIECE),
                       ROW_CYCLES + 2 * least(sizes[1], PIECE));
}

INLINE void softmax_row(wk_dtype dtype, const wk_call *call, int64_t row) {
    const bool logarithmic = call->attributes.gradient.forward == WK_OP_LOG_SOFTMAX;
    const int64_t width = call->outputs[0]->sizes[1];
    const char *gs = row_of(call, WK_BACK_G, row);
    const char *ys = row_of(call, WK_BACK_X, row);
    char *out = element_at(call->outputs[0], row * width);

    double total = 0;
    for (int64_t start = 0; start < width; start += SUM_BLOCK) {
        floats sum = {0};
        for (int64_t i = start; i < least(width, start + SUM_BLOCK); i += LANES) {
            const floats g = load_until(dtype, gs, i, width);
            sum += logarithmic ? g : g * load_until(dtype, ys, i, width);
        }
        total += sum_lanes(sum);
    }

    for (int64_t i = 0; i < width; i += LANES) {
        const floats g = load_until(dtype, gs, i, width);
        const floats y = load_until(dtype, ys, i, width);
        __builtin_prefetch(gs + (width + i) * float_bytes(dtype), 0, 2);
        __builtin_prefetch(ys + (width + i) * float_bytes(dtype), 0, 2);
        store_until(dtype, out, i, width, logarithmic ? g - decay(y) * (float)total : (g - (float)total) * y);
    }
}

static bool softmax_task(const void *context, int64_t begin, int64_t end) {
    const wk_call *call = context;
    const wk_dtype dtype = call->outputs[0]->dtype;
    for (int64_t row = begin; row < end; row++) {
        if (dtype == WK_F32)
            softmax_row(WK_F32, call, row);
        else
            softmax_row(dtype, call, row);
    }
    return true;
}

wk_status ISA(softmax_gradient)(const wk_call *call) {
    return wk_parallel(softmax_task, call, call->outputs[0]->sizes[0], ROW_CYCLES + call->outputs[0]->sizes[1]);
}
