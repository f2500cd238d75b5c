// CHANNEL_NORM. Each row becomes (x - center) * gain + shift, with three numbers that are worked out beforehand.
#include <math.h>

#include "cpu/kernels/folds.h"
#include "cpu/kernels/reals.h"
#include "cpu/kernels/runs.h"

enum { CENTERS, GAINS, SHIFTS, TABLES };

enum { ROW_CYCLES = 20 };

typedef struct channels_job {
    const wk_view *x;
    const wk_view *out;
    int64_t period;       // rows until the numbers repeat
    const double *tables; // [TABLES, period]
    const float *narrow;  // the same in f32
} channels_job;

static void fill_tables(const wk_call *call, double *tables, int64_t period) {
    const wk_view *const *in = call->inputs;
    for (int64_t row = 0; row < period; row++) {
        const int64_t channel = row % in[WK_NORM_X]->sizes[1];
        const int64_t statistic = row / call->attributes.reduce.group;
        const double deviation = sqrt(real_at(in[WK_NORM_VARIANCES], statistic, 1) + call->attributes.reduce.epsilon);
        const double gain = real_at(in[WK_NORM_WEIGHT], channel, 1) / deviation;
        const double drift = real_at(in[WK_NORM_DRIFTS], statistic, 0);

        tables[CENTERS * period + row] = real_at(in[WK_NORM_MEANS], statistic, 0);
        tables[GAINS * period + row] = gain;
        tables[SHIFTS * period + row] = real_at(in[WK_NORM_BIAS], channel, 0) - (drift == 0 ? 0 : drift * gain);
    }
}

static bool real_rows_task(const void *context, int64_t begin, int64_t end) {
    const channels_job *job = context;
    const int64_t width = job->x->sizes[2];
    for (int64_t row = begin; row < end; row++) {
        const double *x = (const double *)element_at(job->x, row * width);
        double *out = (double *)element_at(job->out, row * width);
        const double *numbers = job->tables + row % job->period;
        const double center = numbers[CENTERS * job->period];
        const double gain = numbers[GAINS * job->period];
        const double shift = numbers[SHIFTS * job->period];
        for (int64_t i = 0; i < width; i++) out[i] = (x[i] - center) * gain + shift;
    }
    return true;
}

static bool rows_task(const void *context, int64_t begin, int64_t end) {
    const channels_job *job = context;
    const wk_dtype dtype = job->x->dtype;
    const int64_t width = job->x->sizes[2];
    for (int64_t row = begin; row < end; row++) {
        const char *x = element_at(job->x, row * width);
        char *out = element_at(job->out, row * width);
        const float *numbers = job->narrow + row % job->period;
        const floats center = splat(numbers[CENTERS * job->period]);
        const floats gain = splat(numbers[GAINS * job->period]);
        const floats shift = splat(numbers[SHIFTS * job->period]);
        for (int64_t i = 0; i < width; i += LANES)
            store_until(dtype, out, i, width, multiply_add(load_until(dtype, x, i, width) - center, gain, shift));
    }
    return true;
}

// Where rows are single elements, vectors go across the channels of a batch item.
static bool items_task(const void *context, int64_t begin, int64_t end) {
    const channels_job *job = context;
    const wk_dtype dtype = job->x->dtype;
    const int64_t channels = job->x->sizes[1];
    for (int64_t item = begin; item < end; item++) {
        const char *x = element_at(job->x, item * channels);
        char *out = element_at(job->out, item * channels);
        const float *numbers = job->narrow + item * channels % job->period;
        for (int64_t i = 0; i < channels; i += LANES) {
            const floats center = load_until(WK_F32, numbers + CENTERS * job->period, i, channels);
            const floats gain = load_until(WK_F32, numbers + GAINS * job->period, i, channels);
            const floats shift = load_until(WK_F32, numbers + SHIFTS * job->period, i, channels);
            store_until(dtype, out, i, channels, multiply_add(load_until(dtype, x, i, channels) - center, gain, shift));
        }
    }
    return true;
}

wk_status ISA(channel_norm)(const wk_call *call) {
    const wk_view *x = call->inputs[WK_NORM_X];
    const int64_t period = call->inputs[WK_NORM_MEANS]->sizes[0] * call->attributes.reduce.group;
    double *tables = wk_scratch(WK_SCRATCH_OPERAND, (size_t)(TABLES * period) * sizeof *tables);
    float *narrow = scratch_floats(WK_SCRATCH_SHARED, TABLES * period);
    if (!tables || !narrow) return wk_fail_scratch();

    fill_tables(call, tables, period);
    copy_packed(narrow, WK_F32, tables, WK_F64, TABLES * period);

    const channels_job job = {x, call->outputs[0], period, tables, narrow};
    if (x->dtype != WK_F64 && x->sizes[2] == 1)
        return wk_parallel(items_task, &job, x->sizes[0], ROW_CYCLES + x->sizes[1] / 2);
    return wk_parallel(x->dtype == WK_F64 ? real_rows_task : rows_task, &job, x->sizes[0] * x->sizes[1],
                       ROW_CYCLES + x->sizes[2] / 2);
}
