// Elementwise ops, casts and fills. A thread takes one chunk of the innermost axis. Bound by memory.
#include "common.metal"

inline float erfc_of_magnitude(float z) {
    // erfc(z) exp(z^2) / t is smooth in t. This is a least-squares fit for z up to 10.5, past which erfc underflows.
    const float t = fast::divide(2.0f, 2.0f + z);
    const float coefficients[] = {-0.0602044128f, 0.289900959f, -0.497743964f, 0.289526969f, -0.0340704285f,
                                  0.205632851f,   0.242413655f, 0.282462418f,  0.282081902f};
    float fit = 0.0f;
    for (int i = 0; i < 9; i++) fit = fma(fit, t, coefficients[i]);
    return t * fit * exp(-z * z);
}

typedef constant wk_map_parameters &Map;

// An op computes in float for the floats and in long for the integers, where unsigned arithmetic does the wrapping.

struct op_copy {
    template <typename T> static T of(T x, Map) {
        return x;
    }
};

struct op_affine {
    static float of(float x, Map p) {
        return fma(x, p.scale, p.shift);
    }
};

struct op_neg {
    static float of(float x, Map) {
        return -x;
    }
    static long of(long x, Map) {
        return long(0 - ulong(x));
    }
};

struct op_abs {
    static float of(float x, Map) {
        return fabs(x);
    }
    static long of(long x, Map p) {
        return x < 0 ? op_neg::of(x, p) : x;
    }
};

struct op_relu {
    template <typename T> static T of(T x, Map) {
        return x < T(0) ? T(0) : x;
    }
};

struct op_sqrt {
    static float of(float x, Map) {
        return sqrt(x);
    }
};

struct op_rsqrt {
    static float of(float x, Map) {
        return rsqrt(x);
    }
};

struct op_exp {
    static float of(float x, Map) {
        return exp(x);
    }
};

struct op_log {
    static float of(float x, Map) {
        return log(x);
    }
};

struct op_sin {
    static float of(float x, Map) {
        return sin(x);
    }
};

struct op_cos {
    static float of(float x, Map) {
        return cos(x);
    }
};

struct op_tanh {
    static float of(float x, Map) {
        return precise::tanh(x);
    }
};

struct op_sigmoid {
    static float of(float x, Map) {
        return 1.0f / (1.0f + exp(-x));
    }
};

struct op_silu {
    static float of(float x, Map) {
        return silu(x);
    }
};

struct op_gelu {
    static float of(float x, Map) {
        const float tail = 0.5f * erfc_of_magnitude(fabs(x) * M_SQRT1_2_F);
        return x * (x < 0.0f ? tail : 1.0f - tail);
    }
};

struct op_gelu_tanh {
    // (1 + tanh(u)) / 2 is sigmoid(2u), which loses nothing to cancellation.
    static float of(float x, Map) {
        const float twice_u = 2.0f * M_2_SQRTPI_F * M_SQRT1_2_F * x * fma(0.044715f * x, x, 1.0f);
        return fast::divide(x, 1.0f + exp(-twice_u));
    }
};

struct op_add {
    static float of(float a, float b) {
        return a + b;
    }
    static long of(long a, long b) {
        return long(ulong(a) + ulong(b));
    }
};

struct op_sub {
    static float of(float a, float b) {
        return a - b;
    }
    static long of(long a, long b) {
        return long(ulong(a) - ulong(b));
    }
};

struct op_mul {
    static float of(float a, float b) {
        return a * b;
    }
    static long of(long a, long b) {
        return long(ulong(a) * ulong(b));
    }
};

struct op_div {
    static float of(float a, float b) {
        return a / b;
    }
};

// Metal's own max and min drop a NaN.
struct op_maximum {
    template <typename T> static T of(T a, T b) {
        return a > b || a != a ? a : b;
    }
};

struct op_minimum {
    template <typename T> static T of(T a, T b) {
        return a < b || a != a ? a : b;
    }
};

struct op_swiglu {
    static float of(float gate, float up) {
        return silu(gate) * up;
    }
};

// The type in which a stored type's values are computed with, and through which they are converted.
template <typename T> struct Computed { typedef typename conditional<is_integral<T>::value, long, T>::type type; };
template <> struct Computed<half> { typedef float type; };
template <> struct Computed<bfloat> { typedef float type; };

