// Up to three matrices times a few rows, with an RMS norm before and a gate, a residual or RoPE after.
//
// A threadgroup takes OUTPUTS rows of a matrix, or half as many from each of a gated pair, and its threads split the k
// axis. Bound by reading the weights, once; so that memory does not idle between two launches, a threadgroup asks for
// the start of its rows before its input is ready.
#include "gemv_steps.metal"

// Asking for more delays the loads that are needed first.
enum { PREFETCH_BYTES_PER_ROW = 1024 };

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

template <typename T, int WIDTH, int ROWS, int OUTPUTS, bool NORMED, int ENDING>
void gemv(device const T *x, device const T *norm, device const T *residual, device const T *weight0,
          device const T *bias0, device T *out0, device const T *weight1, device const T *bias1, device T *out1,
          device const T *weight2, device const T *bias2, device T *out2, device const float *cosines,
          device const float *sines, device const long *starts, device wk_fault *fault, constant wk_gemv_parameters &p,
          Thread t) {
    const int EACH = ENDING == WK_GEMV_GATED ? OUTPUTS / 2 : OUTPUTS;
    Results<T, ROWS, OUTPUTS, ENDING> results(p, t);
    const Ending<T> ending =
        results.ending(residual, bias0, out0, bias1, out1, bias2, out2, cosines, sines, starts, fault);
    constant wk_gemv_matrix &chosen = p.matrices[results.which];
    device const T *weight = results.pick(weight0, weight1, weight2);

    // Past the matrix's end the last row is read again, and the result dropped.
    device const T *lines[OUTPUTS];
    for (int i = 0; i < OUTPUTS; i++) {
        const long line = line_of<ENDING>(min(results.first + i % EACH, chosen.rows - 1), p);
        lines[i] = i < EACH ? weight + line * chosen.stride : weight1 + line * p.matrices[1].stride;
        if (WIDTH * sizeof(T) == 16 && t.index == 0)
            prefetch(lines[i], uint(min(p.k * long(sizeof(T)), long(PREFETCH_BYTES_PER_ROW))));
    }
    await_inputs();

    results.load_addends(ending, p);
    Input<T, WIDTH, ROWS, NORMED> input = {x, norm, p.x_stride};
    if (NORMED) input.measure(p, t);
    const Sums<ROWS, OUTPUTS> sums = multiply<OUTPUTS>(lines, input, uint(p.k), t);
#pragma unroll
    for (int i = 0; i < ROWS * OUTPUTS; i++) {
        const float sum = simd_sum(sums.at[i % ROWS][i / ROWS]);
        if (t.lane == 0) results.shared(t)[t.simdgroup].at[i % ROWS][i / ROWS] = sum;
    }
    results.finish(ending, p, t);
}
