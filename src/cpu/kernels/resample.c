// Pooling and resizing. Every filter is separable. So a task combines input rows for LANES output rows, transposes
// them, and then combines columns with a row in each lane, which needs no gathers whatever the windows are.
//
// f64, a few long rows and very large windows take a scalar loop that sums in double.
#include <math.h>

#include "cpu/kernels/max_pool.h"
#include "cpu/kernels/patches.h"

enum { MOST_COLUMNS = 256, WANTED_SPAN = 512, MOST_SPAN = 8192, MOST_TAPS = 4096, FEWEST_ROWS = 4 };

typedef struct resample_job {
    const wk_view *x;
    const wk_view *out;
    const wk_spatial_attributes *attributes;
    const char *end; // of x's memory
    wk_filter filter;
    int64_t rows; // of all the planes
    int64_t row_groups;
    int64_t chunk; // of columns
} resample_job;

// The taps of one output along one axis. Tap j is at first + j * gap, kept within the axis. A filter weighs it by its
// distance, (j + place) * zoom.
typedef struct window {
    int64_t first;
    int64_t count;
    int64_t gap;
    int64_t last_index;
    double place;
    double zoom;
    double divisor;
} window;

static int64_t tap_index(const window *taps, int64_t j) {
    return least(most(taps->first + j * taps->gap, 0), taps->last_index);
}

INLINE double tap_weight(wk_filter filter, const window *taps, int64_t j) {
    if (filter < WK_FILTER_LINEAR) return 1;

    const double x = fabs(((double)j + taps->place) * taps->zoom);
    if (filter == WK_FILTER_LINEAR || filter == WK_FILTER_WIDE_LINEAR) return x < 1 ? 1 - x : 0;

    // Keys's cubic, in factors that keep its roundings small. The antialiased one is Pillow's.
    const double a = filter == WK_FILTER_CUBIC ? -0.75 : -0.5;
    return x < 1 ? (x - 1) * (((a + 2) * x - 1) * x - 1) : x < 2 ? a * (x - 1) * (x - 2) * (x - 2) : 0;
}

static void slide(window *taps, wk_sliding along, bool counts_padding, int64_t i) {
    const int64_t size = taps->last_index + 1;
    const int64_t start = i * along.stride - along.padding;
    const int64_t skipped = start < 0 ? divide_up(-start, along.dilation) : 0;
    const bool hangs_over = start + (along.kernel - 1) * along.dilation >= size;

    taps->first = start + skipped * along.dilation;
    taps->gap = along.dilation;
    taps->count = most(0, (hangs_over ? divide_up(size - start, along.dilation) : along.kernel) - skipped);
    taps->divisor = (double)(counts_padding ? least(along.kernel, size + along.padding - start) : taps->count);
}

// (i + before) * step + after, rounded once, to f32 unless `wide`.
static double position(bool wide, int64_t i, float before, double step, float after) {
    return wide ? fma((double)i + before, step, after) : fmaf((float)i + before, (float)step, after);
}

static void widen_filter(window *taps, wk_filter filter, bool wide, double step, int64_t i) {
    const double center = position(wide, i, 0.5f, step, 0);
    const double support = (filter == WK_FILTER_WIDE_CUBIC ? 2 : 1) * (step > 1 ? step : 1);
    const double low = wide ? center - support : (float)(center - support);
    const double high = wide ? center + support : (float)(center + support);

    taps->first = most((int64_t)(low + 0.5), 0);
    taps->count = most(least((int64_t)(high + 0.5), taps->last_index + 1) - taps->first, 0);
    taps->place = (double)taps->first - center + 0.5;
    taps->zoom = step > 1 ? 1 / step : 1;

    double total = 0;
    for (int64_t j = 0; j < taps->count; j++) total += tap_weight(filter, taps, j);
    taps->divisor = total != 0 ? total : 1;
}

