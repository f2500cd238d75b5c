// The GEMV on tensor cores, for up to 16 rows of f16 or bf16, from Ampere on. It fuses all but the norm, which every
// block would have to apply to every row.
//
// A block takes OUTPUTS weight rows, eight to a product, and its warps split the k axis. The order of k within a
// product is free, so a lane's chunks of a weight row and of a row of x are the unit's operands just as they are
// loaded. Bound by reading the weights, once.
#include "gemv_steps.metal"
#include "warps.cu"

enum { WIDTH = 8, TILE = 8, PREFETCH_BYTES_PER_ROW = 1024 };

typedef Chunk<uint, 4> Words;

// A lane has LOADS chunks on their way from each of its weight rows, and from rows lane / 4 and 8 + lane / 4 of x.
template <typename T, int LOADS, int ROWS, int OUTPUTS, bool NORMED, int ENDING>
void gemv_in_warps(const T *x, const T *, const T *residual, const T *weight0, const T *bias0, T *out0,
                   const T *weight1, const T *bias1, T *out1, const T *weight2, const T *bias2, T *out2,
                   const float *cosines, const float *sines, const long *starts, wk_fault *fault,
                   const wk_gemv_parameters &p, Thread t) {
    static_assert(!NORMED, "the norm is a step of its own");
    constexpr int EACH = ENDING == WK_GEMV_GATED ? OUTPUTS / 2 : OUTPUTS;
    constexpr int TILES = OUTPUTS / TILE;
    constexpr int GAP = 4 * WIDTH;
    const uint k = uint(p.k);
    const uint warps = t.count / SIMD_WIDTH;
    Results<T, ROWS, OUTPUTS, ENDING> results(p, t);
    const Ending<T> ending =
        results.ending(residual, bias0, out0, bias1, out1, bias2, out2, cosines, sines, starts, fault);
    const wk_gemv_matrix &chosen = p.matrices[results.which];

    // Past the matrix's end the last row is read again, and the result dropped.
    const T *lines[TILES];
#pragma unroll
    for (int tile = 0; tile < TILES; tile++) {
        const long line = line_of<ENDING>(min(results.first + TILE * tile % EACH + t.lane / 4, chosen.rows - 1), p);
        lines[tile] = TILE * tile < EACH ? results.pick(weight0, weight1, weight2) + line * chosen.stride
                                         : weight1 + line * p.matrices[1].stride;
        if (t.simdgroup == tile % warps && t.lane % 4 == 0)
            prefetch(lines[tile], min(k * uint(sizeof(T)), uint(PREFETCH_BYTES_PER_ROW)));
    }
    await_inputs();
    results.load_addends(ending, p);

    float sums[TILES][4] = {};
    x += t.lane / 4 * p.x_stride;
#pragma unroll 1
    for (uint start = t.simdgroup * LOADS * GAP; start < k; start += warps * LOADS * GAP) {
        Words weights[LOADS][TILES] = {};
        Words values[LOADS][2] = {};
#pragma unroll
        for (int i = 0; i < LOADS; i++) {
            const uint column = start + i * GAP + t.lane % 4 * WIDTH;
#pragma unroll
            for (int tile = 0; tile < TILES; tile++)
                if (column < k) weights[i][tile] = load_once((const Words *)(lines[tile] + column));
#pragma unroll
            for (int side = 0; 8 * side < ROWS; side++)
                if (column < k && 8 * side + t.lane / 4 < ROWS)
                    values[i][side] = *(const Words *)(x + 8 * side * p.x_stride + column);
        }
#pragma unroll
        for (int i = 0; i < 2 * LOADS; i++) {
            uint a[4];
            for (int j = 0; j < 4; j++) a[j] = values[i / 2][j % 2].at[i % 2 * 2 + j / 2];
#pragma unroll
            for (int tile = 0; tile < TILES; tile++)
                add_unit_product<T>(sums[tile], a, &weights[i / 2][tile].at[i % 2 * 2]);
        }
    }

#pragma unroll
    for (int i = 0; i < 4 * TILES; i++) {
        const uint row = 8 * side_of(i) + t.lane / 4;
        if (row < ROWS) results.shared(t)[t.simdgroup].at[row][t.lane % 4 * 2 + column_of(i)] = sums[i / 4][i % 4];
    }
    results.finish(ending, p, t);
}
