// ROW_NORM_GRADIENT and CHANNEL_NORM_GRADIENT, with the formulas of gpu/kernels/norm_gradients.metal. Sums run in f32
// lanes over short blocks and in f64 across them. How rows are cut into bands depends on the shape alone.
#include <math.h>

#include "cpu/kernels/reals.h"
#include "cpu/kernels/runs.h"

enum { SUM_BLOCK = 64 * LANES, ROW_CYCLES = 80, FEWEST_BAND_ROWS = 16, MOST_BANDS = 128 };

typedef struct row {
    const char *g;
    const char *x;
    char *out;
    int64_t width;
} row;

// The sums of c, c^2, u and u * c, where c is x less a centre, and u is g times the weights.
typedef struct moments {
    double drift;
    double squares;
    double pull;
    double tilt;
} moments;

typedef struct norm {
    float centre;
    float drift;
    float scale;
    float pull;
    float tilt;
} norm;

INLINE float mean_of(wk_dtype dtype, row at) {
    double total = 0;
    for (int64_t start = 0; start < at.width; start += SUM_BLOCK) {
        floats sum = {0};
        for (int64_t i = start; i < least(at.width, start + SUM_BLOCK); i += LANES)
            sum += load_until(dtype, at.x, i, at.width);
        total += sum_lanes(sum);
    }
    return (float)(total / (double)at.width);
}

// `weights` may be NULL.
INLINE moments moments_of(wk_dtype dtype, row at, const float *weights, float centre) {
    moments total = {0};
    for (int64_t start = 0; start < at.width; start += SUM_BLOCK) {
        floats sums[4] = {{0}};
        for (int64_t i = start; i < least(at.width, start + SUM_BLOCK); i += LANES) {
            const floats c = first_lanes(load_until(dtype, at.x, i, at.width) - centre, at.width - i, 0);
            floats u = load_until(dtype, at.g, i, at.width);
            if (weights) u *= load(weights + i);
            sums[0] += c;
            sums[1] = multiply_add(c, c, sums[1]);
            sums[2] += u;
            sums[3] = multiply_add(u, c, sums[3]);
        }
        const floats four = sum_lanes_of_four(sums[0], sums[1], sums[2], sums[3]);
        total = (moments){total.drift + four[0], total.squares + four[1], total.pull + four[2], total.tilt + four[3]};
    }
    return total;
}

INLINE floats gradient_of(norm by, floats u, floats c) {
    return (u - by.pull - c * by.tilt) * by.scale;
}

// Rows

typedef struct bands_job {
    const wk_call *call;
    int64_t band_rows;
    int64_t bands;
    int64_t pitch;        // the width in whole vectors
    const float *weights; // [pitch], ones if the norm has none
    float *sums;          // [bands, 2, pitch], for the weight and the bias; or NULL
} bands_job;

INLINE void norm_row(wk_dtype dtype, const bands_job *job, row at, float *sums) {
    const wk_gradient_attributes *how = &job->call->attributes.gradient;
    const bool centred = how->forward == WK_OP_LAYER_NORM;
    const float *weights = job->weights;
    const int64_t pitch = job->pitch;

    const float centre = centred ? mean_of(dtype, at) : 0;
    const moments found = moments_of(dtype, at, weights, centre);
    const double share = 1 / (double)at.width;
    const double drift = centred ? found.drift * share : 0;
    const double pull = centred ? found.pull * share : 0;
    const double variance = found.squares * share - drift * drift;
    const double scale = 1 / sqrt((variance < 0 ? 0 : variance) + (float)how->epsilon);
    const norm by = {centre, (float)drift, (float)scale, (float)pull,
                     (float)((found.tilt * share - drift * pull) * scale * scale)};

    for (int64_t i = 0; i < at.width; i += LANES) {
        const floats g = load_until(dtype, at.g, i, at.width);
        const floats c = load_until(dtype, at.x, i, at.width) - by.centre - by.drift;
        __builtin_prefetch(at.g + (at.width + i) * float_bytes(dtype), 0, 2);
        __builtin_prefetch(at.x + (at.width + i) * float_bytes(dtype), 0, 2);
        store_until(dtype, at.out, i, at.width, gradient_of(by, g * load(weights + i), c));
        if (!sums) continue;

        store(sums + i, multiply_add(g, c * by.scale, load(sums + i)));
        store(sums + pitch + i, g + load(sums + pitch + i));
    }
}