static window window_of(const resample_job *job, int axis, int64_t i) {
    const wk_filter filter = job->filter;
    const int64_t size = job->x->sizes[1 + axis];
    window taps = {.first = i, .count = 1, .gap = 1, .last_index = size - 1, .zoom = 1, .divisor = 1};

    if (filter == WK_FILTER_MAX || filter == WK_FILTER_AVERAGE) {
        slide(&taps, job->attributes->resample.axes[axis], job->attributes->resample.counts_padding, i);
        return taps;
    }
    if (filter == WK_FILTER_ADAPTIVE) {
        const int64_t outputs = job->out->sizes[1 + axis];
        taps.first = i * (size / outputs) + i * (size % outputs) / outputs;
        taps.count = (i + 1) * (size / outputs) + divide_up((i + 1) * (size % outputs), outputs) - taps.first;
        taps.divisor = (double)taps.count;
        return taps;
    }

    const double step = job->attributes->resample.steps[axis];
    const float half = job->attributes->resample.centered ? 0.5f : 0;
    const bool wide = job->x->dtype == WK_F64;
    if (step < 0) return taps;

    if (filter == WK_FILTER_NEAREST) {
        taps.first = (int64_t)(float)position(wide, i, half, step, 0);
    } else if (filter == WK_FILTER_LINEAR || filter == WK_FILTER_CUBIC) {
        const bool cubic = filter == WK_FILTER_CUBIC;
        const double found = position(wide, i, half, step, -half);
        const double at = found < 0 && !cubic ? 0 : found;
        const int64_t below = least((int64_t)floor(at), size - 1);
        taps.first = below - cubic;
        taps.count = cubic ? 4 : 2;
        taps.place = (at - (double)below < 1 ? (double)below - at : -1) - cubic;
    } else {
        widen_filter(&taps, filter, wide, step, i);
    }
    return taps;
}

// Up to LANES rows of the output by a chunk of its columns.
typedef struct block {
    int64_t rows;
    window down[LANES];
    const char *planes[LANES];
    char *out; // at its first row and column

    int64_t columns;
    window across[MOST_COLUMNS];
    int64_t left; // the input columns that it reads
    int64_t span;
    int64_t taps; // of all its columns

    int32_t *indices; // of those taps, from `left`
    float *weights;
    float *lines;  // [LANES][pitch]
    float *turned; // [pitch][LANES]
    int64_t pitch;
} block;

static const char *input_row(const resample_job *job, const block *at, int64_t row, int64_t tap) {
    return at->planes[row] + tap_index(&at->down[row], tap) * job->x->strides[1] * element_bytes(job->x->dtype);
}

static double combine_one(const resample_job *job, const block *at, int64_t row, const window *across) {
    const wk_filter filter = job->filter;
    double result = filter == WK_FILTER_MAX ? -INFINITY : 0;

    for (int64_t i = 0; i < at->down[row].count; i++) {
        const char *line = input_row(job, at, row, i);
        double sum = 0;
        for (int64_t j = 0; j < across->count; j++) {
            const double value = real_at(job->x->dtype, line, tap_index(across, j));
            if (filter != WK_FILTER_MAX)
                sum += value * tap_weight(filter, across, j);
            else if (value > result || isnan(value))
                result = value;
        }
        if (filter != WK_FILTER_MAX) result += sum * tap_weight(filter, &at->down[row], i);
    }
    return filter == WK_FILTER_MAX ? result : result / (at->down[row].divisor * across->divisor);
}

static void combine_one_by_one(const resample_job *job, const block *at) {
    double results[MOST_COLUMNS];
    for (int64_t row = 0; row < at->rows; row++) {
        for (int64_t i = 0; i < at->columns; i++) results[i] = combine_one(job, at, row, &at->across[i]);
        copy_packed(at->out + row * job->out->sizes[2] * element_bytes(job->out->dtype), job->out->dtype, results,
                    WK_F64, at->columns);
    }
}

INLINE floats combine(bool maximum, floats so_far, floats value, float weight) {
    return maximum ? choose(beats(value, so_far), value, so_far) : multiply_add(value, splat(weight), so_far);
}

