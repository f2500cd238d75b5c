// The fused GEMV over quantized weights on tensor cores, for up to eight rows of f16 or bf16, from Ampere on.
//
// A block has a core to itself, and takes OUTPUTS weight rows, which its warps stream (block_stream.cu). It holds a
// slice of x while that slice of every tile passes. Bound by memory, or from about three rows on by making the
// operands.
#include "byte_products.cu"
#include "warps.cu"

// For more rows than ByteProducts is good for. The weights become T, so that the unit's columns can all be rows of x.
// The order of k within a product is free, so a lane turns two pieces of its own into operands, and holds the same of
// x.
template <typename T, typename Row, int ROWS> struct HalfProducts {
    Input<T, LANE_VALUES, ROWS, false> input;
    Factors *unused;
    uint lane;
    Chunk<uint, GROUP / 2> x[4];

    uint piece(int group) const {
        return lane % 4 * 2 + group / 2;
    }

    void begin(const wk_gemv_parameters &, Thread) {
    }

    void start_round(uint slice, uint, uint k) {
#pragma unroll
        for (int group = 0; group < 4; group++) {
            const uint column = slice + Row::column(piece(group), group % 2);
            x[group] = lane / 4 < ROWS && column < k
                           ? load<GROUP / 2>((const uint *)(input.x + lane / 4 * input.stride + column))
                           : Chunk<uint, GROUP / 2>{};
        }
    }

    template <int OUTPUTS> void add_tile(Sums<ROWS, OUTPUTS> &totals, uint tile, const Row (&lines)[2]) {
        float sums[4] = {};
#pragma unroll
        for (int group = 0; group < 4; group++) {
            uint a[4][4];
#pragma unroll
            for (int side = 0; side < 2; side++)
                make_operands<T, Row>(a, side, lines[side].read(piece(group), group % 2));
#pragma unroll
            for (int i = 0; i < 4; i++) add_unit_product<T>(sums, a[i], &x[group].at[2 * i]);
        }
#pragma unroll
        for (int i = 0; i < 4; i++) {
            const uint row = lane % 4 * 2 + i % 2;
            if (row < ROWS) totals.at[row][tile * TILE + 8 * side_of(i) + lane / 4] += sums[i];
        }
    }
};

template <typename T, typename Block0, typename Block1, typename Block2, int STAGES, int ROWS, int OUTPUTS, bool NORMED,
          int ENDING, bool ALIGNED, bool IN_BYTES>
void streamed_gemv(const T *x, const T *norm, const T *residual, const uchar *weight0, const T *bias0, T *out0,
                   const uchar *weight1, const T *bias1, T *out1, const uchar *weight2, const T *bias2, T *out2,
                   const float *cosines, const float *sines, const long *starts, wk_fault *fault,
                   const wk_gemv_parameters &p, Thread t) {
    static_assert(IN_BYTES || !NORMED, "for more rows, the norm is a step of its own");
    __builtin_assume(t.index < t.count);
    t.simdgroup = simd_shuffle(t.simdgroup, 0); // which shows the compiler that a whole warp has one number
    const uint warps = t.count / SIMD_WIDTH;
    const uint k = uint(p.k);

    Results<T, ROWS, OUTPUTS, ENDING> results(p, t);
    const Ending<T> ending =
        results.ending(residual, bias0, out0, bias1, out1, bias2, out2, cosines, sines, starts, fault);
    Sums<ROWS, OUTPUTS> &totals = results.shared(t)[t.simdgroup];
    Factors *factors = (Factors *)(results.shared(t) + warps);
    for (uint i = t.lane; i < ROWS * OUTPUTS; i += SIMD_WIDTH) totals.at[i / OUTPUTS][i % OUTPUTS] = 0.0f;

    const auto multiply = [&](auto block) {
        typedef BlockRow<decltype(block), ALIGNED> Row;
        typedef BlockStream<decltype(block), ALIGNED, OUTPUTS / TILE, ENDING, STAGES> Stream;
        uchar *stages = (uchar *)(factors + IN_BYTES * warps * ROWS) + t.simdgroup * STAGES * Stream::STAGE_BYTES;
        Stream weights(results.pick(weight0, weight1, weight2), weight1, p.matrices[results.which], results.first,
                       stages, p, t);
        const uint asked = t.lane * warps + t.simdgroup;
        if (asked < p.rows_ahead) weights.ask(asked / TILE, asked % TILE);
        if (NORMED && t.group == 0 && t.index == 0) prefetch(norm, k * sizeof(T));
        await_inputs();

        // The weights come last, or x would wait behind them.
        typename conditional<IN_BYTES, ByteProducts<T, Row, ROWS, NORMED>, HalfProducts<T, Row, ROWS>>::type products =
            {{x, norm, p.x_stride}, factors + t.simdgroup * ROWS, t.lane};
        results.load_addends(ending, p);
        products.begin(p, t);
        weights.fill();

#pragma unroll 1
        for (uint slice = t.simdgroup * SLICE; slice < k; slice += warps * SLICE) {
            products.start_round(slice, warps * SLICE, k);
#pragma unroll 1
            for (uint tile = 0; tile < OUTPUTS / TILE; tile++) {
                weights.advance();
                products.add_tile(totals, tile, {weights.row_at(t.lane / 4), weights.row_at(t.lane / 4 + 8)});
            }
        }
    };

    // Matrices of one type share their code.
    if (results.which == 1 && !Same<Block0, Block1>::TYPE)
        multiply(Block1());
    else if (results.which == 2 && !Same<Block0, Block2>::TYPE)
        multiply(Block2());
    else
        multiply(Block0());
    results.finish(ending, p, t);

    // The larger batches have more results than threads.
    for (t.index += t.count; t.index < ROWS * results.EACH; t.index += t.count) {
        results = decltype(results)(p, t);
        results.load_addends(ending, p);
        results.sum_and_write(ending, p, t);
    }
}
