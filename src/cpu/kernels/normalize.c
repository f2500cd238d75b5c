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

// `room` holds the row rounded up to whole vectors, and may be x.
static void softmax_row(wk_dtype dtype, void *out, const float *x, float *room, int64_t width) {
    const float largest = largest_of(x, width);

    double total = 0;
    for (int64_t start = 0; start < width; start += SUM_BLOCK) {
        floats sum = {0};
        for (int64_t i = start; i < least(width, start + SUM_BLOCK); i += LANES) {
            const floats weight = first_lanes(decay(load_until(WK_F32, x, i, width) - largest), width - i, 0);
            store(room + i, weight);
            sum += weight;
        }
        total += sum_lanes(sum);
    }

    const float scale = (float)(1 / total);
    for (int64_t i = 0; i < width; i += LANES) store_until(dtype, out, i, width, load(room + i) * scale);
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

static void norm_row(const rows_job *job, void *out, const float *x, int64_t width) {
    const wk_dtype dtype = job->x->dtype;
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
        store_until(dtype, out, i, width, value);
    }
}

static bool rows_task(const void *context, int64_t begin, int64_t end) {
    const rows_job *job = context;
    const wk_dtype dtype = job->x->dtype;
    const int64_t width = job->x->sizes[1];

    float *room = scratch_floats(WK_SCRATCH_TASK, round_up(width, LANES));
    if (!room) return false;

    for (int64_t row = begin; row < end; row++) {
        const float *x = packed_as(WK_F32, (run){element_at(job->x, row * job->x->strides[0]), dtype, 1}, width, room);
        char *out = job->out + row * width * float_bytes(dtype);
        if (job->op == WK_OP_SOFTMAX)
            softmax_row(dtype, out, x, room, width);
        else
            norm_row(job, out, x, width);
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
        .epsilon = call->attributes.epsilon,
        .out = element_at(call->outputs[0], 0),
    });
}

wk_status ISA(rms_norm_into)(void *out, const wk_view *x, const wk_view *weight, float epsilon) {
    return run_rows(
        &(rows_job){.op = WK_OP_RMS_NORM, .x = x, .weight = data_or_null(weight), .epsilon = epsilon, .out = out});
}
