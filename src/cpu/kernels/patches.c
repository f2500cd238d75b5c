// Staging a channel for a tile of a convolution. Rows are short, so they are written in whole vectors, first to last:
// what runs over the end of one is overwritten by the next.
#include "cpu/kernels/patches.h"

// Copies are shared only if that makes them no more than `spare` longer.
static staged_axis plan_axis(wk_sliding along, int64_t size, int64_t tile, int64_t spare) {
    staged_axis axis = {along, size, tile, .period = 1, .extent = tile};
    while (axis.period < along.kernel && axis.period * along.dilation % along.stride != 0) axis.period++;

    axis.shift = axis.period * along.dilation / along.stride;
    if (axis.shift >= tile || (along.kernel - 1) / axis.period * axis.shift > spare) axis.period = along.kernel;
    axis.extent += (along.kernel - 1) / axis.period * axis.shift;
    return axis;
}

staging ISA(plan_staging)(const wk_view *x, const wk_sliding axes[2], const int64_t tile[2], bool gaps) {
    staging plan = {
        .x = x,
        .end = view_end(x),
        .down = plan_axis(axes[0], x->sizes[2], tile[0], INT64_MAX),
        .across = plan_axis(axes[1], x->sizes[3], tile[1],
                            tile[0] == 1 ? INT64_MAX
                            : gaps       ? tile[1]
                                         : 0),
    };
    const int64_t copies = plan.down.period * plan.across.period;
    plan.words = round_up(copies * plan.down.extent * plan.across.extent + (int64_t)5 * LANES, LANES);
    return plan;
}

void ISA(find_taps)(const staging *plan, bool mirrored, int64_t *offsets) {
    const staged_axis down = plan->down;
    const staged_axis across = plan->across;
    const int64_t taps = down.along.kernel * across.along.kernel;

    for (int64_t tap = 0; tap < taps; tap++) {
        const int64_t y = tap / across.along.kernel;
        const int64_t x = tap % across.along.kernel;
        const int64_t copy = x % across.period * down.period + y % down.period;
        const int64_t row = copy * down.extent + y / down.period * down.shift;
        offsets[mirrored ? taps - 1 - tap : tap] = row * across.extent + x / across.period * across.shift;
    }
}

// Every `stride`th element: `count` of them, and then anything. Memory ends `readable` elements after `from`.
INLINE floats load_spaced(wk_dtype dtype, const char *from, int64_t stride, int64_t count, int64_t readable) {
    if (stride == 1) return load_until(dtype, from, 0, readable);

    if (stride == 2 && readable >= (int64_t)2 * LANES)
        return evens(load_as(dtype, from, 0), load_as(dtype, from, LANES));

    char packed[VECTOR_BYTES] = {0};
    for (int64_t i = 0; i < least(count, LANES); i++)
        memcpy(packed + i * float_bytes(dtype), from + i * stride * float_bytes(dtype), (size_t)float_bytes(dtype));
    return load_as(dtype, packed, 0);
}

INLINE void clear(float *row, int64_t begin, int64_t end) {
    for (int64_t i = begin; i < end; i += LANES) {
        store(row + i, splat(0));
        __asm__(""); // or the loop becomes a call of memset
    }
}

INLINE void stage_as(wk_dtype dtype, int64_t stride, const staging *plan, float *to, const char *channel, int64_t top,
                     int64_t left) {
    const staged_axis down = plan->down;
    const staged_axis across = plan->across;
    const int64_t row_stride = plan->x->strides[2];
    const int64_t readable = (plan->end - channel) / float_bytes(dtype);

    for (int64_t tap = 0; tap < across.period; tap++) {
        const int64_t first = left * stride - across.along.padding + tap * across.along.dilation;
        const int64_t begin = first < 0 ? least(divide_up(-first, stride), across.extent) : 0;
        const int64_t end = first < across.size ? least(divide_up(across.size - first, stride), across.extent) : 0;

        for (int64_t copy = 0; copy < down.period; copy++) {
            int64_t y = top * down.along.stride - down.along.padding + copy * down.along.dilation;
            for (int64_t row = 0; row < down.extent; row++, y += down.along.stride, to += across.extent) {
                if (y < 0 || y >= down.size) {
                    clear(to, 0, across.extent);
                    continue;
                }

                clear(to, 0, begin);
                for (int64_t i = begin; i < end; i += LANES) {
                    const int64_t at = y * row_stride + first + i * stride;
                    store(to + i,
                          load_spaced(dtype, channel + at * float_bytes(dtype), stride, end - i, readable - at));
                }
                clear(to, end, across.extent);
            }
        }
    }
}

INLINE void stage_by_stride(wk_dtype dtype, const staging *plan, float *room, const char *channel, int64_t top,
                            int64_t left) {
    const int64_t stride = plan->across.along.stride;
    if (stride == 1)
        stage_as(dtype, 1, plan, room, channel, top, left);
    else if (stride == 2)
        stage_as(dtype, 2, plan, room, channel, top, left);
    else
        stage_as(dtype, stride, plan, room, channel, top, left);
}

void ISA(stage)(const staging *plan, float *room, const char *channel, int64_t top, int64_t left) {
    if (plan->x->dtype == WK_F32)
        stage_by_stride(WK_F32, plan, room, channel, top, left);
    else if (plan->x->dtype == WK_BF16)
        stage_by_stride(WK_BF16, plan, room, channel, top, left);
    else
        stage_by_stride(WK_F16, plan, room, channel, top, left);
}
