// Reductions and running sums of elements T, computed in V. Bound by reading x, once for a reduction and, where a line
// is in parts, twice for a running sum.
#include "reducers.metal"

template <typename T, typename V, typename Out, int KIND, int WIDTH, bool COLUMNS, bool SCATTERED>
void reduce(device const T *x, device Out *out, device uchar *partials, Lines p, Thread t) {
    typedef typename ReducerOf<KIND, V, Out>::type R;
    typedef typename R::State State;
    const int LINES = COLUMNS ? WIDTH : 1;

    const Place<WIDTH, COLUMNS> at = place_of<WIDTH, COLUMNS>(p, t);
    const Chunk<State, LINES> states = join_team<R>(fold_part<R, SCATTERED>(x, at, p), at, 0, p, t);
    if (at.line >= p.lines) return;

        // The team's threads take turns at its lines.
#pragma unroll
    for (uint i = 0; i < LINES; i++) {
        if (at.member != (i & (at.team - 1))) continue;

        if (p.parts == 1)
            R::write(out + at.offsets.out + i * p.kept[0].out_stride, states.at[i], p);
        else
            ((device State *)partials)[at.part * p.lines + at.line + i] = states.at[i];
    }
}

// Finishes a reduction in parts, whose states are the elements of the lines here.
template <typename Out, typename V, int KIND>
void reduce_partials(device const uchar *partials, device Out *out, Lines p, Thread t) {
    typedef typename ReducerOf<KIND, V, Out>::type R;
    typedef typename R::State State;

    const Place<1, true> at = place_of<1, true, true>(p, t);
    const Chunk<State, 1> own = fold_partials<R>((device const State *)partials, at.length, at, p);
    const Chunk<State, 1> states = join_team<R>(own, at, 0, p, t);
    if (at.line < p.lines && at.member == 0) R::write(out + at.offsets.out, states.at[0], p);
}

// The sums in the thread whose index differs by `gap`.
template <typename V, int LINES> Chunk<V, LINES> exchange(Chunk<V, LINES> sums, uint gap, Thread t) {
    if (gap < SIMD_WIDTH) {
        for (int i = 0; i < LINES; i++) sums.at[i] = swapped(sums.at[i], gap);
        return sums;
    }

    threadgroup Chunk<V, LINES> *shared = (threadgroup Chunk<V, LINES> *)t.scratch;
    threadgroup_barrier(mem_flags::mem_threadgroup);
    shared[t.index] = sums;
    threadgroup_barrier(mem_flags::mem_threadgroup);
    return shared[t.index ^ gap];
}

// Deals out a team's batches again. A thread has elements that lie a team apart, and gets NEIGHBOURS; or the reverse.
template <bool NEIGHBOURS, typename V, int BATCH>
Chunk<V, BATCH> dealt(Chunk<V, BATCH> values, uint member, uint team, Thread t) {
    threadgroup V *shared = (threadgroup V *)(t.scratch + WK_ROW_JOIN_BYTES);
#pragma unroll
    for (int step = 0; step < 2; step++) {
        threadgroup_barrier(mem_flags::mem_threadgroup);
#pragma unroll
        for (int i = 0; i < BATCH; i++) {
            const bool apart = NEIGHBOURS == (step == 0);
            const uint place = (t.index - member) * BATCH + (apart ? i * team + member : member * BATCH + i);
            threadgroup V &slot = shared[place + place / SIMD_WIDTH];
            if (step == 0) slot = values.at[i];
            if (step == 1) values.at[i] = slot;
        }
    }
    return values;
}

// In each round a thread sums a batch of neighbouring chunks, and learns what the team's earlier threads add to them.
// A part starts from the sums of those before it, which `reduce` has left in `partials`.
template <typename T, typename V, typename Out, int WIDTH, bool COLUMNS>
void running_sums(device const T *x, device Out *out, device const V *partials, Lines p, Thread t) {
    typedef Reducer<WK_FOLD_SUM, V> R;
    const int LINES = COLUMNS ? WIDTH : 1;
    const int DEPTH = WIDTH / LINES;
    const int BATCH = WIDTH == 1 ? int(WK_ELEMENT_BATCH) : int(WK_CHUNK_BATCH);

    const Place<WIDTH, COLUMNS> at = place_of<WIDTH, COLUMNS>(p, t);
    Chunk<V, LINES> carry = filled<LINES>(V(0));
    if (at.part > 0) carry = join_team<R>(fold_partials<R>(partials, at.part, at, p), at, 0, p, t);

    const uint nearest = COLUMNS ? 1u << p.slot_bits : 1;
    for (uint round = 0; round < at.length; round += at.team * BATCH * DEPTH) {
        // Single elements of a row are read and written a team apart, so that neighbouring threads meet neighbours.
        const bool DEALS = WIDTH == 1 && !COLUMNS;
        const uint first = round + at.member * (DEALS ? 1 : BATCH * DEPTH);
        const uint step = DEALS ? at.team : DEPTH;
        Loaded<T, WIDTH> chunks[BATCH];
#pragma unroll
        for (int i = 0; i < BATCH; i++) chunks[i] = at.template read_or<false>(0.0f, x, first + i * step, p);

        Chunk<V, BATCH * WIDTH> values;
#pragma unroll
        for (int i = 0; i < BATCH * WIDTH; i++) values.at[i] = chunks[i / WIDTH].template at<V>(i % WIDTH);
        if constexpr (DEALS) values = dealt<true>(values, at.member, at.team, t);

        Chunk<V, LINES> totals = filled<LINES>(V(0));
#pragma unroll
        for (int i = 0; i < BATCH * WIDTH; i++) values.at[i] = totals.at[i % LINES] += values.at[i];

        Chunk<V, LINES> sums = filled<LINES>(V(0));
        for (uint gap = nearest; gap < nearest * at.team; gap *= 2) {
            const Chunk<V, LINES> others = exchange(totals, gap, t);
            for (int i = 0; i < LINES; i++) {
                if (t.index & gap) sums.at[i] += others.at[i];
                totals.at[i] += others.at[i];
            }
        }

#pragma unroll
        for (int i = 0; i < BATCH * WIDTH; i++)
            values.at[i] = carry.at[i % LINES] + (sums.at[i % LINES] + values.at[i]);
        if constexpr (DEALS) values = dealt<false>(values, at.member, at.team, t);

#pragma unroll
        for (int i = 0; i < BATCH; i++) {
            Chunk<V, WIDTH> results;
            for (int j = 0; j < WIDTH; j++) results.at[j] = values.at[i * WIDTH + j];
            if (first + i * step < at.end) at.write(out, first + i * step, results, p);
        }
        for (int i = 0; i < LINES; i++) carry.at[i] += totals.at[i];
    }
}
