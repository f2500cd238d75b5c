// Quantized weights times many rows of f16 or bf16 on Hopper, with all that a GEMV fuses.
//
// A block takes 64 DOWN weight rows by BREADTH rows of x. Its four warpgroups, and the SPLIT blocks of a cluster, share
// out what is left along k. Each warp streams 16 weight rows (block_stream.cu), and turns them into the left operand in
// its registers. A lane makes that from 64 neighbouring values, so a first kernel puts x in the matching order. Bound
// by making the operands.
#include "block_stream.cu"
#include "hopper.cu"

enum { WARPGROUPS = 4, QUARTERS = SLICE / PANEL_COLUMNS, LANE_RUN = SLICE / 4 };

// A quarter of a slice of x has one group from each lane's run, interleaved two values at a time.
template <int BREADTH> using Quarter = Tile<ushort, BREADTH, PANEL_COLUMNS>;

// A block takes one row, and writes zeros past the ends of x. The result is [tiles of rows, slices, QUARTERS].
template <typename T, int BREADTH, bool NORMED>
void arrange_rows(const T *x, const T *norm, Quarter<BREADTH> *arranged, const wk_gemv_parameters &p, Thread t) {
    constexpr int WIDTH = 8;
    const uint slices = (uint(p.k) + SLICE - 1) / SLICE;
    const bool exists = t.group < p.rows;
    Input<T, WIDTH, 1, NORMED> input = {x + t.group * p.x_stride, norm, 0};
    if (NORMED && exists) input.measure(p, t);
    arranged += t.group / BREADTH * slices * QUARTERS;

    for (uint i = t.index; i < slices * LANE_RUN / WIDTH; i += t.count) {
        const uint first = i * WIDTH / LANE_RUN * SLICE + i * WIDTH % LANE_RUN;
        Chunk<uint, 4> pairs[4] = {};
#pragma unroll
        for (int run = 0; run < 4; run++) {
            if (!exists || first + run * LANE_RUN >= p.k) continue;

            const Chunk<float, WIDTH> values = input.read(0, first + run * LANE_RUN);
            for (int j = 0; j < 4; j++) pairs[j].at[run] = pack<T>(values.at[2 * j], values.at[2 * j + 1]);
        }
        for (int j = 0; j < 4; j++)
            store((uint *)arranged[i / 2].at(t.group % BREADTH, (i % 2 * 4 + j) * WIDTH), pairs[j]);
    }
}

#define RESULTS_FOR_16 RESULTS_4(0), RESULTS_4(4)
#define PLACES_FOR_16 "%0,%1,%2,%3,%4,%5,%6,%7"

// c [64, COLUMNS] += a [64, 16] times the transpose of b [COLUMNS, 16], with a in registers.
template <typename T, int COLUMNS> void add_transposed_product(float *c, const uint *a, ulong b) {
    WGMMA(16, "{%8,%9,%10,%11}, %12, 1, 1, 1, 0;", OWN_FACTORS);
    WGMMA(32, "{%16,%17,%18,%19}, %20, 1, 1, 1, 0;", OWN_FACTORS);
    WGMMA(64, "{%32,%33,%34,%35}, %36, 1, 1, 1, 0;", OWN_FACTORS);
    WGMMA(128, "{%64,%65,%66,%67}, %68, 1, 1, 1, 0;", OWN_FACTORS);
}

// The quarters of x for the warpgroups that have the same slices. One of their warps brings them.
template <int BREADTH, int STAGES_> struct QuarterStream {
    static constexpr uint STAGES = STAGES_;
    static constexpr int AHEAD = STAGES - 2; // so that it seldom waits for the other warps

    const Quarter<BREADTH> *source;
    uint gap; // in slices
    uint rounds;
    Quarter<BREADTH> *stages;
    Ring<STAGES> &ring;
    bool brings;

    // The whole warp waits. If one lane did, the compiler would take the warp for divided from there on.
    void bring(uint round, uint quarter) {
        if (!brings || round >= rounds) return;

        const uint number = round * QUARTERS + quarter;
        ring.emptied[number % STAGES].await_phase(number / STAGES + 1);
        asm volatile(
            "{ .reg .pred one; elect.sync _|one, ~0;\n"
            "@one mbarrier.arrive.expect_tx.shared.b64 _, [%3], %2;\n"
            "@one cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes [%0], [%1], %2, [%3]; }" ::"r"(
                shared_address(&stages[number % STAGES])),
            "l"(source + (round * gap * QUARTERS + quarter)), "n"(sizeof *stages),
            "r"(shared_address(&ring.filled[number % STAGES]))
            : "memory");
    }
};

template <typename Row> Group read_group(Row line, uint run, uint group) {
    if (Row::Layout::GAP == LANE_RUN) return line.read(run / 2 * 4 | group, run % 2);
    return Row::Layout::GAP == GROUP ? line.read(2 * run | group / 2, group % 2)
                                     : line.read(2 * run | group % 2, group / 2);
}

