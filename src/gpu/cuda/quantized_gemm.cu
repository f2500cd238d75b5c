// Quantized weights times a small batch, on tensor cores, from Ampere on.
//
// A block takes DOWN tiles of 16 weight rows, and ACROSS tiles of 8 rows of x. Its warps split the k axis, four pieces
// a step. The order of k within a product is free, so each lane turns a piece of its own into the unit's operands, with
// no exchange, and reads the same piece of x. Bound by making those operands, and for larger batches by reading x.
#include "block_stream.cu"
#include "warps.cu"

template <typename T, typename Block, bool ALIGNED, int DOWN, int ACROSS>
void quantized_gemm(const T *x, const uchar *weight, const T *bias, T *out, const wk_quantized_gemm_parameters &p,
                    Thread t) {
    typedef BlockRow<Block, ALIGNED> Row;
    const long first = long(t.group) * DOWN * 16;
    const auto weight_row = [&](int row) {
        return Row::at(weight, p.weight.skew + min(first + row, p.weight.rows - 1) * p.weight.stride);
    };
    if (t.index < DOWN * 16) prefetch(weight_row(t.index).base, p.prefetched);
    await_inputs();

    float sums[DOWN][ACROSS][4] = {};
#pragma unroll 1
    for (uint start = t.simdgroup * 4; start < p.pieces; start += t.count / SIMD_WIDTH * 4) {
        const bool exists = start + t.lane % 4 < p.pieces;
        const uint piece = exists ? start + t.lane % 4 : 0;
#pragma unroll
        for (int side = 0; side < 2; side++) {
            uint a[DOWN][4][4];
#pragma unroll
            for (int i = 0; i < 2 * DOWN; i++)
                make_operands<T, Row>(a[i / 2], i % 2, weight_row(8 * i + t.lane / 4).read(piece, side));
#pragma unroll
            for (int tile = 0; tile < ACROSS; tile++) {
                const uint row = 8 * tile + t.lane / 4;
                Chunk<uint, GROUP / 2> b = {};
                if (exists && row < p.rows)
                    b = load<GROUP / 2>((const uint *)(x + row * p.x_stride + Row::column(piece, side)));
#pragma unroll
                for (int i = 0; i < 4 * DOWN; i++)
                    add_unit_product<T>(sums[i % DOWN][tile], a[i % DOWN][i / DOWN], &b.at[i / DOWN * 2]);
            }
        }
    }

    constexpr int PITCH = DOWN * 16 + 4;
    const auto shared = (float(*)[ACROSS * 8][PITCH]) t.scratch;
#pragma unroll
    for (int i = 0; i < DOWN * ACROSS * 4; i++) {
        const int down = i / 4 / ACROSS;
        const int tile = i / 4 % ACROSS;
        shared[t.simdgroup][8 * tile + t.lane % 4 * 2 + i % 2][16 * down + 8 * side_of(i) + t.lane / 4] =
            sums[down][tile][i % 4];
    }
    __syncthreads();

    for (uint i = t.index; i < p.rows * DOWN * 16; i += t.count) {
        const uint row = i / (DOWN * 16);
        const long column = first + i % (DOWN * 16);
        if (column >= p.weight.rows) continue;

        float sum = 0.0f;
        for (uint warp = 0; warp < t.count / SIMD_WIDTH; warp++) sum += shared[warp][row][i % (DOWN * 16)];
        out[row * p.weight.rows + column] = T(p.weight.has_bias ? sum + float(bias[column]) : sum);
    }
}
