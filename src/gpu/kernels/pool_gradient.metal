// The gradients of max and average pooling. As in resample.metal, a thread takes one pixel of a few planes. The planes
// are contiguous, and the parameters are the forward op's.
#include "resample.metal"

typedef constant wk_resample_parameters &Pool;

// For each output, the position in its plane of the first of its largest values, or of the last NaN; -1 if it has none.
template <typename T, typename Real, typename Index>
void find_winners(device const T *x, device Index *winners, Pool p, Thread t) {
    const Index width = Index(p.axes[1].outputs);
    const Index pixels = Index(p.axes[0].outputs) * width;
    const Index id = Index(t.group) * Index(t.count) + Index(t.index);
    const Index pixel = id % pixels;
    const Index first_plane = id / pixels * SHARE;
    if (first_plane >= Index(p.planes)) return;

    const Window<Real, Index> down = window_of<MAXIMUM, Real>(p, 0, pixel / width);
    const Window<Real, Index> across = window_of<MAXIMUM, Real>(p, 1, pixel % width);
    const Index planes = min(Index(p.planes) - first_plane, Index(SHARE));
    x += first_plane * Index(p.plane_stride);

    Real largest[SHARE] = {};
    Index places[SHARE];
#pragma unroll
    for (int i = 0; i < SHARE; i++) places[i] = -1;

    for (Index row = 0; row < down.count; row++) {
        for (Index column = 0; column < across.count; column++) {
            const Index place = tap_index(down, row) * Index(p.row_stride) + tap_index(across, column);
#pragma unroll
            for (int i = 0; i < SHARE; i++) {
                const Real value = Real(x[min(Index(i), planes - 1) * Index(p.plane_stride) + place]);
                const bool wins = places[i] < 0 || value > largest[i] || value != value;
                largest[i] = wins ? value : largest[i];
                places[i] = wins ? place : places[i];
            }
        }
    }
#pragma unroll
    for (int i = 0; i < SHARE; i++)
        if (i < planes) winners[(first_plane + i) * pixels + pixel] = places[i];
}

// The first and the last of the windows that reach over an input's position.
template <typename Index> Chunk<Index, 2> windows_over(constant wk_spatial_axis &axis, Index position) {
    const Index stride = Index(axis.stride);
    const Index latest = position - Index(axis.start);
    const Index earliest = latest - Index((axis.kernel_size - 1) * axis.dilation);
    return Chunk<Index, 2>{
        {earliest > 0 ? (earliest + stride - 1) / stride : Index(0), min(latest / stride, Index(axis.outputs) - 1)}};
}

template <typename T, typename Real, typename Index, int FILTER>
void pool_gradient(device const T *g, device const Index *winners, device T *out, Pool p, Thread t) {
    const Index width = Index(p.row_stride);
    const Index pixels = Index(p.plane_stride);
    const Index id = Index(t.group) * Index(t.count) + Index(t.index);
    const Index pixel = id % pixels;
    const Index first_plane = id / pixels * SHARE;
    if (first_plane >= Index(p.planes)) return;

    const Chunk<Index, 2> rows = windows_over(p.axes[0], pixel / width);
    const Chunk<Index, 2> columns = windows_over(p.axes[1], pixel % width);
    const Index outputs = Index(p.axes[0].outputs * p.axes[1].outputs);
    const Index planes = min(Index(p.planes) - first_plane, Index(SHARE));

    Real sums[SHARE] = {};
    for (Index row = rows.at[0]; row <= rows.at[1]; row++) {
        for (Index column = columns.at[0]; column <= columns.at[1]; column++) {
            const Real share = FILTER == MAXIMUM ? Real(1)
                                                 : Real(1) / (window_of<AVERAGE, Real>(p, 0, row).divisor *
                                                              window_of<AVERAGE, Real>(p, 1, column).divisor);
#pragma unroll
            for (int i = 0; i < SHARE; i++) {
                const Index at =
                    (first_plane + min(Index(i), planes - 1)) * outputs + row * Index(p.axes[1].outputs) + column;
                const Real value = Real(g[at]) * share;
                sums[i] += FILTER != MAXIMUM || winners[at] == pixel ? value : Real(0);
            }
        }
    }
#pragma unroll
    for (int i = 0; i < SHARE; i++)
        if (i < planes) out[(first_plane + i) * pixels + pixel] = T(sums[i]);
}