static bool bands_task(const void *context, int64_t begin, int64_t end) {
    const bands_job *job = context;
    const wk_view *g = job->call->inputs[WK_BACK_G];
    const wk_view *x = job->call->inputs[WK_BACK_X];
    for (int64_t band = begin; band < end; band++) {
        float *sums = job->sums ? job->sums + 2 * band * job->pitch : NULL;
        if (sums) memset(sums, 0, 2 * (size_t)job->pitch * sizeof *sums);

        for (int64_t i = band * job->band_rows; i < least((band + 1) * job->band_rows, x->sizes[0]); i++) {
            const row at = {element_at(g, i * g->strides[0]), element_at(x, i * x->strides[0]),
                            element_at(job->call->outputs[WK_FOR_X], i * x->sizes[1]), x->sizes[1]};
            if (x->dtype == WK_F32)
                norm_row(WK_F32, job, at, sums);
            else
                norm_row(x->dtype, job, at, sums);
        }
    }
    return true;
}

// An item is a vector of the weight's sums or of the bias's.
static bool join_task(const void *context, int64_t begin, int64_t end) {
    const bands_job *job = context;
    for (int64_t i = begin * LANES; i < end * LANES; i += LANES) {
        const wk_view *out = job->call->outputs[WK_FOR_WEIGHT + i / job->pitch];
        if (!out) continue;

        floats sum = {0};
        for (int64_t band = 0; band < job->bands; band++) sum += load(job->sums + 2 * band * job->pitch + i);
        store_until(out->dtype, element_at(out, 0), i % job->pitch, out->sizes[0], sum);
    }
    return true;
}

wk_status ISA(row_norm_gradient)(const wk_call *call) {
    const wk_view *weight = call->inputs[WK_BACK_WEIGHT];
    const int64_t rows = call->inputs[WK_BACK_X]->sizes[0];
    const int64_t width = call->inputs[WK_BACK_X]->sizes[1];
    const bool has_sums = call->outputs[WK_FOR_WEIGHT] || call->outputs[WK_FOR_BIAS];
    bands_job job = {
        .call = call,
        .band_rows = has_sums ? most(FEWEST_BAND_ROWS, divide_up(rows, MOST_BANDS)) : 1,
        .pitch = round_up(width, LANES),
    };
    job.bands = divide_up(rows, job.band_rows);

    float *weights = scratch_floats(WK_SCRATCH_OPERAND, job.pitch);
    job.weights = weights;
    job.sums = has_sums ? scratch_floats(WK_SCRATCH_SHARED, 2 * job.bands * job.pitch) : NULL;
    if (!weights || (has_sums && !job.sums)) return wk_fail_scratch();
    for (int64_t i = weight ? width : 0; i < job.pitch; i++) weights[i] = 1;
    if (weight) copy_packed(weights, WK_F32, element_at(weight, 0), weight->dtype, width);

    const wk_status status = wk_parallel(bands_task, &job, job.bands, job.band_rows * (ROW_CYCLES + 2 * width));
    return status == WK_OK && has_sums ? wk_parallel(join_task, &job, 2 * job.pitch / LANES, 4 * job.bands) : status;
}

// Channels

typedef struct pair {
    double pull;
    double tilt;
} pair;

typedef struct channels_job {
    const wk_call *call;
    int64_t channels;
    int64_t statistics;
    norm *norms;    // for each statistic
    pair *row_sums; // of g and of g * c

    // For the short rows of a batch norm, an image is one row, with a norm for each of its columns.
    int64_t pitch;
    float *columns; // [COLUMN_PARTS][pitch]
} channels_job;

static int64_t statistic_of(const channels_job *job, int64_t index) {
    return index / job->call->attributes.gradient.group % job->statistics;
}

static row channel_at(const wk_call *call, int64_t index) {
    const int64_t width = call->inputs[WK_BACK_X]->sizes[2];
    return (row){element_at(call->inputs[WK_BACK_G], index * width), element_at(call->inputs[WK_BACK_X], index * width),
                 element_at(call->outputs[WK_FOR_X], index * width), width};
}

static bool channel_sums_task(const void *context, int64_t begin, int64_t end) {
    const channels_job *job = context;
    const wk_dtype dtype = job->call->inputs[WK_BACK_X]->dtype;
    for (int64_t i = begin; i < end; i++) {
        const norm by = job->norms[statistic_of(job, i)];
        const row at = channel_at(job->call, i);
        const moments found =
            dtype == WK_F32 ? moments_of(WK_F32, at, NULL, by.centre) : moments_of(dtype, at, NULL, by.centre);
        job->row_sums[i] = (pair){found.pull, found.tilt - by.drift * found.pull};
    }
    return true;
}

