// Up to three matrices times a few rows, with an RMS norm before and a gate or a residual after.
//
// A threadgroup takes OUTPUTS rows of a matrix, or half as many from each of a gated pair, and its threads split the k
// axis. Bound by reading the weights, once; so that memory does not idle between two launches, a threadgroup asks for
// the start of its rows before its input is ready.
//
// Values are rounded to T wherever the separate ops would store them, so fusing changes no result.
#include "common.metal"

// Asking for more delays the loads that are needed first.
enum { PREFETCH_BYTES_PER_ROW = 1024 };

template <int ROWS, int OUTPUTS> struct Sums { float at[ROWS][OUTPUTS]; };

template <typename T> float rounded(float x) {
    return float(T(x));
}

// The rows of x, read through the norm if there is one.
template <typename T, int WIDTH, int ROWS, bool NORMED> struct Input {
    device const T *x;
    device const T *gains;
    long stride;
    float scales[ROWS];

    // Takes the first ROWS slots of the scratch.
    void measure(constant wk_gemv_parameters &p, Thread t) thread {
        float squares[ROWS] = {};
#pragma unroll 1
        for (uint column = t.index * WIDTH; column < uint(p.k); column += t.count * WIDTH) {
            for (int row = 0; row < ROWS; row++) {
                const Chunk<float, WIDTH> values = load_floats<WIDTH>(x + row * stride + column);
                for (int i = 0; i < WIDTH; i++) squares[row] += values.at[i] * values.at[i];
            }
        }
#pragma unroll
        for (int row = 0; row < ROWS; row++)
            scales[row] = rsqrt(group_sum(squares[row], row, t) / float(p.k) + p.epsilon);
    }

    Chunk<float, WIDTH> read(int row, uint column) const thread {
        Chunk<float, WIDTH> values = load_floats<WIDTH>(x + row * stride + column);
        if (!NORMED) return values;

        const Chunk<float, WIDTH> gain = load_floats<WIDTH>(gains + column);
        for (int i = 0; i < WIDTH; i++) values.at[i] = rounded<T>(values.at[i] * scales[row] * gain.at[i]);
        return values;
    }
};

template <int OUTPUTS, typename T, int WIDTH, int ROWS, bool NORMED>
Sums<ROWS, OUTPUTS> multiply(device const T *const thread *lines, thread const Input<T, WIDTH, ROWS, NORMED> &input,
                             uint k, Thread t) {
    Sums<ROWS, OUTPUTS> sums = {};
    // Unrolling costs registers, and so threadgroups, which keep more loads in flight than it does.
#pragma unroll 1
    for (uint column = t.index * WIDTH; column < k; column += t.count * WIDTH) {
        Chunk<T, WIDTH> weights[OUTPUTS];
        for (int i = 0; i < OUTPUTS; i++) weights[i] = load_once((device const Chunk<T, WIDTH> *)(lines[i] + column));

#pragma unroll
        for (int row = 0; row < ROWS; row++) {
            const Chunk<float, WIDTH> values = input.read(row, column);
#pragma unroll
            for (int output = 0; output < OUTPUTS; output++)
                for (int i = 0; i < WIDTH; i++) sums.at[row][output] += float(weights[output].at[i]) * values.at[i];
        }
    }
    return sums;
}

template <int ROWS, int OUTPUTS>
float total(threadgroup const Sums<ROWS, OUTPUTS> *shared, uint row, uint output, Thread t) {
    float sum = 0.0f;
    for (uint i = 0; i < t.count / SIMD_WIDTH; i++) sum += shared[i].at[row][output];
    return sum;
}

template <typename T, int WIDTH, int ROWS, int OUTPUTS, bool NORMED, bool GATED>
void gemv(device const T *x, device const T *norm, device const T *residual, device const T *weight0,
          device const T *bias0, device T *out0, device const T *weight1, device const T *bias1, device T *out1,
          device const T *weight2, device const T *bias2, device T *out2, constant wk_gemv_parameters &p, Thread t) {
    const int RESULTS = GATED ? OUTPUTS / 2 : OUTPUTS;
    const int which = GATED || t.group < p.matrices[1].first_group ? 0 : t.group < p.matrices[2].first_group ? 1 : 2;
    constant wk_gemv_matrix &chosen = p.matrices[which];
    device const T *weight = which == 0 ? weight0 : which == 1 ? weight1 : weight2;
    device const T *bias = which == 0 ? bias0 : which == 1 ? bias1 : bias2;
    device T *out = which == 0 ? out0 : which == 1 ? out1 : out2;
    const long first = long(t.group - chosen.first_group) * RESULTS;

    // Past the matrix's end the last row is read again, and the result dropped.
    device const T *lines[OUTPUTS];
    for (int i = 0; i < OUTPUTS; i++) {
        const long line = min(first + i % RESULTS, chosen.rows - 1);
        lines[i] = i < RESULTS ? weight + line * chosen.stride : weight1 + line * p.matrices[1].stride;
        if (WIDTH * sizeof(T) == 16 && t.index == 0)
            prefetch(lines[i], uint(min(p.k * long(sizeof(T)), long(PREFETCH_BYTES_PER_ROW))));
    }
    await_inputs();

    // One thread finishes each result, and loads what it will add while the products are made.
    const uint row = t.index / RESULTS;
    const uint output = t.index % RESULTS;
    const long column = first + output;
    const bool finishes = row < ROWS && column < chosen.rows;
    const T added = finishes && chosen.has_bias ? bias[column] : T(0.0f);
    const T added_to_up = GATED && finishes && p.matrices[1].has_bias ? bias1[column] : T(0.0f);
    const T skipped = finishes && p.has_residual ? residual[row * chosen.rows + column] : T(0.0f);

    Input<T, WIDTH, ROWS, NORMED> input = {x, norm, p.x_stride};
    if (NORMED) input.measure(p, t);
    const Sums<ROWS, OUTPUTS> sums = multiply<OUTPUTS>(lines, input, uint(p.k), t);

    threadgroup Sums<ROWS, OUTPUTS> *shared =
        (threadgroup Sums<ROWS, OUTPUTS> *)(t.scratch + ROWS * SIMD_WIDTH * sizeof(float));
#pragma unroll
    for (int i = 0; i < ROWS * OUTPUTS; i++) {
        const float sum = simd_sum(sums.at[i % ROWS][i / ROWS]);
        if (t.lane == 0) shared[t.simdgroup].at[i % ROWS][i / ROWS] = sum;
    }
    threadgroup_barrier(mem_flags::mem_threadgroup);
    if (!finishes) return;

    float result = rounded<T>(total(shared, row, output, t) + float(added));
    if (GATED) result = silu(result) * rounded<T>(total(shared, row, RESULTS + output, t) + float(added_to_up));
    out[row * chosen.rows + column] = T(p.has_residual ? result + float(skipped) : result);
}
