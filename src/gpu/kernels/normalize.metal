// Softmax and the norms, of elements T, computed in V, with weights W.
//
// A line that fits in its team's registers is read once, with every load issued before the first is used. A longer one
// is read twice: for its statistics, by `reduce` if it is in parts, and then for the results.
#include "reducers.metal"

// Drops a NaN, which then reaches the result through the sum.
template <typename V> struct Maximum {
    enum : bool { COMMUTES = true };

    static V join(V a, V b) {
        return max(a, b);
    }
};

// A thread's COUNT chunks of its line. Those past the end are full of `filler`.
template <typename V, int WIDTH, int COUNT> struct Held {
    Chunk<V, WIDTH> chunks[COUNT];

    template <typename T, bool COLUMNS>
    void read(device const T *x, Place<WIDTH, COLUMNS> at, float filler, Lines p) thread {
        Loaded<T, WIDTH> raw[COUNT];
#pragma unroll
        for (int i = 0; i < COUNT; i++) raw[i] = at.template read_or<false>(filler, x, at.position(i), p);
#pragma unroll
        for (int i = 0; i < COUNT; i++)
            for (int j = 0; j < WIDTH; j++) chunks[i].at[j] = raw[i].template at<V>(j);
    }

    template <typename T, bool COLUMNS> void write(device T *out, Place<WIDTH, COLUMNS> at, Lines p) const thread {
#pragma unroll
        for (int i = 0; i < COUNT; i++)
            if (at.position(i) < at.end) at.write(out, at.position(i), chunks[i], p);
    }
};

template <typename T, typename V, bool LOGARITHM, int WIDTH, bool COLUMNS, int COUNT>
void softmax(device const T *x, device T *out, Lines p, Thread t) {
    const int LINES = COLUMNS ? WIDTH : 1;
    const Place<WIDTH, COLUMNS> at = place_of<WIDTH, COLUMNS, true>(p, t);
    Held<V, WIDTH, COUNT> held;
    held.read(x, at, -INFINITY, p);

    Chunk<V, LINES> largest = filled<LINES>(V(-INFINITY));
#pragma unroll
    for (int i = 0; i < COUNT; i++)
        for (int j = 0; j < WIDTH; j++) largest.at[j % LINES] = max(largest.at[j % LINES], held.chunks[i].at[j]);
    largest = join_team<Maximum<V>>(largest, at, 0, p, t);

    Chunk<V, LINES> sums = filled<LINES>(V(0));
#pragma unroll
    for (int i = 0; i < COUNT; i++) {
#pragma unroll
        for (int j = 0; j < WIDTH; j++) {
            const V exponent = held.chunks[i].at[j] - largest.at[j % LINES];
            const V weight = decay<sizeof(T) == 2>(exponent);
            held.chunks[i].at[j] = LOGARITHM ? exponent : weight;
            sums.at[j % LINES] += weight;
        }
    }
    sums = join_team<Reducer<WK_FOLD_SUM, V>>(sums, at, 1, p, t);

#pragma unroll
    for (int line = 0; line < LINES; line++) sums.at[line] = LOGARITHM ? log(sums.at[line]) : V(1) / sums.at[line];
#pragma unroll
    for (int i = 0; i < COUNT; i++) {
        for (int j = 0; j < WIDTH; j++) {
            const V value = held.chunks[i].at[j];
            held.chunks[i].at[j] = LOGARITHM ? value - sums.at[j % LINES] : value * sums.at[j % LINES];
        }
    }
    held.write(out, at, p);
}

template <typename V, int WIDTH> V row_mean(V sum, Place<WIDTH, false> at, uint turn, Lines p, Thread t) {
    return join_team<Reducer<WK_FOLD_SUM, V>>(filled<1>(sum), at, turn, p, t).at[0] / V(at.length);
}

template <bool ADDS, typename V, int WIDTH, typename W>
Chunk<V, WIDTH> combined(Chunk<V, WIDTH> values, device const W *vector) {
    const Loaded<W, WIDTH> others = {*(device const typename Loaded<W, WIDTH>::Words *)vector};
    for (int j = 0; j < WIDTH; j++)
        values.at[j] = ADDS ? values.at[j] + others.template at<V>(j) : values.at[j] * others.template at<V>(j);
    return values;
}

