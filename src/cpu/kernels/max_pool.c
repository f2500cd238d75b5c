// Max pooling and its gradient along rows. Both work on an f32 copy of the input with margins, so that a tap of LANES
// windows is a load, or two and a shuffle. The gradient looks for the largest values again, since none were kept.
#include "cpu/kernels/max_pool.h"

#include <math.h>

enum { CHUNK = 512 };

// How far the taps of a vector of windows can lie outside a row.
static int64_t margin_of(wk_sliding across) {
    return round_up((LANES + 1) * across.stride + (across.kernel - 1) * across.dilation + across.padding, LANES);
}

INLINE floats load_evens(const float *from) {
    return evens(load(from), load(from + LANES));
}

INLINE floats load_taps(const float *from, int64_t stride) {
    if (stride == 1) return load(from);
    if (stride == 2) return load_evens(from);
    if (stride == 4) return evens(load_evens(from), load_evens(from + (int64_t)2 * LANES));

    floats taps = {0};
    UNROLLED for (int i = 0; i < LANES; i++) taps[i] = from[i * stride];
    return taps;
}

INLINE floats larger_of(floats best, floats value) {
    return choose(beats(value, best), value, best);
}

// Fills `line` with the largest of the input's rows in a row of windows, for `count` columns.
INLINE void fold_rows(wk_dtype dtype, float *line, const char *x, int64_t row_bytes, range rows, int64_t count) {
    for (int64_t i = 0; i < count; i += LANES) {
        floats best =
            rows.first < rows.end ? load_until(dtype, x + rows.first * row_bytes, i, count) : splat(-INFINITY);
        for (int64_t row = rows.first + 1; row < rows.end; row++)
            best = larger_of(best, load_until(dtype, x + row * row_bytes, i, count));
        store(line + i, best);
    }
}

INLINE void fold_taps(wk_dtype dtype, int64_t stride, char *out, const float *line, wk_sliding across, int64_t count) {
    for (int64_t i = 0; i < count; i += LANES, line += LANES * stride) {
        floats best = load_taps(line, stride);
        for (int64_t tap = 1; tap < across.kernel; tap++)
            best = larger_of(best, load_taps(line + tap * across.dilation, stride));
        store_until(dtype, out, i, count, best);
    }
}

// The windows of row `y` of a plane, up to CHUNK of them from `first` on. `room` has a margin before it.
INLINE void pool_chunk(wk_dtype dtype, const wk_call *call, float *room, int64_t plane, int64_t y, int64_t first) {
    const wk_view *x = call->inputs[0];
    const wk_view *out = call->outputs[0];
    const wk_sliding down = call->attributes.spatial.resample.axes[0];
    const wk_sliding across = call->attributes.spatial.resample.axes[1];
    const int64_t count = least(CHUNK, out->sizes[2] - first);

    const int64_t left = first * across.stride - across.padding;
    const int64_t right = left + (count - 1) * across.stride + (across.kernel - 1) * across.dilation + 1;
    const int64_t begin = most(left, 0);
    const int64_t end = most(begin, least(right, x->sizes[2]));
    const int64_t top = y * down.stride - down.padding;
    fold_rows(dtype, room, element_at(x, plane * x->strides[0] + top * x->strides[1] + begin),
              down.dilation * x->strides[1] * float_bytes(dtype), within(top, down.dilation, down.kernel, x->sizes[1]),
              end - begin);
    for (int64_t i = end; i < right; i += LANES) store(room + i - begin, splat(-INFINITY));

    char *to = element_at(out, (plane * out->sizes[1] + y) * out->sizes[2] + first);
    if (across.stride == 2)
        fold_taps(dtype, 2, to, room + left - begin, across, count);
    else
        fold_taps(dtype, across.stride, to, room + left - begin, across, count);
}

// An item is a chunk of a row of the output.
static bool pool_task(const void *context, int64_t begin, int64_t end) {
    const wk_call *call = context;
    const wk_view *out = call->outputs[0];
    const wk_sliding across = call->attributes.spatial.resample.axes[1];
    const int64_t margin = margin_of(across);
    float *room = scratch_floats(WK_SCRATCH_TASK, CHUNK * across.stride + 2 * margin);
    if (!room) return false;
    for (int64_t i = 0; i < margin; i++) room[i] = -INFINITY;

    const int64_t chunks = divide_up(out->sizes[2], CHUNK);
    int64_t chunk = begin % chunks;
    int64_t y = begin / chunks % out->sizes[1];
    int64_t plane = begin / chunks / out->sizes[1];
    for (int64_t item = begin; item < end; item++) {
        if (out->dtype == WK_F32)
            pool_chunk(WK_F32, call, room + margin, plane, y, chunk * CHUNK);
        else
            pool_chunk(out->dtype, call, room + margin, plane, y, chunk * CHUNK);

        if (++chunk < chunks) continue;
        chunk = 0;
        plane += ++y == out->sizes[1];
        if (y == out->sizes[1]) y = 0;
    }
    return true;
}

