// The fused GEMV over quantized weights, each matrix of a type of its own.
//
// A thread holds one piece of x, and multiplies it with that piece of OUTPUTS weight rows, a SET at a time. x is not
// rounded. A weight costs one instruction to become a float and one to be multiplied, with the scales applied once for
// a group. With one row of x, all this takes about as long as reading 4-bit weights does, so rows are asked for ahead.
#include "block_groups.metal"
#include "gemv_steps.metal"

enum { SET = 4 };

// One group of each row of x.
template <int ROWS> struct Factors {
    float at[ROWS][GROUP];
    float sums[ROWS];

    template <typename T, int WIDTH, bool NORMED>
    void read(thread const Input<T, WIDTH, ROWS, NORMED> &input, uint column) thread {
#pragma unroll
        for (int row = 0; row < ROWS; row++) {
            sums[row] = 0.0f;
#pragma unroll
            for (int first = 0; first < GROUP; first += WIDTH) {
                const Chunk<float, WIDTH> values = input.read(row, column + first);
                for (int i = 0; i < WIDTH; i++) at[row][first + i] = values.at[i];
                for (int i = 0; i < WIDTH; i++) sums[row] += values.at[i];
            }
        }
    }

    template <typename Row> void add(thread float &sum, Group group, int row) const thread {
        float product = -float(Row::EXCESS) * sums[row];
#pragma unroll
        for (int i = 0; i < GROUP; i++) product += Row::raised(group, i) * at[row][i];
        sum += group.scale * product;
        if (Row::Layout::HAS_LEAST) sum += group.least * sums[row];
    }
};

// The sums of four numbers over a SIMD-group. Lanes from 8 i on get that of number i.
inline float sum_four(thread const float *numbers, uint lane) {
    float pair[2];
    for (int i = 0; i < 2; i++)
        pair[i] = (lane & 16 ? numbers[2 + i] : numbers[i]) +
                  simd_shuffle_xor(lane & 16 ? numbers[i] : numbers[2 + i], ushort(16));

    float sum = (lane & 8 ? pair[1] : pair[0]) + simd_shuffle_xor(lane & 8 ? pair[0] : pair[1], ushort(8));
    for (int gap = 4; gap > 0; gap /= 2) sum += simd_shuffle_xor(sum, ushort(gap));
    return sum;
}

// A threadgroup's COUNT rows of a matrix. Past its end, the last row is read again.
template <typename Row, int COUNT, int ENDING> struct Weights {
    Row first;
    uint skipped; // rows from `first`, which starts a head that turns by halves, to the threadgroup's own
    uint stride;
    uint last;
    uint ahead; // how many rows are asked for before they are needed
    uint bytes; // of a row, in whole chunks

    Weights(device const uchar *data, int which, long line, constant wk_gemv_parameters &p) thread {
        constant wk_gemv_matrix &chosen = p.matrices[which];
        skipped = ENDING == WK_GEMV_TURNED ? uint(line) & p.heads.halves : 0;
        first = Row::at(data, chosen.skew + (line - skipped) * chosen.stride);
        stride = uint(chosen.stride);
        last = uint(min(chosen.rows - line, long(COUNT))) - 1;
        ahead = p.rows_ahead;
        bytes = uint(p.k) / (Row::Layout::PIECES * PIECE) * Row::SIZE & ~15u;
    }

    uint start(uint row, constant wk_gemv_parameters &p) const thread {
        return first.start + line_of<ENDING>(skipped + row, p) * stride;
    }

    void ask(uint row, uint count, constant wk_gemv_parameters &p, Thread t) const thread {
        if (t.index < count && row + t.index <= last) prefetch(first.base + (start(row + t.index, p) & ~15u), bytes);
    }

    // Into `sums`, from column `column` on: they are set at the first step along k, and added to after it.
    template <int SIDES, int ROWS, int OUTPUTS>
    void multiply(threadgroup Sums<ROWS, OUTPUTS> &sums, uint column, thread const Factors<ROWS> *factors, uint group,
                  bool exists, bool starts, constant wk_gemv_parameters &p, Thread t) const thread {
#pragma unroll 1
        for (uint set = 0; set < COUNT; set += SET) {
            if (starts) ask(set + ahead, SET, p, t);

            float products[ROWS][SET] = {};
#pragma unroll
            for (uint output = 0; output < SET; output++) {
                const Row line = {first.base, start(min(set + output, last), p)};
#pragma unroll
                for (int i = 0; i < SIDES; i++) {
                    const Group own = line.read(group / 2, SIDES == 2 ? i : group % 2);
#pragma unroll
                    for (int row = 0; row < ROWS; row++) factors[i].template add<Row>(products[row][output], own, row);
                }
            }
#pragma unroll
            for (int row = 0; row < ROWS; row++) {
                for (int i = 0; i < SET; i++) products[row][i] = exists ? products[row][i] : 0.0f;
                const float sum = sum_four(products[row], t.lane);
                threadgroup float &own = sums.at[row][column + set + t.lane / 8];
                if (t.lane % 8 == 0) own = starts ? sum : own + sum;
            }
        }
    }
};

