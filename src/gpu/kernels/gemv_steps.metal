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

// A threadgroup's results. One thread finishes each.
template <typename T, int ROWS, int OUTPUTS, bool GATED> struct Results {
    enum { EACH = GATED ? OUTPUTS / 2 : OUTPUTS };

    int which;  // matrix
    long first; // of its rows
    uint row;
    uint output;
    bool finishes;
    T added;
    T added_to_up;
    T skipped;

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

    long place(constant wk_gemv_parameters &p) const thread {
        return row * p.matrices[which].rows + first + output;
    }

    // They arrive while the products are made.
    void load_addends(device const T *bias, device const T *up_bias, device const T *residual,
                      constant wk_gemv_parameters &p) thread {
        added = finishes && p.matrices[which].has_bias ? bias[first + output] : T(0.0f);
        added_to_up = GATED && finishes && p.matrices[1].has_bias ? up_bias[first + output] : T(0.0f);
        skipped = finishes && p.has_residual ? residual[place(p)] : T(0.0f);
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

    void finish(device T *out, constant wk_gemv_parameters &p, Thread t) const thread {
        threadgroup_barrier(mem_flags::mem_threadgroup);
        if (!finishes) return;

        float result = rounded<T>(total(output, t) + float(added));
        if (GATED) result = silu(result) * rounded<T>(total(EACH + output, t) + float(added_to_up));
        out[place(p)] = T(p.has_residual ? result + float(skipped) : result);
    }
};

#endif
