// What the two matrix products share: where a threadgroup's tile lies, and how a sum is stored.
#ifndef WICK_GEMM_TILES_METAL
#define WICK_GEMM_TILES_METAL

#include "common.metal"

struct Corner {
    long top;
    long left;
    long a;    // the offset of the tile's first row
    long b;    // of its first column
    long bias; // of its whole matrix, as is the next
    long out;
};

template <int HEIGHT, int BREADTH> Corner corner_of(constant wk_gemm_parameters &p, Thread t) {
    const uint tiles_down = uint((p.m + HEIGHT - 1) / HEIGHT);
    const uint tiles_across = uint((p.n + BREADTH - 1) / BREADTH);
    const long top = long(t.group % tiles_down) * HEIGHT;
    const long left = long(t.group / tiles_down % tiles_across) * BREADTH;
    Corner at = {top, left, top * p.a_strides[0], left * p.b_strides[1], 0, 0};

    uint batch = t.group / tiles_down / tiles_across;
    for (uint axis = 0; axis < p.batch_rank; axis++) {
        const long index = batch % p.batch_sizes[axis];
        batch /= p.batch_sizes[axis];
        at.a += index * p.batch_strides[axis][0];
        at.b += index * p.batch_strides[axis][1];
        at.bias += index * p.batch_strides[axis][2];
        at.out += index * p.batch_strides[axis][3];
    }
    return at;
}

template <bool BIASED, typename T, typename Sum>
void finish(device T *out, device const T *bias, Sum sum, long row, long column, Corner at,
            constant wk_gemm_parameters &p) {
    if (BIASED) sum += Sum(bias[at.bias + row * p.bias_strides[0] + column * p.bias_strides[1]]);
    out[at.out + row * p.out_stride + column] = T(sum);
}

#endif