template <typename Row, int COUNT, int ENDING>
void ask_for_first_rows(device const uchar *data, int which, long line, constant wk_gemv_parameters &p, Thread t) {
    const Weights<Row, COUNT, ENDING> lines(data, which, line, p);
    lines.ask(0, p.rows_ahead, p, t);
}

// One matrix, or a gated pair of one type. The registers hold both sides of a piece for two rows of x, and one side for
// more.
template <typename Row, int OUTPUTS, typename T, int WIDTH, int ROWS, bool NORMED, int ENDING>
void multiply(device const uchar *weight, device const uchar *up_weight,
              thread const Results<T, ROWS, OUTPUTS, ENDING> &results,
              thread const Input<T, WIDTH, ROWS, NORMED> &input, constant wk_gemv_parameters &p, Thread t) {
    const int SIDES = ROWS > 2 ? 1 : 2;
    const int EACH = ENDING == WK_GEMV_GATED ? OUTPUTS / 2 : OUTPUTS;
    const uint groups = uint(p.k) / GROUP;

#pragma unroll 1
    for (uint step = 0; step < groups; step += t.count * SIDES) {
        const bool exists = step + t.index * SIDES < groups;
        const uint group = exists ? step + t.index * SIDES : 0;
        Factors<ROWS> factors[SIDES];
#pragma unroll
        for (int i = 0; i < SIDES; i++) factors[i].read(input, Row::column(group / 2, SIDES == 2 ? i : group % 2));

#pragma unroll 1
        for (int up = 0; up < OUTPUTS / EACH; up++) {
            const Weights<Row, EACH, ENDING> lines(up ? up_weight : weight, up ? 1 : results.which, results.first, p);
            lines.template multiply<SIDES>(results.shared(t)[t.simdgroup], up * EACH, factors, group, exists, step == 0,
                                           p, t);
        }
    }
}

template <typename T, typename Block0, typename Block1, typename Block2, int WIDTH, int ROWS, int OUTPUTS, bool NORMED,
          int ENDING, bool ALIGNED>
void quantized_gemv(device const T *x, device const T *norm, device const T *residual, device const uchar *weight0,
                    device const T *bias0, device T *out0, device const uchar *weight1, device const T *bias1,
                    device T *out1, device const uchar *weight2, device const T *bias2, device T *out2,
                    device const float *cosines, device const float *sines, device const long *starts,
                    device wk_fault *fault, constant wk_gemv_parameters &p, Thread t) {
    typedef BlockRow<Block0, ALIGNED> Row0;
    typedef BlockRow<Block1, ALIGNED> Row1;
    typedef BlockRow<Block2, ALIGNED> Row2;
    Results<T, ROWS, OUTPUTS, ENDING> results(p, t);
    const Ending<T> ending =
        results.ending(residual, bias0, out0, bias1, out1, bias2, out2, cosines, sines, starts, fault);
    const int EACH = ENDING == WK_GEMV_GATED ? OUTPUTS / 2 : OUTPUTS;
    const int which = results.which;
    device const uchar *weight = results.pick(weight0, weight1, weight2);

    // Matrices of one type share their code.
    const int kind = which == 1 && !Same<Block0, Block1>::TYPE ? 1 : which == 2 && !Same<Block0, Block2>::TYPE ? 2 : 0;
    if (kind == 0) ask_for_first_rows<Row0, EACH, ENDING>(weight, which, results.first, p, t);
    if (kind == 1 || ENDING == WK_GEMV_GATED) ask_for_first_rows<Row1, EACH, ENDING>(weight1, 1, results.first, p, t);
    if (kind == 2) ask_for_first_rows<Row2, EACH, ENDING>(weight2, 2, results.first, p, t);
    await_inputs();

    results.load_addends(ending, p);
    Input<T, WIDTH, ROWS, NORMED> input = {x, norm, p.x_stride};
    if (NORMED) input.measure(p, t);

    if (kind == 0) multiply<Row0>(weight, weight1, results, input, p, t);
    if (kind == 1) multiply<Row1>(weight, weight1, results, input, p, t);
    if (kind == 2) multiply<Row2>(weight, weight1, results, input, p, t);
    results.finish(ending, p, t);
}
