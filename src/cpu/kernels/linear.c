// LINEAR, with its fused forms, and MATMUL: stating them as products, choosing a routine, and finishing the sums.
#include "cpu/kernels/linear.h"

#include "cpu/kernels/wide_gemm.h"
#include "cpu/simd/functions.h"

// Up to these counts of tokens, streaming the weights past them beats tiles whose lanes or rows they would not fill.
// Tiles win sooner in f32, where they need no conversion and the tokens take twice the cache.
enum { MOST_DOT_TOKENS = LANES * 3 / 2, MOST_F32_DOT_TOKENS = LANES >= 16 ? 10 : 6, MOST_MIXED_TOKENS = 8 };

// A block's rows of the output lie far apart, where the CPU would not fetch them ahead by itself.
enum { TOKENS_AHEAD = 8 };

// The cache would keep little of an output this large, so stores that fill a whole line go straight to memory.
enum { UNCACHED_BYTES = 8 << 20 };

INLINE bool bypasses_cache(wk_dtype dtype, const product *work, int output) {
    const int64_t row_bytes = work->weights[output].lines * float_bytes(dtype);
    return LANES * float_bytes(dtype) == CACHE_LINE && work->x.lines * row_bytes >= UNCACHED_BYTES &&
           row_bytes % CACHE_LINE == 0 && (uintptr_t)work->outputs[output] % CACHE_LINE == 0;
}

INLINE floats biased(wk_dtype dtype, const float *sums, const char *bias, stretch place, int64_t i) {
    const floats sum = load(sums + i);
    return bias ? sum + load_until(dtype, bias, place.first + i, place.first + place.count) : sum;
}

INLINE void finish_token(wk_dtype dtype, const product *work, stretch place, const float *sums, const float *up_sums) {
    const int64_t start = place.token * work->weights[place.output].lines + place.first;
    const int64_t end = start + place.count;
    const char *bias = work->biases[place.output];
    const char *up_bias = work->biases[1];
    const char *residual = work->residual;
    const bool gated = work->gated;
    char *out = work->outputs[place.output];
    const bool bypass = bypasses_cache(dtype, work, place.output);
    const int64_t ahead = place.tokens > TOKENS_AHEAD ? TOKENS_AHEAD * work->weights[place.output].lines : 0;

    for (int64_t i = 0; i < place.count; i += LANES) {
        floats value = biased(dtype, sums, bias, place, i);
        if (gated) value = silu(round_as(dtype, value)) * round_as(dtype, biased(dtype, up_sums, up_bias, place, i));
        if (residual) value = round_as(dtype, value) + load_until(dtype, residual, start + i, end);

        if (bypass) {
            store_past_cache(out + (start + i) * float_bytes(dtype), value);
        } else {
            __builtin_prefetch(out + (start + ahead + i) * float_bytes(dtype), 1);
            store_until(dtype, out, start + i, end, value);
        }
    }
}

INLINE void finish_as(wk_dtype dtype, const product *work, stretch place, const float *sums, const float *up_sums,
                      int64_t stride) {
    for (int64_t i = 0; i < place.tokens; i++, place.token++)
        finish_token(dtype, work, place, sums + i * stride, up_sums + i * stride);
    if (bypasses_cache(dtype, work, place.output)) end_stores_past_cache();
}

void ISA(finish)(const product *work, const stretch *place, const float *sums, const float *up_sums, int64_t stride) {
    const wk_dtype dtype = work->weights[0].dtype;
    if (dtype == WK_F32)
        finish_as(WK_F32, work, *place, sums, up_sums, stride);
    else if (dtype == WK_BF16)
        finish_as(WK_BF16, work, *place, sums, up_sums, stride);
    else
        finish_as(WK_F16, work, *place, sums, up_sums, stride);
}

// Gives x packed lines of `dtype`, in scratch if it lacks them.
static bool pack_lines(matrix *x, wk_dtype dtype) {
    if (x->dtype == dtype && x->depth_stride == 1) return true;

    const int64_t line_bytes = x->depth * float_bytes(dtype);
    char *room = wk_scratch(WK_SCRATCH_OPERAND, (size_t)(x->lines * line_bytes));
    if (!room) return false;

    for (int64_t i = 0; i < x->lines; i++) {
        const run line = {(char *)some_lines(*x, i, 1).data, x->dtype, x->depth_stride};
        ISA(copy_run)((run){room + i * line_bytes, dtype, 1}, line, x->depth);
    }
    *x = (matrix){room, dtype, x->lines, x->depth, x->depth, 1};
    return true;
}

