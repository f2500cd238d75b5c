// The losses and their gradients, of elements T, computed in V. Bound by memory: each reads x once.
#include "functions.metal"
#include "loss_parameters.h"
#include "teams.metal"

typedef constant wk_loss_parameters &Loss;

// The turns of the joins.
enum { PEAKS, SMOOTHING, TOTALS };

// Sums up the threads' losses and weights: into the result if this threadgroup has them all, and else for join_losses.
template <typename Out, typename V>
void hand_in(Chunk<V, 2> sums, bool is_whole, device Out *out, device V *divisor, device V *partials, Loss p,
             Thread t) {
    sums = team_join<Sums>(sums, t.count, TOTALS, t);
    if (t.index != 0) return;
    if (!is_whole) return store(partials + 2 * long(t.group), sums);

    if (p.averages) *divisor = sums.at[1];
    *out = Out(p.averages ? sums.at[0] / sums.at[1] : sums.at[0] * real_of<V>(p.scale));
}

template <typename Out, typename V>
void join_losses(device Out *out, device V *divisor, device V *partials, Loss p, Thread t) {
    Chunk<V, 2> sums = filled<2>(V(0));
#pragma unroll 8
    for (uint group = t.index; group < p.groups; group += t.count)
        sums = Sums::join(sums, load<2>((device const V *)partials + 2 * long(group)));
    hand_in(sums, true, out, divisor, partials, p, t);
}

// Pairs

// This keeps a NaN.
template <typename V> V at_least(V x, V low) {
    return x < low ? low : x;
}

template <int KIND, typename V> V pair_loss(V x, V target, V delta) {
    const V size = fabs(x - target);
    if (KIND == WK_PAIR_SQUARED) return size * size;
    if (KIND == WK_PAIR_ABSOLUTE) return size;
    if (KIND == WK_PAIR_HUBER) return size < delta ? V(0.5f) * size * size : delta * (size - V(0.5f) * delta);
    if (KIND == WK_PAIR_LOGIT) return (x > V(0) ? V(1) - target : target) * fabs(x) + log_of_one_plus(exp(-fabs(x)));

    const V least = V(WK_LEAST_LOGARITHM);
    return (target - V(1)) * at_least(log_of_one_plus(-x), least) - target * at_least(log(x), least);
}

template <int KIND, typename V> V pair_slope(V x, V target, V delta) {
    const V gap = x - target;
    if (KIND == WK_PAIR_SQUARED) return V(2) * gap;
    if (KIND == WK_PAIR_ABSOLUTE) return gap > V(0) ? V(1) : gap < V(0) ? V(-1) : V(0);
    if (KIND == WK_PAIR_HUBER) return gap > delta ? delta : at_least(gap, -delta);
    if (KIND == WK_PAIR_LOGIT) return V(1) / (V(1) + exp(-x)) - target;
    return gap / at_least(x * (V(1) - x), V(WK_LEAST_VARIANCE));
}

template <int WIDTH> Reach reach_in_span(Loss p, Thread t) {
    return Reach{t.index * WIDTH, t.count * WIDTH, uint(min(long(p.span), p.count - long(t.group) * p.span))};
}

template <typename T, typename V, int KIND, int WIDTH, bool REDUCES>
void pair_losses(device const T *x, device const T *targets, device T *out, device V *partials, Loss p, Thread t) {
    typedef Batch<T, WIDTH> Elements;
    const long start = long(t.group) * p.span;
    const V delta = real_of<V>(p.setting);

    Chunk<V, 2> sums = filled<2>(V(0));
#pragma unroll 1
    for (Reach reach = reach_in_span<WIDTH>(p, t); reach.has(0); reach.first = reach.position(Elements::CHUNKS)) {
        Elements xs;
        Elements ys;
        xs.read(x + start, reach);
        ys.read(targets + start, reach);

#pragma unroll
        for (int i = 0; i < Elements::CHUNKS; i++) {
            if (!reach.has(i)) break;

            V sum = V(0);
            Chunk<V, WIDTH> losses;
#pragma unroll
            for (int j = 0; j < WIDTH; j++) {
                const V loss = pair_loss<KIND>(xs.template at<V>(i, j), ys.template at<V>(i, j), delta);
                losses.at[j] = loss * real_of<V>(p.scale);
                sum += loss;
            }
            sums.at[0] += sum;
            if (!REDUCES) store_rounded(out + start + reach.position(i), losses);
        }
    }
    if (REDUCES) hand_in(sums, p.groups == 1, out, partials, partials, p, t);
}

