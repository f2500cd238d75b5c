// Pooling and resizing. A thread, or for large windows a TEAM of one SIMD-group, makes one pixel of a few planes, which
// share the work of finding its window. Bound by the loads, one for each tap. Index is signed.
#ifndef WICK_RESAMPLE_METAL
#define WICK_RESAMPLE_METAL

#include "common.metal"
#include "spatial_parameters.h"

enum { SHARE = WK_SPATIAL_SHARE };

// As wk_filter.
enum { MAXIMUM, AVERAGE, ADAPTIVE, NEAREST, LINEAR, CUBIC, WIDE_LINEAR, WIDE_CUBIC };

// The taps of one output along one axis. Tap j is at first + j * gap, kept within the axis. A filter weighs it by its
// distance, (j + place) * zoom.
template <typename Real, typename Index> struct Window {
    Index first;
    Index count;
    Index gap;
    Index last_index;
    Real place;
    Real zoom;
    Real divisor;
};

template <typename Real, typename Index> Index tap_index(Window<Real, Index> taps, Index j) {
    return min(max(taps.first + j * taps.gap, Index(0)), taps.last_index);
}

template <int FILTER, typename Real, typename Index> Real tap_weight(Window<Real, Index> taps, Index j) {
    if (FILTER < LINEAR) return Real(1);

    const Real x = fabs((Real(j) + taps.place) * taps.zoom);
    if (FILTER == LINEAR || FILTER == WIDE_LINEAR) return x < 1 ? 1 - x : Real(0);

    // Keys's cubic, in factors that keep its roundings small. The antialiased one is Pillow's.
    const Real a = FILTER == CUBIC ? -0.75f : -0.5f;
    return x < 1 ? (x - 1) * (((a + 2) * x - 1) * x - 1) : x < 2 ? a * (x - 1) * (x - 2) * (x - 2) : Real(0);
}

template <typename Real, typename Index>
Window<Real, Index> slide(Window<Real, Index> taps, constant wk_spatial_axis &axis, bool counts_padding, Index i) {
    const Index size = Index(axis.size);
    const Index length = Index(axis.kernel_size);
    const Index start = i * Index(axis.stride) + Index(axis.start);
    taps.gap = Index(axis.dilation);

    const Index skipped = start < 0 ? (taps.gap - 1 - start) / taps.gap : 0;
    const Index reached = start + (length - 1) * taps.gap < size ? length : (size - start + taps.gap - 1) / taps.gap;
    taps.first = start + skipped * taps.gap;
    taps.count = max(reached - skipped, Index(0));
    taps.divisor = Real(counts_padding ? min(length, size - Index(axis.start) - start) : taps.count);
    return taps;
}

template <int FILTER, typename Real, typename Index>
Window<Real, Index> widen_filter(Window<Real, Index> taps, Real step, Index i) {
    const Real center = fma(Real(i) + Real(0.5f), step, Real(0));
    const Real stretch = step > 1 ? step : Real(1);
    const Real support = FILTER == WIDE_CUBIC ? 2 * stretch : stretch;

    taps.first = max(Index(center - support + Real(0.5f)), Index(0));
    taps.count = max(min(Index(center + support + Real(0.5f)), taps.last_index + 1) - taps.first, Index(0));
    taps.place = Real(taps.first) - center + Real(0.5f);
    taps.zoom = 1 / stretch;

    Real total = 0;
    for (Index j = 0; j < taps.count; j++) total += tap_weight<FILTER>(taps, j);
    taps.divisor = total != 0 ? total : Real(1);
    return taps;
}

