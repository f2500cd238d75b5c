// The ways to sum up a line. A Reducer has a State, and:
//
//   identity()                        the state of nothing
//   of<DEPTH>(values, first, gap, p)  that of a batch, made of runs of DEPTH at positions `first`, `first + gap`...
//   join(a, b)                        that of both; if COMMUTES, to the bit whichever comes first
//   write(out, state, p)              stores the result
#ifndef WICK_REDUCERS_METAL
#define WICK_REDUCERS_METAL

#include "lines.metal"

template <typename T> T extreme(bool highest) {
    if constexpr (is_integral<T>::value) {
        const T top = T(-1) > T(0) ? T(-1) : T(~ulong(0) >> (65 - 8 * sizeof(T)));
        return highest ? top : T(~top);
    } else {
        return T(highest ? INFINITY : -INFINITY);
    }
}

// Whether a later value takes the place of an earlier one as the extreme. The first NaN beats all.
template <bool LARGEST, typename T> bool beats(T later, T earlier) {
    return !(LARGEST ? later <= earlier : later >= earlier) && earlier == earlier;
}

// The kinds whose state is one number.
template <int KIND, typename V> struct Reducer {
    typedef V Value;
    typedef V State;
    enum : bool {
        LARGEST = KIND == WK_FOLD_LARGEST || KIND == WK_FOLD_LARGEST_MAGNITUDE,
        SMALLEST = KIND == WK_FOLD_SMALLEST || KIND == WK_FOLD_SMALLEST_MAGNITUDE,
        COMMUTES = true,
    };

    static V identity() {
        return LARGEST || SMALLEST ? extreme<V>(SMALLEST) : V(KIND == WK_FOLD_PRODUCT || KIND == WK_FOLD_ALL ? 1 : 0);
    }

    static V term(V x, Lines p) {
        if constexpr (KIND == WK_FOLD_ANY || KIND == WK_FOLD_ALL) {
            return V(x != V(0) ? 1 : 0);
        } else if constexpr (KIND == WK_FOLD_LARGEST_MAGNITUDE || KIND == WK_FOLD_SMALLEST_MAGNITUDE) {
            return fabs(x);
        } else if constexpr (KIND == WK_FOLD_POWERS) {
            const V order = real_of<V>(p.number);
            return order == V(1) ? fabs(x) : order == V(0) ? V(x != V(0) ? 1 : 0) : pow(fabs(x), order);
        } else {
            return KIND == WK_FOLD_SQUARES ? x * x : x;
        }
    }

    static V join(V a, V b) {
        if (LARGEST || SMALLEST) return beats<LARGEST>(b, a) ? b : a;
        if (KIND == WK_FOLD_ANY) return max(a, b);
        if (KIND == WK_FOLD_ALL) return min(a, b);
        return KIND == WK_FOLD_PRODUCT ? a * b : a + b;
    }

    template <int DEPTH, int COUNT> static V of(Chunk<V, COUNT> values, uint, uint, Lines p) {
        V total = term(values.at[0], p);
#pragma unroll
        for (int i = 1; i < COUNT; i++) total = join(total, term(values.at[i], p));
        return total;
    }

    template <typename Out> static void write(device Out *out, V total, Lines p) {
        if constexpr (KIND == WK_FOLD_SUM && !is_integral<V>::value) {
            total /= real_of<V>(p.number);
        } else if constexpr (KIND == WK_FOLD_SQUARES) {
            total = sqrt(total);
        } else if constexpr (KIND == WK_FOLD_POWERS) {
            const V order = real_of<V>(p.number);
            if (order != V(0) && order != V(1)) total = pow(total, V(1) / order);
        }
        *out = Out(total);
    }
};

template <typename V> struct Best {
    V value;
    uint position;
};

template <typename V> Best<V> swapped(Best<V> best, uint gap) {
    return Best<V>{swapped(best.value, gap), swapped(best.position, gap)};
}

// Within a batch an element costs two comparisons and two selections, and its index is a constant.
template <bool LARGEST, typename V> struct Locator {
    typedef V Value;
    typedef Best<V> State;
    enum : bool { COMMUTES = true };

    static State identity() {
        return State{extreme<V>(!LARGEST), ~0u};
    }

    static State join(State a, State b) {
        const bool second =
            b.position < a.position ? !beats<LARGEST>(a.value, b.value) : beats<LARGEST>(b.value, a.value);
        return State{second ? b.value : a.value, second ? b.position : a.position};
    }

    template <int DEPTH, int COUNT> static State of(Chunk<V, COUNT> values, uint first, uint gap, Lines) {
        V best = values.at[0];
        uint index = 0;
#pragma unroll
        for (int i = 1; i < COUNT; i++) {
            const bool better = beats<LARGEST>(values.at[i], best);
            best = better ? values.at[i] : best;
            index = better ? uint(i) : index;
        }
        return State{best, first + index / DEPTH * gap + index % DEPTH};
    }

    template <typename Out> static void write(device Out *out, State best, Lines) {
        *out = Out(best.position);
    }
};

