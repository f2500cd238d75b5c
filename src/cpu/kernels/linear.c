// LINEAR, with its fused forms, and MATMUL: stating them as products, choosing a routine, and finishing the sums.
#include "cpu/kernels/linear.h"

#include "cpu/kernels/amx_tiles.h"
#include "cpu/kernels/wide_gemm.h"
#include "cpu/simd/functions.h"

// Up to these counts of tokens, streaming the weights past them beats tiles whose lanes or rows they would not fill.
// Tiles win sooner in f32, where they need no conversion and the tokens take twice the cache.
enum { MOST_DOT_TOKENS = LANES * 3 / 2, MOST_F32_DOT_TOKENS = LANES >= 16 ? 10 : 6, MOST_MIXED_TOKENS = 8 };
enum { MOST_DOT_TOKENS_WITH_AMX = 3 };

// A matrix product within these sizes is packed whole, and done by one thread.
enum { SMALL_SIDE = 64, SMALL_DEPTH = 128 };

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

INLINE void finish_as(wk_dtype dtype, const product *work, stretch place, const float *sums, const float *up_sums,
                      int64_t stride) {
    const int64_t width = work->weights[place.output].lines;
    const char *bias = work->biases[place.output];
    const char *up_bias = work->biases[1];
    const char *residual = work->residual;
    const bool gated = work->gated;
    char *out = work->outputs[place.output];
    const bool bypass = bypasses_cache(dtype, work, place.output);
    const int64_t ahead = place.tokens >= TOKENS_AHEAD ? TOKENS_AHEAD * width : 0;

    for (int64_t token = 0; token < place.tokens; token++, sums += stride, up_sums += stride) {
        const int64_t start = (place.token + token) * width + place.first;
        const int64_t end = start + place.count;

        for (int64_t i = 0; i < place.count; i += LANES) {
            floats value = biased(dtype, sums, bias, place, i);
            if (gated)
                value = silu(round_as(dtype, value)) * round_as(dtype, biased(dtype, up_sums, up_bias, place, i));
            if (residual) value = round_as(dtype, value) + load_until(dtype, residual, start + i, end);

            if (bypass) {
                store_past_cache(out + (start + i) * float_bytes(dtype), value);
            } else {
                __builtin_prefetch(out + (start + ahead + i) * float_bytes(dtype), 1);
                store_until(dtype, out, start + i, end, value);
            }
        }
    }
    if (bypass) end_stores_past_cache();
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
        copy_run((run){room + i * line_bytes, dtype, 1}, line, x->depth);
    }
    *x = (matrix){room, dtype, x->lines, x->depth, x->depth, 1};
    return true;
}

static wk_status multiply_vectors(const product *work) {
    double total = 0;
    const wk_status status = ISA(long_dot)(&total, work->x, work->weights[0]);
    const float sums[LANES] = {(float)total};
    ISA(finish)(work, &(stretch){.tokens = 1, .count = 1}, sums, sums, 0);
    return status;
}

static bool prefers_tiles(const product *work) {
    const matrix weight = work->weights[0];
    const int64_t tokens = work->x.lines;
    if (weight.depth_stride != 1) return tokens > MOST_MIXED_TOKENS;
    if (weight.dtype == WK_F32) return tokens > MOST_F32_DOT_TOKENS;
    return tokens > MOST_DOT_TOKENS || (tokens > MOST_DOT_TOKENS_WITH_AMX && suits_amx(weight));
}