static wk_status multiply(product *work) {
    const bool along_depth = work->weights[0].depth_stride == 1;
    const int64_t most_dot_tokens = work->weights[0].dtype == WK_F32 ? MOST_F32_DOT_TOKENS : MOST_DOT_TOKENS;
    if (work->x.lines > (along_depth ? most_dot_tokens : MOST_MIXED_TOKENS)) return ISA(gemm)(work);

    if (!pack_lines(&work->x, along_depth ? work->x.dtype : WK_F32)) return wk_fail_scratch();
    return along_depth ? ISA(gemv)(work) : ISA(gemv_across)(work);
}

static matrix matrix_of_rows(const wk_view *rows) {
    return (matrix){element_at(rows, 0), rows->dtype, rows->sizes[0], rows->sizes[1], rows->strides[0], 1};
}

wk_status ISA(linear)(const wk_call *call) {
    const wk_view *x = call->inputs[WK_LINEAR_X];
    product work = {
        .x = matrix_of_rows(x),
        .gated = call->attributes.linear.gated,
        .residual = data_or_null(call->inputs[WK_LINEAR_RESIDUAL]),
    };
    const wk_view *const *weights = &call->inputs[WK_LINEAR_WEIGHT];
    const bool quantized = wk_is_quantized(weights[0]->dtype);
    for (int i = 0; i < WK_LINEAR_MAX_WEIGHTS && weights[i]; i++) {
        work.weights[i] =
            quantized ? (matrix){.dtype = x->dtype, .lines = weights[i]->sizes[0]} : matrix_of_rows(weights[i]);
        work.biases[i] = data_or_null(call->inputs[WK_LINEAR_BIAS + i]);
        if (i == 0 || !work.gated) work.outputs[work.output_count++] = element_at(call->outputs[i], 0);
    }

    if (call->inputs[WK_LINEAR_NORM]) {
        char *normed = wk_scratch(WK_SCRATCH_OPERAND, wk_dtype_bytes(x->dtype, wk_view_numel(x)));
        if (!normed) return wk_fail_scratch();

        const wk_status status =
            ISA(rms_norm_into)(normed, x, call->inputs[WK_LINEAR_NORM], call->attributes.linear.epsilon);
        if (status != WK_OK) return status;

        work.x.data = normed;
        work.x.line_stride = work.x.depth;
    }
    return quantized ? ISA(block_product)(&work, weights) : multiply(&work);
}

// One matrix of a batch, with the lines along `axis`, -1 or -2, and the depth along the other.
static matrix matrix_of_batch(const wk_view *batch, int64_t index, int axis) {
    const int along = batch->rank + axis;
    const int other = batch->rank - 3 - axis;
    return (matrix){
        .data = matrix_at(batch, index),
        .dtype = batch->dtype,
        .lines = batch->sizes[along],
        .depth = batch->sizes[other],
        .line_stride = batch->sizes[along] == 1 ? 1 : batch->strides[along],
        .depth_stride = batch->sizes[other] == 1 ? 1 : batch->strides[other],
    };
}

static bool matmul_task(const void *context, int64_t begin, int64_t end) {
    const wk_call *call = context;

    for (int64_t i = begin; i < end; i++) {
        product work = {
            .x = matrix_of_batch(call->inputs[0], i, -2),
            .weights = {matrix_of_batch(call->inputs[1], i, -1)},
            .biases = {data_or_null(call->inputs[2])},
            .outputs = {matrix_at(call->outputs[0], i)},
            .output_count = 1,
        };
        if (multiply(&work) != WK_OK) return false;
    }
    return true;
}

wk_status ISA(matmul)(const wk_call *call) {
    enum { MATRIX_CYCLES = 200, MATRICES_PER_THREAD = 4, SMALL_CYCLES = 50000 };
    const wk_view *out = call->outputs[0];
    if (!is_float(out->dtype)) return ISA(wide_matmul)(call);

    const int64_t elements = out->sizes[out->rank - 2] * out->sizes[out->rank - 1];
    const int64_t count = wk_view_numel(out) / elements;
    const int64_t cycles = MATRIX_CYCLES + elements / LANES * call->inputs[0]->sizes[out->rank - 1];

    // Threads take whole matrices if those are many or small, and else share each one.
    if (count >= (int64_t)MATRICES_PER_THREAD * wk_get_num_threads() || cycles < SMALL_CYCLES)
        return wk_parallel(matmul_task, call, count, cycles);
    return matmul_task(call, 0, count) ? WK_OK : wk_fail_scratch();
}