// Takes the row's mean from each element, and leaves zeros past the end.
template <typename V, int WIDTH, int COUNT>
void centre(thread Held<V, WIDTH, COUNT> &held, Place<WIDTH, false> at, uint turn, Lines p, Thread t) {
    V sum = V(0);
#pragma unroll
    for (int i = 0; i < COUNT; i++)
        for (int j = 0; j < WIDTH; j++) sum += held.chunks[i].at[j];

    const V mean = row_mean(sum, at, turn, p, t);
#pragma unroll
    for (int i = 0; i < COUNT; i++) {
        const V taken = at.position(i) < at.end ? mean : V(0);
        for (int j = 0; j < WIDTH; j++) held.chunks[i].at[j] -= taken;
    }
}

// gemv.metal's fused RMS norm must round as this does: the element times the scale, and then times the weight.
template <typename T, typename V, typename W, bool CENTRED, int WIDTH, int COUNT, int FLAGS>
void row_norm(device const T *x, device T *out, device const W *weight, device const W *bias, device const T *residual,
              Lines p, Thread t) {
    const Place<WIDTH, false> at = place_of<WIDTH, false, true>(p, t);
    Held<V, WIDTH, COUNT> held;
    held.read(x, at, 0.0f, p);
    if constexpr ((FLAGS & WK_LINE_RESIDUAL) != 0) {
        Held<V, WIDTH, COUNT> added;
        added.read(residual, at, 0.0f, p);
#pragma unroll
        for (int i = 0; i < COUNT; i++)
            for (int j = 0; j < WIDTH; j++) held.chunks[i].at[j] += added.chunks[i].at[j];
    }

    // Unless the elements are coarser, the mean's rounding may be as large as the spread. A second round removes it.
    if (CENTRED) centre(held, at, 1, p, t);
    if (CENTRED && sizeof(T) == sizeof(V)) centre(held, at, 2, p, t);

    V squares = V(0);
#pragma unroll
    for (int i = 0; i < COUNT; i++)
        for (int j = 0; j < WIDTH; j++) squares += held.chunks[i].at[j] * held.chunks[i].at[j];
    const V scale = rsqrt(row_mean(squares, at, 0, p, t) + real_of<V>(p.number));

    // A chunk past the end takes the first weights, so that these loads need no branches between them.
#pragma unroll
    for (int i = 0; i < COUNT; i++) {
        const uint position = at.position(i) < at.end ? at.position(i) : 0;
        for (int j = 0; j < WIDTH; j++) held.chunks[i].at[j] *= scale;
        if (FLAGS & WK_LINE_WEIGHT) held.chunks[i] = combined<false>(held.chunks[i], weight + position);
        if (FLAGS & WK_LINE_BIAS) held.chunks[i] = combined<true>(held.chunks[i], bias + position);
    }
    held.write(out, at, p);
}

// An element becomes (x - centre - drift) * scale + shift, or for softmax exp(x - centre) * scale.
template <typename V> struct Rescaling {
    V centre;
    V drift;
    V scale;
    V shift;
};

template <int KIND, typename V> Rescaling<V> rescaling_of(Peak<V> peak, Lines) {
    const V poison = peak.largest - peak.largest; // NaN for either infinity
    if (KIND == WK_LOG_SOFTMAX) return Rescaling<V>{peak.largest, log(peak.sum) + poison, V(1), V(-0.0f)};
    return Rescaling<V>{peak.largest, V(0), V(1) / peak.sum + poison, V(0)};
}

template <int KIND, typename V> Rescaling<V> rescaling_of(Spread<V> spread, Lines p) {
    const V scale = rsqrt(not_negative(spread.squares) / V(p.length) + real_of<V>(p.number));
    return Rescaling<V>{spread.mean, spread.drift, scale, V(-0.0f)};
}

template <int KIND, typename V> Rescaling<V> rescaling_of(V squares, Lines p) {
    return Rescaling<V>{V(0), V(0), rsqrt(squares / V(p.length) + real_of<V>(p.number)), V(-0.0f)};
}

