// RMS_NORM and LAYER_NORM. A thread takes whole rows, and makes its passes over a row while it is in the
// cache. Sums run in f32 lanes over short blocks and in f64 across them, so a long row loses no accuracy.
#include <math.h>

#include "cpu/kernels/folds.h"
#include "cpu/kernels/runs.h"

enum { SUM_BLOCK = 64 * LANES, ROW_CYCLES = 60 };

typedef struct rows_job {
    bool centered;
    const wk_view *x;
    const wk_view *weight;
    const wk_view *bias;
    double epsilon;
    char *out;
} rows_job;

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

static double scale_for(double variance, double epsilon) {
    return 1 / sqrt((variance < 0 ? 0 : variance) + epsilon);
}

INLINE void norm_row(wk_dtype dtype, row at, const rows_job *job) {
    const float *x = at.x;
    const int64_t width = at.width;
    const void *weight = data_or_null(job->weight);
    const void *bias = data_or_null(job->bias);
    const wk_dtype weight_dtype = weight ? job->weight->dtype : bias ? job->bias->dtype : dtype;

    // The mean is held in two parts, since its rounding to f32 may be as large as the spread.
    const float center = job->centered ? (float)moment(x, width, 0, false) : 0;
    const double drift = job->centered ? moment(x, width, center, false) : 0;
    const float scale = (float)scale_for(moment(x, width, center, true) - drift * drift, (float)job->epsilon);

    for (int64_t i = 0; i < width; i += LANES) {
        floats value = (load_until(WK_F32, x, i, width) - center - (float)drift) * scale;
        if (weight) value *= load_until(weight_dtype, weight, i, width);
        if (bias) value += load_until(weight_dtype, bias, i, width);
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
        norm_row(dtype, at, job);
    }
    return true;
}

static double real_moment(fold kind, const double *x, int64_t width, double center) {
    double total = 0;
    for (int64_t start = 0; start < width; start += ROW_BLOCK) {
        const block part = {x + start, WK_F64, false, 1, least(ROW_BLOCK, width - start), 0};
        number sum;
        ISA(fold_block)(kind, &part, &(number){center}, &sum);
        total += sum.real;
    }
    return total / (double)width;
}

static bool real_rows_task(const void *context, int64_t begin, int64_t end) {
    const rows_job *job = context;
    const int64_t width = job->x->sizes[1];
    const double *weight = (const double *)data_or_null(job->weight);
    const double *bias = (const double *)data_or_null(job->bias);

    for (int64_t index = begin; index < end; index++) {
        const double *x = (const double *)element_at(job->x, index * job->x->strides[0]);
        const double center = job->centered ? real_moment(FOLD_SUM, x, width, 0) : 0;
        const double drift = job->centered ? real_moment(FOLD_OFFSETS, x, width, center) : 0;
        const double scale = scale_for(real_moment(FOLD_SQUARES, x, width, center) - drift * drift, job->epsilon);

        double *out = (double *)job->out + index * width;
        for (int64_t i = 0; i < width; i++)
            out[i] = (x[i] - center - drift) * scale * (weight ? weight[i] : 1) + (bias ? bias[i] : -0.0);
    }
    return true;
}

static wk_status run_rows(const rows_job *job) {
    wk_task *task = job->x->dtype == WK_F64 ? real_rows_task : rows_task;
    return wk_parallel(task, job, job->x->sizes[0], ROW_CYCLES + job->x->sizes[1]);
}

wk_status ISA(row_norm)(const wk_call *call) {
    return run_rows(&(rows_job){
        .centered = call->op == WK_OP_LAYER_NORM,
        .x = call->inputs[WK_NORM_X],
        .weight = call->inputs[WK_NORM_WEIGHT],
        .bias = call->inputs[WK_NORM_BIAS],
        .epsilon = call->attributes.reduce.epsilon,
        .out = element_at(call->outputs[0], 0),
    });
}

wk_status ISA(rms_norm_into)(void *out, const wk_view *x, const wk_view *weight, float epsilon) {
    return run_rows(&(rows_job){.x = x, .weight = weight, .epsilon = epsilon, .out = out});
}
