// A batched matrix product on the matrix unit.
//
// A threadgroup makes a HEIGHT by BREADTH tile of the result, a quarter in each of its four SIMD-groups. The operands
// pass through threadgroup memory 32 steps of k at a time, laid out as in device memory. With the largest tile it is
// bound by the unit: a lane reads 16 elements for every 16 products of fragments.
#include "gemm_tiles.metal"
#include "matrix.metal"

// One operand's tile: LINES rows of a, or columns of b.
template <typename T, int LINES, bool ALONG_K> struct Operand {
    enum { DEPTH = WK_MATRIX_DEPTH };
    typedef Staged<T, ALONG_K ? LINES : int(DEPTH), ALONG_K ? int(DEPTH) : LINES> Tile;
    enum { LINE_STRIDE = ALONG_K ? int(Tile::PITCH) : 1, STEP_STRIDE = ALONG_K ? 1 : int(Tile::PITCH) };

    template <int WIDTH>
    static void copy(threadgroup T *tile, device const T *source, long line_stride, long step_stride, long lines,
                     long steps, Thread t) {
        if (ALONG_K)
            Tile::template copy<WIDTH>(tile, source, line_stride, lines, steps, t);
        else
            Tile::template copy<WIDTH>(tile, source, step_stride, steps, lines, t);
    }
};

template <typename T, bool A_ALONG_K, bool B_ALONG_K, bool BIASED, int WIDTH, int HEIGHT, int BREADTH>
void matrix_gemm(device const T *a, device const T *b, device const T *bias, device T *out,
                 constant wk_gemm_parameters &p, Thread t) {
    typedef Operand<T, HEIGHT, A_ALONG_K> A;
    typedef Operand<T, BREADTH, B_ALONG_K> B;
    const int DOWN = HEIGHT / 2 / SIDE;
    const int ACROSS = BREADTH / 2 / SIDE;

    const Corner at = corner_of<HEIGHT, BREADTH>(p, t);
    const long top = at.top;
    const long left = at.left;
    a += at.a;
    b += at.b;

    threadgroup T *a_tile = (threadgroup T *)t.scratch;
    threadgroup T *b_tile = a_tile + A::Tile::SIZE;
    const uint own_top = t.simdgroup / 2 * (HEIGHT / 2);
    const uint own_left = t.simdgroup % 2 * (BREADTH / 2);

    Fragment sums[DOWN * ACROSS];
#pragma unroll
    for (int i = 0; i < DOWN * ACROSS; i++) sums[i] = fragment_of(0.0f, 0.0f);

    for (long done = 0; done < p.k; done += WK_MATRIX_DEPTH) {
        A::template copy<WIDTH>(a_tile, a + done * p.a_strides[1], p.a_strides[0], p.a_strides[1], p.m - top,
                                p.k - done, t);
        B::template copy<WIDTH>(b_tile, b + done * p.b_strides[0], p.b_strides[1], p.b_strides[0], p.n - left,
                                p.k - done, t);
        threadgroup_barrier(mem_flags::mem_threadgroup);

        for (uint depth = 0; depth < WK_MATRIX_DEPTH; depth += SIDE) {
            threadgroup const T *a_corner = a_tile + own_top * A::LINE_STRIDE + depth * A::STEP_STRIDE;
            threadgroup const T *b_corner = b_tile + own_left * B::LINE_STRIDE + depth * B::STEP_STRIDE;
            Fragment columns[ACROSS];
#pragma unroll
            for (int j = 0; j < ACROSS; j++)
                columns[j] =
                    read_fragment(b_corner + j * SIDE * B::LINE_STRIDE, B::STEP_STRIDE, B::LINE_STRIDE, t.lane);
#pragma unroll
            for (int i = 0; i < DOWN; i++) {
                Fragment rows =
                    read_fragment(a_corner + i * SIDE * A::LINE_STRIDE, A::LINE_STRIDE, A::STEP_STRIDE, t.lane);
#pragma unroll
                for (int j = 0; j < ACROSS; j++)
                    simdgroup_multiply_accumulate(sums[i * ACROSS + j], rows, columns[j], sums[i * ACROSS + j]);
            }
        }
        threadgroup_barrier(mem_flags::mem_threadgroup);
    }

#pragma unroll
    for (int i = 0; i < 2 * DOWN * ACROSS; i++) {
        const long row = top + own_top + i / 2 / ACROSS * SIDE + row_of_lane(t.lane);
        const long column = left + own_left + i / 2 % ACROSS * SIDE + column_of_lane(t.lane) + i % 2;
        const float sum = sums[i / 2].thread_elements()[i % 2];
        if (row < p.m && column < p.n) finish<BIASED>(out, bias, sum, row, column, at, p);
    }
}