// A threadgroup's span is one batch for each thread.
template <typename T, typename V, int KIND, int WIDTH, bool REDUCES>
void pair_gradients(device const T *x, device const T *targets, device T *out, device const T *g, Loss p, Thread t) {
    typedef Batch<T, WIDTH> Elements;
    const long start = long(t.group) * p.span;
    const Reach reach = reach_in_span<WIDTH>(p, t);
    const V delta = real_of<V>(p.setting);
    const V scale = real_of<V>(p.scale) * (REDUCES ? V(*g) : V(1));

    Elements xs;
    Elements ys;
    Elements gs;
    xs.read(x + start, reach);
    ys.read(targets + start, reach);
    if (!REDUCES) gs.read(g + start, reach);

#pragma unroll
    for (int i = 0; i < Elements::CHUNKS; i++) {
        if (!reach.has(i)) break;

        Chunk<V, WIDTH> results;
#pragma unroll
        for (int j = 0; j < WIDTH; j++) {
            const V slope = pair_slope<KIND>(xs.template at<V>(i, j), ys.template at<V>(i, j), delta);
            results.at[j] = slope * (REDUCES ? scale : scale * gs.template at<V>(i, j));
        }
        store_rounded(out + start + reach.position(i), results);
    }
}

// Classes

// A row may start anywhere. Its body is the whole chunks from its first sector on, and the rest are single elements.
struct Cut {
    uint head;
    uint body;

    uint single(uint i) const thread {
        return i < head ? i : i + body;
    }
};

template <typename T> Cut cut_of(long row, Loss p) {
    const uint sector = uint(WK_SECTOR_BYTES / sizeof(T));
    const uint width = uint(16 / sizeof(T));
    const uint head = min((0u - p.misalignment - uint(row * p.stride)) % sector, p.classes);
    return Cut{head, (p.classes - head) / width * width};
}

template <int FLAGS, typename V> V class_weight(device const V *weights, uint index) {
    return FLAGS & WK_CLASS_WEIGHTS ? weights[index] : V(1);
}

// What a thread knows of its row. Smoothing needs the weighted sum of the logits, which is taken from a pivot so that
// it does not cancel, and that of the weights.
template <typename T, typename V, int FLAGS> struct Tally {
    typedef Exponentials<sizeof(T) == 2, V> Peaks;

    Peak<V> peak;
    Chunk<V, 2> sums;
    V pivot;

    template <int WIDTH, int COUNT>
    void add(thread const Batch<T, WIDTH, COUNT> &xs, Reach reach, device const V *weights, uint first) thread {
        V largest = peak.largest;
#pragma unroll
        for (int i = 0; i < COUNT * WIDTH; i++) largest = max(largest, xs.template at<V>(i / WIDTH, i % WIDTH));

        const V base = Peaks::base(largest);
        V sum = V(0);
#pragma unroll
        for (int i = 0; i < COUNT * WIDTH; i++)
            sum += decay<sizeof(T) == 2>(xs.template at<V>(i / WIDTH, i % WIDTH) - base);
        peak = Peak<V>{largest, peak.sum * decay<sizeof(T) == 2>(peak.largest - base) + sum};
        if (!(FLAGS & WK_CLASS_SMOOTHS)) return;

        Chunk<V, 2> own = filled<2>(V(0));
#pragma unroll
        for (int i = 0; i < COUNT * WIDTH; i++) {
            if (!reach.has(i / WIDTH)) continue;

            const V weight = class_weight<FLAGS>(weights, first + reach.position(i / WIDTH) + i % WIDTH);
            own.at[0] += weight * (xs.template at<V>(i / WIDTH, i % WIDTH) - pivot);
            own.at[1] += weight;
        }
        sums = Sums::join(sums, own);
    }

    void add_row(device const T *x, device const V *weights, Team team, Loss p) thread {
        const int WIDTH = 16 / sizeof(T);
        const Cut cut = cut_of<T>(team.row, p);
#pragma unroll 1
        for (Reach reach = reach_of<WIDTH>(team, cut.body); reach.has(0);
             reach.first = reach.position(WK_CHUNK_BATCH)) {
            Batch<T, WIDTH> xs;
            xs.read(x + cut.head, reach, -INFINITY);
            add(xs, reach, weights, cut.head);
        }
#pragma unroll 1
        for (uint i = team.member; i < p.classes - cut.body; i += team.size) {
            const Reach one = {0, 0, 1};
            Batch<T, 1, 1> xs;
            xs.read(x + cut.single(i), one);
            add(xs, one, weights, cut.single(i));
        }
    }
};

// Whether the team has a row whose target counts.
inline bool is_counted(long target, Loss p) {
    return target != p.ignored && ulong(target) < ulong(p.classes);
}

