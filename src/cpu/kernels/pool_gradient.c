// POOL_GRADIENT. A thread takes whole planes, in f64. It goes through a row of windows one tap at a time, in loops that
// the compiler makes vectors of.
#include "cpu/kernels/max_pool.h"

typedef struct plane {
    const wk_sliding *axes;
    bool counts_padding;
    int64_t sizes[2];
    int64_t outputs[2];
    const double *x;
    const double *g;
    double *sums;

    // For each window of a row.
    double *values;    // the largest so far, or the share of its gradient
    int64_t *places;   // of the largest
    double *fractions; // 1 over the divisor along the row

    range *windows; // for each tap along a row
} plane;

static double divisor_of(const plane *at, int axis, int64_t window) {
    const wk_sliding along = at->axes[axis];
    const int64_t start = window * along.stride - along.padding;
    const int64_t end = start + along.kernel;
    if (at->counts_padding) return (double)(least(end, at->sizes[axis] + along.padding) - start);
    return (double)(least(end, at->sizes[axis]) - most(start, 0));
}

// As in PyTorch, the first of the largest values wins, or the last NaN.
INLINE void compete(double *restrict values, int64_t *restrict places, const double *restrict x, int64_t start,
                    int64_t stride, range windows) {
    for (int64_t i = windows.first; i < windows.end; i++) {
        const double value = x[start + i * stride];
        const bool wins = (places[i] < 0) | (value > values[i]) | (value != value);
        values[i] = wins ? value : values[i];
        places[i] = wins ? start + i * stride : places[i];
    }
}

INLINE void spread(double *restrict sums, const double *restrict values, int64_t start, int64_t stride, range windows) {
    for (int64_t i = windows.first; i < windows.end; i++) sums[start + i * stride] += values[i];
}

INLINE void window_row(const plane *at, int64_t row, int64_t stride) {
    const wk_sliding down = at->axes[0];
    const wk_sliding across = at->axes[1];
    const int64_t count = at->outputs[1];
    const double *g = at->g + row * count;
    if (at->x) {
        memset(at->places, -1, (size_t)count * sizeof *at->places);
    } else {
        const double fraction = 1 / divisor_of(at, 0, row);
        for (int64_t i = 0; i < count; i++) at->values[i] = g[i] * (fraction * at->fractions[i]);
    }

    const int64_t top = row * down.stride - down.padding;
    const range lines = within(top, down.dilation, down.kernel, at->sizes[0]);
    for (int64_t line = lines.first; line < lines.end; line++) {
        for (int64_t tap = 0; tap < across.kernel; tap++) {
            const int64_t start = (top + line * down.dilation) * at->sizes[1] + tap * across.dilation - across.padding;
            if (at->x)
                compete(at->values, at->places, at->x, start, stride, at->windows[tap]);
            else
                spread(at->sums, at->values, start, stride, at->windows[tap]);
        }
    }
    for (int64_t i = 0; at->x && i < count; i++)
        if (at->places[i] >= 0) at->sums[at->places[i]] += g[i];
}

static bool planes_task(const void *context, int64_t begin, int64_t end) {
    const wk_call *call = context;
    const wk_view *g = call->inputs[WK_BACK_G];
    const wk_view *x = call->inputs[WK_BACK_X];
    const wk_view *out = call->outputs[0];
    plane at = {
        .axes = call->attributes.spatial.resample.axes,
        .counts_padding = call->attributes.spatial.resample.counts_padding,
        .sizes = {out->sizes[1], out->sizes[2]},
        .outputs = {g->sizes[1], g->sizes[2]},
    };
    const wk_sliding across = at.axes[1];
    const int64_t pixels = at.sizes[0] * at.sizes[1];
    const int64_t outputs = at.outputs[0] * at.outputs[1];
    const int64_t numbers = 2 * pixels + outputs + 3 * at.outputs[1];
    at.sums = wk_scratch(WK_SCRATCH_TASK, (size_t)numbers * sizeof(double) + (size_t)across.kernel * sizeof(range));
    if (!at.sums) return false;

    double *x_room = at.sums + pixels;
    double *g_room = x_room + pixels;
    at.values = g_room + outputs;
    at.fractions = at.values + at.outputs[1];
    at.places = (int64_t *)(at.fractions + at.outputs[1]);
    at.windows = (range *)(at.sums + numbers);
    memset(at.values, 0, (size_t)at.outputs[1] * sizeof *at.values);
    for (int64_t i = 0; !x && i < at.outputs[1]; i++) at.fractions[i] = 1 / divisor_of(&at, 1, i);
    for (int64_t tap = 0; tap < across.kernel; tap++)
        at.windows[tap] = within(tap * across.dilation - across.padding, across.stride, at.outputs[1], at.sizes[1]);

    for (int64_t i = begin; i < end; i++) {
        at.g = packed_as(WK_F64, (run){element_at(g, i * outputs), g->dtype, 1}, outputs, g_room);
        at.x = x ? packed_as(WK_F64, (run){element_at(x, i * pixels), x->dtype, 1}, pixels, x_room) : NULL;
        memset(at.sums, 0, (size_t)pixels * sizeof *at.sums);
        for (int64_t row = 0; row < at.outputs[0]; row++) {
            if (across.stride == 2)
                window_row(&at, row, 2);
            else
                window_row(&at, row, across.stride);
        }
        copy_packed(element_at(out, i * pixels), out->dtype, at.sums, WK_F64, pixels);
    }
    return true;
}

wk_status ISA(pool_gradient)(const wk_call *call) {
    const int64_t *sizes = call->outputs[0]->sizes;
    if (call->inputs[WK_BACK_X] && sizes[1] * sizes[2] < 1 << 30 &&
        has_close_windows(call->outputs[0]->dtype, call->attributes.spatial.resample.axes[1]))
        return ISA(max_pool_gradient)(call);

    return wk_parallel(planes_task, call, sizes[0], 4 * sizes[1] * sizes[2]);
}
