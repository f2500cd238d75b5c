// SOFTMAX, RMS_NORM and LAYER_NORM. A thread takes whole rows, as f32, and makes its passes over a row while it is in
// the cache. Sums run in f32 lanes over short blocks and in f64 across them, so a long row loses no accuracy.
#include "cpu/kernels/runs.h"
#include "cpu/simd/functions.h"

enum { SUM_BLOCK = 64 * LANES, ROW_CYCLES = 60 };

typedef struct rows_job {
    wk_op op;
    const wk_view *x;
    const void *weight;
    const void *bias;
    float epsilon;
    char *out;
} rows_job;

static float largest_of(const float *x, int64_t width) {
    floats even = splat(-INFINITY);
    floats odd = even;

    int64_t i = 0;
    for (; i + LANES + LANES <= width; i += LANES + LANES) {
        even = larger(even, load(x + i));
        odd = larger(odd, load(x + i + LANES));
    }
    for (; i < width; i += LANES) even = larger(even, first_lanes(load_until(WK_F32, x, i, width), width - i, x[0]));
    return largest_lane(larger(even, odd));
}

typedef struct row {
    const float *x;
    char *out;
    const char *next; // the next row of the input
    int64_t width;
} row;

// One pass over each row fetches the next, so that memory and arithmetic overlap.
INLINE void prefetch_row(wk_dtype dtype, row at, int64_t i) {
    __builtin_prefetch(at.next + i * float_bytes(dtype), 0, 2);
    __builtin_prefetch(at.out + (at.width + i) * float_bytes(dtype), 1, 2);
}

// `room` holds the row rounded up to whole vectors, and may be x.
INLINE void softmax_row(wk_dtype dtype, row at, float *room) {
    const float *x = at.x;
    const int64_t width = at.width;
    const float largest = largest_of(x, width);

    double total = 0;
    for (int64_t start = 0; start < width; start += SUM_BLOCK) {
        floats sum = {0};
        for (int64_t i = start; i < least(width, start + SUM_BLOCK); i += LANES) {
            const floats weight = first_lanes(decay(load_until(WK_F32, x, i, width) - largest), width - i, 0);
            prefetch_row(dtype, at, i);
            store(room + i, weight);
            sum += weight;
        }
        total += sum_lanes(sum);
    }

    const float scale = (float)(1 / total);
    for (int64_t i = 0; i < width; i += LANES) store_until(dtype, at.out, i, width, load(room + i) * scale);
}

// The mean of x - center, or of its square.
INLINE double moment(const float *x, int64_t width, float center, bool squared) {
    double total = 0;
    for (int64_t start = 0; start < width; start += SUM_BLOCK) {
        floats sum = {0};
        for (int64_t i = start; i < least(width, start + SUM_BLOCK); i += LANES) {
            const floats offset = first_lanes(load_until(WK_F32, x, i, width) - center, width - i, 0);
            sum = squared ? multiply_add(offset, offset, sum) : sum + offset;
        }
        total += sum_lanes(sum);
    }
    return total / (double)width;
}

INLINE void norm_row(wk_dtype dtype, row at, const rows_job *job) {
    const float *x = at.x;
    const int64_t width = at.width;
    const void *weight = job->weight;
    const void *bias = job->bias;

    // The mean is held in two parts, since its rounding to f32 may be as large as the spread.
    const bool centered = job->op == WK_OP_LAYER_NORM;
    const float center = centered ? (float)moment(x, width, 0, false) : 0;
    const double drift = centered ? moment(x, width, center, false) : 0;
    const double variance = moment(x, width, center, true) - drift * drift;
    const float scale = (float)(1 / sqrt((variance < 0 ? 0 : variance) + job->epsilon));

    for (int64_t i = 0; i < width; i += LANES) {
        floats value = (load_until(WK_F32, x, i, width) - center - (float)drift) * scale;
        if (weight) value *= load_until(dtype, weight, i, width);
        if (bias) value += load_until(dtype, bias, i, width);
        store_until(dtype, at.out, i, width, value);
        prefetch_row(dtype, at, i);
    }
}

static bool rows_task(const void *context, int64_t begin, int64_t end) {
    const rows_job *job = context;
    const wk_dtype dtype = job->x->dtype;
    const int64_t width = job->x->sizes[1];

    float *room = scratch_floats(WK_SCRATCH_TASK, round_up(width, LANES));
    if (!room) return false;

    for (int64_t i = begin; i < end; i++) {
        const row at = {
            .x = packed_as(WK_F32, (run){element_at(job->x, i * job->x->strides[0]), dtype, 1}, width, room),
            .out = job->out + i * width * float_bytes(dtype),
            .next = element_at(job->x, least(i + 1, end - 1) * job->x->strides[0]),
            .width = width,
        };
        if (job->op == WK_OP_SOFTMAX)
            softmax_row(dtype, at, room);
        else
            norm_row(dtype, at, job);
    }
    return true;
}

static wk_status run_rows(const rows_job *job) {
    return wk_parallel(rows_task, job, job->x->sizes[0], ROW_CYCLES + job->x->sizes[1]);
}

wk_status ISA(softmax)(const wk_call *call) {
    return run_rows(&(rows_job){.op = call->op, .x = call->inputs[0], .out = element_at(call->outputs[0], 0)});
}

wk_status ISA(norm)(const wk_call *call) {
    return run_rows(&(rows_job){
        .op = call->op,
        .x = call->inputs[0],
        .weight = data_or_null(call->inputs[1]),
        .bias = data_or_null(call->inputs[2]),
        .epsilon = call->attributes.reduce.epsilon,
        .out = element_at(call->outputs[0], 0),
    });
}

wk_status ISA(rms_norm_into)(void *out, const wk_view *x, const wk_view *weight, float epsilon) {
    return run_rows(
        &(rows_job){.op = WK_OP_RMS_NORM, .x = x, .weight = data_or_null(weight), .epsilon = epsilon, .out = out});
}
