// The gradients of the norms, of elements T and weights W. Bound by memory.
//
// With c the centred x, s the scale and u = g * weight, x's gradient is s * (u - mean(u) - c * s^2 * mean(u * c)). The
// weight's is the sum of g * c * s over the rows, and the bias's that of g.
#include "gradient_parameters.h"
#include "teams.metal"

typedef constant wk_gradient_parameters &Back;

// The means of c, c^2, u and u * c, where c is still off by the mean's rounding.
enum { DRIFT, SQUARES, PULL, TILT, MOMENTS };

// All that an element needs of the others that it was normalized with.
struct Norm {
    float centre;
    float drift;
    float scale;
    float pull;
    float tilt;

    float centred(float x) const thread {
        return x - centre - drift;
    }

    float gradient(float u, float c) const thread {
        return (u - pull - c * tilt) * scale;
    }
};

template <int FLAGS> Norm norm_of(float centre, Chunk<float, MOMENTS> sums, Back p) {
    const float share = 1.0f / float(p.width);
    const float drift = FLAGS & WK_BACK_CENTRED ? sums.at[DRIFT] * share : 0.0f;
    const float pull = FLAGS & WK_BACK_CENTRED ? sums.at[PULL] * share : 0.0f;
    const float scale = rsqrt(not_negative(sums.at[SQUARES] * share - drift * drift) + p.epsilon);
    return Norm{centre, drift, scale, pull, (sums.at[TILT] * share - drift * pull) * scale * scale};
}

template <int FLAGS, int WIDTH, typename W> Loaded<W, WIDTH> weights_at(device const W *weight, uint position) {
    Loaded<W, WIDTH> weights;
    weights.fill(1.0f);
    if (FLAGS & WK_BACK_WEIGHTED) weights.words = *(device const typename Loaded<W, WIDTH>::Words *)(weight + position);
    return weights;
}

template <typename T, int WIDTH, int COUNT> float sum_of(thread const Batch<T, WIDTH, COUNT> &xs) {
    float sum = 0.0f;
#pragma unroll
    for (int i = 0; i < COUNT * WIDTH; i++) sum += xs.at(i / WIDTH, i % WIDTH);
    return sum;
}

template <int FLAGS, typename T, typename W, int WIDTH, int COUNT>
Chunk<float, MOMENTS> moments_of(thread const Batch<T, WIDTH, COUNT> &gs, thread const Batch<T, WIDTH, COUNT> &xs,
                                 device const W *weight, float centre, Reach reach) {
    Chunk<float, MOMENTS> sums = filled<MOMENTS>(0.0f);
#pragma unroll
    for (int i = 0; i < COUNT; i++) {
        const Loaded<W, WIDTH> weights = weights_at<FLAGS, WIDTH>(weight, reach.has(i) ? reach.position(i) : 0u);
        const float taken = reach.has(i) ? centre : 0.0f;
#pragma unroll
        for (int j = 0; j < WIDTH; j++) {
            const float c = xs.at(i, j) - taken;
            const float u = gs.at(i, j) * weights.template at<float>(j);
            if (FLAGS & WK_BACK_CENTRED) sums.at[DRIFT] += c;
            if (FLAGS & WK_BACK_CENTRED) sums.at[PULL] += u;
            sums.at[SQUARES] += c * c;
            sums.at[TILT] += u * c;
        }
    }
    return sums;
}

// A thread's sums for the weight and the bias, over its chunks of a band of rows.
template <int WIDTH, int COUNT> struct Columns {
    Chunk<float, WIDTH> sums[2][COUNT];

    void clear() thread {
#pragma unroll
        for (int i = 0; i < 2 * COUNT; i++) sums[i / COUNT][i % COUNT] = filled<WIDTH>(0.0f);
    }

    // Also writes x's gradient, or its sum with the bypass.
    template <int FLAGS, typename T, typename W>
    void add(thread const Batch<T, WIDTH, COUNT> &gs, thread const Batch<T, WIDTH, COUNT> &xs, device const W *weight,
             device const T *bypass, device T *out, Norm norm, Reach reach) thread {
        Batch<T, WIDTH, COUNT> others;
        if (FLAGS & WK_BACK_BYPASSED) others.read(bypass, reach);
#pragma unroll
        for (int i = 0; i < COUNT; i++) {
            if (!reach.has(i)) continue;

            const Loaded<W, WIDTH> weights = weights_at<FLAGS, WIDTH>(weight, reach.position(i));
            Chunk<float, WIDTH> results;
#pragma unroll
            for (int j = 0; j < WIDTH; j++) {
                const float c = norm.centred(xs.at(i, j));
                results.at[j] = norm.gradient(gs.at(i, j) * weights.template at<float>(j), c);
                if (FLAGS & WK_BACK_BYPASSED) results.at[j] = fma(float(T(results.at[j])), 1.0f, others.at(i, j));
                sums[0][i].at[j] += gs.at(i, j) * (c * norm.scale);
                sums[1][i].at[j] += gs.at(i, j);
            }
            store_floats(out + reach.position(i), results);
        }
    }

    template <typename Pointer> void write(int which, Pointer row, Reach reach) const thread {
#pragma unroll
        for (int i = 0; i < COUNT; i++)
            if (reach.has(i)) row[reach.position(i) / WIDTH] = sums[which][i];
    }
};