// `totals` has room for each statistic and then each channel.
static void join_channels(const channels_job *job, int64_t rows, pair *totals) {
    const wk_call *call = job->call;
    pair *by_channel = totals + job->statistics;
    memset(totals, 0, (size_t)(job->statistics + job->channels) * sizeof *totals);
    for (int64_t i = 0; i < rows; i++) {
        const int64_t statistic = statistic_of(job, i);
        const int64_t channel = i % job->channels;
        const double weight = real_at(call->inputs[WK_BACK_WEIGHT], channel, 1);
        totals[statistic].pull += weight * job->row_sums[i].pull;
        totals[statistic].tilt += weight * job->row_sums[i].tilt;
        by_channel[channel].pull += job->row_sums[i].pull;
        by_channel[channel].tilt += job->row_sums[i].tilt * job->norms[statistic].scale;
    }

    for (int64_t i = 0; i < job->channels; i++) {
        set_real(call->outputs[WK_FOR_WEIGHT], i, by_channel[i].tilt);
        set_real(call->outputs[WK_FOR_BIAS], i, by_channel[i].pull);
    }

    const double share = (double)job->statistics / (double)wk_view_numel(call->inputs[WK_BACK_X]);
    for (int64_t i = 0; i < job->statistics && !call->attributes.gradient.fixed; i++) {
        norm *by = &job->norms[i];
        by->pull = (float)(totals[i].pull * share);
        by->tilt = (float)(totals[i].tilt * share * by->scale * by->scale);
    }
}

static bool channels_task(const void *context, int64_t begin, int64_t end) {
    const channels_job *job = context;
    const wk_dtype dtype = job->call->inputs[WK_BACK_X]->dtype;
    const bool fixed = job->call->attributes.gradient.fixed;
    for (int64_t index = begin; index < end; index++) {
        const norm by = job->norms[statistic_of(job, index)];
        const float weight = (float)real_at(job->call->inputs[WK_BACK_WEIGHT], index % job->channels, 1);
        const row at = channel_at(job->call, index);
        for (int64_t i = 0; i < at.width; i += LANES) {
            const floats c = fixed ? splat(0) : load_until(dtype, at.x, i, at.width) - by.centre - by.drift;
            store_until(dtype, at.out, i, at.width, gradient_of(by, load_until(dtype, at.g, i, at.width) * weight, c));
        }
    }
    return true;
}

// In `row_sums`, a band of BAND_IMAGES stands for one image.
enum { CENTRES, DRIFTS, SCALES, PULLS, TILTS, WEIGHTS, COLUMN_PARTS };
enum { SHORT_ROW = 32, BAND_IMAGES = 32, STRIP_CHANNELS = 64 };

static void spread_over_columns(const channels_job *job) {
    const int64_t width = job->call->inputs[WK_BACK_X]->sizes[2];
    memset(job->columns, 0, (size_t)(COLUMN_PARTS * job->pitch) * sizeof *job->columns);
    for (int64_t channel = 0; channel < job->channels; channel++) {
        const norm by = job->norms[channel];
        const float weight = (float)real_at(job->call->inputs[WK_BACK_WEIGHT], channel, 1);
        const float parts[COLUMN_PARTS] = {by.centre, by.drift, by.scale, by.pull, by.tilt, weight};
        for (int part = 0; part < COLUMN_PARTS; part++)
            for (int64_t i = 0; i < width; i++) job->columns[part * job->pitch + channel * width + i] = parts[part];
    }
}

// An item is a strip of channels over a band of images.
static bool column_sums_task(const void *context, int64_t begin, int64_t end) {
    const channels_job *job = context;
    const wk_view *x = job->call->inputs[WK_BACK_X];
    const int64_t width = x->sizes[2];
    const int64_t strips = divide_up(job->channels, STRIP_CHANNELS);

    for (int64_t item = begin; item < end; item++) {
        const int64_t band = item / strips;
        const int64_t first = item % strips * STRIP_CHANNELS;
        const int64_t count = least(STRIP_CHANNELS, job->channels - first);
        const float *centres = job->columns + CENTRES * job->pitch + first * width;
        float sums[2][STRIP_CHANNELS * SHORT_ROW];
        for (int i = 0; i < 2; i++) memset(sums[i], 0, (size_t)round_up(count * width, LANES) * sizeof(float));

        for (int64_t image = band * BAND_IMAGES; image < least((band + 1) * BAND_IMAGES, x->sizes[0]); image++) {
            const row at = channel_at(job->call, image * job->channels + first);
            for (int64_t i = 0; i < count * width; i += LANES) {
                const floats g = load_until(x->dtype, at.g, i, count * width);
                const floats c = load_until(x->dtype, at.x, i, count * width) - load(centres + i);
                store(sums[0] + i, load(sums[0] + i) + g);
                store(sums[1] + i, multiply_add(g, c, load(sums[1] + i)));
            }
        }

        for (int64_t channel = 0; channel < count; channel++) {
            pair total = {0};
            for (int64_t i = channel * width; i < (channel + 1) * width; i++)
                total = (pair){total.pull + sums[0][i], total.tilt + sums[1][i]};
            total.tilt -= job->norms[first + channel].drift * total.pull;
            job->row_sums[band * job->channels + first + channel] = total;
        }
    }
    return true;
}

