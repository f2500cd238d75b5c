// The fused GEMV over quantized weights, each matrix of a type of its own.
//
// A thread holds one piece of x, and multiplies it with that piece of OUTPUTS weight rows. x is not rounded, and a
// weight costs one instruction to become a float and one to be multiplied, with the scales applied once for a group.
// With one row of x, those instructions take about as long as reading 4-bit weights does.
#include "block_groups.metal"
#include "gemv_steps.metal"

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

    template <typename Row> float times(Group group, int row) const thread {
        float product = -float(Row::EXCESS) * sums[row];
#pragma unroll
        for (int i = 0; i < GROUP; i++) product += Row::raised(group, i) * at[row][i];
        return Row::Layout::HAS_LEAST ? group.scale * product + group.least * sums[row] : group.scale * product;
    }
};

// COUNT rows of a matrix. Past its end, the last row is read again.
template <typename Row, int COUNT> struct Weights {
    device const uchar *data;
    long offset; // of the first row
    long stride;
    int last;

    static Weights of(device const uchar *data, constant wk_gemv_matrix &matrix, long first) {
        return Weights{data, matrix.skew + first * matrix.stride, matrix.stride, int(min(matrix.rows - first, long(COUNT))) - 1};
    }

    void ask(uint k, uint most, Thread t) const thread {
        if (int(t.index) > last) return;

        const uint bytes = k / (Row::Layout::PIECES * PIECE) * Row::SIZE & ~15u;
        prefetch(Row::at(data, offset + t.index * stride).base, min(bytes, most));
    }

    // Adds to the sums from FIRST on.
    template <int FIRST, int SIDES, int ROWS, int OUTPUTS>
    void multiply(thread Sums<ROWS, OUTPUTS> &sums, thread const Factors<ROWS> *factors, uint group) const thread {
#pragma unroll
        for (int output = 0; output < COUNT; output++) {
            const Row line = Row::at(data, offset + min(output, last) * stride);
#pragma unroll
            for (int i = 0; i < SIDES; i++) {
                const Group own = line.read(group / 2, SIDES == 2 ? i : group % 2);
#pragma unroll
                for (int row = 0; row < ROWS; row++)
                    sums.at[row][FIRST + output] += factors[i].template times<Row>(own, row);
            }
        }
    }
};

// One matrix, or a gated pair whose pieces lie alike. The registers hold both sides of a piece for two rows
// of x, and one side for more.
template <typename Row, typename Second, bool GATED, int OUTPUTS, typename T, int WIDTH, int ROWS, bool NORMED>
Sums<ROWS, OUTPUTS> multiply(device const uchar *weight, device const uchar *second, int which, long first,
                             thread const Input<T, WIDTH, ROWS, NORMED> &input, constant wk_gemv_parameters &p,
                             Thread t) {
    const int SIDES = ROWS > 2 ? 1 : 2;
    const int EACH = GATED ? OUTPUTS / 2 : OUTPUTS;
    const Weights<Row, EACH> lines = Weights<Row, EACH>::of(weight, p.matrices[which], first);
    const Weights<Second, EACH> ups = Weights<Second, EACH>::of(second, p.matrices[1], first);

    Sums<ROWS, OUTPUTS> sums = {};
#pragma unroll 1
    for (uint group = t.index * SIDES; group < uint(p.k) / GROUP; group += t.count * SIDES) {
        Factors<ROWS> factors[SIDES];
#pragma unroll
        for (int i = 0; i < SIDES; i++) factors[i].read(input, Row::column(group / 2, SIDES == 2 ? i : group % 2));

        lines.template multiply<0, SIDES>(sums, factors, group);
        if (GATED) ups.template multiply<OUTPUTS - EACH, SIDES>(sums, factors, group);
    }
    return sums;
}

template <typename A, typename B> struct Same { enum { TYPE = false }; };
template <typename A> struct Same<A, A> { enum { TYPE = true }; };

template <typename T, typename Block0, typename Block1, typename Block2, int WIDTH, int ROWS, int OUTPUTS, bool NORMED,
          bool GATED, bool ALIGNED>
void quantized_gemv(device const T *x, device const T *norm, device const T *residual, device const uchar *weight0,
                    device const T *bias0, device T *out0, device const uchar *weight1, device const T *bias1,
                    device T *out1, device const uchar *weight2, device const T *bias2, device T *out2,
                    constant wk_gemv_parameters &p, Thread t) {
    typedef BlockRow<Block0, ALIGNED> Row0;
    typedef BlockRow<Block1, ALIGNED> Row1;
    typedef BlockRow<Block2, ALIGNED> Row2;
    Results<T, ROWS, OUTPUTS, GATED> results(p, t);
    const int EACH = GATED ? OUTPUTS / 2 : OUTPUTS;
    const int which = results.which;
    device const uchar *weight = results.pick(weight0, weight1, weight2);

    // Matrices of one type share their code.
    const int kind = which == 1 && !Same<Block0, Block1>::TYPE ? 1 : which == 2 && !Same<Block0, Block2>::TYPE ? 2 : 0;
    if (kind == 0) Weights<Row0, EACH>::of(weight, p.matrices[which], results.first).ask(uint(p.k), p.prefetched, t);
    if (kind == 1 || GATED) Weights<Row1, EACH>::of(weight1, p.matrices[1], results.first).ask(uint(p.k), p.prefetched, t);
    if (kind == 2) Weights<Row2, EACH>::of(weight2, p.matrices[2], results.first).ask(uint(p.k), p.prefetched, t);
    await_inputs();

    results.load_addends(results.pick(bias0, bias1, bias2), bias1, residual, p);
    Input<T, WIDTH, ROWS, NORMED> input = {x, norm, p.x_stride};
    if (NORMED) input.measure(p, t);

    const Sums<ROWS, OUTPUTS> sums =
        kind == 0   ? multiply<Row0, Row1, GATED, OUTPUTS>(weight, weight1, which, results.first, input, p, t)
        : kind == 1 ? multiply<Row1, Row1, false, OUTPUTS>(weight, weight, which, results.first, input, p, t)
                    : multiply<Row2, Row2, false, OUTPUTS>(weight, weight, which, results.first, input, p, t);
    results.finish(results.pick(out0, out1, out2), sums, p, t);
}