template <typename T> typename Computed<T>::type to_computed(T x) {
    return typename Computed<T>::type(x);
}

template <typename T> struct Stored {
    template <typename Value> static T from(Value x) {
        return T(typename Computed<T>::type(x));
    }
};
template <> struct Stored<bool> {
    template <typename Value> static bool from(Value x) {
        return x != Value(0);
    }
};

// Where a thread's chunk lies in each operand, and how many of its elements exist.
template <typename Index> struct Place {
    Index offsets[3];
    uint count;
};

template <typename Index, int RANK, int WIDTH> Place<Index> place_of(Index chunk, Map p) {
    Place<Index> place = {};
    for (int axis = RANK - 1; axis >= 0; axis--) {
        Index position = axis > 0 ? chunk % Index(p.sizes[axis]) : chunk;
        if (axis > 0) chunk /= Index(p.sizes[axis]);

        if (axis == RANK - 1) {
            position *= WIDTH;
            place.count = WIDTH > 1 ? uint(min(long(WIDTH), p.row - long(position))) : 1;
        }
        for (int i = 0; i < 3; i++) place.offsets[i] += position * Index(p.strides[i][axis]);
    }
    return place;
}

template <int RANK, int WIDTH, typename T, typename Index>
Chunk<T, WIDTH> read(device const T *source, int operand, Place<Index> place, Map p) {
    source += place.offsets[operand];
    if (place.count == WIDTH && (p.chunked >> operand & 1)) return load<WIDTH>(source);

    Chunk<T, WIDTH> chunk;
    for (uint i = 0; i < WIDTH; i++)
        chunk.at[i] = source[min(i, place.count - 1) * Index(p.strides[operand][RANK - 1])];
    return chunk;
}

// With chunks wider than one element, the output's are always packed and aligned.
template <int WIDTH, typename T, typename Index> void write(device T *out, Place<Index> place, Chunk<T, WIDTH> chunk) {
    out += place.offsets[0];
    if (place.count == WIDTH) return store(out, chunk);

    for (uint i = 0; i < WIDTH; i++)
        if (i < place.count) out[i] = chunk.at[i];
}

template <typename Op, typename Out, typename In, typename Index, int RANK, int WIDTH>
void unary(device Out *out, device const In *x, Map p, Thread t) {
    const Index chunk = Index(t.group) * t.count + t.index;
    if (chunk >= Index(p.count)) return;

    const Place<Index> place = place_of<Index, RANK, WIDTH>(chunk, p);
    const Chunk<In, WIDTH> values = read<RANK, WIDTH>(x, 1, place, p);
    Chunk<Out, WIDTH> results;
    for (int i = 0; i < WIDTH; i++) results.at[i] = Stored<Out>::from(Op::of(to_computed(values.at[i]), p));
    write(out, place, results);
}

template <typename Op, typename Out, typename In, typename Index, int RANK, int WIDTH>
void binary(device Out *out, device const In *a, device const In *b, Map p, Thread t) {
    const Index chunk = Index(t.group) * t.count + t.index;
    if (chunk >= Index(p.count)) return;

    const Place<Index> place = place_of<Index, RANK, WIDTH>(chunk, p);
    const Chunk<In, WIDTH> left = read<RANK, WIDTH>(a, 1, place, p);
    const Chunk<In, WIDTH> right = read<RANK, WIDTH>(b, 2, place, p);
    Chunk<Out, WIDTH> results;
    for (int i = 0; i < WIDTH; i++)
        results.at[i] = Stored<Out>::from(Op::of(to_computed(left.at[i]), to_computed(right.at[i])));
    write(out, place, results);
}

template <typename T, int WIDTH> void fill(device T *out, constant wk_fill_parameters &p, Thread t) {
    const long first = (long(t.group) * t.count + t.index) * WIDTH;
    if (first >= p.count) return;

    Chunk<T, WIDTH> chunk;
    for (int i = 0; i < WIDTH; i++) chunk.at[i] = T(p.bits);
    write(out, Place<long>{{first}, uint(min(long(WIDTH), p.count - first))}, chunk);
}
