// A batched matrix product for any strides and sizes, with no matrix unit. Integers are summed unsigned, and so wrap.
//
// A threadgroup makes a 64 by 64 tile of the result, 16 steps of k at a time through threadgroup memory; each thread
// keeps a 4 by 4 patch. Bound by the loads from threadgroup memory, one for every eight multiplications.
#include "gemm_tiles.metal"

enum { PATCH = 4, PATCHES_ACROSS = WK_GEMM_TILE / PATCH };

// Fills tile[step][line] from a matrix that has `lines` by `steps` elements left, with zeros past its edges.
// Neighbouring threads follow whichever axis is packed.
template <bool PACKED_ALONG_K, typename Sum, typename T>
void fill_tile(threadgroup Sum *tile, device const T *source, long line_stride, long step_stride, long lines,
               long steps, Thread t) {
    for (uint i = t.index; i < WK_GEMM_TILE * WK_GEMM_DEPTH; i += t.count) {
        const uint line = PACKED_ALONG_K ? i / WK_GEMM_DEPTH : i % WK_GEMM_TILE;
        const uint step = PACKED_ALONG_K ? i % WK_GEMM_DEPTH : i / WK_GEMM_TILE;
        const bool inside = line < lines && step < steps;
        tile[step * WK_GEMM_PITCH + line] = inside ? Sum(source[line * line_stride + step * step_stride]) : Sum(0);
    }
}

template <typename T, typename Sum, bool A_ALONG_K, bool B_ALONG_K, bool BIASED>
void tiled_gemm(device const T *a, device const T *b, device const T *bias, device T *out,
                constant wk_gemm_parameters &p, Thread t) {
    const Corner at = corner_of<WK_GEMM_TILE, WK_GEMM_TILE>(p, t);
    const long top = at.top;
    const long left = at.left;
    a += at.a;
    b += at.b;

    threadgroup Sum *a_tile = (threadgroup Sum *)t.scratch;
    threadgroup Sum *b_tile = a_tile + WK_GEMM_DEPTH * WK_GEMM_PITCH;
    const uint patch_top = t.index / PATCHES_ACROSS * PATCH;
    const uint patch_left = t.index % PATCHES_ACROSS * PATCH;
    Sum sums[PATCH][PATCH] = {};

    for (long done = 0; done < p.k; done += WK_GEMM_DEPTH) {
        fill_tile<A_ALONG_K>(a_tile, a + done * p.a_strides[1], p.a_strides[0], p.a_strides[1], p.m - top, p.k - done,
                             t);
        fill_tile<B_ALONG_K>(b_tile, b + done * p.b_strides[0], p.b_strides[1], p.b_strides[0], p.n - left, p.k - done,
                             t);
        threadgroup_barrier(mem_flags::mem_threadgroup);

        for (int step = 0; step < WK_GEMM_DEPTH; step++) {
            typedef Chunk<Sum, PATCH> Line;
            const Line down = *(threadgroup const Line *)(a_tile + step * WK_GEMM_PITCH + patch_top);
            const Line across = *(threadgroup const Line *)(b_tile + step * WK_GEMM_PITCH + patch_left);
            for (int i = 0; i < PATCH; i++)
                for (int j = 0; j < PATCH; j++) sums[i][j] += down.at[i] * across.at[j];
        }
        threadgroup_barrier(mem_flags::mem_threadgroup);
    }

#pragma unroll
    for (int i = 0; i < PATCH * PATCH; i++) {
        const long row = top + patch_top + i / PATCH;
        const long column = left + patch_left + i % PATCH;
        if (row < p.m && column < p.n) finish<BIASED>(out, bias, sums[i / PATCH][i % PATCH], row, column, at, p);
    }
}