INLINE void combine_rows(wk_dtype dtype, bool maximum, const resample_job *job, const block *at) {
    const floats nothing = splat(maximum ? -INFINITY : 0);
    const int64_t span = at->span;

    for (int64_t row = 0; row < LANES; row++) {
        float *line = at->lines + row * at->pitch;
        const int64_t count = row < at->rows ? at->down[row].count : 0;
        for (int64_t i = 0; count == 0 && i < span; i += LANES) store(line + i, nothing);

        for (int64_t tap = 0; tap < count; tap++) {
            const char *from = input_row(job, at, row, tap) + at->left * float_bytes(dtype);
            const float weight = (float)tap_weight(job->filter, &at->down[row], tap);

            // What lies past the span is never used, and a whole vector is quicker to load.
            const int64_t readable = (job->end - from) / float_bytes(dtype);
            for (int64_t i = 0; i < span; i += LANES) {
                const floats value = load_until(dtype, from, i, readable);
                store(line + i, tap > 0   ? combine(maximum, load(line + i), value, weight)
                                : maximum ? value
                                          : value * weight);
            }
        }
    }
}

INLINE void combine_in_lanes(wk_dtype dtype, bool maximum, const resample_job *job, const block *at) {
    combine_rows(dtype, maximum, job, at);
    for (int64_t i = 0; i < at->span; i += LANES)
        ISA(transpose_columns)(at->turned + i * LANES, LANES, at->lines + i, at->pitch, LANES);

    floats divisors = splat(1);
    for (int64_t row = 0; row < at->rows; row++) divisors[row] = (float)at->down[row].divisor;

    const float *turned = at->turned;
    const int32_t *indices = at->indices;
    const float *weights = at->weights;
    const int64_t row_length = job->out->sizes[2];
    for (int64_t first = 0, tap = 0; first < at->columns; first += LANES) {
        floats results[LANES];
        for (int64_t i = 0; i < LANES; i++) {
            results[i] = splat(maximum ? -INFINITY : 0);
            if (first + i >= at->columns) continue;

            floats result = results[i];
            for (const int64_t end = tap + at->across[first + i].count; tap < end; tap++)
                result = combine(maximum, result, load(turned + (int64_t)indices[tap] * LANES), weights[tap]);
            results[i] = maximum ? result : result / (divisors * (float)at->across[first + i].divisor);
        }

        transpose(results);
        for (int64_t row = 0; row < at->rows; row++)
            store_until(dtype, at->out + row * row_length * float_bytes(dtype), first, at->columns, results[row]);
    }
}

INLINE void combine_as(bool maximum, const resample_job *job, const block *at) {
    if (job->x->dtype == WK_F32)
        combine_in_lanes(WK_F32, maximum, job, at);
    else if (job->x->dtype == WK_BF16)
        combine_in_lanes(WK_BF16, maximum, job, at);
    else
        combine_in_lanes(WK_F16, maximum, job, at);
}

INLINE void pick_as(size_t bytes, const resample_job *job, const block *at) {
    const int64_t columns = at->columns;
    const size_t row_bytes = (size_t)job->out->sizes[2] * bytes;
    const char *previous = NULL;

    for (int64_t row = 0; row < at->rows; row++) {
        const char *from = input_row(job, at, row, 0);
        char *to = at->out + row * row_bytes;
        if (from == previous) memcpy(to, to - row_bytes, columns * bytes);
        for (int64_t i = 0; from != previous && i < columns; i++)
            memcpy(to + i * bytes, from + at->across[i].first * bytes, bytes);
        previous = from;
    }
}

static void fill_block(const resample_job *job, const block *at) {
    const int64_t bytes = element_bytes(job->x->dtype);
    bool in_lanes = at->lines && at->rows >= FEWEST_ROWS;
    for (int64_t row = 0; row < at->rows; row++) in_lanes &= at->down[row].count <= MOST_TAPS;

    if (job->filter == WK_FILTER_NEAREST) {
        if (bytes == 1) pick_as(1, job, at);
        if (bytes == 2) pick_as(2, job, at);
        if (bytes == 4) pick_as(4, job, at);
        if (bytes == 8) pick_as(8, job, at);
    } else if (!in_lanes) {
        combine_one_by_one(job, at);
    } else if (job->filter == WK_FILTER_MAX) {
        combine_as(true, job, at);
    } else {
        combine_as(false, job, at);
    }
}