inline bool is_wanted(int which, uint flags) {
    return (flags & (which == 0 ? uint(WK_BACK_WEIGHT_SUMS) : uint(WK_BACK_BIAS_SUMS))) != 0;
}

// The partial sums are [2, bands, width].
inline long band_offset(int which, uint band, Back p) {
    return (long(which) * p.bands + band) * p.width;
}

// Rows that fit in a team's registers are read once. A threadgroup is a band, whose teams take a row each at a time,
// and have the next one fetched meanwhile.
template <typename T, typename W, int FLAGS, int WIDTH, int COUNT, int TEAM>
void row_norm_gradient(device const T *g, device const T *x, device const W *weight, device T *out,
                       device float *partials, device const T *bypass, Back p, Thread t) {
    const uint teams = t.count / TEAM;
    const uint slot = t.index / TEAM;
    const long step = long(p.bands) * teams;
    Reach reach = {t.index % TEAM * WIDTH, TEAM * WIDTH, p.width};
    Columns<WIDTH, COUNT> columns;
    columns.clear();

    uint turn = 0;
#pragma unroll 1
    for (long first = long(t.group) * teams; first < p.rows; first += step, turn ^= 2) {
        const long row = first + slot;
        reach.end = row < p.rows ? p.width : 0u;
        Batch<T, WIDTH, COUNT> gs;
        Batch<T, WIDTH, COUNT> xs;
        xs.read(x + row * p.strides[1], reach);
        gs.read(g + row * p.strides[0], reach);
        if (WIDTH > 1 && reach.first == 0 && row + step < p.rows) {
            prefetch(x + (row + step) * p.strides[1], p.width * uint(sizeof(T)));
            prefetch(g + (row + step) * p.strides[0], p.width * uint(sizeof(T)));
        }

        if ((FLAGS & WK_BACK_BYPASSED) != 0 && WIDTH > 1 && reach.first == 0 && row < p.rows)
            prefetch(bypass + row * p.width, p.width * uint(sizeof(T)));

        float centre = 0.0f;
        if (FLAGS & WK_BACK_CENTRED)
            centre = team_join<Sums>(filled<1>(sum_of(xs)), TEAM, turn, t).at[0] / float(p.width);
        const Chunk<float, MOMENTS> own = moments_of<FLAGS>(gs, xs, weight, centre, reach);
        const Norm norm = norm_of<FLAGS>(centre, team_join<Sums>(own, TEAM, turn + 1, t), p);
        columns.template add<FLAGS>(gs, xs, weight, bypass + row * p.width, out + row * p.width, norm, reach);
    }

    reach.end = p.width;
    threadgroup float *shared = (threadgroup float *)t.scratch;
#pragma unroll
    for (int which = 0; which < 2; which++) {
        if (!is_wanted(which, FLAGS)) continue;

        device float *band = partials + band_offset(which, t.group, p);
        if (teams == 1) {
            columns.write(which, (device Chunk<float, WIDTH> *)band, reach);
            continue;
        }

        threadgroup_barrier(mem_flags::mem_threadgroup);
        columns.write(which, (threadgroup Chunk<float, WIDTH> *)(shared + slot * p.width), reach);
        threadgroup_barrier(mem_flags::mem_threadgroup);
        for (uint column = t.index; column < p.width; column += t.count) {
            float sum = 0.0f;
#pragma unroll 8
            for (uint i = 0; i < teams; i++) sum += shared[i * p.width + column];
            band[column] = sum;
        }
    }
}

