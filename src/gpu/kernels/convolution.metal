// Unfolding a convolution's patches for a matrix product. Bound by the nearest cache, from which each input comes once
// for every tap. Index is signed.
#include "common.metal"
#include "spatial_parameters.h"

enum { SHARE = WK_SPATIAL_SHARE };

// Fills patches [images, channels, kernel rows, kernel columns, pitch] for the pixels from `first_pixel` on. A thread
// takes a few neighbouring pixels through one row of the kernel. T is an unsigned integer.
template <typename T, typename Index>
void unfold_patches(device const T *x, device T *patches, constant wk_convolution_parameters &p, Thread t) {
    const Index id = Index(t.group) * Index(t.count) + Index(t.index);
    if (id >= Index(p.threads)) return;

    const Index pitch = Index(p.pitch);
    const Index line = id / (pitch / SHARE);
    const Index pixel = id % (pitch / SHARE) * SHARE;
    const Index plane = line / Index(p.axes[0].kernel_size);
    const Index top = Index(p.axes[0].start) + line % Index(p.axes[0].kernel_size) * Index(p.axes[0].dilation);
    x += plane / Index(p.channels) * Index(p.x_strides[0]) + plane % Index(p.channels) * Index(p.x_strides[1]);
    patches += line * Index(p.axes[1].kernel_size) * pitch + pixel;

    const Index width = Index(p.axes[1].outputs);
    Index down = (Index(p.first_pixel) + pixel) / width;
    Index across = (Index(p.first_pixel) + pixel) % width;
    Index rows[SHARE]; // offsets, or -1 in the padding
    Index columns[SHARE];
#pragma unroll
    for (int i = 0; i < SHARE; i++) {
        const Index y = down * Index(p.axes[0].stride) + top;
        rows[i] = y >= 0 && y < Index(p.axes[0].size) ? y * Index(p.x_strides[2]) : -1;
        columns[i] = across * Index(p.axes[1].stride) + Index(p.axes[1].start);
        down += across + 1 == width ? 1 : 0;
        across = across + 1 == width ? 0 : across + 1;
    }

    for (Index tap = 0; tap < Index(p.axes[1].kernel_size); tap++) {
        Chunk<T, SHARE> chunk;
#pragma unroll
        for (int i = 0; i < SHARE; i++) {
            const Index column = columns[i] + tap * Index(p.axes[1].dilation);
            chunk.at[i] = rows[i] >= 0 && column >= 0 && column < Index(p.axes[1].size) ? x[rows[i] + column] : T(0);
        }
        store(patches + tap * pitch, chunk);
    }
}