// Leaves `lines` NULL if these columns are not for the lanes. False if there is no scratch.
static bool take_columns(const resample_job *job, block *at, int64_t first) {
    int64_t right = 0;
    at->columns = least(job->chunk, job->out->sizes[2] - first);
    at->left = job->x->sizes[2] - 1;
    at->taps = 0;
    at->lines = NULL;
    for (int64_t i = 0; i < at->columns; i++) {
        window *taps = &at->across[i];
        *taps = window_of(job, 1, first + i);
        if (job->filter == WK_FILTER_NEAREST) taps->first = tap_index(taps, 0);
        at->left = least(at->left, tap_index(taps, 0));
        right = most(right, tap_index(taps, most(taps->count - 1, 0)));
        at->taps += taps->count;
    }

    at->span = right + 1 - at->left;
    if (job->filter == WK_FILTER_NEAREST || !is_float(job->x->dtype) || job->rows < FEWEST_ROWS || at->span > MOST_SPAN)
        return true;

    at->pitch = (divide_up(at->span, LANES) | 1) * LANES;
    at->lines = scratch_floats(WK_SCRATCH_TASK, 2 * (at->pitch * LANES + at->taps));
    if (!at->lines) return false;
    at->turned = at->lines + at->pitch * LANES;
    at->weights = at->turned + at->pitch * LANES;
    at->indices = (int32_t *)(at->weights + at->taps);

    for (int64_t i = 0, tap = 0; i < at->columns; i++) {
        for (int64_t j = 0; j < at->across[i].count; j++, tap++) {
            at->indices[tap] = (int32_t)(tap_index(&at->across[i], j) - at->left);
            at->weights[tap] = (float)tap_weight(job->filter, &at->across[i], j);
        }
    }
    return true;
}

static void take_rows(const resample_job *job, block *at, int64_t first) {
    const int64_t height = job->out->sizes[1];
    int64_t plane = first / height;
    int64_t y = first % height;

    at->rows = least(LANES, job->rows - first);
    for (int64_t row = 0; row < at->rows; row++) {
        at->planes[row] = element_at(job->x, plane * job->x->strides[0]);
        at->down[row] = row >= height ? at->down[row - height] : window_of(job, 0, y);
        plane += ++y == height;
        if (y == height) y = 0;
    }
}

// An item is a block. Neighbouring items share their columns.
static bool resample_task(const void *context, int64_t begin, int64_t end) {
    const resample_job *job = context;
    block at;

    for (int64_t item = begin; item < end; item++) {
        const int64_t row = item % job->row_groups * LANES;
        const int64_t column = item / job->row_groups * job->chunk;
        if ((item == begin || row == 0) && !take_columns(job, &at, column)) return false;

        take_rows(job, &at, row);
        at.out = element_at(job->out, row * job->out->sizes[2] + column);
        fill_block(job, &at);
    }
    return true;
}

wk_status ISA(resample)(const wk_call *call) {
    const wk_view *x = call->inputs[0];
    const wk_view *out = call->outputs[0];
    resample_job job = {
        .x = x, .out = out, .attributes = &call->attributes.spatial, .rows = out->sizes[0] * out->sizes[1]};
    job.end = view_end(x);
    job.filter = job.attributes->resample.filter;
    if (job.filter == WK_FILTER_MAX && out->sizes[2] >= LANES &&
        has_close_windows(x->dtype, job.attributes->resample.axes[1]))
        return ISA(max_pool)(call);

    job.row_groups = divide_up(job.rows, LANES);
    job.chunk = least(MOST_COLUMNS, round_up(WANTED_SPAN * out->sizes[2] / x->sizes[2] + 1, LANES));

    const int64_t items = job.row_groups * divide_up(out->sizes[2], job.chunk);
    return wk_parallel(resample_task, &job, items, (wk_view_numel(x) / 2 + wk_view_numel(out)) / items);
}