// Longer rows take two kernels. This one gives a threadgroup to each row, and leaves its Norm.
template <typename T, typename W, int FLAGS, int WIDTH>
void measure_long_rows(device const T *g, device const T *x, device const W *weight, device float *norms, Back p,
                       Thread t) {
    typedef Batch<T, WIDTH> Elements;
    const Reach start = {t.index * WIDTH, t.count * WIDTH, p.width};
    g += t.group * p.strides[0];
    x += t.group * p.strides[1];
    Elements gs;
    Elements xs;

    float centre = 0.0f;
    if (FLAGS & WK_BACK_CENTRED) {
#pragma unroll 1
        for (Reach reach = start; reach.has(0); reach.first = reach.position(Elements::CHUNKS)) {
            xs.read(x, reach);
            centre += sum_of(xs);
        }
        centre = team_join<Sums>(filled<1>(centre), t.count, 0, t).at[0] / float(p.width);
    }

    Chunk<float, MOMENTS> sums = filled<MOMENTS>(0.0f);
#pragma unroll 1
    for (Reach reach = start; reach.has(0); reach.first = reach.position(Elements::CHUNKS)) {
        xs.read(x, reach);
        gs.read(g, reach);
        sums = Sums::join(sums, moments_of<FLAGS>(gs, xs, weight, centre, reach));
    }
    sums = team_join<Sums>(sums, t.count, 1, t);
    if (t.index == 0) ((device Norm *)norms)[t.group] = norm_of<FLAGS>(centre, sums, p);
}

// And here a thread takes one chunk of each row of a band.
template <typename T, typename W, int FLAGS, int WIDTH>
void long_row_gradient(device const T *g, device const T *x, device const W *weight, device T *out,
                       device float *partials, device const T *bypass, device const float *norms, Back p, Thread t) {
    const uint band = t.group % p.bands;
    const Reach reach = {(t.group / p.bands * t.count + t.index) * WIDTH, 0, p.width};
    Columns<WIDTH, 1> columns;
    columns.clear();

#pragma unroll 1
    for (long row = band; row < p.rows; row += p.bands) {
        Batch<T, WIDTH, 1> gs;
        Batch<T, WIDTH, 1> xs;
        xs.read(x + row * p.strides[1], reach);
        gs.read(g + row * p.strides[0], reach);
        columns.template add<FLAGS>(gs, xs, weight, bypass + row * p.width, out + row * p.width,
                                    ((device const Norm *)norms)[row], reach);
    }
#pragma unroll
    for (int which = 0; which < 2; which++)
        if (is_wanted(which, FLAGS))
            columns.write(which, (device Chunk<float, WIDTH> *)(partials + band_offset(which, band, p)), reach);
}

// A threadgroup adds up a few columns of the bands' sums, for the weight if its number is even and else for the bias.
template <typename W>
void join_bands(device const float *partials, device W *for_weight, device W *for_bias, Back p, Thread t) {
    const int which = int(t.group % 2);
    const uint column = t.group / 2 * WK_JOINED_COLUMNS + t.index % WK_JOINED_COLUMNS;
    if (!is_wanted(which, p.flags)) return;

    Chunk<float, 1> sum = {{0.0f}};
    const uint bands = column < p.width ? p.bands : 0u;
#pragma unroll 8
    for (uint band = t.index / WK_JOINED_COLUMNS; band < bands; band += t.count / WK_JOINED_COLUMNS)
        sum.at[0] += partials[band_offset(which, band, p) + column];

    threadgroup float *shared = (threadgroup float *)t.scratch;
    shared[t.index] = join_lanes<Sums>(sum, WK_JOINED_COLUMNS, SIMD_WIDTH, t).at[0];
    threadgroup_barrier(mem_flags::mem_threadgroup);
    if (t.index >= WK_JOINED_COLUMNS || column >= p.width) return;

    float total = 0.0f;
    for (uint i = t.index; i < t.count; i += SIMD_WIDTH) total += shared[i];
    (which == 0 ? for_weight : for_bias)[column] = W(total);
}

// Group and batch norm, where a row is one channel of one batch item. The first kernel sums g and g * c over each row,
// the second over each statistic and each channel, and the third writes x's gradient.

inline long remainder_of(long a, long b) {
    return a - quotient(a, b) * b;
}

inline long statistic_of(long row, Back p) {
    return remainder_of(quotient(row, p.group), p.statistics);
}

template <typename W> float channel_weight(device const W *weight, long row, Back p) {
    return p.flags & WK_BACK_WEIGHTED ? float(weight[remainder_of(row, p.channels)]) : 1.0f;
}

inline Norm centring_of(long statistic, device const float *means, device const float *drifts, Back p) {
    return Norm{means[statistic], p.flags & WK_BACK_DRIFTED ? drifts[statistic] : 0.0f, 1.0f, 0.0f, 0.0f};
}

