// The GPU's ops, each of which picks a kernel and a grid, and the helpers that they share.
#ifndef WICK_GPU_OPS_H
#define WICK_GPU_OPS_H

#include "gpu/driver.h"

enum { WK_SIMD_WIDTH = 32, WK_CHUNK_BYTES = 16 };

typedef wk_status wk_gpu_op(wk_gpu *gpu, const wk_call *call);

#define DECLARE_OP(id, name, dtypes, result, traits, kernel) wk_gpu_op wk_gpu_##kernel;
WK_KERNEL_OPS(DECLARE_OP)
#undef DECLARE_OP

wk_gpu_op wk_gpu_custom;

bool wk_gpu_accepts_linear(const wk_gpu *gpu, const wk_call *call);
bool wk_gpu_accepts_convolution(wk_gpu *gpu, const wk_call *call);
bool wk_gpu_accepts_residual(const wk_gpu *gpu, const wk_view *x); // in a layer norm

// LINEAR with quantized weights.
wk_gpu_op wk_gpu_quantized_linear;
bool wk_gpu_accepts_quantized_linear(const wk_gpu *gpu, const wk_call *call);

// Device memory that lasts until the current call's last launch has run.
wk_status wk_gpu_temporary(wk_gpu *gpu, size_t bytes, wk_gpu_pointer *pointer);

// A dtype's name in the kernels, and the name of the unsigned integer of its size, for moving bits unchanged.
const char *wk_gpu_type(wk_dtype dtype);
const char *wk_gpu_bits_type(wk_dtype dtype);

// The name of an elementwise op's formula in the kernels.
const char *wk_gpu_functor(wk_op op);

// The type to count in, for a kernel whose indices stay below `limit`.
const char *wk_gpu_index_type(int64_t limit);

// One more than the largest distance, in elements, from a view's first element.
int64_t wk_gpu_span(const wk_view *view);

// Whether each of a view's rows starts at a multiple of `width` elements. True for NULL.
bool wk_gpu_rows_aligned(const wk_view *view, int width);

// How many elements a thread can move at once along these views' packed last axes: a chunk's worth if every row is
// made of whole, aligned chunks, else 1. Views may be NULL, but not the first.
int wk_gpu_chunk_width(const wk_view *const *views, int count);

// The same for the products, whose weights may lie in a mapped file at only half a chunk's alignment: a chunk's worth,
// half that or 1, whichever first divides `bits`, the OR of every offset, stride and row length.
int wk_gpu_width_dividing(wk_dtype dtype, int64_t bits);

static inline wk_gpu_pointer wk_gpu_pointer_to(const wk_view *view) {
    return view ? (wk_gpu_pointer){view->storage->buffer.handle, wk_view_byte_offset(view)} : (wk_gpu_pointer){0};
}

static inline int64_t wk_divide_up(int64_t a, int64_t b) {
    return (a + b - 1) / b;
}

static inline int64_t wk_round_up(int64_t value, int64_t unit) {
    return wk_divide_up(value, unit) * unit;
}

static inline int64_t wk_clamp(int64_t value, int64_t low, int64_t high) {
    return value < low ? low : value > high ? high : value;
}

// The smallest power of two that reaches `value`, kept between `low` and `high`, which are powers of two.
static inline int wk_power_of_two(int64_t value, int low, int high) {
    while (low < high && low < value) low *= 2;
    return low;
}

#endif
