// RMS_NORM and LAYER_NORM. A thread takes whole rows, and makes its passes over a row while it is in the
// cache. Sums run in f32 lanes over short blocks and in f64 across them, so a long row loses no accuracy.
#include <math.h>

#include "cpu/kernels/folds.h"
#include "cpu/kernels/runs.h"

enum { SUMS = 4, SUM_BLOCK = 64 * LANES, ROW_CYCLES = 60, GROUP = 16, GROUP_FLOATS = 4096 };

typedef struct rows_job {
    bool centered;
    const wk_view *x;
    const wk_view *weight;
    const wk_view *bias;
    const wk_view *residual;
    double epsilon;
    char *out;
} rows_job;

typedef struct row {
    const float *x;
    char *out;
    const char *next; // the next row of the input
    int64_t width;
    float center;
} row;

// One pass over each row fetches the next, so that memory and arithmetic overlap.
INLINE void prefetch_row(wk_dtype dtype, row at, int64_t i) {
    __builtin_prefetch(at.next + i * float_bytes(dtype), 0, 2);
    __builtin_prefetch(at.out + (at.width + i) * float_bytes(dtype), 1, 2);
}

// The sums of x - center and of its square. Inlining drops the one that is not used.
typedef struct moments {
    double first;
    double second;
} moments;

INLINE moments moments_of(const float *x, int64_t width, float center) {
    moments total = {0};
    for (int64_t i = 0; i < width;) {
        const int64_t end = least(width, i + SUM_BLOCK);
        floats sums[SUMS] = {0};
        floats squares[SUMS] = {0};
        while (i + (int64_t)SUMS * LANES <= end) {
            UNROLLED for (int j = 0; j < SUMS; j++, i += LANES) {
                const floats offset = load(x + i) - center;
                sums[j] += offset;
                squares[j] = multiply_add(offset, offset, squares[j]);
            }
        }
        for (; i < end; i += LANES) {
            const floats offset = first_lanes(load_until(WK_F32, x, i, width) - center, width - i, 0);
            sums[0] += offset;
            squares[0] = multiply_add(offset, offset, squares[0]);
        }

        total.first += sum_lanes((sums[0] + sums[1]) + (sums[2] + sums[3]));
        total.second += sum_lanes((squares[0] + squares[1]) + (squares[2] + squares[3]));
    }
    return total;
}

static double scale_for(double variance, double epsilon) {
    return 1 / sqrt((variance < 0 ? 0 : variance) + epsilon);
}

// The mean is held as a center and a drift, since its rounding to f32 may be as large as the spread.
INLINE void write_row(wk_dtype dtype, wk_dtype weight_dtype, row at, float drift, float scale, const rows_job *job) {
    const float *x = at.x;
    const int64_t width = at.width;
    const void *weight = data_or_null(job->weight);
    const void *bias = data_or_null(job->bias);

    for (int64_t i = 0; i < width; i += LANES) {
        floats value = (load_until(WK_F32, x, i, width) - at.center - drift) * scale;
        if (weight) value *= load_until(weight_dtype, weight, i, width);
        if (bias) value += load_until(weight_dtype, bias, i, width);
        store_until(dtype, at.out, i, width, value);
        prefetch_row(dtype, at, i);
    }
}

// A row in f32, with any residual. `room` gets whole vectors, since reading one just after a part was written stalls.
INLINE const float *widened_row(wk_dtype dtype, const rows_job *job, int64_t index, float *room) {
    const int64_t width = job->x->sizes[1];
    const char *x = element_at(job->x, index * job->x->strides[0]);
    const char *residual = job->residual ? element_at(job->residual, index * job->residual->strides[0]) : NULL;
    if (dtype == WK_F32 && !residual) return (const float *)x;

    int64_t i = 0;
    for (; !residual && i + LANES <= width; i += LANES) store(room + i, load_as(dtype, x, i));
    for (; i < width; i += LANES) {
        const floats value = load_until(dtype, x, i, width);
        store(room + i, residual ? value + load_until(dtype, residual, i, width) : value);
    }
    return room;
}

// Each step is taken for all `count` rows before the next, so that their sums overlap and their roots make vectors.
INLINE void norm_rows(wk_dtype dtype, wk_dtype weight_dtype, const rows_job *job, int64_t first, int64_t count,
                      float *room) {
    const int64_t width = job->x->sizes[1];
    row rows[GROUP];
    for (int64_t i = 0; i < count; i++) {
        rows[i].x = widened_row(dtype, job, first + i, room + i * round_up(width, LANES));
        rows[i].out = job->out + (first + i) * width * float_bytes(dtype);
        rows[i].next = element_at(job->x, least(first + i + 1, job->x->sizes[0] - 1) * job->x->strides[0]);
        rows[i].width = width;
        rows[i].center = job->centered ? (float)(moments_of(rows[i].x, width, 0).first / (double)width) : 0;
    }

    double sums[GROUP];
    double squares[GROUP];
    for (int64_t i = 0; i < count; i++) {
        const moments around = moments_of(rows[i].x, width, rows[i].center);
        sums[i] = job->centered ? around.first : 0;
        squares[i] = around.second;
    }

    float drifts[GROUP];
    float scales[GROUP];
    for (int64_t i = 0; i < count; i++) {
        const double drift = sums[i] / (double)width;
        drifts[i] = (float)drift;
        scales[i] = (float)scale_for(squares[i] / (double)width - drift * drift, (float)job->epsilon);
    }
    for (int64_t i = 0; i < count; i++) write_row(dtype, weight_dtype, rows[i], drifts[i], scales[i], job);
}

static bool rows_task(const void *context, int64_t begin, int64_t end) {
    const rows_job *job = context;
    const wk_dtype dtype = job->x->dtype;
    const wk_dtype weight_dtype = job->weight ? job->weight->dtype : job->bias ? job->bias->dtype : dtype;
    const int64_t width = job->x->sizes[1];
    const int64_t group = least(GROUP, 1 + GROUP_FLOATS / (width + 1));

    float *room = scratch_floats(WK_SCRATCH_TASK, group * round_up(width, LANES));
    if (!room) return false;

    for (int64_t i = begin; i < end; i += group) {
        const int64_t count = least(group, end - i);
        if (dtype == WK_F32 && weight_dtype == WK_F32)
            norm_rows(WK_F32, WK_F32, job, i, count, room);
        else if (dtype == WK_BF16 && weight_dtype == WK_BF16)
            norm_rows(WK_BF16, WK_BF16, job, i, count, room);
        else
            norm_rows(dtype, weight_dtype, job, i, count, room);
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
        .residual = call->inputs[WK_NORM_RESIDUAL],
        .epsilon = call->attributes.reduce.epsilon,
        .out = element_at(call->outputs[0], 0),
    });
}

wk_status ISA(rms_norm_into)(void *out, const wk_view *x, const wk_view *weight, float epsilon) {
    return run_rows(&(rows_job){.x = x, .weight = weight, .epsilon = epsilon, .out = out});
}