template <typename T, int WIDTH>
void sum_channels(device const T *g, device const T *x, device const float *means, device const float *drifts,
                  device float *row_sums, Back p, Thread t) {
    typedef Batch<T, WIDTH> Elements;
    const Team team = team_of(p.team_bits, t);
    const Norm norm = centring_of(statistic_of(team.row, p), means, drifts, p);

    Chunk<float, 2> sums = filled<2>(0.0f);
    Reach reach = reach_of<WIDTH>(team, team.row < p.rows ? p.width : 0u);
#pragma unroll 1
    for (; reach.has(0); reach.first = reach.position(Elements::CHUNKS)) {
        Elements gs;
        Elements xs;
        gs.read(g + team.row * p.width, reach);
        xs.read(x + team.row * p.width, reach);

        Chunk<float, 2> own = {{sum_of(gs), 0.0f}};
#pragma unroll
        for (int i = 0; i < Elements::CHUNKS; i++)
            for (int j = 0; j < WIDTH; j++) own.at[1] += gs.at(i, j) * norm.centred(xs.at(i, j));
        sums = Sums::join(sums, own);
    }
    sums = team_join<Sums>(sums, team.size, 0, t);
    if (team.row < p.rows && team.member == 0) store(row_sums + 2 * team.row, sums);
}

// The first teams take a statistic each, and leave its pull and its tilt. The next take a channel each.
template <typename W>
void join_channels(device const float *row_sums, device const W *weight, device const float *variances,
                   device float *leans, device W *for_weight, device W *for_bias, Back p, Thread t) {
    const Team team = team_of(p.team_bits, t);
    const long channel = team.row - p.statistics;
    const long count = channel >= p.channels ? 0 : quotient(p.rows, channel < 0 ? p.statistics : p.channels);

    Chunk<float, 2> sums = filled<2>(0.0f);
#pragma unroll 1
    for (long i = team.member; i < count; i += team.size) {
        const long row = channel < 0
                             ? (quotient(i, p.group) * p.statistics + team.row) * p.group + remainder_of(i, p.group)
                             : i * p.channels + channel;
        const Chunk<float, 2> own = load<2>(row_sums + 2 * row);
        const float scale = rsqrt(variances[statistic_of(row, p)] + p.epsilon);
        const float factor = channel < 0 ? channel_weight(weight, row, p) / (float(count) * float(p.width)) : 1.0f;
        sums.at[0] += own.at[0] * factor;
        sums.at[1] += own.at[1] * scale * (channel < 0 ? factor * scale : 1.0f);
    }
    sums = team_join<Sums>(sums, team.size, 0, t);
    if (count == 0 || team.member != 0) return;
    if (channel < 0) return store(leans + 2 * team.row, sums);

    if (p.flags & WK_BACK_WEIGHT_SUMS) for_weight[channel] = W(sums.at[1]);
    if (p.flags & WK_BACK_BIAS_SUMS) for_bias[channel] = W(sums.at[0]);
}

template <typename T, typename W, int WIDTH>
void channel_gradient(device const T *g, device const T *x, device const float *means, device const float *drifts,
                      device const float *leans, device const W *weight, device const float *variances, device T *out,
                      Back p, Thread t) {
    typedef Batch<T, WIDTH> Elements;
    const Team team = team_of(p.team_bits, t);
    if (team.row >= p.rows) return;

    const bool fixed = (p.flags & WK_BACK_FIXED) != 0;
    const long statistic = statistic_of(team.row, p);
    const float factor = channel_weight(weight, team.row, p);
    Norm norm = centring_of(statistic, means, drifts, p);
    norm.scale = rsqrt(variances[statistic] + p.epsilon);
    norm.pull = fixed ? 0.0f : leans[2 * statistic];
    norm.tilt = fixed ? 0.0f : leans[2 * statistic + 1];

#pragma unroll 1
    for (Reach reach = reach_of<WIDTH>(team, p.width); reach.has(0); reach.first = reach.position(Elements::CHUNKS)) {
        Elements gs;
        Elements xs;
        gs.read(g + team.row * p.width, reach);
        xs.read(x + team.row * p.width, Reach{reach.first, reach.step, fixed ? 0u : reach.end});
#pragma unroll
        for (int i = 0; i < Elements::CHUNKS; i++) {
            Chunk<float, WIDTH> results;
            for (int j = 0; j < WIDTH; j++)
                results.at[j] = norm.gradient(gs.at(i, j) * factor, norm.centred(xs.at(i, j)));
            if (reach.has(i)) store_floats(out + team.row * p.width + reach.position(i), results);
        }
    }
}