template <typename T, typename V, typename Out, int FLAGS>
void class_losses(device const T *x, device const long *targets, device const V *weights, device Out *out,
                  device V *records, device V *partials, device wk_fault *fault, Loss p, Thread t) {
    typedef Tally<T, V, FLAGS> Known;
    const Team team = team_of(p.team_bits, t);
    const bool leads = team.row < p.count && team.member == 0;
    const long target = team.row < p.count ? targets[team.row] : p.ignored;
    const bool counts = is_counted(target, p);
    if (leads && target != p.ignored) check_index(target, long(p.classes) - 1, p.op, fault);

    x += team.row * p.stride;
    const V picked = counts ? V(x[target]) : V(0);
    const V weight = counts ? class_weight<FLAGS>(weights, uint(target)) : V(0);
    V loss = -picked * weight;

    if (FLAGS & WK_CLASS_LOGITS) {
        Known known = {Known::Peaks::identity(), filled<2>(V(0)), Known::Peaks::base(picked)};
        if (counts) known.add_row(x, weights, team, p);
        const Peak<V> peak = team_join<typename Known::Peaks>(known.peak, team.size, PEAKS, t);

        const V poison = peak.largest - peak.largest; // NaN for either infinity
        const V shift = log(peak.sum) + poison;
        V mass = weight;
        loss = weight * (peak.largest - picked + shift);
        if (FLAGS & WK_CLASS_SMOOTHS) {
            const Chunk<V, 2> sums = team_join<Sums>(known.sums, team.size, SMOOTHING, t);
            const V smoothing = real_of<V>(p.setting);
            const V share = smoothing / V(p.classes);
            loss = (V(1) - smoothing) * loss + share * (sums.at[1] * (peak.largest - known.pivot + shift) - sums.at[0]);
            mass = (V(1) - smoothing) * mass + share * sums.at[1];
        }
        if (leads) store(records + 2 * team.row, Chunk<V, 2>{{peak.largest, mass / peak.sum + poison}});
    }

    const Chunk<V, 2> sums = {{leads && counts ? loss : V(0), leads ? weight : V(0)}};
    if (p.reduces)
        hand_in(sums, p.groups == 1, out, records + 2 * p.count, partials, p, t);
    else if (leads)
        out[team.row] = Out(sums.at[0]);
}

// What turns a row's elements into their gradients.
template <typename T, typename V, int FLAGS> struct Slopes {
    uint target;
    V largest;
    V factor;
    V hit;   // what the target's element loses
    V share; // and what smoothing takes from each
    V scale;

    V of(V x, uint index, device const V *weights) const thread {
        if (!(FLAGS & WK_CLASS_LOGITS)) return index == target ? -hit * scale : V(0);

        V slope = decay<sizeof(T) == 2>(x - largest) * factor - (index == target ? hit : V(0));
        if (FLAGS & WK_CLASS_SMOOTHS) slope -= share * class_weight<FLAGS>(weights, index);
        return slope * scale;
    }
};

// A row that does not count is not read, and gets zeros.
template <typename T, typename V, typename G, int FLAGS>
void class_gradients(device const T *x, device const long *targets, device const V *weights, device T *out,
                     device const V *records, device const G *g, Loss p, Thread t) {
    const int WIDTH = 16 / sizeof(T);
    const Team team = team_of(p.team_bits, t);
    if (team.row >= p.count) return;

    const long target = targets[team.row];
    const bool counts = is_counted(target, p);
    const bool reads = counts && (FLAGS & WK_CLASS_LOGITS) != 0;
    Slopes<T, V, FLAGS> slopes = {~0u, V(0), V(0), V(0), V(0), V(0)};
    if (counts) {
        const V smoothing = real_of<V>(p.setting);
        slopes.target = uint(target);
        slopes.hit = (V(1) - smoothing) * class_weight<FLAGS>(weights, uint(target));
        slopes.share = smoothing / V(p.classes);
        slopes.scale = V(g[p.reduces ? 0 : team.row]) / (p.averages ? records[2 * p.count] : V(1));
    }
    if (reads) {
        slopes.largest = records[2 * team.row];
        slopes.factor = records[2 * team.row + 1];
    }

    x += team.row * p.stride;
    out += team.row * p.out_stride;
    const Cut cut = cut_of<T>(team.row, p);
#pragma unroll 1
    for (Reach reach = reach_of<WIDTH>(team, cut.body); reach.has(0); reach.first = reach.position(WK_CHUNK_BATCH)) {
        Batch<T, WIDTH> xs;
        xs.read(x + cut.head, Reach{reach.first, reach.step, reads ? reach.end : 0u});
#pragma unroll
        for (int i = 0; i < WK_CHUNK_BATCH; i++) {
            if (!reach.has(i)) break;

            const uint first = cut.head + reach.position(i);
            Chunk<V, WIDTH> results;
#pragma unroll
            for (int j = 0; j < WIDTH; j++) results.at[j] = slopes.of(xs.template at<V>(i, j), first + j, weights);
            store_rounded(out + first, results);
        }
    }
#pragma unroll 1
    for (uint i = team.member; i < p.classes - cut.body; i += team.size) {
        const uint index = cut.single(i);
        out[index] = T(slopes.of(reads ? V(x[index]) : V(0), index, weights));
    }
}