template <typename T, int BREADTH, typename Stream, typename Quarters>
void multiply(float (&sums)[BREADTH / 2], Stream &weights, Quarters &x, uint lane) {
    typedef typename Stream::Row Row;

    // Quarters that are read together share the work on their bytes and scales, as far as there are registers.
    constexpr int TOGETHER = BREADTH < 64 ? 4 : 2;

    const ulong first_stage = operand(*x.stages, 0, 0);
    pin(sums);
#pragma unroll 1
    for (uint round = 0; round < x.rounds; round++) {
        weights.advance();
        const Row lines[] = {weights.row_at(lane / 4), weights.row_at(lane / 4 + 8)};
        Group groups[TOGETHER][2];
#pragma unroll
        for (uint quarter = 0; quarter < QUARTERS; quarter++) {
#pragma unroll
            for (int i = 0; quarter % TOGETHER == 0 && i < 2 * TOGETHER; i++) {
                groups[i / 2][i % 2] = read_group(lines[i % 2], lane % 4, quarter + i / 2);
            }

            const uint stage = round % (x.STAGES / QUARTERS) * QUARTERS + quarter;
            const uint b = uint(first_stage) + stage * sizeof *x.stages / 16;
            x.ring.filled[stage].await_phase(round / (x.STAGES / QUARTERS));

            // Each product starts as soon as it has its operand.
#pragma unroll
            for (int i = 0; i < 4; i++) {
                uint a[4];
                for (int side = 0; side < 2; side++) make_operand<T, Row>(a, side, groups[quarter % TOGETHER][side], i);
                for (int j = 0; j < 4; j++) asm volatile("" : "+r"(a[j])::"memory");

                begin_products();
                add_transposed_product<T, BREADTH>(sums, a, first_stage >> 32 << 32 | (b + 2 * i));
                end_products();
                asm volatile("wgmma.wait_group.sync.aligned 2;" ::: "memory");
                if (i == 1 && lane == 0 && round + quarter > 0) x.ring.emptied[(stage - 1) % x.STAGES].arrive();
            }
            x.bring(round + (quarter + x.AHEAD) / QUARTERS, (quarter + x.AHEAD) % QUARTERS);
        }
    }
    await_products<0>(sums);
}

// What the warpgroups have summed, each over its own slices.
template <int BREADTH, int DOWN, int SPLIT> struct Parts {
    float at[WARPGROUPS / DOWN][BREADTH][64 * DOWN + 4]; // padded, to lie on different banks

    static void meet() {
        if (SPLIT > 1)
            meet_cluster();
        else
            __syncthreads();
    }

    float total(uint row, uint column) const {
        float sum = 0.0f;
#pragma unroll
        for (uint block = 0; block < SPLIT; block++) {
            const Parts *parts = SPLIT > 1 ? (const Parts *)__cluster_map_shared_rank(this, block) : this;
            for (int i = 0; i < WARPGROUPS / DOWN; i++) sum += parts->at[i][row][column];
        }
        return sum;
    }
};

// The same buffers, as seen from that many rows of x further on.
template <int ENDING, typename T>
Ending<T> rows_on(Ending<T> ending, uint rows, int which, const wk_gemv_parameters &p) {
    const long stride = ENDING == WK_GEMV_TURNED ? p.heads.strides[which][0] : p.matrices[which].rows;
    ending.residual += rows * stride;
    ending.out += rows * stride;
    ending.cosines += rows * p.heads.table_stride;
    ending.sines += rows * p.heads.table_stride;
    ending.starts += rows;
    return ending;
}

// A thread keeps to one weight row, and takes a BATCH of the rows of x at a time, so that their loads overlap.
template <typename T, int BREADTH, int DOWN, int SPLIT, int ENDING>
void finish(const Parts<BREADTH, DOWN, SPLIT> &parts, Results<T, BREADTH, 64 * DOWN, ENDING> own, uint first_row,
            Ending<T> ending, const wk_gemv_parameters &p) {
    constexpr int EACH_BLOCK = WARPGROUPS * WARPGROUP / decltype(own)::EACH;
    constexpr int GAP = SPLIT * EACH_BLOCK;
    constexpr int TURNS = (BREADTH + GAP - 1) / GAP;
    constexpr int BATCH = TURNS < 4 ? TURNS : ENDING == WK_GEMV_TURNED || TURNS < 8 ? 4 : 8;
    const uint rows = min(p.rows - first_row, uint(BREADTH));
    uint row = own.row + blockIdx.x % SPLIT * EACH_BLOCK;
    if (own.first + own.output >= p.matrices[own.which].rows) return;

    own.finishes = true;
    own.row = first_row + row;
    own.load_biases(ending, p);
#pragma unroll 1
    for (; row < rows; row += BATCH * GAP) {
        decltype(own) batch[BATCH];
#pragma unroll
        for (int i = 0; i < BATCH; i++) {
            batch[i] = own;
            batch[i].finishes = row + i * GAP < rows;
            batch[i].load_for_row(rows_on<ENDING>(ending, i * GAP, own.which, p), p);
        }
#pragma unroll
        for (int i = 0; i < BATCH; i++) {
            const float sum = parts.total(row + i * GAP, own.output);
            const float other = ENDING == WK_GEMV_PLAIN ? 0.0f : parts.total(row + i * GAP, own.other());
            if (batch[i].finishes) batch[i].write(sum, other, ending, p);
            ending = rows_on<ENDING>(ending, GAP, own.which, p);
        }
    }
}