static wk_status multiply(product *work) {
    // A single column of results is also a single row, which the other side can stream past.
    const matrix x = work->x;
    const bool is_column = work->weights[0].lines == 1 && work->output_count == 1 && !work->gated;
    if (is_column && x.lines > 1 && !work->biases[0]) {
        work->x = work->weights[0];
        work->weights[0] = x;
    }

    const bool along_depth = work->weights[0].depth_stride == 1;
    if (prefers_tiles(work)) return ISA(gemm)(work);

    if (!pack_lines(&work->x, along_depth ? work->x.dtype : WK_F32)) return wk_fail_scratch();
    if (along_depth && is_column && x.lines == 1 && x.depth >= LONG_DOT) return multiply_vectors(work);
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

// The first matrix of a batch, with the lines along `axis`, -1 or -2, and the depth along the other.
static matrix first_matrix(const wk_view *batch, int axis) {
    const int along = batch->rank + axis;
    const int other = batch->rank - 3 - axis;
    return (matrix){
        .data = element_at(batch, 0),
        .dtype = batch->dtype,
        .lines = batch->sizes[along],
        .depth = batch->sizes[other],
        .line_stride = batch->sizes[along] == 1 ? 1 : batch->strides[along],
        .depth_stride = batch->sizes[other] == 1 ? 1 : batch->strides[other],
    };
}

typedef struct batch_job {
    const wk_call *call;
    product first;
    bool is_small;
} batch_job;

// For a product that is not worth a plan. `room` holds the sums and both operands.
static void multiply_small(const product *work, float *room) {
    const matrix weight = work->weights[0];
    const int64_t stride = round_up(weight.lines, LANES);
    float *panels = room + round_up(work->x.lines, TILE_ROWS) * stride;

    ISA(pack)(panels, weight, PANEL);
    ISA(multiply_panels)(room, stride, false, ISA(as_scalars)(work->x, panels + stride * weight.depth), panels, stride);
    ISA(finish)(work, &(stretch){.tokens = work->x.lines, .count = weight.lines}, room, room, stride);
}

static bool matmul_task(const void *context, int64_t begin, int64_t end) {
    const batch_job *job = context;
    const int64_t room_words = (int64_t)(SMALL_SIDE + TILE_ROWS + 2 * SMALL_DEPTH) * SMALL_SIDE;
    float *room = job->is_small ? scratch_floats(WK_SCRATCH_TASK, room_words) : NULL;
    if (job->is_small && !room) return false;

    product work = job->first;
    for (int64_t i = begin; i < end; i++) {
        work.x = job->first.x;
        work.x.data = matrix_at(job->call->inputs[0], i);
        work.weights[0] = job->first.weights[0];
        work.weights[0].data = matrix_at(job->call->inputs[1], i);
        work.outputs[0] = matrix_at(job->call->outputs[0], i);

        if (job->is_small)
            multiply_small(&work, room);
        else if (multiply(&work) != WK_OK)
            return false;
    }
    return true;
}

wk_status ISA(matmul)(const wk_call *call) {
    enum { MATRIX_CYCLES = 200, MATRICES_PER_THREAD = 4, SMALL_CYCLES = 50000 };
    const wk_view *out = call->outputs[0];
    if (!is_float(out->dtype)) return ISA(wide_matmul)(call);

    const matrix x = first_matrix(call->inputs[0], -2);
    const matrix weight = first_matrix(call->inputs[1], -1);
    batch_job job = {call, .first = {x, {weight}, {data_or_null(call->inputs[2])}, .output_count = 1}};
    const int64_t count = wk_view_numel(out) / (x.lines * weight.lines);
    const int64_t cycles = MATRIX_CYCLES + x.lines * divide_up(weight.lines, LANES) * x.depth;

    // A matrix and a vector are better streamed, unless both are tiny.
    job.is_small = most(x.lines, weight.lines) <= SMALL_SIDE && x.depth <= SMALL_DEPTH &&
                   (least(x.lines, weight.lines) > 1 || x.lines * weight.lines * x.depth <= SMALL_SIDE);

    // Threads take whole matrices if those are many or small, and else share each one.
    job.first.unshared = count >= (int64_t)MATRICES_PER_THREAD * wk_get_num_threads() || cycles < SMALL_CYCLES;
    if (job.first.unshared || job.is_small) return wk_parallel(matmul_task, &job, count, cycles);
    return matmul_task(&job, 0, count) ? WK_OK : wk_fail_scratch();
}