// An item is an image.
static bool columns_task(const void *context, int64_t begin, int64_t end) {
    const channels_job *job = context;
    const wk_dtype dtype = job->call->inputs[WK_BACK_X]->dtype;
    const bool fixed = job->call->attributes.gradient.fixed;
    const int64_t width = job->channels * job->call->inputs[WK_BACK_X]->sizes[2];
    const int64_t pitch = job->pitch;
    const float *columns = job->columns;

    for (int64_t image = begin; image < end; image++) {
        const row at = channel_at(job->call, image * job->channels);
        for (int64_t i = 0; i < width; i += LANES) {
            floats by[COLUMN_PARTS];
            UNROLLED for (int part = 0; part < COLUMN_PARTS; part++) by[part] = load(columns + part * pitch + i);

            const floats c = fixed ? splat(0) : load_until(dtype, at.x, i, width) - by[CENTRES] - by[DRIFTS];
            const floats u = load_until(dtype, at.g, i, width) * by[WEIGHTS];
            store_until(dtype, at.out, i, width, (u - by[PULLS] - c * by[TILTS]) * by[SCALES]);
        }
    }
    return true;
}

static wk_status go_by_columns(channels_job *job, int64_t bands) {
    const int64_t *sizes = job->call->inputs[WK_BACK_X]->sizes;
    job->pitch = round_up(sizes[1] * sizes[2], LANES) + LANES;
    job->columns = scratch_floats(WK_SCRATCH_TASK, COLUMN_PARTS * job->pitch);
    if (!job->columns) return wk_fail_scratch();

    spread_over_columns(job);
    const wk_status status = wk_parallel(column_sums_task, job, bands * divide_up(sizes[1], STRIP_CHANNELS),
                                         BAND_IMAGES * least(sizes[1], STRIP_CHANNELS) * sizes[2] / 2);
    if (status != WK_OK) return status;

    join_channels(job, bands * sizes[1], job->row_sums + bands * sizes[1]);
    spread_over_columns(job);
    return wk_parallel(columns_task, job, sizes[0], job->pitch);
}

wk_status ISA(channel_norm_gradient)(const wk_call *call) {
    const wk_view *const *in = call->inputs;
    const int64_t *sizes = in[WK_BACK_X]->sizes;
    channels_job job = {.call = call, .channels = sizes[1], .statistics = in[WK_BACK_MEANS]->sizes[0]};
    const bool by_columns =
        sizes[2] <= SHORT_ROW && job.statistics == job.channels && call->attributes.gradient.group == 1;
    const int64_t images = by_columns ? divide_up(sizes[0], BAND_IMAGES) : sizes[0];
    const int64_t rows = images * sizes[1];
    job.norms = wk_scratch(WK_SCRATCH_OPERAND, (size_t)job.statistics * sizeof(norm));
    job.row_sums = wk_scratch(WK_SCRATCH_SHARED, (size_t)(rows + job.statistics + job.channels) * sizeof(pair));
    if (!job.norms || !job.row_sums) return wk_fail_scratch();

    for (int64_t i = 0; i < job.statistics; i++)
        job.norms[i] = (norm){
            .centre = (float)real_at(in[WK_BACK_MEANS], i, 0),
            .drift = (float)real_at(in[WK_BACK_DRIFTS], i, 0),
            .scale = (float)(1 / sqrt(real_at(in[WK_BACK_VARIANCES], i, 1) + call->attributes.gradient.epsilon)),
        };

    if (by_columns) return go_by_columns(&job, images);

    const wk_status status = wk_parallel(channel_sums_task, &job, rows, ROW_CYCLES + sizes[2] / 2);
    if (status != WK_OK) return status;

    join_channels(&job, rows, job.row_sums + rows);
    return wk_parallel(channels_task, &job, rows, ROW_CYCLES + sizes[2] / 2);
}