template <typename T, typename Block0, typename Block1, typename Block2, int BREADTH, int DOWN, int SPLIT, int STAGES,
          int X_STAGES, int ENDING, bool ALIGNED>
void multiply_in_warpgroups(const Quarter<BREADTH> *x, const T *, const T *residual, const uchar *weight0,
                            const T *bias0, T *out0, const uchar *weight1, const T *bias1, T *out1,
                            const uchar *weight2, const T *bias2, T *out2, const float *cosines, const float *sines,
                            const long *starts, wk_fault *fault, const wk_gemv_parameters &p, Thread t) {
    constexpr int ALONG = WARPGROUPS / DOWN;
    constexpr int WARPS = 4 * DOWN; // that have the same slices
    struct alignas(1024) Shared {
        Ring<X_STAGES> rings[ALONG];
        alignas(1024) Quarter<BREADTH> quarters[ALONG][X_STAGES];
    };
    Shared &shared = *(Shared *)(t.scratch + -shared_address(t.scratch) % uint(alignof(Shared)));
    auto &parts = *(Parts<BREADTH, DOWN, SPLIT> *)shared.quarters;

    // The shuffle shows the compiler that a whole warp has one number.
    __builtin_assume(t.index < t.count);
    const uint warp = simd_shuffle(t.simdgroup, 0);
    const uint part = warp / WARPS;
    const uint first_slice = t.group % SPLIT * ALONG + part;
    const uint slices = (uint(p.k) + SLICE - 1) / SLICE;
    const uint tiles = (p.rows + BREADTH - 1) / BREADTH;
    const uint tile = t.group / SPLIT % tiles;
    t.group = t.group / SPLIT / tiles;

    typedef Results<T, BREADTH, 64 * DOWN, ENDING> Own;
    const Own results(p, t);
    const bool is_up = warp % WARPS * TILE >= Own::EACH;
    const wk_gemv_matrix &matrix = p.matrices[results.which];

    if (t.index < ALONG) shared.rings[t.index].start(WARPS);
    asm volatile("fence.proxy.async.shared::cta;" ::: "memory");
    __syncthreads();

    float sums[BREADTH / 2] = {};
    const auto multiply_blocks = [&](auto block) {
        // Past the matrix's end the last rows are read again, and their results dropped.
        typedef BlockStream<decltype(block), ALIGNED, 1, Own::GATED ? WK_GEMV_PLAIN : ENDING, STAGES> Stream;
        Stream weights(is_up ? weight1 : results.pick(weight0, weight1, weight2), nullptr, matrix,
                       min(results.first + warp * TILE % Own::EACH, (matrix.rows - 1) & -TILE),
                       (uchar *)(&shared + 1) + warp * STAGES * Stream::STAGE_BYTES, p,
                       Thread{0, 0, SPLIT * ALONG * SIMD_WIDTH, t.lane, first_slice});
        const uint asked = t.lane * SPLIT * ALONG + first_slice;
        if (asked < p.rows_ahead) weights.ask(asked / TILE, asked % TILE);
        await_inputs();

        QuarterStream<BREADTH, X_STAGES> quarters = {x + (tile * slices + first_slice) * QUARTERS,
                                                     SPLIT * ALONG,
                                                     (slices + SPLIT * ALONG - 1 - first_slice) / (SPLIT * ALONG),
                                                     shared.quarters[part],
                                                     shared.rings[part],
                                                     warp % WARPS == part};
#pragma unroll 1
        for (uint number = 0; number < quarters.AHEAD; number++) quarters.bring(number / QUARTERS, number % QUARTERS);
        weights.fill();
        multiply<T, BREADTH>(sums, weights, quarters, t.lane);
    };

    // Matrices of one type share their code.
    if (results.which == 1 && !Same<Block0, Block1>::TYPE)
        multiply_blocks(Block1());
    else if (results.which == 2 && !Same<Block0, Block2>::TYPE)
        multiply_blocks(Block2());
    else
        multiply_blocks(Block0());

    __syncthreads();
#pragma unroll
    for (int i = 0; i < BREADTH / 2; i++)
        parts.at[part][t.lane % 4 * 2 + column_of(i)][warp % WARPS * TILE + 8 * side_of(i) + t.lane / 4] = sums[i];
    parts.meet();

    const Ending<T> ending =
        results.ending(residual, bias0, out0, bias1, out1, bias2, out2, cosines, sines, starts, fault);
    finish(parts, results, tile * BREADTH, ending, p);
    if (SPLIT > 1) parts.meet();
}