template <int FILTER, typename Real, typename Index>
Window<Real, Index> window_of(constant wk_resample_parameters &p, int which, Index i) {
    constant wk_spatial_axis &axis = p.axes[which];
    Window<Real, Index> taps = {i, 1, 1, Index(axis.size) - 1, Real(0), Real(1), Real(1)};
    if (FILTER == MAXIMUM || FILTER == AVERAGE) return slide(taps, axis, p.counts_padding != 0, i);

    if (FILTER == ADAPTIVE) {
        // The stride and the start hold the quotient and the remainder of the sizes.
        taps.first = i * Index(axis.stride) + Index(i * axis.start / axis.outputs);
        taps.count =
            (i + 1) * Index(axis.stride) + Index(((i + 1) * axis.start + axis.outputs - 1) / axis.outputs) - taps.first;
        taps.divisor = Real(taps.count);
        return taps;
    }

    const Real step = as_type<Real>(typename conditional<sizeof(Real) == 8, ulong, uint>::type(axis.step));
    const Real offset = p.centered ? 0.5f : 0.0f;
    if (step < 0) return taps;
    if (FILTER >= WIDE_LINEAR) return widen_filter<FILTER>(taps, step, i);

    if (FILTER == NEAREST) {
        taps.first = Index(float((Real(i) + offset) * step));
        return taps;
    }

    const Real found = fma(Real(i) + offset, step, -offset);
    const Real at = found < 0 && FILTER == LINEAR ? Real(0) : found;
    const Index below = min(Index(floor(at)), taps.last_index);
    taps.first = FILTER == CUBIC ? below - 1 : below;
    taps.count = FILTER == CUBIC ? 4 : 2;
    taps.place = (at - Real(below) < 1 ? Real(below) - at : Real(-1)) - Real(below - taps.first);
    return taps;
}

template <int FILTER, typename Real> Real combine(Real so_far, Real value, Real weight) {
    if (FILTER == MAXIMUM) return value > so_far || value != value ? value : so_far;
    return so_far + value * weight;
}

// For NEAREST, T is an unsigned integer.
template <typename T, typename Real, typename Index, int FILTER, int TEAM>
void resample(device const T *x, device T *out, constant wk_resample_parameters &p, Thread t) {
    const Index width = Index(p.axes[1].outputs);
    const Index pixels = Index(p.axes[0].outputs) * width;
    const Index id = Index(t.group) * Index(t.count / TEAM) + Index(t.index / TEAM);
    const Index pixel = id % pixels;
    const Index first_plane = id / pixels * SHARE;
    if (first_plane >= Index(p.planes)) return;

    const Window<Real, Index> down = window_of<FILTER, Real>(p, 0, pixel / width);
    const Window<Real, Index> across = window_of<FILTER, Real>(p, 1, pixel % width);
    const Index planes = min(Index(p.planes) - first_plane, Index(SHARE));
    x += first_plane * Index(p.plane_stride);
    out += first_plane * pixels + pixel;

    if (FILTER == NEAREST) {
        x += tap_index(down, Index(0)) * Index(p.row_stride) + tap_index(across, Index(0));
        T values[SHARE];
#pragma unroll
        for (int i = 0; i < SHARE; i++) values[i] = x[min(Index(i), planes - 1) * Index(p.plane_stride)];
#pragma unroll
        for (int i = 0; i < SHARE; i++)
            if (i < planes) out[i * pixels] = values[i];
        return;
    }

    const Real nothing = FILTER == MAXIMUM ? -INFINITY : 0.0f;
    Real results[SHARE];
#pragma unroll
    for (int i = 0; i < SHARE; i++) results[i] = nothing;

    // A team spreads along the rows of the window, or down them if they are short.
    const bool along = TEAM == 1 || across.count >= down.count;
    const Index member = Index(t.index % TEAM);
    for (Index row = along ? 0 : member; row < down.count; row += along ? 1 : TEAM) {
        device const T *line = x + tap_index(down, row) * Index(p.row_stride);
        const Real row_weight = tap_weight<FILTER>(down, row);
        Real parts[SHARE];
#pragma unroll
        for (int i = 0; i < SHARE; i++) parts[i] = nothing;

        for (Index column = along ? member : 0; column < across.count; column += along ? TEAM : 1) {
            device const T *tap = line + tap_index(across, column);
            const Real weight = tap_weight<FILTER>(across, column);
#pragma unroll
            for (int i = 0; i < SHARE; i++)
                parts[i] =
                    combine<FILTER>(parts[i], Real(tap[min(Index(i), planes - 1) * Index(p.plane_stride)]), weight);
        }
#pragma unroll
        for (int i = 0; i < SHARE; i++) results[i] = combine<FILTER>(results[i], parts[i], row_weight);
    }

#pragma unroll
    for (int i = 0; i < SHARE; i++) {
        Real result = results[i];
        for (ushort gap = TEAM / 2; gap > 0; gap /= 2)
            result = combine<FILTER>(result, simd_shuffle_xor(result, gap), Real(1));

        if (FILTER != MAXIMUM && FILTER != LINEAR && FILTER != CUBIC) result /= down.divisor * across.divisor;
        if (i < planes && member == 0) out[i * pixels] = T(result);
    }
}

#endif
