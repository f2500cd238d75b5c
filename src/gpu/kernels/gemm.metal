// A batched matrix product for any strides and sizes, with no matrix unit.
//
// A threadgroup makes a 64 by 64 tile of the result, 16 steps of k at a time through threadgroup memory; each thread
// keeps a 4 by 4 patch. Bound by the loads from threadgroup memory, one for every eight multiplications.
#include "common.metal"

enum { PATCH = 4, PATCHES_ACROSS = WK_GEMM_TILE / PATCH };

// Fills tile[step][line] from a matrix that has `lines` by `steps` elements left, with zeros past its edges.
// Neighbouring threads follow whichever axis is packed.
template <bool PACKED_ALONG_K, typename T>
void fill_tile(threadgroup float *tile, device const T *source, long line_stride, long step_stride, long lines,
               long steps, Thread t) {
    for (uint i = t.index; i < WK_GEMM_TILE * WK_GEMM_DEPTH; i += t.count) {
        const uint line = PACKED_ALONG_K ? i / WK_GEMM_DEPTH : i % WK_GEMM_TILE;
        const uint step = PACKED_ALONG_K ? i % WK_GEMM_DEPTH : i / WK_GEMM_TILE;
        const bool inside = line < lines && step < steps;
        tile[step * WK_GEMM_PITCH + line] = inside ? float(source[line * line_stride + step * step_stride]) : 0.0f;
    }
}

template <typename T, bool A_ALONG_K, bool B_ALONG_K, bool BIASED>
void tiled_gemm(device const T *a, device const T *b, device const T *bias, device T *out,
                constant wk_gemm_parameters &p, Thread t) {
    const uint tiles_down = uint((p.m + WK_GEMM_TILE - 1) / WK_GEMM_TILE);
    const uint tiles_across = uint((p.n + WK_GEMM_TILE - 1) / WK_GEMM_TILE);
    const long top = long(t.group % tiles_down) * WK_GEMM_TILE;
    const long left = long(t.group / tiles_down % tiles_across) * WK_GEMM_TILE;
    const long batch = t.group / tiles_down / tiles_across;
    a += batch * p.a_strides[0] + top * p.a_strides[1];
    b += batch * p.b_strides[0] + left * p.b_strides[2];

    threadgroup float *a_tile = (threadgroup float *)t.scratch;
    threadgroup float *b_tile = a_tile + WK_GEMM_DEPTH * WK_GEMM_PITCH;
    const uint patch_top = t.index / PATCHES_ACROSS * PATCH;
    const uint patch_left = t.index % PATCHES_ACROSS * PATCH;
    float sums[PATCH][PATCH] = {};

    for (long done = 0; done < p.k; done += WK_GEMM_DEPTH) {
        fill_tile<A_ALONG_K>(a_tile, a + done * p.a_strides[2], p.a_strides[1], p.a_strides[2], p.m - top, p.k - done,
                             t);
        fill_tile<B_ALONG_K>(b_tile, b + done * p.b_strides[1], p.b_strides[2], p.b_strides[1], p.n - left, p.k - done,
                             t);
        threadgroup_barrier(mem_flags::mem_threadgroup);

        for (int step = 0; step < WK_GEMM_DEPTH; step++) {
            typedef Chunk<float, PATCH> Line;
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
        if (row >= p.m || column >= p.n) continue;

        const float sum = sums[i / PATCH][i % PATCH];
        out[(batch * p.m + row) * p.n + column] = T(BIASED ? sum + float(bias[column]) : sum);
    }
}