// The mean is in two parts, since its rounding may be as large as the spread.
template <typename V> struct Spread {
    V count;
    V mean;
    V drift;
    V squares; // around the mean
};

template <typename V> Spread<V> swapped(Spread<V> x, uint gap) {
    return Spread<V>{swapped(x.count, gap), swapped(x.mean, gap), swapped(x.drift, gap), swapped(x.squares, gap)};
}

template <typename V> V not_negative(V x) {
    return x < V(0) ? V(0) : x;
}

template <typename V> struct Spreads {
    typedef V Value;
    typedef Spread<V> State;
    enum : bool { COMMUTES = false };

    static State identity() {
        return State{V(0), V(0), V(0), V(0)};
    }

    static State join(State a, State b) {
        if (a.count == V(0)) return b;
        if (b.count == V(0)) return a;

        const V count = a.count + b.count;
        const V gap = (b.mean - a.mean) + (b.drift - a.drift);
        const V move = gap * (b.count / count);
        const V drift = a.drift + move;
        const V mean = a.mean + drift;
        return State{count, mean, drift - (mean - a.mean), a.squares + b.squares + gap * move * a.count};
    }

    template <int DEPTH, int COUNT> static State of(Chunk<V, COUNT> values, uint, uint, Lines) {
        const V share = V(1) / V(COUNT);
        State state = {V(COUNT), V(0), V(0), V(0)};
#pragma unroll
        for (int i = 0; i < COUNT; i++) state.mean += values.at[i] * share;
#pragma unroll
        for (int i = 0; i < COUNT; i++) {
            const V offset = values.at[i] - state.mean;
            state.drift += offset * share;
            state.squares += offset * offset;
        }
        state.squares -= state.drift * state.drift * V(COUNT);
        return state;
    }

    template <typename Out> static void write(device Out *out, State state, Lines p) {
        const V variance = not_negative(state.squares) / real_of<V>(p.number);
        *out = Out(p.flags & WK_LINE_ROOT ? sqrt(variance) : variance);
        if (p.flags & WK_LINE_MEANS) {
            out[p.lines] = Out(state.mean);
            out[2 * p.lines] = Out(state.drift);
        }
    }
};

// exp(x) for x up to 0. The quick form is off by about x units in the last place of an f32.
template <bool QUICK, typename V> V decay(V x) {
    if constexpr (QUICK)
        return fast::exp2(x * 1.442695041f);
    else
        return exp(x);
}

template <typename V> struct Peak {
    V largest; // which drops a NaN; that reaches the result through the sum
    V sum;     // of exp(x - base(largest))
};

template <typename V> Peak<V> swapped(Peak<V> x, uint gap) {
    return Peak<V>{swapped(x.largest, gap), swapped(x.sum, gap)};
}

template <bool QUICK, typename V> struct Exponentials {
    typedef V Value;
    typedef Peak<V> State;
    enum : bool { COMMUTES = false };

    // Infinities cannot be subtracted from themselves.
    static V base(V largest) {
        return fabs(largest) == V(INFINITY) ? V(0) : largest;
    }

    static State identity() {
        return State{V(-INFINITY), V(0)};
    }

    static State join(State a, State b) {
        const V largest = max(a.largest, b.largest);
        return State{largest,
                     a.sum * decay<QUICK>(a.largest - base(largest)) + b.sum * decay<QUICK>(b.largest - base(largest))};
    }

    template <int DEPTH, int COUNT> static State of(Chunk<V, COUNT> values, uint, uint, Lines) {
        State state = identity();
#pragma unroll
        for (int i = 0; i < COUNT; i++) state.largest = max(state.largest, values.at[i]);
#pragma unroll
        for (int i = 0; i < COUNT; i++) state.sum += decay<QUICK>(values.at[i] - base(state.largest));
        return state;
    }

    template <typename Out> static void write(device Out *out, State state, Lines) {
        *out = Out(base(state.largest) + log(state.sum));
    }
};

// The reducer of a kind, for results of type Out that are computed in V.
template <int KIND, typename V, typename Out> struct ReducerOf {
    typedef typename conditional<KIND == WK_FOLD_SPREAD, Spreads<V>, Exponentials<sizeof(Out) == 2, V>>::type Moment;
    typedef typename conditional<(KIND >= WK_FOLD_SPREAD), Moment, Locator<KIND == WK_FOLD_ARGMAX, V>>::type Compound;
    typedef typename conditional<(KIND >= WK_FOLD_ARGMAX), Compound, Reducer<KIND, V>>::type type;
};

#endif