wk_status ISA(max_pool)(const wk_call *call) {
    const wk_view *out = call->outputs[0];
    const int64_t items = out->sizes[0] * out->sizes[1] * divide_up(out->sizes[2], CHUNK);
    return wk_parallel(pool_task, call, items, (wk_view_numel(call->inputs[0]) + wk_view_numel(out)) / 2 / items);
}

typedef struct plane {
    wk_sliding down;
    wk_sliding across;
    int64_t height;
    int64_t width;
    int64_t rows; // of windows
    int64_t columns;
    const float *x;
    const float *g;
    float *sums;
    int32_t *places; // of each window's largest value, or -1 if it holds none
} plane;

// For LANES windows, whose first taps are in `columns` of the lines at `offset`.
INLINE ints find_largest(int64_t stride, bool at_edge, const plane *at, int64_t offset, int64_t lines, ints columns) {
    floats best = splat(-INFINITY);
    ints places = at_edge ? (ints){0} - 1 : columns + (int32_t)offset;
    for (int64_t line = 0; line < lines; line++, offset += at->down.dilation * at->width) {
        for (int64_t tap = 0, shift = 0; tap < at->across.kernel; tap++, shift += at->across.dilation) {
            const floats value = load_taps(at->x + offset + shift + columns[0], stride);
            const ints own = columns + (int32_t)shift;
            ints wins = beats(value, best);
            if (at_edge) wins = (wins | (places < 0)) & (own >= 0) & (own < (int32_t)at->width);

            best = choose(wins, value, best);
            places = (ints)choose(wins, (floats)(own + (int32_t)offset), (floats)places);
        }
    }
    return places;
}

INLINE void spread_plane(int64_t stride, const plane at) {
    const int64_t reach = (at.across.kernel - 1) * at.across.dilation;
    for (int64_t row = 0; row < at.rows; row++) {
        const int64_t top = row * at.down.stride - at.down.padding;
        const range lines = within(top, at.down.dilation, at.down.kernel, at.height);
        const int64_t count = lines.end - lines.first;
        const int64_t offset = (top + lines.first * at.down.dilation) * at.width;

        for (int64_t i = 0; i < at.columns; i += LANES) {
            const int64_t left = i * stride - at.across.padding;
            const ints columns = lane_numbers() * (int32_t)stride + (int32_t)left;
            const int64_t right = left + (least(LANES, at.columns - i) - 1) * stride + reach;
            const ints places = left < 0 || right >= at.width || count <= 0
                                    ? find_largest(stride, true, &at, offset, count, columns)
                                    : find_largest(stride, false, &at, offset, count, columns);
            store(at.places + i, (floats)places);
        }

        const float *g = at.g + row * at.columns;
        for (int64_t i = 0; i < at.columns; i++)
            if (at.places[i] >= 0) at.sums[at.places[i]] += g[i];
    }
}

// An item is a plane.
static bool gradient_task(const void *context, int64_t begin, int64_t end) {
    const wk_call *call = context;
    const wk_view *g = call->inputs[WK_BACK_G];
    const wk_view *x = call->inputs[WK_BACK_X];
    const wk_view *out = call->outputs[0];
    const wk_sliding *axes = call->attributes.spatial.resample.axes;
    plane at = {axes[0], axes[1], out->sizes[1], out->sizes[2], .rows = g->sizes[1], .columns = g->sizes[2]};

    const int64_t pixels = at.height * at.width;
    const int64_t windows = at.rows * at.columns;
    const int64_t margin = margin_of(at.across);
    float *room = scratch_floats(WK_SCRATCH_TASK, 2 * (margin + pixels) + windows + round_up(at.columns, LANES));
    if (!room) return false;

    float *x_room = room + margin;
    float *sum_room = x_room + pixels + margin;
    float *g_room = sum_room + pixels;
    at.places = (int32_t *)(g_room + windows);

    for (int64_t i = begin; i < end; i++) {
        // The planes on either side will do for margins.
        const bool has_margins = i * pixels >= margin && (out->sizes[0] - 1 - i) * pixels >= margin;
        at.x = has_margins && x->dtype == WK_F32 ? (const float *)element_at(x, i * pixels) : x_room;
        if (at.x == x_room) copy_packed(x_room, WK_F32, element_at(x, i * pixels), x->dtype, pixels);
        at.g = packed_as(WK_F32, (run){element_at(g, i * windows), g->dtype, 1}, windows, g_room);
        at.sums = out->dtype == WK_F32 ? (float *)element_at(out, i * pixels) : sum_room;
        memset(at.sums, 0, (size_t)pixels * sizeof *at.sums);

        if (at.across.stride == 2)
            spread_plane(2, at);
        else
            spread_plane(at.across.stride, at);
        if (at.sums == sum_room) copy_packed(element_at(out, i * pixels), out->dtype, sum_room, WK_F32, pixels);
    }
    return true;
}

wk_status ISA(max_pool_gradient)(const wk_call *call) {
    const int64_t *sizes = call->outputs[0]->sizes;
    return wk_parallel(gradient_task, call, sizes[0], sizes[1] * sizes[2]);
}
