// Linear attention's chunks on simdgroup_matrix, where a tile is two fragments and every product is in f32.
#include "linear_attention_chunks.metal"
#include "matrix.metal"

struct MatrixUnit {
    typedef Entries Left;
    typedef Fragment Right;

    static int row(uint lane) {
        return int(row_of_lane(lane));
    }

    static int column(uint lane) {
        return int(column_of_lane(lane));
    }

    static float rounded(float x) {
        return x;
    }

    static Left left(Entries tile) {
        return tile;
    }

    static Right right(threadgroup const float *corner, int down, int across, uint lane) {
        return read_fragment(corner, uint(down), uint(across), lane);
    }

    static void add_product(thread Entries &tile, Left a, Right b) {
#pragma unroll
        for (int i = 0; i < TILE_ENTRIES; i += 2) {
            Fragment sums = fragment_of(tile.at[i], tile.at[i + 1]);
            simdgroup_multiply_accumulate(sums, fragment_of(a.at[i], a.at[i + 1]), b, sums);
            tile.at[i] = sums.thread_elements()[0];
            tile.at[i + 1] = sums.thread_elements()[1];
        }
    }
};

template <typename T, int DEPTH, int TOKENS, int GROUPS, int WIDTH, int STEPS>
void walk_on_matrix_unit(device const T *q, device const T *k, device const T *v, device const long *lengths,
                         device const float *starts, device float *ends, device T *out, device wk_fault *fault, Walk p,
                         Thread t) {
    walk_chunks<MatrixUnit, T, DEPTH, TOKENS, GROUPS, WIDTH, STEPS>(q, k, v, lengths, starts, ends, out, fault, p, t);
}
