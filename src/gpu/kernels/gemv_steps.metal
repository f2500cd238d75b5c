// The steps before and after a GEMV's products, which its dense and quantized kernels share.
//
// Values are rounded to T wherever the separate ops would store them, so fusing changes no result.
#ifndef WICK_GEMV_STEPS_METAL
#define WICK_GEMV_STEPS_METAL

#include "common.metal"

template <int ROWS, int OUTPUTS> struct Sums { float at[ROWS][OUTPUTS]; };

template <typename A, typename B> struct Same {
    enum { TYPE = false };
};
template <typename A> struct Same<A, A> {
    enum { TYPE = true };
};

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

    Chunk<float, WIDTH> normed(Chunk<float, WIDTH> values, Chunk<float, WIDTH> gain, int row) const thread {
        for (int i = 0; i < WIDTH; i++) values.at[i] = rounded<T>(values.at[i] * scales[row] * gain.at[i]);
        return values;
    }

    Chunk<float, WIDTH> read(int row, uint column) const thread {
        const Chunk<float, WIDTH> values = load_floats<WIDTH>(x + row * stride + column);
        if (!NORMED) return values;
        return normed(values, load_floats<WIDTH>(gains + column), row);
    }
};

// The row of a matrix that gives a result. In a head that turns by halves, the results take the two halves in turn, so
// that partners are neighbours either way.
template <int ENDING, typename Index> Index line_of(Index result, constant wk_gemv_parameters &p) {
    if (ENDING != WK_GEMV_TURNED) return result;

    const uint within = uint(result) & p.heads.halves;
    return result - Index(within) + Index(within / 2 + within % 2 * (p.heads.halves + 1) / 2);
}

// The buffers of the steps after the products.
template <typename T> struct Ending {
    device const T *bias; // of the threadgroup's matrix, as is `out`
    device const T *up_bias;
    device const T *residual;
    device T *out;
    device const float *cosines;
    device const float *sines;
    device const long *starts;
    device wk_fault *fault;
};

// A threadgroup's results. One thread finishes each, from its own sum and perhaps an other: the one that it gates, or
// its partner in turning.
template <typename T, int ROWS, int OUTPUTS, int ENDING> struct Results {
    enum { GATED = ENDING == WK_GEMV_GATED, TURNED = ENDING == WK_GEMV_TURNED, EACH = GATED ? OUTPUTS / 2 : OUTPUTS };

    int which;  // matrix
    long first; // of its results
    uint row;
    uint output;
    bool finishes;
    T added;
    T added_to_other;
    T skipped;
    float cosine;
    float sine;
    long start;

    Results() thread {
    }

    Results(constant wk_gemv_parameters &p, Thread t) thread {
        which = GATED || t.group < p.matrices[1].first_group ? 0 : t.group < p.matrices[2].first_group ? 1 : 2;
        first = long(t.group - p.matrices[which].first_group) * EACH;
        row = t.index / EACH;
        output = t.index % EACH;
        finishes = row < ROWS && first + output < p.matrices[which].rows;
    }

    template <typename Pointer> Pointer pick(Pointer a, Pointer b, Pointer c) const thread {
        return which == 0 ? a : which == 1 ? b : c;
    }

    // From a kernel's buffers, in their order.
    Ending<T> ending(device const T *residual, device const T *bias0, device T *out0, device const T *bias1,
                     device T *out1, device const T *bias2, device T *out2, device const float *cosines,
                     device const float *sines, device const long *starts, device wk_fault *fault) const thread {
        return Ending<T>{
            pick(bias0, bias1, bias2), bias1, residual, pick(out0, out1, out2), cosines, sines, starts, fault};
    }

    uint other() const thread {
        return GATED ? EACH + output : output ^ 1;
    }

    long place(constant wk_gemv_parameters &p) const thread {
        if (!TURNED) return row * p.matrices[which].rows + first + output;

        const uint line = line_of<ENDING>(uint(first) + output, p);
        constant int64_t *strides = p.heads.strides[which];
        return row * strides[0] + line / p.heads.size * strides[1] + start * strides[2] + line % p.heads.size;
    }

    void load_biases(Ending<T> ending, constant wk_gemv_parameters &p) thread {
        const bool has_bias = finishes && p.matrices[which].has_bias;
        added = has_bias ? ending.bias[line_of<ENDING>(first + output, p)] : T(0.0f);
        added_to_other = T(0.0f);
        if (GATED && finishes && p.matrices[1].has_bias) added_to_other = ending.up_bias[first + output];
        if (TURNED && has_bias) added_to_other = ending.bias[line_of<ENDING>(first + other(), p)];
    }

    void load_for_row(Ending<T> ending, constant wk_gemv_parameters &p) thread {
        if (!TURNED) skipped = finishes && p.has_residual ? ending.residual[place(p)] : T(0.0f);
        if (!TURNED || !finishes) return;

        const long angle = row * p.heads.table_stride + (uint(first) + output) % p.heads.size / 2;
        cosine = ending.cosines[angle];
        sine = ending.sines[angle];
        start = which > 0 ? ending.starts[row] : 0;
    }

    // They arrive while the products are made.
    void load_addends(Ending<T> ending, constant wk_gemv_parameters &p) thread {
        load_biases(ending, p);
        load_for_row(ending, p);
    }

    void write(float sum, float other_sum, Ending<T> ending, constant wk_gemv_parameters &p) const thread {
        if (TURNED && !check_index(start, p.heads.last_start, p.heads.op, ending.fault)) return;

        float result = rounded<T>(sum + float(added));
        const float second = rounded<T>(other_sum + float(added_to_other));
        if (GATED) result = silu(result) * second;
        if (TURNED && which < 2) result = turned(result, second, cosine, output % 2 ? sine : -sine);
        ending.out[place(p)] = T(!TURNED && p.has_residual ? result + float(skipped) : result);
    }

    // Where each SIMD-group leaves its sums, after the norm's slots.
    static threadgroup Sums<ROWS, OUTPUTS> *shared(Thread t) {
        return (threadgroup Sums<ROWS, OUTPUTS> *)(t.scratch + ROWS * SIMD_WIDTH * sizeof(float));
    }

    float total(uint column, Thread t) const thread {
        float sum = 0.0f;
        for (uint i = 0; i < t.count / SIMD_WIDTH; i++) sum += shared(t)[i].at[row][column];
        return sum;
    }

    void sum_and_write(Ending<T> ending, constant wk_gemv_parameters &p, Thread t) const thread {
        if (finishes) write(total(output, t), ENDING == WK_GEMV_PLAIN ? 0.0f : total(other(), t), ending, p);
    }

    void finish(Ending<T> ending, constant wk_gemv_parameters &p, Thread t) const thread {
        threadgroup_barrier(mem_flags::mem_threadgroup);
        sum_and_write(ending, p, t);
    }
};

#endif