// Reads this thread's share of its part again, and writes the results.
template <int KIND, typename T, typename V, typename W, int WIDTH, bool COLUMNS>
void rescale_part(thread const Rescaling<V> *lines, device const T *x, device T *out, device const W *weight,
                  device const W *bias, uint flags, Place<WIDTH, COLUMNS> at, Lines p) {
    const int BATCH = WIDTH == 1 ? int(WK_ELEMENT_BATCH) : int(WK_CHUNK_BATCH);
#pragma unroll 1
    for (uint first = 0; at.position(first) < at.end; first += BATCH) {
        Loaded<T, WIDTH> chunks[BATCH];
#pragma unroll
        for (int i = 0; i < BATCH; i++) chunks[i] = at.template read_or<false>(0.0f, x, at.position(first + i), p);

#pragma unroll
        for (int i = 0; i < BATCH; i++) {
            const uint position = at.position(first + i);
            if (position >= at.end) break;

            Chunk<V, WIDTH> values;
#pragma unroll
            for (int j = 0; j < WIDTH; j++) {
                const Rescaling<V> by = lines[COLUMNS ? j : 0];
                const V offset = chunks[i].template at<V>(j) - by.centre;
                values.at[j] = KIND == WK_SOFTMAX ? decay<sizeof(T) == 2>(offset) * by.scale
                                                  : (offset - by.drift) * by.scale + by.shift;
            }
            if (flags & WK_LINE_WEIGHT) values = combined<false>(values, weight + at.begin + position);
            if (flags & WK_LINE_BIAS) values = combined<true>(values, bias + at.begin + position);
            at.write(out, position, values, p);
        }
    }
}

template <typename T, typename V, typename W, int KIND, int FOLD, int WIDTH, bool COLUMNS>
void normalize_long(device const T *x, device T *out, device const W *weight, device const W *bias,
                    device const uchar *partials, Lines p, Thread t) {
    typedef typename ReducerOf<FOLD, V, T>::type R;
    typedef typename R::State State;
    const int LINES = COLUMNS ? WIDTH : 1;

    const Place<WIDTH, COLUMNS> at = place_of<WIDTH, COLUMNS>(p, t);
    Chunk<State, LINES> states;
    if (p.parts == 1)
        states = fold_part<R, false>(x, at, p);
    else
        states = fold_partials<R>((device const State *)partials, p.parts, at, p);
    states = join_team<R>(states, at, 0, p, t);

    Rescaling<V> lines[LINES];
#pragma unroll
    for (int i = 0; i < LINES; i++) lines[i] = rescaling_of<KIND>(states.at[i], p);
    rescale_part<KIND>(lines, x, out, weight, bias, KIND >= WK_RMS_NORM ? p.flags : 0, at, p);
}

// Whole rows that lie alike in x and in `out`, but start anywhere. The chunks in a row's middle go as a long line's do,
// and a thread may also have one of the elements before or after them.
template <typename T, typename V, int KIND, int WIDTH>
void softmax_between_chunks(device const T *x, device T *out, Lines p, Thread t) {
    typedef typename ReducerOf<WK_FOLD_EXPONENTIALS, V, T>::type R;
    Place<WIDTH, false> middle = place_of<WIDTH, false, true>(p, t);
    const bool exists = middle.end > 0;
    const uint before = uint(-middle.offsets.x) % WIDTH;
    const uint inside = (middle.length - before) / WIDTH * WIDTH;
    const uint outside = middle.member < before ? middle.member : middle.member + inside;
    const Place<1, false> edge = {
        middle.line, middle.offsets, outside, 1, exists && outside < middle.length, 0, 0, 0, 1};
    middle.begin = before;
    middle.end = exists ? inside : 0;

    Chunk<typename R::State, 1> states = fold_part<R, false>(x, middle, p);
    states.at[0] = R::join(states.at[0], fold_part<R, false>(x, edge, p).at[0]);
    const Rescaling<V> line = rescaling_of<KIND>(join_team<R>(states, middle, 0, p, t).at[0], p);
    rescale_part<KIND>(&line, x, out, x, x, 0, middle, p);
    rescale_part<KIND>(&line, x, out, x, x, 0, edge, p);
}

// Each line is one channel of one batch item, and its statistics are given.
template <typename T, typename V, typename W, int WIDTH>
void normalize_channels(device const T *x, device T *out, device const W *weight, device const W *bias,
                        device const V *variances, device const V *means, device const V *drifts, Lines p, Thread t) {
    const Place<WIDTH, false> at = place_of<WIDTH, false>(p, t);
    if (at.line >= p.lines) return;

    const long channel = at.line - quotient(at.line, p.channels) * p.channels;
    const long group = quotient(at.line, p.group);
    const long statistic = group - quotient(group, p.statistics) * p.statistics;

    Rescaling<V> line = {means[statistic], V(0), rsqrt(variances[statistic] + real_of<V>(p.number)), V(0)};
    if (p.flags & WK_LINE_DRIFTS) line.drift = drifts[statistic];
    if (p.flags & WK_LINE_WEIGHT) line.scale *= V(weight[channel]);
    if (p.flags & WK_LINE_BIAS) line.shift = V(bias[channel]);
    rescale_part<WK_LAYER_NORM>(&line, x, out, weight, bias, 0, at, p);
}
