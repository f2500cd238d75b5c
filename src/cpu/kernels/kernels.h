// What every kernel file shares. Each is compiled once for each instruction set, which WK_ISA names.
#ifndef WICK_CPU_KERNELS_H
#define WICK_CPU_KERNELS_H

#include "cpu/isa.h"
#include "cpu/scratch.h"
#include "cpu/simd/simd.h"
#include "cpu/threads.h"

// ISA(copy) is wk_avx2_copy in the AVX2 build, and so on.
#define ISA(name) ISA_EXPAND(WK_ISA, name)
#define ISA_EXPAND(isa, name) ISA_JOIN(isa, name)
#define ISA_JOIN(isa, name) wk_##isa##_##name

#define DECLARE_KERNEL(id, name, dtypes, result, traits, kernel) wk_kernel ISA(kernel);
WK_KERNEL_OPS(DECLARE_KERNEL)
#undef DECLARE_KERNEL

// Fails as `op` does if one of the packed i64 `indices` is outside 0 to `limit`.
wk_status ISA(check_indices)(wk_op op, const wk_view *indices, int64_t limit);

// RMS_NORM of the rows of x into packed rows at `out`. `weight` may be NULL.
wk_status ISA(rms_norm_into)(void *out, const wk_view *x, const wk_view *weight, float epsilon);

enum { CACHE_LINE = 64 };

// The bytes by which prefetches lead a stream of weights: one of several, or the only one.
enum { STREAM_AHEAD = 1024, LONE_STREAM_AHEAD = 4096, MAY_READ_ONE_STREAM = LANES == 16 };

static inline bool reads_one_stream(void) {
    return MAY_READ_ONE_STREAM && wk_cpu_reads_one_stream;
}

static inline int64_t least(int64_t a, int64_t b) {
    return a < b ? a : b;
}

static inline int64_t most(int64_t a, int64_t b) {
    return a > b ? a : b;
}

static inline int64_t divide_up(int64_t count, int64_t group) {
    return (count + group - 1) / group;
}

static inline int64_t round_up(int64_t count, int64_t group) {
    return divide_up(count, group) * group;
}

static inline bool is_float(wk_dtype dtype) {
    return WK_FLOATS >> dtype & 1;
}

static inline int64_t element_bytes(wk_dtype dtype) {
    return is_float(dtype) ? float_bytes(dtype) : (int64_t)wk_dtype_bytes(dtype, 1);
}

// The element that lies `index` elements past a view's first.
static inline char *element_at(const wk_view *view, int64_t index) {
    return (char *)view->storage->buffer.handle + (view->offset + index) * element_bytes(view->dtype);
}

// The first element of an input that may be absent.
static inline char *data_or_null(const wk_view *view) {
    return view ? element_at(view, 0) : NULL;
}

// Row [a, b, c] of a view of rank 4.
static inline char *row_at(const wk_view *view, int64_t a, int64_t b, int64_t c) {
    return element_at(view, a * view->strides[0] + b * view->strides[1] + c * view->strides[2]);
}

static inline float *scratch_floats(wk_scratch_kind kind, int64_t count) {
    return wk_scratch(kind, (size_t)count * sizeof(float));
}

#endif
