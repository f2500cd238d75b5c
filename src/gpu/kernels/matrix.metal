// Products on the matrix unit, in 8 by 8 fragments that a SIMD-group holds among its lanes.
//
// Fragments are always float: f16 and bf16 are widened as they leave threadgroup memory, so every product and sum is in
// f32, whatever the unit does with narrower types. Metal does not promise which lane holds which elements, so
// probe_matrix checks that before a driver says that it has the unit.
#ifndef WICK_MATRIX_METAL
#define WICK_MATRIX_METAL

#include "common.metal"

enum { SIDE = 8 };

typedef simdgroup_float8x8 Fragment;

// A lane holds two neighbours in one row. The lanes that share that row differ from it in bits 0 and 3.
inline uint row_of_lane(uint lane) {
    return (lane >> 2 & 4) | (lane >> 1 & 3);
}

inline uint column_of_lane(uint lane) {
    return (lane >> 1 & 4) | (lane << 1 & 2);
}

inline float fragment_row_max(float x) {
    x = max(x, simd_shuffle_xor(x, ushort(1)));
    return max(x, simd_shuffle_xor(x, ushort(8)));
}

inline float fragment_row_sum(float x) {
    x += simd_shuffle_xor(x, ushort(1));
    return x + simd_shuffle_xor(x, ushort(8));
}

inline Fragment fragment_of(float first, float second) {
    Fragment result;
    result.thread_elements()[0] = first;
    result.thread_elements()[1] = second;
    return result;
}

template <typename T>
Fragment read_fragment(threadgroup const T *corner, uint row_stride, uint column_stride, uint lane) {
    threadgroup const T *own = corner + row_of_lane(lane) * row_stride + column_of_lane(lane) * column_stride;
    return fragment_of(float(own[0]), float(own[column_stride]));
}

// LINES rows of LENGTH elements in threadgroup memory, padded so that a column's do not share a bank.
template <typename T, int LINES, int LENGTH> struct Staged {
    enum { PITCH = LENGTH + 16 / sizeof(T), SIZE = LINES * PITCH };

    // From a matrix with packed rows, of which `lines` by `length` elements are left. Zeros lie past its edges.
    template <int WIDTH>
    static void copy(threadgroup T *tile, device const T *source, long stride, long lines, long length, Thread t) {
        const uint existing_lines = uint(min(lines, long(LINES)));
        const uint existing_length = uint(min(length, long(LENGTH)));
        for (uint i = t.index * WIDTH; i < LINES * LENGTH; i += t.count * WIDTH) {
            const uint line = i / LENGTH;
            const uint column = i % LENGTH;
            Chunk<T, WIDTH> chunk = {};
            if (line < existing_lines && column < existing_length) chunk = load<WIDTH>(source + line * stride + column);
            *(threadgroup Chunk<T, WIDTH> *)(tile + line * PITCH + column) = chunk;
        }
    }
};

// Multiplies two matrices whose elements tell their places. It writes how many lanes got the right answer.
inline void probe_matrix(device uint *out, constant wk_probe_parameters &p, Thread t) {
    const float row = float(bfloat(float(long(row_of_lane(t.lane)) * p.count)));
    const float column = float(column_of_lane(t.lane));
    Fragment a = fragment_of(8.0f * row + column, 8.0f * row + column + 1.0f);
    Fragment b = fragment_of(row * row + 64.0f * column, row * row + 64.0f * (column + 1.0f));
    Fragment product = fragment_of(0.0f, 0.0f);
    simdgroup_multiply_accumulate(product, a, b, product);

    const float got[] = {product.thread_elements()[0], product.thread_elements()[1]};
    bool same = true;
    for (int side = 0; side < 2; side++) {
        float wanted = 0.0f;
        for (int k = 0; k < SIDE; k++)
            wanted += (8.0f * row + float(k)) * (float(k * k) + 64.0f * (column + float(side)));
        same = same && got[side] == wanted;
    }

    const uint right = simd_sum(uint(same));
    if (t.lane == 0) *out = right;
}

#endif
